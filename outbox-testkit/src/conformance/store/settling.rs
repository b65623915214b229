//! Acknowledged events leave for good, and no others do.

use std::future::poll_fn;
use std::task::Poll;

use futures_util::future::try_join;
use outbox_core::Store;
use outbox_core::store::{Room, RowKey, Until, Write};

use super::StoreFixture;
use super::harness::{ROOM, Relay, events, ids, setback, spread, states};
use crate::EventState;

pub async fn a_settled_row_is_never_fetched_again(fixture: &impl StoreFixture) {
    let mut relay = Relay::having(fixture, "a1 a2 b1").await;
    relay.settle("a1 b1").await;
    assert_eq!(relay.fetch().await, "");
    assert_eq!(states(fixture).await, "a1:published a2:pending b1:published");
    assert_eq!(Relay::start(fixture).await.fetch().await, "a2");
}

pub async fn settling_takes_no_row_that_lies_between_those_it_names(fixture: &impl StoreFixture) {
    let (before, after) = (spread("a", 40), spread("c", 40));
    fixture.enqueue(events(&before)).await;
    let late = match fixture.capabilities().concurrent_writers {
        true => Some(fixture.begin(events("late1")).await),
        false => None,
    };
    fixture.enqueue(events(&format!("b1 {after}"))).await;
    let mut relay = Relay::start(fixture).await;
    relay.fetch().await;
    let expected = if late.is_some() { "b1 late1" } else { "b1" };
    if let Some(writer) = late {
        fixture.commit(writer).await;
    }
    relay.settle(&format!("{before} {after}")).await;
    assert_eq!(Relay::start(fixture).await.fetch().await, expected);
}

pub async fn one_write_settles_pending_and_held_rows(fixture: &impl StoreFixture) {
    let mut relay = Relay::having(fixture, "a1 a2 a3 b1 c1").await;
    relay.hold("a1 a2 a3", None).await;
    relay.hold("c1", None).await;
    assert_eq!(relay.fetch().await, "a1 a2 a3 c1");
    relay.settle("a1 b1 a2 c1").await;
    let expected = "a1:published a2:published a3:waiting b1:published c1:published";
    assert_eq!(states(fixture).await, expected);
    assert_eq!(Relay::start(fixture).await.fetch().await, "a3");
}

pub async fn thousands_of_rows_are_skipped_held_and_settled_at_once(fixture: &impl StoreFixture) {
    let all = spread("a", 2500);
    let mut relay = Relay::having(fixture, &all).await;
    let held = all.split(' ').step_by(2);
    let hold = held.map(|id| relay.holding(id, None)).collect();
    relay.write(Write { hold, ..Write::default() }).await;
    relay.fetch().await;
    relay.settle(&all).await;
    let states = fixture.states().await;
    assert_eq!(states.len(), 2500);
    assert!(states.iter().all(|(_, state)| *state == EventState::Published));
}

pub async fn a_held_backlog_that_is_settled_while_it_is_fetched_keeps_its_order(
    fixture: &impl StoreFixture,
) {
    let runs =
        |numbers: [u8; 3]| ('a'..='z').map(move |a| numbers.map(|n| format!("{a}{n}")).join(" "));
    let all = |numbers| Vec::from_iter(runs(numbers)).join(" ");
    let mut relay = Relay::having(fixture, &all([1, 2, 3])).await;
    let hold = runs([1, 2, 3]).map(|run| relay.holding(&run, None)).collect();
    relay.write(Write { hold, ..Write::default() }).await;
    fixture.enqueue(events(&all([4, 5, 6]))).await;

    let (mut seen, mut acknowledged) = (Vec::new(), String::new());
    loop {
        let fetch = relay.asking_for(Room { rows: 8, run: 2, ..ROOM });
        let write = Write { settle: relay.keys(&acknowledged), ..Write::default() };
        let (store, lease) = (fixture.store(), &relay.acquired.lease);
        let both = try_join(store.write(lease, &write), store.fetch(lease, &fetch)).await;
        let (_, batch) = both.expect("a fetch and a write go side by side");
        if write.settle.is_empty() && batch.rows.is_empty() && !batch.more {
            break;
        }
        relay.remember(&batch);
        acknowledged = ids(&batch.rows);
        seen.extend(batch.rows.into_iter().map(|row| row.envelope.id.to_string()));
    }
    seen.sort_by_key(|id| id.chars().next());
    assert_eq!(
        seen,
        Vec::from_iter(('a'..='z').flat_map(|a| (1..=6).map(move |n| format!("{a}{n}"))))
    );
}

/// A failover can give a row id to another event, so settling has to compare event ids.
pub async fn settling_under_another_event_id_settles_nothing(fixture: &impl StoreFixture) {
    let mut relay = Relay::having(fixture, "a1 b1 c1 d1").await;
    relay.hold("d1", None).await;
    relay.fetch().await;
    // The first two are swapped, which matching rows and ids as two lists would miss.
    let settle = [("a1", "b1"), ("b1", "a1"), ("c1", "C1"), ("d1", "d1 ")]
        .map(|(id, other)| RowKey { row: relay.key(id).row, event: other.into() });
    relay.write(Write { settle: settle.into(), ..Write::default() }).await;
    assert_eq!(states(fixture).await, "a1:pending b1:pending c1:pending d1:waiting");
    assert_eq!(relay.fetch().await, "a1 b1 c1 d1");
}

pub async fn two_rows_with_one_event_id_are_settled_apart(fixture: &impl StoreFixture) {
    let mut relay = Relay::having(fixture, "a1").await;
    fixture.enqueue(events("a1")).await;
    relay.settle("a1").await;
    assert_eq!(states(fixture).await, "a1:pending a1:published");
    assert_eq!(relay.drain().await, "a1");
    assert_eq!(states(fixture).await, "a1:published a1:published");
}

pub async fn settling_a_row_that_was_discarded_meanwhile_is_harmless(fixture: &impl StoreFixture) {
    let mut relay = Relay::having(fixture, "a1 a2").await;
    relay.hold("a1 a2", setback(Until::OperatorActs)).await;
    fixture.retry("a1").await;
    relay.fetch().await;
    fixture.discard("a1").await;
    relay.settle("a1").await;
    assert_eq!(states(fixture).await, "a1:discarded a2:waiting");
    assert_eq!(Relay::start(fixture).await.fetch().await, "a2");
}

pub async fn a_cancelled_write_is_all_or_nothing_and_leaves_no_lock(fixture: &impl StoreFixture) {
    // Dropped after ever more polls, until it gets to finish.
    for polls in (0..).map(|round| round + round * round / 8) {
        let (settled, held) = (format!("s{polls}-1"), format!("h{polls}-1"));
        let mut relay = Relay::having(fixture, &format!("{held} {settled}")).await;
        let settle = relay.keys(&settled);
        let hold = vec![relay.holding(&held, setback(Until::OperatorActs))];
        let mut step = Box::pin(relay.write(Write { settle, hold, ..Write::default() }));
        let mut left = 0..polls;
        let finished = poll_fn(move |context| match left.next() {
            Some(_) => step.as_mut().poll(context).map(|_| true),
            None => Poll::Ready(false),
        })
        .await;

        let undone = ids(&Relay::start(fixture).await.drain_rows(ROOM).await);
        let whole = undone.is_empty() || (!finished && undone == format!("{held} {settled}"));
        assert!(whole, "dropped after {polls} polls, the step left {undone:?}");
        if finished {
            return;
        }
    }
}
