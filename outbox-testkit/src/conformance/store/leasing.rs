//! Lanes, leases and fences.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use outbox_core::Store;
use outbox_core::store::{Hold, StepError, Until, Wake, Write};

use super::StoreFixture;
use super::harness::{
    LONG, ROOM, Relay, SHORT, awaiting, events, eventually, lease_lanes, setback, spread, states,
};
use crate::EventState;

/// The lease that `name` gets when it is working on nothing.
async fn acquire<'a, F: StoreFixture>(fixture: &'a F, name: &str) -> Option<Relay<'a, F>> {
    let acquired = lease_lanes(fixture, name, LONG, &[]).await.acquired;
    acquired.map(|acquired| Relay::new(fixture, acquired))
}

/// The share of a relay that is at work, and whether it should rebalance.
async fn heartbeat<F: StoreFixture>(
    fixture: &F,
    name: &str,
    relay: &Relay<'_, F>,
) -> (usize, bool) {
    let grant = lease_lanes(fixture, name, LONG, &relay.acquired.lanes).await;
    assert!(grant.acquired.is_none(), "a relay has one lease at a time");
    (grant.share, grant.should_rebalance)
}

/// A relay for each of `count` lanes.
async fn one_lane_each<F: StoreFixture>(fixture: &F, count: u32) -> Vec<Relay<'_, F>> {
    fixture.set_lanes(count).await;
    let mut relays = Vec::new();
    // After the first round, each of them counts towards the shares.
    for name in (0..count).chain(0..count) {
        relays.extend(acquire(fixture, &format!("relay-{name}")).await);
    }
    let relays = relays.split_off(relays.len() - count as usize);
    assert!(relays.iter().all(|relay| relay.acquired.lanes.len() == 1));
    relays
}

pub async fn a_leased_lane_is_given_to_nobody_else(fixture: &impl StoreFixture) {
    let mut relay = Relay::start(fixture).await;
    assert_eq!(relay.acquired.lanes, [0]);
    assert!(!relay.acquired.source.is_empty());
    assert!(lease_lanes(fixture, "Relay", LONG, &[]).await.acquired.is_none());
    assert_eq!(heartbeat(fixture, "relay", &relay).await, (1, false));
    assert!(!relay.is_fenced().await);
}

pub async fn relays_that_ask_at_once_never_get_the_same_lane(fixture: &impl StoreFixture) {
    fixture.set_lanes(2).await;
    let grants =
        join_all(["a", "b", "c", "d"].map(|name| lease_lanes(fixture, name, LONG, &[]))).await;
    let mut lanes =
        Vec::from_iter(grants.iter().flat_map(|c| &c.acquired).flat_map(|it| it.lanes.clone()));
    lanes.sort();
    assert!([&[0][..], &[1], &[0, 1]].contains(&&lanes[..]), "{lanes:?}");
}

pub async fn a_lane_its_owner_no_longer_lists_gets_a_new_fence(fixture: &impl StoreFixture) {
    let mut old = Relay::start(fixture).await;
    let mut new = acquire(fixture, "relay").await.expect("the lane is its own");
    assert_eq!(new.acquired.source, old.acquired.source);
    assert!(old.is_fenced().await);
    assert!(!new.is_fenced().await);
}

