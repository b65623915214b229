//! Everything outside the consumers, and the rules that they must keep.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use crate::consumer::{Config, Route};
use crate::inbox::{Deferral, Tries};
use crate::jitter::Jitter;

/// When, what, and to which event.
pub type Happening = (Duration, &'static str, usize);

/// A way in which an event's handler goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    Fails,
    Poison,
    Hangs,
    Slow,
    NeedsAService,
    AsksToWait,
    EndsItsConnection,
    /// It fails, and cannot be parked.
    TooLarge,
}

impl Flaw {
    pub const ALL: [Self; 8] = [
        Self::Fails,
        Self::Poison,
        Self::Hangs,
        Self::Slow,
        Self::NeedsAService,
        Self::AsksToWait,
        Self::EndsItsConnection,
        Self::TooLarge,
    ];
    /// What [`Self::AsksToWait`] asks for.
    pub const WAIT: Duration = Duration::from_secs(7);
}

/// What is known of an event. Its index is its id.
pub struct Record {
    pub aggregate: usize,
    pub route: Route,
    pub flaw: Option<Flaw>,
    /// How often it has failed alone, by its own fault or by timing out.
    pub failed: u32,
    pub timed_out: u32,
    /// It was applied or discarded, and so has a marker.
    pub is_marked: bool,
    pub is_kept: bool,
}

impl Record {
    pub fn has_handler(&self) -> bool {
        matches!(self.route, Route::Single | Route::Batch(_))
    }
}

/// An aggregate's parked events. It is never empty.
pub struct Line {
    pub events: VecDeque<usize>,
    pub tries: Tries,
    pub due: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lock {
    Marker(usize),
    Line(usize),
}

pub struct World {
    seed: u64,
    random: Jitter,
    started: Instant,
    pub now: Instant,
    pub config: Config,
    pub events: Vec<Record>,
    /// The broker's copies: each one's event, and whether it is acknowledged.
    pub log: Vec<(usize, bool)>,
    /// The instance that the broker delivers to, and its next copy.
    pub reader: Option<(usize, usize)>,
    pub lines: BTreeMap<usize, Line>,
    /// Each lock, with the number of the job that has it.
    pub locks: BTreeMap<Lock, usize>,
    pub outage_until: Instant,
    /// How many answers from the database, and acknowledgements, are lost.
    pub lost_percent: usize,
    /// Whether a flaw may go away by itself.
    pub is_stormy: bool,
    pub story: Vec<Happening>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let now = Instant::now();
        Self {
            seed,
            random: Jitter::new(seed),
            started: now,
            now,
            config: Config::default(),
            events: Vec::new(),
            log: Vec::new(),
            reader: None,
            lines: BTreeMap::new(),
            locks: BTreeMap::new(),
            outage_until: now,
            lost_percent: 0,
            is_stormy: true,
            story: Vec::new(),
        }
    }

    pub fn below(&mut self, limit: usize) -> usize {
        (self.random.draw() % limit as u64) as usize
    }

