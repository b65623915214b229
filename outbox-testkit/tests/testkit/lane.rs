//! Corners of the state machine that the simulation found, or seldom gets into.

use std::sync::Arc;
use std::time::{Duration, Instant};

use outbox_core::relay::{Command, Config, Lane, Ticket};
use outbox_core::store::{Claim, Step};
use outbox_core::{Message, Outcome, Store};
use outbox_testkit::{MemoryLease, MemoryStore};

/// A lane whose publishes the test answers, or not.
struct Bench {
    store: MemoryStore,
    lease: MemoryLease,
    lane: Lane,
    now: Instant,
    /// The aggregate of each publish.
    sent: Vec<(Ticket, String)>,
}

impl Bench {
    async fn new(window_rows: usize) -> Self {
        let (store, now) = (MemoryStore::with_manual_clock(), Instant::now());
        let config = Arc::new(Config { window_rows, ..Config::default() });
        let claim = Claim { relay: "relay".into(), ttl: config.lease, working: Vec::new() };
        let leased = store.claim(&claim).await.unwrap().acquired.remove(0);
        let lane = Lane::new(config, leased.source, leased.awaited, 0, now);
        Self { store, lease: leased.lease, lane, now, sent: Vec::new() }
    }

    fn enqueue(&self, aggregate: &str) {
        self.store.enqueue(Message::bytes("thing", aggregate, "happened", "")).unwrap();
    }

    /// Lets a second pass and runs the lane until it waits, or asks for a step that `stops` it.
    async fn run(&mut self, stops: impl Fn(&Step) -> bool) -> Option<Step> {
        self.now += Duration::from_secs(1);
        self.store.advance(Duration::from_secs(1));
        self.run_now(stops).await
    }

    async fn run_now(&mut self, stops: impl Fn(&Step) -> bool) -> Option<Step> {
        loop {
            match self.lane.poll(self.now) {
                Command::Step(step) if stops(&step) => return Some(step),
                Command::Step(step) => self.step(step).await,
                Command::Publish(ticket, message) => {
                    self.sent.push((ticket, message.envelope.aggregate_id.clone()));
                }
                Command::Probe => self.lane.handle_probe(true, self.now),
                Command::Report(_) => {}
                Command::Wait(_) => return None,
                other => panic!("unexpected {other:?}"),
            }
        }
    }

    async fn step(&mut self, step: Step) {
        self.lane.handle_step(self.store.step(&mut self.lease, step).await, self.now);
    }

    fn answer_the_latest(&mut self, outcome: Outcome) {
        let (ticket, _) = self.sent.last().unwrap();
        self.lane.handle_outcome(*ticket, outcome, self.now);
    }

    fn refuse_the_latest(&mut self) {
        self.answer_the_latest(Outcome::Unusable("no such topic".into()));
    }

    fn sent(&self) -> Vec<&str> {
        self.sent.iter().map(|(_, aggregate)| aggregate.as_str()).collect()
    }
}

#[tokio::test]
async fn an_aggregate_that_fills_the_window_little_by_little_gives_way() {
    let mut bench = Bench::new(16).await;
    // One at a time, so that no fetch leaves a backlog.
    for aggregate in ["stalled"; 16].into_iter().chain(["other"]) {
        bench.enqueue(aggregate);
        bench.run(|_| false).await;
    }
    assert_eq!(bench.sent(), ["stalled", "other"]);
}

#[tokio::test]
async fn a_head_held_for_a_destination_that_was_just_forgotten_is_still_woken() {
    let mut bench = Bench::new(16).await;
    bench.enqueue("a");
    bench.run(|_| false).await;
    bench.refuse_the_latest();
    bench.run(|_| false).await;
    assert_eq!(bench.sent(), ["a", "a"], "the head probes its destination");

    // The probe is refused during a step which finds that nothing waits for the destination.
    let wake = bench.run(|step| !step.wake.is_empty()).await.expect("the next probe is due");
    bench.refuse_the_latest();
    bench.step(wake).await;
    bench.run(|_| false).await;
    assert_eq!(bench.sent(), ["a", "a", "a"]);
}

#[tokio::test]
async fn a_destination_that_closes_while_its_heads_are_being_woken_stays_closed() {
    let mut bench = Bench::new(16).await;
    bench.enqueue("a");
    bench.enqueue("a");
    bench.run(|_| false).await;
    bench.refuse_the_latest();
    bench.run(|_| false).await;
    bench.answer_the_latest(Outcome::Acked);
    let wake = bench.run(|_| true).await.expect("the probe has opened the destination");
    bench.step(Step { wake: Vec::new(), ..wake }).await;

    let wake = bench.run_now(|_| true).await.expect("heads may still be waiting");
    assert_eq!((bench.sent().len(), wake.wake.len()), (3, 1));
    bench.refuse_the_latest();
    bench.step(wake).await;
    bench.run_now(|_| false).await;
    assert_eq!(bench.sent().len(), 3, "the refused event is sent again without a pause");
}

#[tokio::test]
async fn events_that_silenced_a_destination_do_not_all_return_to_fill_the_window() {
    let mut bench = Bench::new(32).await;
    (0..32).for_each(|aggregate| bench.enqueue(&aggregate.to_string()));
    bench.run(|_| false).await;
    for _ in 0..2 {
        assert_eq!(bench.sent.len(), 32);
        for (ticket, _) in std::mem::take(&mut bench.sent) {
            bench.lane.handle_outcome(ticket, Outcome::Unknown("timed out".into()), bench.now);
        }
        bench.run(|_| false).await;
    }
    for _ in 0..60 {
        bench.run(|_| false).await;
    }
    assert!((1..10).contains(&bench.sent.len()), "only probes are sent: {:?}", bench.sent());
}

#[tokio::test]
async fn events_are_sent_even_if_every_fetch_outlasts_the_lease() {
    let mut bench = Bench::new(16).await;
    bench.enqueue("a");
    for _ in 0..5 {
        let Some(step) = bench.run_now(|step| step.room.rows > 0).await else { break };
        bench.now += Config::default().lease + Duration::from_secs(1);
        bench.step(step).await;
    }
    assert_eq!(bench.sent(), ["a"]);
}
