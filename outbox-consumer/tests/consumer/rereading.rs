//! Messages that come again after their markers have expired.

use std::time::{Duration, SystemTime};

use outbox_consumer::{Consumer, Outcome};
use outbox_core::inbox::{Aggregate, Cause, Deferral, InboxStore, Parked, Parking};
use outbox_core::{Incoming, Timestamp};
use outbox_sql::inbox::{Inbox, ParkedFilter, ParkedState};

use crate::fixture::{Counted, Site, days_ago};
use crate::variant::Variant;

/// Makes every marker this many days old, and cleans up.
async fn expire(site: &Site, days: i64) -> u64 {
    site.sql(&format!("UPDATE @inbox SET handled_at = {}", days_ago(days))).await;
    site.clean_up().await
}

pub async fn a_message_older_than_the_markers_is_parked_and_holds_nothing_up<V: Variant>(
    site: &Site,
) {
    let consumer = site.counting::<V>();
    let deliver = async |counter, step, days| {
        consumer.deliver(site.aged(Counted::message(counter, step), days)).await.unwrap()
    };
    for step in 1..=2 {
        assert_eq!(deliver(0, step, 50).await, Outcome::Handled);
    }
    assert_eq!(expire(site, 40).await, 2);
    assert_eq!(deliver(0, 3, 35).await, Outcome::Handled);

    for step in [1, 2, 1] {
        assert_eq!(deliver(0, step, 50).await, Outcome::Parked);
    }
    assert_eq!(deliver(0, 3, 50).await, Outcome::Duplicate, "its marker tells");
    assert_eq!(deliver(0, 4, 0).await, Outcome::Handled);

    // A slow aggregate's messages are set aside untried, and later applied with no operator.
    let (store, never_seen) =
        (site.inbox.store(V::pool(&site.url)), site.aged(Counted::message(1, 1), 50));
    let parking = Parking {
        message: &never_seen,
        id: Some("1-1"),
        event_type: Some("counted"),
        aggregate: Aggregate { source: &site.prefix, kind: "counter", id: "1" },
        cause: &Cause::Deferred(Deferral {
            why: "slow".into(),
            tries: Default::default(),
            retry_in: Some(Duration::ZERO),
        }),
    };
    assert_eq!(store.park(parking).await.unwrap(), Parked::TooOld);
    assert_eq!(site.parked_line().await, "0-1 too-old, 0-2 too-old, 1-1 too-old");
    assert_eq!(store.survey(1).await.unwrap().stuck, 3);

    assert_eq!(site.admin.retry(&ParkedFilter::default()).await.unwrap(), 0);
    let too_old = ParkedFilter { state: Some(ParkedState::TooOld), ..ParkedFilter::default() };
    let unseen = ParkedFilter { aggregate_id: Some("1".into()), ..too_old.clone() };
    assert_eq!(site.admin.retry(&unseen).await.unwrap(), 1);
    assert_eq!(site.admin.discard(&too_old).await.unwrap(), 2);
    assert_eq!(consumer.deliver_retried().await.unwrap().handled, 1);
    assert_eq!(deliver(0, 1, 50).await, Outcome::Duplicate);
    assert_eq!((site.counters().await, site.parked_line().await), ([4, 1], String::new()));
}

pub async fn an_old_message_is_handled_unless_a_later_marker_was_deleted<V: Variant>(site: &Site) {
    site.sql("UPDATE @inbox_migrations SET applied_at = '2020-01-01 00:00:00'").await;
    let consumer = site.counting::<V>();
    let handles = async |message| consumer.deliver(message).await.unwrap() == Outcome::Handled;
    for step in 1..=2 {
        assert!(handles(site.aged(Counted::message(0, step), 400)).await);
        assert_eq!(site.clean_up().await, 0);
    }
    assert_eq!(expire(site, 40).await, 2);
    assert!(handles(site.aged(Counted::message(0, 3), 39)).await);
    assert!(handles(site.incoming(Counted::message(0, 4))).await, "its broker does not tell");

    let mut replayed = site.outgoing(Counted::message(0, 5));
    replayed.envelope.created_at = Timestamp::from_micros(days_ago(400));
    let stored_at = Some(SystemTime::now().into());
    assert!(handles(Incoming { stored_at, ..Incoming::from(&replayed) }).await);

    let newcomer = Inbox::named("newcomer").in_table(&format!("{}.inbox", site.schema)).unwrap();
    let newcomer = Consumer::new(newcomer.store(V::pool(&site.url)))
        .on_fn(|cx, event: Counted| Box::pin(event.apply(cx)));
    newcomer.deliver(site.aged(Counted::message(1, 1), 400)).await.unwrap();
    assert_eq!((site.counters().await, site.parked_line().await), ([5, 1], String::new()));
}

pub async fn a_marker_outlasts_every_copy_whatever_the_brokers_clock_says<V: Variant>(site: &Site) {
    let consumer = site.counting::<V>();
    let deliver = async |step, days| {
        consumer.deliver(site.aged(Counted::message(0, step), days)).await.unwrap()
    };
    assert_eq!(deliver(1, 50).await, Outcome::Handled);
    site.sql(&format!("UPDATE @inbox SET handled_at = {}", days_ago(50))).await;
    assert_eq!(deliver(1, 20).await, Outcome::Duplicate, "a replay");
    assert_eq!(site.clean_up().await, 0);
    assert_eq!(deliver(1, 20).await, Outcome::Duplicate, "the replay, read again");

    // The broker's clock is a day ahead.
    assert_eq!(deliver(2, -1).await, Outcome::Handled);
    let at_once = site.inbox.clone().retention(Duration::ZERO);
    assert_eq!(at_once.clean_up(site.pool.clone()).await.unwrap(), 1);
    assert_eq!(deliver(2, -1).await, Outcome::Duplicate);
    assert_eq!(site.counters().await, [2]);
}
