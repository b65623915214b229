//! Events that wait for a time or a destination.

use std::time::{Duration, Instant, SystemTime};

use outbox_core::store::Until;

use super::StoreFixture;
use super::harness::{LONG, Relay, SHORT, awaiting, event, events, ids, setback, states};

/// Some databases count time in milliseconds.
const ROUNDING: Duration = Duration::from_millis(10);

pub async fn a_head_comes_back_after_its_delay_and_no_sooner(fixture: &impl StoreFixture) {
    let mut relay = Relay::having(fixture, "a1 b1").await;
    relay.hold("b1", setback(Until::After(LONG))).await;
    let began = Instant::now();
    relay.hold("a1", setback(Until::After(SHORT))).await;
    assert_eq!(states(fixture).await, "a1:retrying b1:retrying");
    assert_eq!(ids(&relay.await_rows().await), "a1");
    assert!(began.elapsed() + ROUNDING >= SHORT);
}

pub async fn a_wake_frees_the_heads_that_have_waited_longest(fixture: &impl StoreFixture) {
    let mut relay = Relay::having(fixture, "a1 b1 c1 d1").await;
    for (id, destination) in [("d1", "other"), ("b1", "there"), ("c1", "there"), ("a1", "there")] {
        relay.hold(id, awaiting(destination)).await;
        tokio::time::sleep(ROUNDING).await;
    }
    assert_eq!(relay.fetch().await, "");
    assert!(!relay.wake("there", 1).await);
    assert_eq!(relay.fetch().await, "b1");
    relay.hold("b1", awaiting("there")).await;
    assert!(!relay.wake("there", 2).await);
    assert_eq!(relay.fetch().await, "a1 c1");
    assert!(relay.wake("there", 2).await, "only one was left");
    assert_eq!(relay.fetch().await, "b1");
    assert!(relay.wake("there", 1).await, "none was left");
}

pub async fn a_new_owner_learns_which_destinations_are_awaited(fixture: &impl StoreFixture) {
    let mut relay = Relay::having(fixture, "a1 b1 c1 d1").await;
    assert!(relay.acquired.awaited.is_empty());
    for (id, destination) in [("a1", "x"), ("b1", "y"), ("c1", "x")] {
        relay.hold(id, awaiting(destination)).await;
    }
    relay.hold("d1", setback(Until::OperatorActs)).await;
    let mut awaited = Relay::start(fixture).await.acquired.awaited;
    awaited.sort();
    assert_eq!(awaited, ["x", "y"]);
}

pub async fn a_wake_does_not_revive_a_head_that_has_since_died(fixture: &impl StoreFixture) {
    let mut relay = Relay::having(fixture, "a1").await;
    relay.hold("a1", awaiting("there")).await;
    relay.wake("there", 1).await;
    assert_eq!(relay.fetch().await, "a1");
    relay.hold("a1", setback(Until::OperatorActs)).await;
    assert!(relay.wake("there", 1).await);
    assert_eq!(relay.fetch().await, "");
    assert_eq!(states(fixture).await, "a1:dead");
}

pub async fn a_future_event_is_set_aside_and_holds_up_nothing(fixture: &impl StoreFixture) {
    let now = SystemTime::now();
    let (future, past) = (event("a2").deliver_at(now + LONG), event("a3").deliver_at(now - LONG));
    fixture.enqueue(vec![event("a1").deliver_after(LONG), future, past, event("a4")]).await;
    assert_eq!(Relay::start(fixture).await.drain().await, "a3 a4");
    assert_eq!(states(fixture).await, "a1:scheduled a2:scheduled a3:published a4:published");
}

pub async fn a_scheduled_event_comes_once_when_due_and_no_sooner(fixture: &impl StoreFixture) {
    let mut relay = Relay::start(fixture).await;
    let began = Instant::now();
    fixture.enqueue(vec![event("a1").deliver_after(SHORT)]).await;
    assert_eq!(ids(&relay.await_rows().await), "a1");
    assert!(began.elapsed() + ROUNDING >= SHORT);
    relay.settle("a1").await;
    assert_eq!(relay.fetch().await, "");
    assert_eq!(states(fixture).await, "a1:published");
}

pub async fn a_future_event_of_a_held_aggregate_keeps_its_time(fixture: &impl StoreFixture) {
    let mut relay = Relay::having(fixture, "a1").await;
    relay.hold("a1", setback(Until::OperatorActs)).await;
    fixture.enqueue(vec![event("a2").deliver_after(LONG)]).await;
    fixture.enqueue(events("a3")).await;
    assert_eq!(relay.fetch().await, "");
    fixture.retry("a1").await;
    assert_eq!(relay.drain().await, "a1 a3");
    assert_eq!(states(fixture).await, "a1:published a2:scheduled a3:published");
}
