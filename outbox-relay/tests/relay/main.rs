//! The tokio driver, on the in-memory ports. The state machine has its own simulation.

mod settling;
mod stalling;

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use outbox_core::{Broker, BrokerError, Message, Outcome, Outgoing};
use outbox_relay::{Builder, Config, Error, Relay, RetryPolicy};
use outbox_testkit::{EventState, MemoryBroker, MemoryStore};
use prometheus_client::registry::Registry;
use tokio::sync::Semaphore;

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Default)]
struct World {
    store: MemoryStore,
    broker: MemoryBroker,
}

impl World {
    fn relay(&self) -> Builder<MemoryStore, MemoryBroker> {
        Relay::builder(self.store.clone(), self.broker.clone())
    }

    fn write(&self, aggregate: &str, event_type: &str) {
        let mut tx = self.store.begin();
        tx.enqueue(Message::bytes("order", aggregate, event_type, [])).unwrap();
        tx.commit();
    }

    fn states(&self) -> Vec<EventState> {
        self.store.events().iter().map(|event| event.state).collect()
    }

    async fn all_published(&self) {
        until(|| self.states().iter().all(|state| *state == EventState::Published)).await;
    }
}

async fn until(condition: impl Fn() -> bool) {
    let waiting = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(MINUTE, waiting).await.expect("the condition comes true");
}

/// Stores each message at once, but acknowledges it only when given a permit.
struct Gated(MemoryBroker, Arc<Semaphore>);

impl Broker for Gated {
    async fn publish(&self, message: &Outgoing) -> Outcome {
        let outcome = self.0.publish(message).await;
        self.1.acquire().await.unwrap().forget();
        outcome
    }

    async fn probe(&self) -> Result<(), BrokerError> {
        Ok(())
    }
}

#[tokio::test]
async fn it_starts_during_a_broker_outage_stays_alive_and_takes_no_lane_until_the_broker_answers() {
    let world = World::default();
    world.broker.set_down(true);
    world.write("1", "paid");
    let relay = world.relay().start().await.unwrap();
    let health = relay.health();
    tokio::time::sleep(Duration::from_millis(700)).await;
    assert_eq!((health.alive(), health.broker_up(), health.lanes()), (true, false, 0));

    world.broker.set_down(false);
    world.all_published().await;
    assert_eq!((health.broker_up(), health.lanes(), health.published()), (true, 1, 1));
    relay.shutdown(MINUTE).await.unwrap();
    assert!(!health.alive());
}

#[tokio::test]
async fn wrong_credentials_stop_it_from_starting() {
    struct Refusing;
    impl Broker for Refusing {
        async fn publish(&self, _: &Outgoing) -> Outcome {
            pending().await
        }

        async fn probe(&self) -> Result<(), BrokerError> {
            Err(BrokerError::Misconfigured("wrong password".into()))
        }
    }
    let refused = Relay::builder(MemoryStore::new(), Refusing).start().await;
    assert!(matches!(refused, Err(Error::Broker(_))), "{refused:?}");
}

#[tokio::test]
async fn a_relay_that_loses_its_broker_gives_way_to_one_that_has_not() {
    let (world, other_route) = (World::default(), MemoryBroker::new());
    let cut_off = world.relay().start().await.unwrap();
    until(|| cut_off.health().lanes() == 1).await;
    let _standby = Relay::builder(world.store.clone(), other_route.clone()).start().await.unwrap();
    world.broker.set_down(true);
    world.write("1", "paid");
    world.all_published().await;
    assert_eq!(other_route.messages().len(), 1);
}

#[tokio::test]
async fn replicas_share_the_lanes_and_send_nothing_twice() {
    let world = World::default();
    world.store.set_lanes(4);
    let first = world.relay().start().await.unwrap();
    until(|| first.health().lanes() == 4).await;
    let second = world.relay().start().await.unwrap();
    until(|| {
        world.write(&fastrand::u8(..).to_string(), "paid");
        (first.health().lanes(), second.health().lanes()) == (2, 2)
    })
    .await;
    first.shutdown(MINUTE).await.unwrap();
    until(|| second.health().lanes() == 4).await;
    world.all_published().await;
    assert_eq!(world.broker.messages().len(), world.states().len());
}

#[tokio::test]
async fn shutdown_settles_what_is_in_flight_and_sends_nothing_more() {
    let (world, gate) = (World::default(), Arc::new(Semaphore::new(0)));
    world.write("1", "first");
    world.write("1", "second");
    let broker = Gated(world.broker.clone(), gate.clone());
    let relay = Relay::builder(world.store.clone(), broker).start().await.unwrap();
    until(|| world.broker.messages().len() == 1).await;
    let late_acknowledgement = async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        gate.add_permits(2);
    };
    tokio::join!(relay.shutdown(MINUTE), late_acknowledgement).0.unwrap();
    assert_eq!(world.states(), [EventState::Published, EventState::Pending]);
    assert_eq!(world.broker.messages().len(), 1);
}

