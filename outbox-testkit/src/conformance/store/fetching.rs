//! Which pending rows a step returns.

use std::time::{Duration, Instant};

use outbox_core::store::{Batch, Fetch, FetchKind, Room, Until};
use outbox_core::{Message, Store};

use super::StoreFixture;
use super::harness::{ONE_WRITER, ROOM, Relay, events, ids, lacks, setback, spread, states};

pub async fn an_empty_outbox_passes_its_check_and_yields_nothing(fixture: &impl StoreFixture) {
    assert_eq!(fixture.store().check().await, Ok(()));
    let mut relay = Relay::start(fixture).await;
    assert_eq!(relay.fetch_once(ROOM).await, Batch::default());
}

pub async fn pending_rows_come_in_the_order_they_were_enqueued(fixture: &impl StoreFixture) {
    fixture.enqueue(events("b3 a2 b1")).await;
    fixture.enqueue(events("a1 b2")).await;
    let rows = Relay::start(fixture).await.fetch_rows(Room { rows: 2, ..ROOM }).await;
    assert_eq!(ids(&rows), "a2 a1 b3 b1 b2");
    assert_eq!(states(fixture).await, "a1:pending a2:pending b1:pending b2:pending b3:pending");
}

pub async fn rows_in_memory_are_skipped_and_forgotten_ones_come_again(fixture: &impl StoreFixture) {
    let mut relay = Relay::having(fixture, "a1 b1 c1").await;
    fixture.enqueue(events("a2")).await;
    relay.key("b1");
    assert_eq!(relay.fetch().await, "a2 b1");
    assert_eq!(relay.fetch().await, "");
}

pub async fn rows_in_memory_take_up_no_room(fixture: &impl StoreFixture) {
    let mut relay = Relay::having(fixture, &spread("old", 50)).await;
    fixture.enqueue(events("a1")).await;
    assert_eq!(ids(&relay.fetch_rows(Room { rows: 1, bytes: 1, run: 1 }).await), "a1");
}

pub async fn a_fetch_is_bounded_by_rows(fixture: &impl StoreFixture) {
    fixture.enqueue(events("a1 b1 c1 d1 e1")).await;
    let mut relay = Relay::start(fixture).await;
    let batch = relay.fetch_once(Room { rows: 3, ..ROOM }).await;
    assert_eq!((ids(&batch.rows).as_str(), batch.more), ("a1 b1 c1", true));
}

pub async fn a_fetch_is_bounded_by_bytes_but_takes_at_least_one_row(fixture: &impl StoreFixture) {
    let message = |n| Message::bytes("thing", "a", "happened", [7; 1000]).id(format!("a{n}"));
    fixture.enqueue((1..=8).map(message).collect()).await;
    let mut relay = Relay::start(fixture).await;
    for held in [false, true] {
        for (bytes, most) in [(2500, 3), (1, 1)] {
            relay.memory.clear();
            let batch = relay.fetch_once(Room { bytes, ..ROOM }).await;
            assert!((1..=most).contains(&batch.rows.len()), "{bytes} bytes: {batch:?}");
            assert!(batch.rows.iter().all(|row| row.size == 1000), "{batch:?}");
            assert!(held || batch.more);
        }
        if !held {
            relay.fetch().await;
            relay.hold("a1 a2 a3 a4 a5 a6 a7 a8", None).await;
        }
    }
}

pub async fn headers_count_towards_the_size(fixture: &impl StoreFixture) {
    let message = Message::bytes("thing", "a", "happened", [7; 100]).header("h", "x".repeat(900));
    fixture.enqueue(vec![message]).await;
    let size = Relay::start(fixture).await.fetch_rows(ROOM).await[0].size;
    assert!((1001..1100).contains(&size), "{size}");
}

pub async fn a_fetch_that_is_not_thorough_finds_new_events_and_passes_no_held_one(
    fixture: &impl StoreFixture,
) {
    let mut relay = Relay::having(fixture, "a1").await;
    let fetch = async |relay: &mut Relay<'_, _>, kind| {
        let fetch = Fetch { kind, ..relay.asking_for(ROOM) };
        let batch = fixture.store().fetch(&relay.acquired.lease, &fetch).await.unwrap();
        relay.remember(&batch);
        ids(&batch.rows)
    };
    fixture.enqueue(events("b1")).await;
    assert_eq!(fetch(&mut relay, FetchKind::Quick).await, "b1");
    fixture.enqueue(events("c1")).await;
    assert_eq!(fetch(&mut relay, FetchKind::Poll).await, "c1");
    relay.hold("a1", setback(Until::OperatorActs)).await;
    fixture.enqueue(events("a2 b2")).await;
    assert_eq!(fetch(&mut relay, FetchKind::Quick).await, "b2");
    fixture.enqueue(events("a3 c2")).await;
    assert_eq!(fetch(&mut relay, FetchKind::Poll).await, "c2");
}

