//! Poison messages, and what an operator does about them.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use outbox_consumer::{Consumer, Failure, Outcome};
use outbox_core::{Incoming, Payload};
use outbox_sql::inbox::{ParkedFilter, SqlInbox};

use crate::damage::event;
use crate::fixture::{Counted, GROUP, Site, until};
use crate::variant::Variant;

/// Fails on the second event of counter 0, after its effect, until `fixed`.
fn buggy<V: Variant>(site: &Site, fixed: &Arc<AtomicBool>) -> Consumer<SqlInbox<V::Connection>> {
    let fixed = fixed.clone();
    site.consumer::<V>().park_after(3).on_fn(move |cx, event: Counted| {
        let fails = (event.counter, event.step) == (0, 2) && !fixed.load(SeqCst);
        Box::pin(async move {
            event.apply(cx).await?;
            if fails { Err(Failure::transient("a bug\0'")) } else { Ok(()) }
        })
    })
}

pub async fn poison_holds_only_its_aggregate_and_a_retry_applies_all_in_order<V: Variant>(
    site: &Site,
) {
    let fixed = Arc::default();
    site.publish(0, 1..=4).await;
    site.publish(1, 1..=4).await;
    let running = site.start(buggy::<V>(site, &fixed));
    site.acknowledged().await;
    site.broker.redeliver(GROUP);
    site.acknowledged().await;
    assert_eq!(site.counters().await, [1, 4]);
    assert_eq!(site.parked_line().await, "0-2 parked, 0-3 waiting, 0-4 waiting");
    let head = site.parked().await.remove(0);
    assert_eq!((head.attempts, head.reason.as_deref()), (3, Some("a bug\0'")));

    assert_eq!(site.admin.retry(&event("0-3")).await.unwrap(), 0, "it cannot pass its head");
    assert_eq!(site.admin.retry(&event("0-2")).await.unwrap(), 1);
    until("it is parked again", async || site.parked_line().await.starts_with("0-2 parked")).await;

    fixed.store(true, SeqCst);
    assert_eq!(site.admin.retry(&ParkedFilter::default()).await.unwrap(), 1);
    site.publish(0, 5..=20).await;
    until("all is applied", async || site.counters().await == [20, 4]).await;
    running.stop().await;
    assert_eq!(site.parked_line().await, "");
    assert_eq!(site.number("SELECT count(*) FROM @inbox_holds").await, 0);
}

/// Each is in a group of its own, so both get every message, as during a takeover.
pub async fn overlapping_instances_park_and_resume_without_loss_or_disorder<V: Variant>(
    site: &Site,
) {
    let fixed = Arc::default();
    let both = [GROUP, "overlap"].map(|group| site.start_in(group, buggy::<V>(site, &fixed)));
    for counter in 0..3 {
        site.publish(counter, 1..=15).await;
    }
    until("some are parked", async || site.parked().await.len() >= 5).await;
    fixed.store(true, SeqCst);
    let mut published = 15;
    until("the line is gone", async || {
        site.admin.retry(&ParkedFilter::default()).await.unwrap();
        if published < 60 {
            published += 1;
            site.publish(0, [published]).await;
        }
        site.counters().await == [60, 15, 15] && site.parked().await.is_empty()
    })
    .await;
    for running in both {
        running.stop().await;
    }
    assert_eq!(site.counters().await, [60, 15, 15]);
}

pub async fn discarding_a_head_releases_its_followers_and_drops_later_copies<V: Variant>(
    site: &Site,
) {
    let consumer = site.counting::<V>();
    let mut poison = site.incoming(Counted::message(0, 1).id("poison").header("note", "é\0"));
    poison.body = Payload::Bytes(b"\xff\0secret".to_vec());
    for message in [poison.clone(), site.incoming(Counted::message(0, 1))] {
        assert_eq!(consumer.deliver(message).await.unwrap(), Outcome::Parked);
    }
    let head = site.parked().await.remove(0);
    assert!(!format!("{head:?}").contains("secret"));
    assert_eq!(site.admin.message(head.number).await.unwrap().as_ref(), Some(&poison));

    assert_eq!(site.admin.discard(&event("poison")).await.unwrap(), 1);
    assert_eq!(consumer.deliver_retried().await.unwrap().handled, 1);
    assert_eq!(consumer.deliver(poison).await.unwrap(), Outcome::Duplicate);
    assert_eq!((site.counters().await, site.parked_line().await), ([1], String::new()));
}

pub async fn a_message_with_no_id_is_parked_until_an_extractor_finds_one<V: Variant>(site: &Site) {
    let foreign = Incoming {
        destination: site.prefix.clone(),
        headers: vec![("X-Id".into(), "7".into())],
        body: Payload::Bytes(br#"{"counter":0,"step":1}"#.to_vec()),
        ..Incoming::default()
    };
    let consumer = site.counting::<V>();
    for _ in 0..2 {
        assert_eq!(consumer.deliver(foreign.clone()).await.unwrap(), Outcome::Parked);
    }
    assert_eq!(site.parked_line().await, "? parked, ? waiting");

    let consumer = consumer.identify(|message, metadata| {
        metadata.id = message.header("x-id").map(str::to_owned);
        metadata.event_type = Some("counted".into());
    });
    site.admin.retry(&ParkedFilter::default()).await.unwrap();
    let counts = consumer.deliver_retried().await.unwrap();
    assert_eq!((counts.handled, counts.duplicates, site.counters().await), (1, 1, [1]));
}