#[tokio::test]
async fn shutdown_gives_up_on_a_frozen_broker_and_still_frees_the_lane() {
    let world = World::default();
    world.write("1", "paid");
    let broker = Gated(world.broker.clone(), Arc::new(Semaphore::new(0)));
    let config = Config { lease: 60 * MINUTE, ..Config::default() };
    let relay = Relay::builder(world.store.clone(), broker).config(config).start().await.unwrap();
    until(|| world.broker.messages().len() == 1).await;
    assert!(matches!(relay.shutdown(Duration::from_secs(3)).await, Err(Error::Unsettled)));

    let _successor = world.relay().start().await.unwrap();
    world.all_published().await;
    assert_eq!(world.broker.messages().len(), 2);
}

#[tokio::test]
async fn a_nudge_wakes_a_relay_that_would_not_look_for_a_long_time() {
    use outbox_core::CommitListener;

    let world = World::default();
    let config = Config { lease: 60 * MINUTE, ..Config::default() };
    let relay = world.relay().config(config).start().await.unwrap();
    relay.nudger().hears_every_commit(true);
    // Each look comes half as long again after the last, so by now they are far apart.
    tokio::time::sleep(Duration::from_secs(3)).await;
    relay.nudger().after(async { world.write("1", "paid") }).await;
    // On this one thread, the relay's turn comes before a timer that is set after the nudge.
    for _ in 0..20 {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    assert_eq!(world.broker.messages().len(), 1);
}

#[tokio::test]
async fn each_event_type_has_its_route_and_policy_and_the_dead_are_reported() {
    let world = World::default();
    world.broker.decide_with(|message| match message.envelope.event_type.as_str() {
        "paid" | "viewed" => Some(Outcome::Rejected { permanent: false, why: "no".into() }),
        _ => None,
    });
    for (aggregate, event_type) in
        [("1", "paid"), ("1", "shipped"), ("2", "viewed"), ("2", "audited"), ("3", "made")]
    {
        world.write(aggregate, event_type);
    }
    let twice =
        RetryPolicy { max_attempts: 2, first_delay: Duration::ZERO, ..RetryPolicy::default() };
    let (dead, mut registry) = (Arc::new(Mutex::new(Vec::new())), Registry::default());
    let reported = dead.clone();
    let relay = world
        .relay()
        .destination("shop.{aggregate_type}")
        .unwrap()
        .route("audited", "audit")
        .unwrap();
    let _relay = relay
        .retry(twice)
        .retry_for("viewed", RetryPolicy { max_attempts: 1, skip_dead: true, ..twice })
        .on_dead(move |event| {
            reported
                .lock()
                .unwrap()
                .push((event.event_type.clone(), event.setback.failures.attempts))
        })
        .metrics(&mut registry)
        .start()
        .await
        .unwrap();

    use EventState::{Dead, Discarded, Published, Waiting};
    until(|| world.states() == [Dead, Waiting, Discarded, Published, Published]).await;
    until(|| dead.lock().unwrap().len() == 2).await;
    assert_eq!(*dead.lock().unwrap(), [("viewed".to_owned(), 1), ("paid".to_owned(), 2)]);
    let destinations: Vec<_> =
        world.broker.messages().into_iter().map(|sent| sent.destination).collect();
    assert_eq!(destinations, ["shop.order", "audit"]);

    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
    for line in [
        "outbox_published_total 2",
        "outbox_died_total 2",
        r#"outbox_publish_failures_total{class="rejected"} 3"#,
    ] {
        assert!(text.lines().any(|found| found == line), "{line} is not in\n{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn config_changes_what_it_sets_and_keeps_what_earlier_calls_have_set() {
    let world = World::default();
    world.broker.decide_with(|message| {
        let is_rejected = matches!(message.envelope.event_type.as_str(), "paid" | "viewed");
        is_rejected.then(|| Outcome::Rejected { permanent: false, why: "no".into() })
    });
    for event_type in ["made", "audited", "moved", "paid", "viewed"] {
        world.write(event_type, event_type);
    }
    let once = RetryPolicy { max_attempts: 1, ..RetryPolicy::default() };
    let routes = [("moved".into(), "new".parse().unwrap())].into();
    let relay = world.relay().destination("shop").unwrap();
    let relay = relay.route("audited", "audit").unwrap().route("moved", "old").unwrap();
    let _relay = relay
        .retry(once)
        .retry_for("viewed", RetryPolicy { skip_dead: true, ..once })
        .config(Config { routes, ..Config::default() })
        .start()
        .await
        .unwrap();

    use EventState::{Dead, Discarded, Published};
    until(|| world.states() == [Published, Published, Published, Dead, Discarded]).await;
    let destinations = world.broker.messages().into_iter().map(|sent| sent.destination);
    assert_eq!(Vec::from_iter(destinations), ["shop", "audit", "new"]);

    let no_window = Config { window_rows: 0, ..Config::default() };
    let refused = world.relay().config(no_window).config(Config::default()).start().await;
    assert!(matches!(refused, Err(Error::Config(_))), "{refused:?}");
}
