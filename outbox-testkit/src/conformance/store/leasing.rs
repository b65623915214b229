//! Lanes, leases and fences.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use outbox_core::Store;
use outbox_core::store::{Hold, Step, StepError, Until, Wake};

use super::StoreFixture;
use super::harness::{
    LONG, ROOM, Relay, SHORT, awaiting, events, eventually, lease_lanes, setback, spread, states,
};
use crate::EventState;

/// The lanes that a request gives `name`.
async fn acquire<'a, F: StoreFixture>(
    fixture: &'a F,
    name: &str,
    working: &[Relay<'a, F>],
) -> (Vec<Relay<'a, F>>, usize) {
    let working = Vec::from_iter(working.iter().map(|relay| relay.acquired.lane));
    let grant = lease_lanes(fixture, name, LONG, &working).await;
    (grant.acquired.into_iter().map(|lane| Relay::new(fixture, lane)).collect(), grant.share)
}

pub async fn a_leased_lane_is_given_to_nobody_else(fixture: &impl StoreFixture) {
    let mut relay = Relay::start(fixture).await;
    assert_eq!(relay.acquired.lane, 0);
    assert!(!relay.acquired.source.is_empty());
    assert!(lease_lanes(fixture, "Relay", LONG, &[]).await.acquired.is_empty());
    let again = lease_lanes(fixture, "relay", LONG, &[0]).await;
    assert_eq!((again.acquired.len(), again.share), (0, 1));
    assert!(!relay.is_fenced().await);
}

pub async fn relays_that_ask_at_once_never_get_the_same_lane(fixture: &impl StoreFixture) {
    fixture.set_lanes(2).await;
    let grants =
        join_all(["a", "b", "c", "d"].map(|name| lease_lanes(fixture, name, LONG, &[]))).await;
    let mut lanes = Vec::from_iter(grants.iter().flat_map(|c| &c.acquired).map(|lane| lane.lane));
    lanes.sort();
    assert!([&[0][..], &[1], &[0, 1]].contains(&&lanes[..]), "{lanes:?}");
}

pub async fn a_lane_its_owner_no_longer_lists_gets_a_new_fence(fixture: &impl StoreFixture) {
    let mut old = Relay::start(fixture).await;
    let (mut new, _) = acquire(fixture, "relay", &[]).await;
    assert_eq!(new[0].acquired.source, old.acquired.source);
    assert!(old.is_fenced().await);
    assert!(!new[0].is_fenced().await);
}

pub async fn a_lapsed_lease_is_taken_over_with_all_that_was_unsettled(fixture: &impl StoreFixture) {
    fixture.enqueue(events("a1 a2")).await;
    let mut old = Relay::named(fixture, "old", SHORT).await;
    let mut new = Relay::named(fixture, "new", LONG).await;
    assert!(old.is_fenced().await);
    assert_eq!(new.fetch().await, "a1 a2");
}

pub async fn a_lease_that_is_renewed_does_not_lapse(fixture: &impl StoreFixture) {
    let (ttl, began) = (Duration::from_secs(1), Instant::now());
    let mut owner = Relay::named(fixture, "owner", ttl).await;
    let mut renewed = began;
    while began.elapsed() < 2 * ttl {
        let before = Instant::now();
        let kept = owner.try_step(Step { renew: true, ..Step::default() }).await.is_ok();
        if kept {
            renewed = before;
        }
        if !kept || !lease_lanes(fixture, "rival", LONG, &[]).await.acquired.is_empty() {
            // Only a machine that stalled for the whole lease may get here.
            return assert!(renewed.elapsed() > ttl * 9 / 10, "the lane was lost early");
        }
        tokio::time::sleep(ttl / 10).await;
    }
}

pub async fn a_fenced_step_writes_nothing(fixture: &impl StoreFixture) {
    let mut old = Relay::having(fixture, "a1 b1 c1").await;
    old.hold("c1", awaiting("there")).await;
    let mut new = Relay::start(fixture).await;
    let step = Step {
        settle: old.keys("a1"),
        hold: vec![old.holding("b1", setback(Until::OperatorActs))],
        wake: vec![Wake { destination: "there".into(), heads: 1 }],
        ..Step::default()
    };
    assert_eq!(old.try_step(step).await, Err(StepError::Fenced));
    assert_eq!(states(fixture).await, "a1:pending b1:pending c1:retrying");
    assert_eq!(new.fetch().await, "a1 b1");
}

pub async fn a_released_lane_is_free_at_once(fixture: &impl StoreFixture) {
    Relay::start(fixture).await.release().await;
    assert_eq!(acquire(fixture, "next", &[]).await.0.len(), 1);
}

pub async fn releasing_a_lane_that_has_changed_hands_does_nothing(fixture: &impl StoreFixture) {
    let old = Relay::start(fixture).await;
    let mut new = Relay::start(fixture).await;
    old.release().await;
    assert!(acquire(fixture, "other", &[]).await.0.is_empty());
    assert!(!new.is_fenced().await);
}

