//! Faults that the simulation has found in the state machine, each in its shortest form.

use std::sync::Arc;
use std::time::{Duration, Instant};

use outbox_core::relay::{Command, Config, Lane};
use outbox_core::store::Claim;
use outbox_core::{Message, Store};
use outbox_testkit::MemoryStore;

#[tokio::test]
async fn an_aggregate_that_fills_the_window_little_by_little_gives_way() {
    let (store, mut now) = (MemoryStore::with_manual_clock(), Instant::now());
    let config = Arc::new(Config { window_rows: 16, ..Config::default() });
    let claim = Claim { relay: "relay".into(), ttl: config.lease, working: Vec::new() };
    let mut leased = store.claim(&claim).await.unwrap().acquired.remove(0);
    let mut lane = Lane::new(config, leased.source, leased.awaited, 0, now);

    // One at a time, so that no fetch leaves a backlog. The broker never answers.
    let mut sent = Vec::new();
    for aggregate in ["stalled"; 16].into_iter().chain(["other"]) {
        store.enqueue(Message::bytes("thing", aggregate, "happened", "")).unwrap();
        now += Duration::from_millis(200);
        loop {
            match lane.poll(now) {
                Command::Step(step) => {
                    lane.handle_step(store.step(&mut leased.lease, step).await, now);
                }
                Command::Publish(_, message) => sent.push(message.envelope.aggregate_id.clone()),
                _ => break,
            }
        }
    }
    assert_eq!(sent, ["stalled", "other"]);
}
