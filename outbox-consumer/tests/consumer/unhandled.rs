//! Messages whose type has no handler, as in a rolling deploy.

use std::time::Duration;

use outbox_consumer::{Metrics, Outcome};
use outbox_core::{Event, Message};
use outbox_sql::inbox::ParkedFilter;
use prometheus_client::registry::Registry;

use crate::fixture::{Counted, Site, days_ago, metric};
use crate::variant::Variant;

/// A type that only the next release handles. It has no body.
#[derive(serde::Deserialize)]
struct Noted;

impl Event for Noted {
    const TYPE: &str = "no\"ted";
    const AGGREGATE: &str = "counter";

    fn aggregate_id(&self) -> String {
        unreachable!("it is never enqueued")
    }
}

/// It belongs to counter 0.
fn noted(id: &str) -> Message {
    Message::bytes("counter", "0", Noted::TYPE, "").id(id)
}

pub async fn a_type_with_no_handler_is_kept_and_a_retry_applies_it<V: Variant>(site: &Site) {
    let mut registry = Registry::default();
    let old = site.counting::<V>().metrics(&Metrics::register(&mut registry));
    let deliver = async |message| old.deliver(site.incoming(message)).await.unwrap();
    for id in ["1", "2", "1", "3"] {
        assert_eq!(deliver(noted(id)).await, Outcome::Unhandled);
    }
    assert_eq!(deliver(Counted::message(0, 1)).await, Outcome::Handled);
    assert_eq!(metric(&registry, "event_type=\"no_ted\""), 4);
    let kept = "1 unhandled, 2 unhandled, 3 unhandled";
    assert_eq!(site.parked_line().await, kept);
    let [counted] = &site.admin.types(&ParkedFilter::default()).await.unwrap()[..] else {
        panic!("there is more than one type")
    };
    assert_eq!((counted.event_type.as_deref(), counted.count), (Some(Noted::TYPE), 3));

    // Retried before there is a handler, they are kept again.
    assert_eq!(site.admin.retry(&ParkedFilter::default()).await.unwrap(), 3);
    assert_eq!(old.deliver_retried().await.unwrap().unhandled, 3);
    assert_eq!(site.parked_line().await, kept);
    assert_eq!(deliver(Counted::message(0, 2)).await, Outcome::Handled);

    let new = site.consumer::<V>().on_fn(|cx, Noted| {
        let step = cx.metadata().id.as_deref().unwrap().parse().unwrap();
        Box::pin(Counted { counter: 1, step }.apply(cx))
    });
    assert_eq!(new.deliver(site.incoming(noted("1"))).await.unwrap(), Outcome::Handled);
    assert_eq!(site.admin.retry(&ParkedFilter::default()).await.unwrap(), 3);
    let counts = new.deliver_retried().await.unwrap();
    assert_eq!((counts.duplicates, counts.handled), (1, 2));
    assert_eq!(deliver(noted("3")).await, Outcome::Duplicate);
    assert_eq!((site.counters().await, site.parked_line().await), ([2, 3], String::new()));
    assert_eq!(site.number("SELECT count(*) FROM @inbox_holds").await, 0);
}

pub async fn ignoring_stores_nothing_and_parking_holds_the_aggregate<V: Variant>(site: &Site) {
    let consumer = || site.counting::<V>();
    for ignoring in [consumer().ignore_unhandled(), consumer().ignore(Noted::TYPE).park_unhandled()]
    {
        assert_eq!(ignoring.deliver(site.incoming(noted("1"))).await.unwrap(), Outcome::Ignored);
    }
    assert_eq!(site.parked_line().await, "");
    assert_eq!(site.number("SELECT count(*) FROM @inbox").await, 0);

    consumer().ignore("another").deliver(site.incoming(noted("1"))).await.unwrap();
    let parking = consumer().park_unhandled();
    for message in [noted("2"), Counted::message(0, 1)] {
        assert_eq!(parking.deliver(site.incoming(message)).await.unwrap(), Outcome::Parked);
    }
    assert_eq!(site.parked_line().await, "1 unhandled, 2 parked, 0-1 waiting");
}

pub async fn a_kept_message_expires_with_the_markers<V: Variant>(site: &Site) {
    let consumer = site.counting::<V>();
    consumer.deliver(site.incoming(Counted::message(1, 1).schema_version(9))).await.unwrap();
    for id in 0..120 {
        consumer.deliver(site.incoming(noted(&id.to_string()))).await.unwrap();
    }
    let age = days_ago(31);
    site.sql(&format!("UPDATE @inbox_parked SET parked_at = {age} WHERE event_id <> '119'")).await;

    let longer = site.inbox.clone().retention(Duration::from_secs(32 * 86_400));
    longer.clean_up(site.pool.clone()).await.unwrap();
    assert_eq!(site.admin.count(&ParkedFilter::default()).await.unwrap(), 121);
    site.clean_up().await;
    assert_eq!(site.parked_line().await, "1-1 parked, 119 unhandled");
}
