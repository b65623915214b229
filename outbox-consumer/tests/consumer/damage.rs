//! Messages that are hard to store, and rows that someone has tampered with.

use outbox_consumer::{Decoders, Outcome};
use outbox_core::Payload;
use outbox_sql::driver::IntoPool;
use outbox_sql::inbox::ParkedFilter;

use crate::fixture::{Counted, Site, until};
use crate::handling::Count;
use crate::variant::Variant;

/// Parks a message with the id `poison-COUNTER`, and the counter's first event behind it.
pub async fn hold_up<V: Variant>(site: &Site, counter: i64) {
    let poison = Counted::message(counter, 0).id(format!("poison-{counter}")).schema_version(9);
    let consumer = site.counting::<V>();
    for message in [poison, Counted::message(counter, 1)] {
        assert_eq!(consumer.deliver(site.incoming(message)).await.unwrap(), Outcome::Parked);
    }
}

pub fn event(id: &str) -> ParkedFilter {
    ParkedFilter { event_id: Some(id.into()), ..ParkedFilter::default() }
}

pub async fn an_unreadable_parked_message_waits_for_an_operator_alone<V: Variant>(site: &Site) {
    for counter in 0..2 {
        hold_up::<V>(site, counter).await;
        site.admin.discard(&event(&format!("poison-{counter}"))).await.unwrap();
    }
    site.sql("UPDATE @inbox_parked SET envelope = '{' WHERE event_id = '0-1'").await;
    let consumer = site.counting::<V>();
    let counts = consumer.deliver_retried().await.unwrap();
    assert_eq!((counts.handled, counts.parked), (1, 1));
    assert_eq!((site.counters().await, &*site.parked_line().await), ([0, 1], "0-1 parked"));
    assert!(site.parked().await[0].reason.as_ref().unwrap().contains("envelope was altered"));
    assert_eq!(site.admin.discard(&event("0-1")).await.unwrap(), 1);
}

pub async fn deleting_a_parked_head_by_hand_releases_its_followers<V: Variant>(site: &Site) {
    for counter in 0..2 {
        hold_up::<V>(site, counter).await;
    }
    site.sql("DELETE FROM @inbox_parked WHERE event_id = 'poison-0'").await;
    let running = site.start(site.counting::<V>());
    until("the follower is applied", async || site.counters().await == [1, 0]).await;
    running.stop().await;
    assert_eq!(site.parked_line().await, "poison-1 parked, 1-1 waiting");
}

pub async fn a_message_larger_than_a_packet_is_parked_whole<V: Variant>(site: &Site) {
    let mut connection = site.pool.clone().into_pool().connect().await.unwrap();
    let limit = connection.batch(&["SELECT @@max_allowed_packet".into()]).await.unwrap();
    let mut large = site.incoming(Counted::message(0, 1));
    let mut body = vec![b' '; limit[0][0].int(0).unwrap() as usize];
    body.extend(large.body.as_bytes());
    large.body = Payload::Bytes(body);

    let failing = site.consumer::<V>().park_unhandled();
    for message in [large.clone(), site.incoming(Counted::message(0, 2))] {
        assert_eq!(failing.deliver(message).await.unwrap(), Outcome::Parked);
    }
    assert_eq!(site.parked_line().await, "0-1 parked, 0-2 waiting");
    let number = site.parked().await[0].number;
    assert!(site.admin.message(number).await.unwrap() == Some(large), "it was altered");

    let reading_the_end = Decoders::none().version(1, |body| {
        let start = body.len().saturating_sub(100);
        Ok(serde_json::from_slice::<Counted>(&body[start..])?)
    });
    site.admin.retry(&ParkedFilter::default()).await.unwrap();
    site.consumer::<V>().on_with(reading_the_end, Count).deliver_retried().await.unwrap();
    assert_eq!(site.counters().await, [2]);
    assert_eq!(site.number("SELECT count(*) FROM @inbox_parked").await, 0);
}
