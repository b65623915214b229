//! The state machine's decisions, one at a time. The simulation checks what they add up to.

mod destinations;
mod pacing;
mod retrying;
mod stopping;
mod window;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use outbox_core::relay::{Command, Config, Lane, Notice, Ticket};
use outbox_core::store::{LeaseRequest, Setback, Step};
use outbox_core::{Message, Outcome, Outgoing, Store};
use outbox_testkit::{MemoryLease, MemoryStore};

const NOW: Duration = Duration::ZERO;
const MS: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);

fn missing() -> Outcome {
    Outcome::Unusable("no such topic".into())
}

fn timed_out() -> Outcome {
    Outcome::Unknown("timed out".into())
}

fn rejected(permanent: bool) -> Outcome {
    Outcome::Rejected { permanent, why: "rejected".into() }
}

fn event(aggregate: impl ToString, bytes: usize) -> Message {
    Message::bytes("thing", aggregate.to_string(), "happened", vec![0; bytes])
}

fn rows(window_rows: usize) -> Config {
    Config { window_rows, ..Config::default() }
}

/// A lane on virtual time, with a store that takes none. The test answers its publishes, or not.
struct Bench {
    store: MemoryStore,
    lease: MemoryLease,
    lane: Lane,
    epoch: Instant,
    now: Duration,
    /// What every publish is answered with at once.
    verdict: Option<Outcome>,
    in_flight: Vec<(Ticket, String)>,
    sent: Vec<(Duration, Arc<Outgoing>)>,
    steps: Vec<(Duration, Step)>,
    probes: Vec<Duration>,
    notices: Vec<Notice>,
    released: Option<Duration>,
}

impl Bench {
    fn new(config: Config) -> Self {
        Self::on(MemoryStore::with_manual_clock(), config)
    }

    fn on(store: MemoryStore, config: Config) -> Self {
        let request =
            LeaseRequest { relay: "relay".into(), ttl: config.lease, working: Vec::new() };
        let leased =
            store.lease_lanes(&request).now_or_never().unwrap().unwrap().acquired.remove(0);
        let epoch = Instant::now();
        Self {
            store,
            lease: leased.lease,
            lane: Lane::new(Arc::new(config), leased.source, leased.awaited, 0, epoch),
            epoch,
            now: Duration::ZERO,
            verdict: None,
            in_flight: Vec::new(),
            sent: Vec::new(),
            steps: Vec::new(),
            probes: Vec::new(),
            notices: Vec::new(),
            released: None,
        }
    }

    fn instant(&self) -> Instant {
        self.epoch + self.now
    }

    /// Enqueues an event of one byte for each of `aggregates`.
    fn enqueue(&self, aggregates: impl IntoIterator<Item: ToString>) {
        self.write(aggregates.into_iter().map(|aggregate| event(aggregate, 1)));
    }

    fn write(&self, messages: impl IntoIterator<Item = Message>) {
        for message in messages {
            self.store.enqueue(message).unwrap();
        }
    }

    /// Lets time pass while the lane is not polled.
    fn freeze(&mut self, span: Duration) {
        let micros = (self.now + span).as_micros() - self.now.as_micros();
        self.store.advance(Duration::from_micros(micros as u64));
        self.now += span;
    }

    fn run(&mut self, span: Duration) {
        self.run_until(span, |_| false);
    }

    /// Runs the lane for `span`, or until it asks for a step that `stops` it.
    fn run_until(&mut self, span: Duration, stops: impl Fn(&Step) -> bool) -> Option<Step> {
        let (end, mut steps_without_a_wait) = (self.now + span, 0);
        while self.released.is_none() {
            match self.lane.poll(self.instant()) {
                Command::Step(step) if stops(&step) => return Some(step),
                Command::Step(step) => {
                    steps_without_a_wait += 1;
                    assert!(steps_without_a_wait < 200, "busy loop of steps like {step:?}");
                    self.step(step);
                }
                Command::Publish(ticket, message) => {
                    match self.verdict.clone() {
                        Some(outcome) => self.lane.handle_outcome(ticket, outcome, self.instant()),
                        None => {
                            self.in_flight.push((ticket, message.envelope.aggregate_id.clone()))
                        }
                    }
                    self.sent.push((self.now, message));
                    assert!(self.sent.len() < 10_000, "busy loop of publishes");
                }
                Command::Probe => {
                    self.probes.push(self.now);
                    self.lane.handle_probe(true, self.instant());
                }
                Command::Report(notice) => self.notices.push(notice),
                Command::Wait(_) if self.now == end => break,
                Command::Wait(until) => {
                    let until = until.expect("no step is under way") - self.epoch;
                    assert!(until > self.now, "the lane waits for a time that has passed");
                    self.freeze(until.min(end) - self.now);
                    steps_without_a_wait = 0;
                }
                Command::Release => self.released = Some(self.now),
            }
        }
        None
    }

    fn step(&mut self, step: Step) {
        self.steps.push((self.now, step.clone()));
        let result = self.store.step(&mut self.lease, step).now_or_never().unwrap();
        self.lane.handle_step(result, self.instant());
    }

    /// Answers the `count` oldest publishes in flight.
    fn answer(&mut self, count: usize, outcome: Outcome) {
        let now = self.instant();
        for (ticket, _) in self.in_flight.drain(..count) {
            self.lane.handle_outcome(ticket, outcome.clone(), now);
        }
    }

    fn answer_all(&mut self, outcome: Outcome) {
        self.answer(self.in_flight.len(), outcome);
    }

    /// The aggregate of each publish so far.
    fn sent(&self) -> Vec<&str> {
        self.sent.iter().map(|(_, message)| message.envelope.aggregate_id.as_str()).collect()
    }

    /// When the lane took each step of a kind.
    fn times_of(&self, kind: impl Fn(&Step) -> bool) -> Vec<Duration> {
        self.steps.iter().filter(|(_, step)| kind(step)).map(|(at, _)| *at).collect()
    }

    /// Why each event was held so far.
    fn setbacks(&self) -> Vec<&Setback> {
        let holds = self.steps.iter().flat_map(|(_, step)| &step.hold);
        holds.filter_map(|hold| hold.setback.as_ref()).collect()
    }

    fn has_spilled(&self) -> bool {
        self.steps.iter().flat_map(|(_, step)| &step.hold).any(|hold| hold.setback.is_none())
    }

    fn closings(&self) -> usize {
        self.notices.iter().filter(|n| matches!(n, Notice::DestinationClosed { .. })).count()
    }

    /// As an operator, discards every head.
    fn discard_all(&self) {
        for event in self.store.events() {
            self.store.discard(&event.envelope.id);
        }
    }
}

/// Whether `wait` is what follows the `nth` failure: from half to all of `first`, doubled each time.
fn backs_off(wait: Duration, nth: u32, first: Duration, most: Duration) -> bool {
    let full = most.min(first * 2u32.pow(nth - 1));
    full / 2 < wait && wait <= full
}
