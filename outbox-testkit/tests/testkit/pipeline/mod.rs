//! The state machine's decisions, one at a time. The simulation checks what they add up to.

mod destinations;
mod links;
mod pacing;
mod retrying;
mod runs;
mod stopping;
mod window;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use outbox_core::relay::{Command, Config, Notice, Pipeline};
use outbox_core::run::Ticket;
use outbox_core::store::{Fetch, LeaseRequest, Room, Setback, Write};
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

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Fetch(Fetch),
    Write(Write),
}

impl Step {
    fn fetches(&self) -> bool {
        matches!(self, Self::Fetch(_))
    }

    fn writes(&self) -> bool {
        matches!(self, Self::Write(_))
    }

    fn settles(&self) -> bool {
        !self.write().settle.is_empty()
    }

    /// None for a write.
    fn room(&self) -> Room {
        if let Self::Fetch(fetch) = self { fetch.room } else { Room::default() }
    }

    /// An empty one for a fetch.
    fn write(&self) -> &Write {
        static NOTHING: Write =
            Write { renew: None, settle: vec![], hold: vec![], held_bytes: 0, wake: vec![] };
        if let Self::Write(write) = self { write } else { &NOTHING }
    }
}

/// A pipeline on virtual time, with a store that takes none. The test answers its publishes, or not.
struct Bench {
    store: MemoryStore,
    lease: MemoryLease,
    pipeline: Pipeline,
    epoch: Instant,
    now: Duration,
    /// What every publish is answered with at once.
    verdict: Option<Outcome>,
    /// The most events that the broker takes of a run.
    takes: usize,
    /// How many it took of each.
    runs: Vec<usize>,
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
        let leased = store.lease_lanes(&request).now_or_never().unwrap().unwrap().acquired.unwrap();
        let epoch = Instant::now();
        Self {
            store,
            lease: leased.lease,
            pipeline: Pipeline::new(Arc::new(config), leased.source, leased.awaited, 0, epoch),
            epoch,
            now: Duration::ZERO,
            verdict: None,
            takes: 0,
            runs: Vec::new(),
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

    /// Lets time pass while the pipeline is not polled.
    fn freeze(&mut self, span: Duration) {
        let micros = (self.now + span).as_micros() - self.now.as_micros();
        self.store.advance(Duration::from_micros(micros as u64));
        self.now += span;
    }

    fn run(&mut self, span: Duration) {
        self.run_until(span, |_| false);
    }

    /// Runs the pipeline for `span`, or until it asks for a step that `stops` it.
    fn run_until(&mut self, span: Duration, stops: impl Fn(&Step) -> bool) -> Option<Step> {
        let (end, mut steps_without_a_wait) = (self.now + span, 0);
        while self.released.is_none() {
            let mut step = None;
            match self.pipeline.poll(self.instant()) {
                Command::Fetch(fetch) => step = Some(Step::Fetch(fetch)),
                Command::Write(write) => step = Some(Step::Write(write)),
                Command::Offer(ticket, run) => {
                    let taken = run.len().min(self.takes);
                    self.pipeline.handle_offer(ticket, run.len(), taken);
                    if taken > 0 {
                        self.runs.push(taken);
                        self.send(ticket, &run[..taken]);
                    }
                }
                Command::Publish(ticket, message) => self.send(ticket, &[message]),
                Command::Probe => {
                    self.probes.push(self.now);
                    self.pipeline.handle_probe(true, self.instant());
                }
                Command::Report(notice) => self.notices.push(notice),
                Command::Wait(_) if self.now == end => break,
                Command::Wait(until) => {
                    let until = until.map_or(end, |until| until - self.epoch);
                    assert!(until > self.now, "the pipeline waits for a time that has passed");
                    self.freeze(until.min(end) - self.now);
                    steps_without_a_wait = 0;
                }
                Command::Finish => self.released = Some(self.now),
            }
            match step {
                Some(step) if stops(&step) => return Some(step),
                Some(step) => {
                    steps_without_a_wait += 1;
                    assert!(steps_without_a_wait < 200, "busy loop of steps like {step:?}");
                    self.step(step);
                }
                None => {}
            }
        }
        None
    }

    fn step(&mut self, step: Step) {
        self.steps.push((self.now, step.clone()));
        match step {
            Step::Fetch(fetch) => {
                let result = self.store.fetch(&self.lease, &fetch).now_or_never().unwrap();
                self.pipeline.handle_fetch(result, self.instant());
            }
            Step::Write(write) => {
                let result = self.store.write(&self.lease, &write).now_or_never().unwrap();
                self.pipeline.handle_write(write, result, self.instant());
            }
        }
    }

    fn send(&mut self, ticket: Ticket, run: &[Arc<Outgoing>]) {
        match self.verdict.clone() {
            Some(outcome) => self.pipeline.handle_outcome(ticket, Some(outcome), self.instant()),
            None => self.in_flight.push((ticket, run[0].envelope.aggregate_id.clone())),
        }
        self.sent.extend(run.iter().map(|message| (self.now, message.clone())));
        assert!(self.sent.len() < 10_000, "busy loop of publishes");
    }

    /// Answers the `count` oldest publishes in flight.
    fn answer(&mut self, count: usize, outcome: Outcome) {
        let now = self.instant();
        for (ticket, _) in self.in_flight.drain(..count) {
            self.pipeline.handle_outcome(ticket, Some(outcome.clone()), now);
        }
    }

    fn answer_all(&mut self, outcome: Outcome) {
        self.answer(self.in_flight.len(), outcome);
    }

    /// The aggregate of each publish so far.
    fn sent(&self) -> Vec<&str> {
        self.sent.iter().map(|(_, message)| message.envelope.aggregate_id.as_str()).collect()
    }

    /// When the pipeline took each step of a kind.
    fn times_of(&self, kind: impl Fn(&Step) -> bool) -> Vec<Duration> {
        self.steps.iter().filter(|(_, step)| kind(step)).map(|(at, _)| *at).collect()
    }

    /// Why each event was held so far.
    fn setbacks(&self) -> Vec<&Setback> {
        let holds = self.steps.iter().flat_map(|(_, step)| &step.write().hold);
        holds.filter_map(|hold| hold.setback.as_ref()).collect()
    }

    fn has_spilled(&self) -> bool {
        self.steps
            .iter()
            .flat_map(|(_, step)| &step.write().hold)
            .any(|hold| hold.setback.is_none())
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