pub async fn a_lease_is_lost_with_any_one_of_its_lanes(fixture: &impl StoreFixture) {
    fixture.set_lanes(4).await;
    let mut old = Relay::named(fixture, "old", SHORT).await;
    // It stays alive while its lease lapses, so that the newcomer takes only some of its lanes.
    lease_lanes(fixture, "old", LONG, &old.acquired.lanes).await;
    let new = Relay::named(fixture, "new", LONG).await;
    assert_eq!((old.acquired.lanes.len(), new.acquired.lanes.len()), (4, 2));
    assert!(old.is_fenced().await);
    assert_eq!(old.try_write(Write::default()).await, Err(StepError::Fenced));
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
    let owner = Relay::named(fixture, "owner", ttl).await;
    let mut renewed = began;
    while began.elapsed() < 2 * ttl {
        let before = Instant::now();
        let kept = owner.try_write(Write { renew: Some(ttl), ..Write::default() }).await.is_ok();
        if kept {
            renewed = before;
        }
        if !kept || lease_lanes(fixture, "rival", LONG, &[]).await.acquired.is_some() {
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
    let write = Write {
        settle: old.keys("a1"),
        hold: vec![old.holding("b1", setback(Until::OperatorActs))],
        wake: vec![Wake { destination: "there".into(), heads: 1 }],
        ..Write::default()
    };
    assert_eq!(old.try_write(write).await, Err(StepError::Fenced));
    assert_eq!(states(fixture).await, "a1:pending b1:pending c1:retrying");
    assert_eq!(new.fetch().await, "a1 b1");
}

pub async fn a_released_lane_is_free_at_once(fixture: &impl StoreFixture) {
    Relay::start(fixture).await.release().await;
    assert!(acquire(fixture, "next").await.is_some());
}

pub async fn releasing_a_lane_that_has_changed_hands_does_nothing(fixture: &impl StoreFixture) {
    let old = Relay::start(fixture).await;
    let mut new = Relay::start(fixture).await;
    old.release().await;
    assert!(acquire(fixture, "other").await.is_none());
    assert!(!new.is_fenced().await);
}

pub async fn lanes_are_shared_evenly_and_return_when_a_relay_leaves(fixture: &impl StoreFixture) {
    fixture.set_lanes(5).await;
    let lanes = |relay: &Relay<'_, _>| relay.acquired.lanes.clone();
    let first = acquire(fixture, "first").await.expect("all lanes are free");
    assert_eq!(lanes(&first), [0, 1, 2, 3, 4]);
    assert!(acquire(fixture, "second").await.is_none());
    assert_eq!(heartbeat(fixture, "first", &first).await, (3, true));

    let first = acquire(fixture, "first").await.expect("it keeps its share");
    assert_eq!(heartbeat(fixture, "first", &first).await, (3, false));
    let second = acquire(fixture, "second").await.expect("the surplus is free");
    assert_eq!((lanes(&first), lanes(&second)), (vec![0, 1, 2], vec![3, 4]));
    assert_eq!(heartbeat(fixture, "second", &second).await, (2, false));

    assert_eq!(fixture.store().leave("first").await, Ok(()));
    assert_eq!(heartbeat(fixture, "second", &second).await, (5, true));
    assert_eq!(acquire(fixture, "second").await.map(|all| lanes(&all).len()), Some(5));
}

pub async fn a_silent_relay_stops_counting_towards_the_shares(fixture: &impl StoreFixture) {
    fixture.set_lanes(4).await;
    let relay = Relay::named(fixture, "alive", LONG).await;
    lease_lanes(fixture, "silent", SHORT, &[]).await;
    let alone = async || (heartbeat(fixture, "alive", &relay).await == (4, false)).then_some(());
    eventually("the live relay's share is every lane", alone).await;
}

pub async fn changing_the_lane_count_fences_every_lease(fixture: &impl StoreFixture) {
    let mut old = Relay::start(fixture).await;
    for count in [3, 1, 3] {
        fixture.set_lanes(count).await;
        assert!(old.is_fenced().await);
        let new = Relay::start(fixture).await;
        assert_eq!(new.acquired.lanes.len(), count as usize);
        // A fence that was used before would let it back in.
        assert!(old.is_fenced().await);
        old = new;
    }
}

pub async fn each_aggregate_is_in_exactly_one_lane_pending_or_held(fixture: &impl StoreFixture) {
    let firsts = spread("a", 60);
    let mut relay = Relay::having(fixture, &firsts).await;
    let setbacks = [None, awaiting("there")].into_iter().cycle();
    let held = firsts.split(' ').take(40).zip(setbacks);
    let hold = held.map(|(id, setback)| relay.holding(id, setback)).collect();
    relay.write(Write { hold, ..Write::default() }).await;
    relay.release().await;
    fixture.enqueue(events(&firsts.replace("-1", "-2"))).await;
    assert_eq!(fixture.store().leave("relay").await, Ok(()));

    let mut seen = BTreeMap::<_, Vec<_>>::new();
    for mut relay in one_lane_each(fixture, 3).await {
        relay.wake("there", 100).await;
        let rows = relay.drain_rows(ROOM).await;
        assert!((2..100).contains(&rows.len()), "a lane has {} of 120 rows", rows.len());
        for row in rows {
            let event = (relay.acquired.lanes[0], row.envelope.id);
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
    fixture.enqueue(events(&spread("a", 40))).await;
    let mut lanes = one_lane_each(fixture, 2).await;
    let mut held = Vec::new();
    for relay in &mut lanes {
        let ids = relay.fetch().await;
        let hold = ids.split(' ').map(|id| relay.holding(id, awaiting("there"))).collect();
        relay.write(Write { hold, ..Write::default() }).await;
        held.push(ids);
    }
    lanes[0].wake("there", 100).await;
    assert_eq!(lanes[1].fetch().await, "");
    assert_eq!(lanes[0].fetch().await, held[0]);
}

/// A relay settles under a new lease what an earlier one left, and the lanes may have changed since.
pub async fn a_settle_leaves_the_rows_of_other_lanes_alone(fixture: &impl StoreFixture) {
    fixture.enqueue(events(&spread("a", 40))).await;
    let mut lanes = one_lane_each(fixture, 2).await;
    let ids = lanes[1].fetch().await;
    let settle = lanes[1].keys(&ids);
    let hold = settle.iter().step_by(2).map(|key| Hold { rows: vec![key.row], setback: None });
    let hold = hold.collect();
    lanes[1].write(Write { hold, ..Write::default() }).await;
    lanes[0].write(Write { settle, ..Write::default() }).await;
    assert!(fixture.states().await.iter().all(|(_, state)| *state != EventState::Published));
}
