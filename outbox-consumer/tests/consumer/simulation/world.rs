//! Everything outside the consumers, and the rules that they must keep.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fastrand::Rng;
use outbox_core::inbox::Deferral;
use tokio::time::{Instant, sleep};

use super::broker::Broker;
use super::database::Database;
use super::handler::Fault;

/// When, what, and to which event.
pub type Happening = (Duration, &'static str, usize);

/// What is known of an event. Its index is its id.
#[derive(Default)]
pub struct Record {
    pub aggregate: usize,
    pub fault: Option<Fault>,
    /// Runs of its handler that failed by their own fault.
    pub failed: u32,
    /// Runs that have not returned.
    pub unfinished: u32,
    /// Applied, discarded, or of a type with no handler.
    pub is_done: bool,
    pub is_kept: bool,
}

pub struct World {
    pub rng: Rng,
    pub events: Vec<Record>,
    pub broker: Broker,
    pub database: Database,
    /// Instances that nobody hears from.
    pub frozen: BTreeSet<usize>,
    /// How many in a thousand packets and acknowledgements are lost.
    pub losses: u32,
    pub park_after: u32,
    pub has_batch_handler: bool,
    pub story: Vec<Happening>,
    pub violations: Vec<String>,
    started: Instant,
}

impl World {
    pub fn tell(&mut self, what: &'static str, event: usize) {
        self.story.push((self.started.elapsed(), what, event));
    }

    /// A panic would only end one of the consumer's tasks, so a violation is kept for the end.
    pub fn require(&mut self, holds: bool, event: usize, otherwise: &str) {
        if !holds {
            let story = Vec::from_iter(self.story.iter().filter(|(.., it)| *it == event));
            let now = self.started.elapsed();
            self.violations.push(format!("at {now:?}, event {event} {otherwise}: {story:?}"));
        }
    }

    pub fn loses(&mut self) -> bool {
        self.rng.u32(..1_000) < self.losses
    }

    pub fn apply(&mut self, event: usize) {
        let Record { aggregate, is_done, .. } = self.events[event];
        let mut earlier = self.events[..event].iter().filter(|it| it.aggregate == aggregate);
        let is_in_turn = earlier.all(|it| it.is_done);
        self.require(!is_done, event, "has a second effect");
        self.require(is_in_turn, event, "is applied out of turn");
        self.events[event].is_done = true;
        self.tell("applied", event);
    }

    pub fn check_acknowledged(&mut self, event: usize) {
        let Record { fault, is_done, is_kept, .. } = self.events[event];
        let is_safe = match fault {
            Some(Fault::Unhandled) => is_kept,
            _ => is_done || self.database.is_parked(event),
        };
        self.require(is_safe, event, "is acknowledged, but neither applied nor parked");
    }

    pub fn check_deferral(&mut self, event: usize, Deferral { tries, retry_in, why }: &Deferral) {
        let attempts = tries.attempts;
        let Record { failed, unfinished, .. } = self.events[event];
        // A run that does not return may hang or be on a silent connection. The first is free.
        let deserved = failed + unfinished.saturating_sub(1);
        self.require(attempts <= deserved, event, "spent an attempt on an outage");
        let is_spent = attempts >= self.park_after || why == Fault::POISON;
        self.require(retry_in.is_some() || is_spent, event, "is parked with attempts left");
    }

    fn first_unfinished(&self) -> Option<usize> {
        let is_left = |&event: &usize| {
            !self.events[event].is_done
                || self.database.is_parked(event)
                || self.broker.is_unacknowledged(event)
        };
        (0..self.events.len()).find(is_left)
    }
}

#[derive(Clone)]
pub struct Shared(Arc<Mutex<World>>);

impl Shared {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(World {
            rng: Rng::with_seed(seed),
            events: Vec::new(),
            broker: Broker::default(),
            database: Database::default(),
            frozen: BTreeSet::new(),
            losses: 0,
            park_after: 10,
            has_batch_handler: false,
            story: Vec::new(),
            violations: Vec::new(),
            started: Instant::now(),
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap()
    }

    pub fn draw<T>(&self, draw: impl FnOnce(&mut Rng) -> T) -> T {
        draw(&mut self.lock().rng)
    }

    pub fn millis(&self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.draw(|rng| rng.u64(range)))
    }

    pub fn publish(&self, aggregate: usize, fault: Option<Fault>) {
        let mut world = self.lock();
        let (event, is_done) = (world.events.len(), fault == Some(Fault::Unhandled));
        world.events.push(Record { aggregate, fault, is_done, ..Record::default() });
        world.broker.store(event);
    }

    /// Requires that every event is done, acknowledged and out of the inbox in time.
    pub async fn finishes_by(&self, deadline: Instant) {
        loop {
            let Some(event) = self.lock().first_unfinished() else { return };
            if Instant::now() >= deadline {
                return self.lock().require(false, event, "has not finished");
            }
            sleep(Duration::from_millis(250)).await;
        }
    }
}
