//! The rig's relay, in memory. The `examples` package runs it, and consumers, on real databases.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use outbox_core::relay::Config;
use outbox_core::store::LeaseRequest;
use outbox_core::{Event, Message, Outcome, Store};
use outbox_testkit::{Crash, MemoryStore, Rig};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Paid {
    order: u32,
    cents: u32,
}

impl Event for Paid {
    const TYPE: &str = "order.paid";
    const AGGREGATE: &str = "order";

    fn aggregate_id(&self) -> String {
        self.order.to_string()
    }
}

const EVENTS: [Paid; 3] =
    [Paid { order: 1, cents: 10 }, Paid { order: 1, cents: 20 }, Paid { order: 2, cents: 30 }];

/// The store's clock stands still, so anything that waited for a lease or a retry would be stuck.
async fn rig_with(events: &[Paid]) -> (MemoryStore, Rig<MemoryStore>) {
    let store = MemoryStore::with_manual_clock();
    for event in events {
        store.enqueue(event).unwrap();
    }
    (store.clone(), Rig::new(store).await.unwrap())
}

fn delivered_by_order(rig: &Rig<MemoryStore>) -> Vec<Paid> {
    let mut delivered = rig.delivered::<Paid>().unwrap();
    delivered.sort_by_key(|paid| paid.order);
    delivered
}

#[tokio::test]
async fn looking_at_what_is_pending_picks_one_type_and_publishes_nothing() {
    let (store, mut rig) = rig_with(&EVENTS).await;
    store.enqueue(Message::bytes("order", "1", "order.viewed", "not JSON")).unwrap();
    assert_eq!(rig.pending::<Paid>().await.unwrap(), EVENTS);
    assert_eq!(rig.pending_envelopes().await.unwrap().len(), 4);
    assert_eq!(rig.broker().messages(), []);
}

#[tokio::test]
async fn a_backlog_of_many_windows_on_many_lanes_is_seen_and_drained_whole() {
    let events: Vec<_> = (0..3000).map(|n| Paid { order: n / 1000, cents: n }).collect();
    let (store, rig) = rig_with(&events).await;
    store.set_lanes(2);
    let mut rig = rig.with_config(Config { window_rows: 256, ..Config::default() });
    assert_eq!(rig.pending::<Paid>().await.unwrap(), events);
    assert_eq!(rig.drain().await.unwrap(), 3000);
    assert_eq!((delivered_by_order(&rig), store.unsettled()), (events, 0));
}

#[tokio::test]
async fn only_a_crash_after_publishing_causes_repeats() {
    for (point, stored) in [(Crash::BeforePublish, 0), (Crash::AfterPublishBeforeSettle, 3)] {
        let (store, mut rig) = rig_with(&EVENTS).await;
        rig.relay_until_crash(point).await.unwrap();
        assert_eq!((rig.broker().messages().len(), store.unsettled()), (stored, 3));
        assert_eq!(rig.drain().await.unwrap(), 3);
        assert_eq!((rig.broker().messages().len(), store.unsettled()), (stored + 3, 0));
        assert_eq!(delivered_by_order(&rig), EVENTS);
    }
}

#[tokio::test]
async fn a_crash_point_that_never_fires_is_an_error() {
    let (_, mut rig) = rig_with(&[]).await;
    for point in [Crash::BeforePublish, Crash::AfterPublishBeforeSettle, Crash::BeforeCommit] {
        let error = rig.relay_until_crash(point).await.unwrap_err().to_string();
        assert!(error.contains(&format!("{point:?} never fired")), "{error}");
    }
}

#[tokio::test]
async fn events_wait_out_an_outage_and_a_missing_destination() {
    let (_, mut rig) = rig_with(&EVENTS).await;
    rig.broker().set_down(true);
    assert_eq!(rig.drain().await.unwrap(), 0);
    rig.broker().set_down(false);
    rig.broker().set_missing("outbox.event.order", true);
    assert_eq!(rig.drain().await.unwrap(), 0);
    rig.broker().set_missing("outbox.event.order", false);
    assert_eq!(rig.drain().await.unwrap(), 3);
    assert_eq!((delivered_by_order(&rig), rig.dead()), (EVENTS.to_vec(), &[][..]));
}

#[tokio::test]
async fn a_rejected_event_spends_its_attempts_at_once_and_holds_only_its_aggregate() {
    let (store, mut rig) = rig_with(&EVENTS).await;
    rig.broker().decide_with(|sent| {
        (sent.row == 1).then(|| Outcome::Rejected { permanent: false, why: "no".into() })
    });
    assert_eq!(rig.drain().await.unwrap(), 1);
    let [dead] = rig.dead() else { panic!("{:?}", rig.dead()) };
    assert_eq!(dead.setback.failures.rejections, 10);

    assert!(store.retry(&dead.id));
    rig.broker().decide_with(|_| None);
    assert_eq!(rig.pending::<Paid>().await.unwrap(), EVENTS[..1]);
    assert_eq!(rig.drain().await.unwrap(), 2);
}

#[tokio::test]
async fn lost_acknowledgements_are_resent_but_not_for_ever() {
    let (_, mut rig) = rig_with(&EVENTS).await;
    rig.broker().decide_with(|_| Some(Outcome::Unknown("lost".into())));
    let error = rig.drain().await.unwrap_err().to_string();
    assert!(error.contains("still fails after 100 retries (lost)"), "{error}");

    let sent = AtomicU32::new(0);
    rig.broker().decide_with(move |_| {
        (sent.fetch_add(1, Ordering::Relaxed) < 5).then(|| Outcome::Unknown("lost".into()))
    });
    assert_eq!(rig.drain().await.unwrap(), 3);
    assert_eq!(delivered_by_order(&rig), EVENTS);
}

#[tokio::test]
async fn a_scheduled_event_follows_the_stores_clock() {
    let (store, mut rig) = rig_with(&[]).await;
    let hour = Duration::from_secs(3600);
    store.enqueue(Message::json(&EVENTS[0]).unwrap().deliver_after(hour)).unwrap();
    assert_eq!(rig.drain().await.unwrap(), 0);
    store.advance(hour);
    assert_eq!(rig.drain().await.unwrap(), 1);
}

#[tokio::test]
async fn what_would_look_like_an_empty_outbox_is_an_error() {
    let (store, mut rig) = rig_with(&[]).await;
    store.enqueue(Message::bytes("order", "1", Paid::TYPE, "{}")).unwrap();
    let error = rig.pending::<Paid>().await.unwrap_err().to_string();
    assert!(error.contains("missing field `order`"), "{error}");

    let request =
        LeaseRequest { relay: "other".into(), ttl: Duration::from_secs(5), working: Vec::new() };
    store.lease_lanes(&request).await.unwrap();
    assert!(rig.drain().await.unwrap_err().to_string().contains("another relay"));

    store.leave("other").await.unwrap();
    store.set_paused(true);
    assert!(rig.pending::<Paid>().await.unwrap_err().to_string().contains("paused"));
}
