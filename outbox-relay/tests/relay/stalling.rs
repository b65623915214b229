//! A publish that never ends, a relay that freezes, and a database with another idea of the time.

use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use outbox_core::{Broker, BrokerError, Message, Outcome, Outgoing};
use outbox_relay::Relay;
use outbox_testkit::{EventState, MemoryBroker, MemoryStore};
use tokio::runtime;
use tokio::sync::{Semaphore, oneshot};

use crate::{Gated, MINUTE, World, until};

/// The types of the events that the broker has stored for an aggregate.
fn arrivals(broker: &MemoryBroker, aggregate: &str) -> Vec<String> {
    let events = broker.messages().into_iter().map(|sent| sent.envelope);
    events.filter(|event| event.aggregate_id == aggregate).map(|event| event.event_type).collect()
}

/// Never finishes its first publish.
struct Forgetful(MemoryBroker, AtomicBool);

impl Broker for Forgetful {
    async fn publish(&self, message: &Outgoing) -> Outcome {
        if self.1.swap(true, Relaxed) { self.0.publish(message).await } else { pending().await }
    }

    async fn probe(&self) -> Result<(), BrokerError> {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_publish_that_never_resolves_delays_only_its_aggregate_and_is_sent_again() {
    let world = World::default();
    for (aggregate, event_type) in [("stuck", "first"), ("stuck", "second"), ("other", "first")] {
        world.write(aggregate, event_type);
    }
    let broker = Forgetful(world.broker.clone(), AtomicBool::new(false));
    let relay = Relay::builder(world.store.clone(), broker).start().await.unwrap();
    use EventState::{Pending, Published};
    until(|| world.states() == [Pending, Pending, Published]).await;

    world.all_published().await;
    assert_eq!(arrivals(&world.broker, "stuck"), ["first", "second"]);
    assert!(relay.health().alive());
}

#[tokio::test]
async fn a_relay_that_wakes_after_losing_its_lease_repeats_only_what_was_in_flight() {
    let (world, gate) = (World::default(), Arc::new(Semaphore::new(0)));
    for event_type in ["first", "second", "third"] {
        world.write("1", event_type);
        world.write("2", event_type);
    }
    // It has one thread of its own, and is frozen while that is blocked.
    let host = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let broker = Gated(world.broker.clone(), gate.clone());
    let sleeper = host.spawn(Relay::builder(world.store.clone(), broker).start());
    let sleeper = sleeper.await.unwrap().unwrap();
    until(|| world.broker.messages().len() == 2 && sleeper.health().lanes() == 1).await;
    let ((thaw, thawed), (froze, frozen)) = (mpsc::channel::<()>(), oneshot::channel());
    host.spawn(async move { (froze.send(()), thawed.recv()) });
    frozen.await.unwrap();

    let successor = world.relay().start().await.unwrap();
    world.all_published().await;
    gate.add_permits(100);
    drop(thaw);
    until(|| sleeper.health().lanes() == 0).await;

    successor.shutdown(MINUTE).await.unwrap();
    world.write("1", "fourth");
    world.all_published().await;
    assert_eq!(arrivals(&world.broker, "1"), ["first", "first", "second", "third", "fourth"]);
    assert_eq!(arrivals(&world.broker, "2"), ["first", "first", "second", "third"]);
    host.shutdown_background();
}

#[tokio::test]
async fn a_relay_goes_by_the_databases_clock_however_far_its_own_is_off() {
    // The database stands in 1970, or a hundred years later.
    for years in [0, 100] {
        let world = World { store: MemoryStore::with_manual_clock(), ..World::default() };
        world.store.advance(Duration::from_secs(years * 365 * 86_400));
        let later = Message::bytes("order", "1", "later", []).deliver_after(MINUTE);
        world.store.enqueue(later).unwrap();
        world.write("1", "now");
        let _relay = world.relay().start().await.unwrap();
        until(|| world.states() == [EventState::Scheduled, EventState::Published]).await;

        world.store.advance(MINUTE);
        world.all_published().await;
        assert_eq!(arrivals(&world.broker, "1"), ["now", "later"]);
    }
}
