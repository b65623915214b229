//! Heads, and the rows behind them.

use std::time::Duration;

use outbox_core::store::{Failures, Room, Until, Write};

use super::StoreFixture;
use super::harness::{LONG, ONE_WRITER, ROOM, Relay, events, ids, lacks, setback, spread, states};

pub async fn a_dead_head_holds_its_aggregate_and_no_other(fixture: &impl StoreFixture) {
    let mut relay = Relay::having(fixture, "a1 a2").await;
    fixture.enqueue(events("a3 b1 a4")).await;
    relay.hold("a1 a2", setback(Until::OperatorActs)).await;
    assert_eq!(relay.fetch().await, "b1");
    assert_eq!(states(fixture).await, "a1:dead a2:waiting a3:waiting a4:waiting b1:pending");
    assert_eq!(Relay::start(fixture).await.fetch().await, "b1");
}

pub async fn a_backlog_behind_a_dead_head_hides_no_other_event(fixture: &impl StoreFixture) {
    let mut relay = Relay::having(fixture, "a0").await;
    relay.hold("a0", setback(Until::OperatorActs)).await;
    let backlog = Vec::from_iter((1..=40).map(|n| format!("a{n}"))).join(" ");
    fixture.enqueue(events(&format!("{backlog} b1"))).await;
    let room = Room { rows: 4, run: 3, ..ROOM };
    assert_eq!(ids(&relay.drain_rows(room).await), "b1");
    fixture.discard("a0").await;
    assert_eq!(ids(&relay.drain_rows(room).await), backlog);
}

pub async fn a_hot_aggregate_is_read_back_in_runs_and_in_order(fixture: &impl StoreFixture) {
    let mut relay = Relay::having(fixture, "a1 a2 a3 a4").await;
    relay.hold("a1 a2 a3 a4", None).await;
    assert_eq!(states(fixture).await, "a1:waiting a2:waiting a3:waiting a4:waiting");
    fixture.enqueue(events("a5")).await;
    let room = Room { run: 2, ..ROOM };
    assert_eq!(ids(&relay.fetch_rows(room).await), "a1 a2");
    relay.settle("a1").await;
    assert_eq!(relay.fetch().await, "", "the new head is in memory");
    relay.settle("a2").await;
    fixture.enqueue(events("a6")).await;
    assert_eq!(ids(&relay.drain_rows(room).await), "a3 a4 a5 a6");

    fixture.enqueue(events("a7")).await;
    assert_eq!(relay.fetch().await, "a7");
    assert!(states(fixture).await.ends_with("a6:published a7:pending"));
}

pub async fn held_and_pending_rows_share_one_room(fixture: &impl StoreFixture) {
    let hot = spread("hot", 30);
    let mut relay = Relay::having(fixture, &hot).await;
    let hold = hot.split(' ').map(|id| relay.holding(id, None)).collect();
    relay.write(Write { hold, ..Write::default() }).await;
    fixture.enqueue(events(&spread("new", 30))).await;
    let (rows, bytes) = (|rows| Room { rows, ..ROOM }, |bytes| Room { bytes, ..ROOM });
    for (room, most) in [(rows(4), 4), (rows(1), 1), (bytes(20), 3), (bytes(1), 1)] {
        let mut seen = String::new();
        for _ in 0..3 {
            let batch = relay.fetch_once(room).await;
            assert!(batch.more && batch.rows.len() <= most, "{room:?} gave {batch:?}");
            seen += &ids(&batch.rows);
        }
        assert!(seen.contains("hot") && seen.contains("new"), "one starves the other: {seen}");
    }
}

pub async fn a_head_keeps_its_failures_and_the_next_starts_afresh(fixture: &impl StoreFixture) {
    let mut relay = Relay::having(fixture, "a1 a2").await;
    relay.hold("a1 a2", setback(Until::After(Duration::ZERO))).await;
    let mut relay = Relay::start(fixture).await;
    let head = relay.await_rows().await.remove(0);
    assert_eq!(head.failures, Failures { attempts: 3, rejections: 2 });
    relay.settle("a1").await;
    assert_eq!(states(fixture).await, "a1:published a2:waiting");
    let rows = Relay::start(fixture).await.fetch_rows(ROOM).await;
    assert_eq!((ids(&rows).as_str(), rows[0].failures), ("a2", Failures::default()));
}