    pub fn chance(&mut self, percent: usize) -> bool {
        percent > 0 && self.below(100) < percent
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// From one millisecond to this many.
    pub fn millis(&mut self, most: usize) -> Duration {
        Duration::from_millis(1 + self.below(most) as u64)
    }

    pub fn tell(&mut self, what: &'static str, event: usize) {
        self.story.push((self.now - self.started, what, event));
    }

    pub fn require(&self, holds: bool, event: usize, otherwise: &str) {
        if !holds {
            let story = Vec::from_iter(self.story.iter().filter(|(.., it)| *it == event));
            let (seed, now) = (self.seed, self.now - self.started);
            panic!(
                "OUTBOX_SIM_SEED={seed} fails: at {now:?}, event {event} {otherwise}: {story:?}"
            );
        }
    }

    pub fn publish(&mut self, aggregate: usize, route: Route, flaw: Option<Flaw>) {
        self.log.push((self.events.len(), false));
        let mut record = Record {
            aggregate,
            route,
            flaw,
            failed: 0,
            timed_out: 0,
            is_marked: false,
            is_kept: false,
        };
        record.flaw = flaw.filter(|_| record.has_handler());
        self.events.push(record);
    }

    /// Gives whoever asks next all that is not acknowledged. The last reader keeps what it has.
    pub fn reassign(&mut self) {
        self.reader = None;
    }

    /// Forgets the acknowledgements of the latest copies.
    pub fn rewind(&mut self) {
        let copies = self.below(20);
        self.log.iter_mut().rev().take(copies).for_each(|(_, is_done)| *is_done = false);
        self.reassign();
    }

    /// As a relay does after a crash.
    pub fn repeat_one(&mut self) {
        if !self.events.is_empty() {
            let event = self.below(self.events.len());
            self.log.push((event, false));
        }
    }

    pub fn retry_heads(&mut self) {
        let mut retried = Vec::new();
        for (aggregate, line) in &mut self.lines {
            if line.due.is_none() && !self.locks.contains_key(&Lock::Line(*aggregate)) {
                (line.tries, line.due) = (Tries::default(), Some(self.now));
                retried.push(line.events[0]);
            }
        }
        retried.into_iter().for_each(|event| self.tell("retried", event));
    }

    pub fn discard_one(&mut self) {
        let parked = Vec::from_iter(self.lines.values().flat_map(|line| &line.events).copied());
        if parked.is_empty() {
            return;
        }
        let event = self.pick(&parked);
        let locks = [Lock::Line(self.events[event].aggregate), Lock::Marker(event)];
        if !locks.iter().any(|lock| self.locks.contains_key(lock)) {
            self.unpark(event);
            self.events[event].is_marked = true;
            self.tell("discarded", event);
        }
    }

    pub fn is_parked(&self, event: usize) -> bool {
        let line = self.lines.get(&self.events[event].aggregate);
        line.is_some_and(|line| line.events.contains(&event))
    }

    /// If it was the head, the next becomes due.
    pub fn unpark(&mut self, event: usize) {
        let line = self.lines.get_mut(&self.events[event].aggregate).unwrap();
        if line.events[0] == event {
            (line.tries, line.due) = (Tries::default(), Some(self.now));
        }
        line.events.retain(|&it| it != event);
        self.lines.retain(|_, line| !line.events.is_empty());
    }

    fn unapplied_through(&self, event: usize) -> impl Iterator<Item = &Record> {
        let aggregate = self.events[event].aggregate;
        let is_left = move |it: &&Record| it.aggregate == aggregate && !it.is_marked;
        self.events[..=event].iter().filter(is_left).filter(|it| it.has_handler())
    }

    pub fn apply(&mut self, event: usize) {
        self.require(!self.events[event].is_marked, event, "has a second effect");
        self.require(self.unapplied_through(event).count() == 1, event, "is applied out of turn");
        self.events[event].is_marked = true;
        self.tell("applied", event);
    }

    pub fn acknowledge(&mut self, copy: usize) {
        let event = self.log[copy].0;
        let is_safe = self.is_finished(event) || self.is_parked(event);
        self.require(is_safe, event, "is acknowledged, but neither applied nor stored");
        self.log[copy].1 |= !self.chance(self.lost_percent);
    }

    pub fn check_deferral(&self, event: usize, Deferral { why, tries, retry_in }: &Deferral) {
        let Record { failed, timed_out, .. } = self.events[event];
        let deserved = failed + timed_out.saturating_sub(1);
        self.require(tries.attempts <= deserved, event, "paid for a failure that was not its own");
        // An outage parks nothing, not even a message that had spent all and could not be stored.
        let is_spent = tries.attempts >= self.config.park_after && *why != "Interrupted";
        let is_spent = is_spent || *why == "Poison";
        self.require(retry_in.is_none() == is_spent, event, "is parked too early or too late");
        let waits_as_asked = *why != "AsksToWait" || *retry_in == Some(Flaw::WAIT);
        self.require(waits_as_asked, event, "does not wait as long as it asked");
    }

    pub fn is_finished(&self, event: usize) -> bool {
        let record = &self.events[event];
        match record.route {
            Route::Ignored => true,
            Route::Unhandled => record.is_kept,
            Route::Single | Route::Batch(_) => record.is_marked,
        }
    }

    /// Whether it waits in the inbox, at or behind an event that still has its flaw.
    pub fn is_held_up_by_a_service(&self, event: usize) -> bool {
        self.is_parked(event) && self.unapplied_through(event).any(|it| it.flaw.is_some())
    }
}