pub async fn lanes_are_shared_evenly_and_return_when_a_relay_leaves(fixture: &impl StoreFixture) {
    fixture.set_lanes(5).await;
    let (mut first, share) = acquire(fixture, "first", &[]).await;
    assert_eq!((first.len(), share), (5, 5));
    let (second, share) = acquire(fixture, "second", &[]).await;
    assert_eq!((second.len(), share), (0, 2));
    assert_eq!(acquire(fixture, "first", &first).await.1, 3);
    for lane in first.split_off(3) {
        lane.release().await;
    }
    assert!(acquire(fixture, "first", &first).await.0.is_empty(), "it has its share");
    assert_eq!(acquire(fixture, "second", &[]).await.0.len(), 2);

    assert_eq!(fixture.store().leave("second").await, Ok(()));
    let (returned, share) = acquire(fixture, "first", &first).await;
    assert_eq!((returned.len(), share), (2, 5));
}

pub async fn a_silent_relay_stops_counting_towards_the_shares(fixture: &impl StoreFixture) {
    fixture.set_lanes(4).await;
    let (lanes, _) = acquire(fixture, "alive", &[]).await;
    lease_lanes(fixture, "silent", SHORT, &[]).await;
    let alone = async || (acquire(fixture, "alive", &lanes).await.1 == 4).then_some(());
    eventually("the live relay's share is every lane", alone).await;
}

pub async fn changing_the_lane_count_fences_every_lease(fixture: &impl StoreFixture) {
    let mut leases = vec![Relay::start(fixture).await];
    for count in [3, 1, 3] {
        fixture.set_lanes(count).await;
        let mut new = Vec::new();
        let all = async || {
            let (more, _) = acquire(fixture, "relay", &new).await;
            new.extend(more);
            (new.len() == count as usize).then_some(())
        };
        // Half are tried before the lanes are leased again, and half after, when a fence that
        // was used before would let them back in.
        for mut old in leases.split_off(leases.len() / 2) {
            assert!(old.is_fenced().await);
        }
        eventually("every lane is acquired", all).await;
        for old in &mut leases {
            assert!(old.is_fenced().await);
        }
        leases = new;
    }
}

pub async fn each_aggregate_is_in_exactly_one_lane_pending_or_held(fixture: &impl StoreFixture) {
    let firsts = spread("a", 60);
    let mut relay = Relay::having(fixture, &firsts).await;
    let setbacks = [None, awaiting("there")].into_iter().cycle();
    let held = firsts.split(' ').take(40).zip(setbacks);
    let hold = held.map(|(id, setback)| relay.holding(id, setback)).collect();
    relay.step(Step { hold, ..Step::default() }).await;
    relay.release().await;
    fixture.enqueue(events(&firsts.replace("-1", "-2"))).await;
    fixture.set_lanes(3).await;

    let mut seen = BTreeMap::<_, Vec<_>>::new();
    for mut relay in acquire(fixture, "relay", &[]).await.0 {
        relay.wake("there", 100).await;
        let rows = relay.drain_rows(ROOM).await;
        assert!((2..100).contains(&rows.len()), "a lane has {} of 120 rows", rows.len());
        for row in rows {
            let event = (relay.acquired.lane, row.envelope.id);
            seen.entry(row.envelope.aggregate_id).or_default().push(event);
        }
    }
    assert_eq!(seen.len(), 60);
    for (aggregate, events) in seen {
        let expected = [1, 2].map(|n| (events[0].0, format!("{aggregate}{n}").into()));
        assert_eq!(events, expected);
    }
}

pub async fn a_wake_leaves_the_heads_of_other_lanes_alone(fixture: &impl StoreFixture) {
    fixture.set_lanes(2).await;
    fixture.enqueue(events(&spread("a", 40))).await;
    let (mut lanes, _) = acquire(fixture, "relay", &[]).await;
    let mut held = Vec::new();
    for relay in &mut lanes {
        let ids = relay.fetch().await;
        let hold = ids.split(' ').map(|id| relay.holding(id, awaiting("there"))).collect();
        relay.step(Step { hold, ..Step::default() }).await;
        held.push(ids);
    }
    lanes[0].wake("there", 100).await;
    assert_eq!(lanes[1].fetch().await, "");
    assert_eq!(lanes[0].fetch().await, held[0]);
}

/// A relay settles under a new lease what an earlier one left, and the lanes may have changed since.
pub async fn a_settle_leaves_the_rows_of_other_lanes_alone(fixture: &impl StoreFixture) {
    fixture.set_lanes(2).await;
    fixture.enqueue(events(&spread("a", 40))).await;
    let (mut lanes, _) = acquire(fixture, "relay", &[]).await;
    let ids = lanes[1].fetch().await;
    let settle = lanes[1].keys(&ids);
    let hold = settle.iter().step_by(2).map(|key| Hold { rows: vec![key.row], setback: None });
    let hold = hold.collect();
    lanes[1].step(Step { hold, ..Step::default() }).await;
    lanes[0].step(Step { settle, ..Step::default() }).await;
    assert!(fixture.states().await.iter().all(|(_, state)| *state != EventState::Published));
}