pub async fn events_of_very_different_sizes_come_whole_and_in_order(fixture: &impl StoreFixture) {
    let sizes = [10, 10, 5000, 10, 30_000, 10, 10, 10, 5000, 5000, 10];
    let message = |(n, size): (usize, usize)| {
        Message::bytes("thing", "a", "happened", vec![7; size]).id(format!("a{n}"))
    };
    fixture.enqueue(sizes.into_iter().enumerate().map(message).collect()).await;
    let rows = Relay::start(fixture).await.fetch_rows(Room { bytes: 12_000, ..ROOM }).await;
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.envelope.payload.as_bytes().len())), sizes);
}

pub async fn looking_past_a_hot_aggregate_keeps_every_order_and_misses_nothing(
    fixture: &impl StoreFixture,
) {
    let hot = Vec::from_iter((1..=100).map(|n| format!("h'é\\{n}"))).join(" ");
    fixture.enqueue(events(&format!("{hot} other1 other2"))).await;
    let mut relay = Relay::start(fixture).await;
    let room = Room { rows: 10, ..ROOM };
    let mut rows = relay.fetch_once(room).await.rows;
    // Long enough for a store to see that the backlog lasts.
    tokio::time::sleep(Duration::from_millis(300)).await;
    rows.extend(relay.fetch_once(room).await.rows);
    assert_eq!(ids(&rows[10..]), "other1 other2");
    rows.extend(relay.fetch_rows(room).await);
    assert_eq!(ids(&rows), format!("{hot} other1 other2"));
}

pub async fn a_lower_id_that_commits_later_is_fetched(fixture: &impl StoreFixture) {
    if lacks(fixture.capabilities().concurrent_writers, ONE_WRITER) {
        return;
    }
    let writer = fixture.begin(events("a1 a2")).await;
    fixture.enqueue(events("b1")).await;
    let mut relay = Relay::start(fixture).await;
    assert_eq!(relay.drain().await, "b1");
    fixture.commit(writer).await;
    assert_eq!(relay.drain().await, "a1 a2");
}

/// Long enough for a store to raise its scan floor, and to set the idle writer aside.
pub async fn a_transaction_left_open_is_neither_waited_for_nor_missed(fixture: &impl StoreFixture) {
    if lacks(fixture.capabilities().concurrent_writers, ONE_WRITER) {
        return;
    }
    let mut relay = Relay::having(fixture, "a1").await;
    relay.settle("a1").await;
    let writer = fixture.begin(events("a2")).await;
    let opened = Instant::now();
    for n in (1..).take_while(|n| *n <= 5 || opened.elapsed() < Duration::from_millis(3500)) {
        let id = format!("b{n}");
        fixture.enqueue(events(&id)).await;
        assert_eq!(relay.drain().await, id);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    fixture.commit(writer).await;
    // A fetch that sees a3 and not yet a2 would reorder them.
    fixture.enqueue(events("a3")).await;
    assert_eq!(relay.drain().await, "a2 a3");
}

pub async fn a_row_kept_in_memory_for_long_comes_again_once_forgotten(fixture: &impl StoreFixture) {
    let mut relay = Relay::having(fixture, "a1").await;
    for n in 1..=10 {
        let id = format!("b{n}");
        fixture.enqueue(events(&id)).await;
        assert_eq!(relay.drain().await, id);
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    relay.key("a1");
    assert_eq!(relay.fetch().await, "a1");
}

pub async fn a_rolled_back_event_never_appears(fixture: &impl StoreFixture) {
    if lacks(fixture.capabilities().concurrent_writers, ONE_WRITER) {
        return;
    }
    let writer = fixture.begin(events("a1")).await;
    let mut relay = Relay::having(fixture, "a2").await;
    fixture.roll_back(writer).await;
    assert_eq!(relay.fetch().await, "");
    assert_eq!(states(fixture).await, "a2:pending");
}

pub async fn a_pause_stops_fetching_but_not_settling_or_leasing(fixture: &impl StoreFixture) {
    let mut relay = Relay::having(fixture, "a1 b1").await;
    relay.hold("b1", None).await;
    fixture.enqueue(events("c1")).await;
    fixture.set_paused(true).await;
    let paused = Batch { paused: true, ..Batch::default() };
    relay.settle("a1").await;
    assert_eq!(relay.fetch_once(ROOM).await, paused);
    assert_eq!(states(fixture).await, "a1:published b1:waiting c1:pending");

    let mut relay = Relay::start(fixture).await;
    assert_eq!(relay.fetch_once(ROOM).await, paused);
    fixture.set_paused(false).await;
    assert_eq!(relay.fetch().await, "b1 c1");
}