pub async fn one_write_settles_a_head_and_holds_the_next(fixture: &impl StoreFixture) {
    let mut relay = Relay::having(fixture, "a1 a2 a3").await;
    relay.hold("a1 a2 a3", None).await;
    assert_eq!(relay.fetch().await, "a1 a2 a3");
    let settle = relay.keys("a1");
    let hold = vec![relay.holding("a2 a3", setback(Until::After(LONG)))];
    relay.write(Write { settle, hold, ..Write::default() }).await;
    assert_eq!(relay.fetch().await, "");
    assert_eq!(states(fixture).await, "a1:published a2:retrying a3:waiting");
}

pub async fn one_write_holds_aggregates_for_different_reasons(fixture: &impl StoreFixture) {
    let mut relay = Relay::having(fixture, "a1 b1 c1 d1 e1 a2").await;
    let hold = vec![
        relay.holding("a1 a2", setback(Until::OperatorActs)),
        relay.holding("b1", setback(Until::After(LONG))),
        relay.holding("c1", setback(Until::DestinationOpens("there".into()))),
        relay.holding("d1", setback(Until::Skipped)),
        relay.holding("e1", None),
    ];
    relay.write(Write { hold, ..Write::default() }).await;
    let expected = "a1:dead a2:waiting b1:retrying c1:retrying d1:discarded e1:waiting";
    assert_eq!(states(fixture).await, expected);
    assert_eq!(relay.fetch().await, "e1");
}

pub async fn a_skipped_head_is_discarded_and_the_next_is_due(fixture: &impl StoreFixture) {
    let mut relay = Relay::having(fixture, "a1 a2 a3").await;
    relay.hold("a1 a2 a3", setback(Until::Skipped)).await;
    assert_eq!(states(fixture).await, "a1:discarded a2:waiting a3:waiting");
    assert_eq!(relay.fetch().await, "a2 a3");
    relay.hold("a2 a3", setback(Until::Skipped)).await;
    assert_eq!(relay.drain().await, "a3");
    assert_eq!(states(fixture).await, "a1:discarded a2:discarded a3:published");
}

pub async fn an_operator_frees_a_head_by_retrying_or_discarding_it(fixture: &impl StoreFixture) {
    let mut relay = Relay::having(fixture, "a1 a2 b1 b2 c1").await;
    relay.hold("a1 a2", setback(Until::OperatorActs)).await;
    relay.hold("b1 b2", setback(Until::OperatorActs)).await;
    relay.hold("c1", setback(Until::After(LONG))).await;
    fixture.retry("a1").await;
    fixture.discard("b1").await;
    fixture.retry("c1").await;
    assert_eq!(relay.drain().await, "a1 a2 b2 c1");
}

pub async fn the_setback_of_a_discarded_head_spares_the_next(fixture: &impl StoreFixture) {
    let mut relay = Relay::having(fixture, "a1").await;
    relay.hold("a1", setback(Until::OperatorActs)).await;
    fixture.retry("a1").await;
    assert_eq!(relay.fetch().await, "a1");
    fixture.discard("a1").await;
    fixture.enqueue(events("a2")).await;
    assert_eq!(relay.fetch().await, "a2");
    relay.hold("a1 a2", setback(Until::Skipped)).await;
    assert_eq!(states(fixture).await, "a1:discarded a2:waiting");
    assert_eq!(relay.fetch().await, "a2");
}

pub async fn a_late_commit_with_a_lower_id_queues_behind_the_head(fixture: &impl StoreFixture) {
    if lacks(fixture.capabilities().concurrent_writers, ONE_WRITER) {
        return;
    }
    let writer = fixture.begin(events("a1")).await;
    let mut relay = Relay::having(fixture, "a2 a3").await;
    relay.hold("a2 a3", setback(Until::OperatorActs)).await;
    fixture.commit(writer).await;
    assert_eq!(relay.fetch().await, "");
    assert_eq!(states(fixture).await, "a1:waiting a2:dead a3:waiting");
    fixture.retry("a2").await;
    assert_eq!(relay.drain().await, "a2 a1 a3");
}
