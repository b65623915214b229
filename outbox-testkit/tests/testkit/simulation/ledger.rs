//! What was written and what reached the broker, kept apart from the relays, and the guarantees
//! that must hold between the two.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use outbox_testkit::{EventState, MemoryStore};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Nature {
    #[default]
    Good,
    /// Rejected this many times, and then accepted.
    Flaky(u32),
    /// Rejected for good.
    Poison,
    /// Its publishes only ever time out.
    Silent,
    /// Written by plain SQL, and not fit to be sent.
    Defective,
}

#[derive(Debug, Default)]
pub struct Event {
    pub aggregate: usize,
    pub destination: usize,
    pub nature: Nature,
    pub not_before: Option<Duration>,
    pub rejections: u32,
    /// One for each fault that may cause a duplicate of it.
    pub excuses: u32,
    pub discarded_by_operator: bool,
    /// A restore has undone its commit.
    pub is_lost: bool,
    pub commit: Option<Commit>,
    pub copies: u32,
    pub first_arrival: Option<Duration>,
}

#[derive(Debug)]
pub struct Commit {
    at: Duration,
    transaction: Range<usize>,
    /// Events from this number on were enqueued after it.
    followers: usize,
}

pub fn id(number: usize) -> String {
    format!("e{number}")
}

pub fn number(id: &str) -> usize {
    id[1..].parse().expect("the id is one that a writer gave")
}

pub struct Ledger {
    store: MemoryStore,
    /// In the order they were enqueued.
    pub events: Vec<Event>,
    pub open_transactions: usize,
    pub arrivals: Vec<(Duration, usize)>,
    /// By aggregate, the committed, unscheduled events that have not reached the broker.
    outstanding: BTreeMap<usize, BTreeSet<usize>>,
}

impl Ledger {
    pub fn new(store: MemoryStore) -> Self {
        let (events, arrivals, outstanding) = Default::default();
        Self { store, events, open_transactions: 0, arrivals, outstanding }
    }

    pub fn committed(&mut self, transaction: Range<usize>, at: Duration) {
        let followers = self.events.len();
        for number in transaction.clone() {
            let event = &mut self.events[number];
            event.commit = Some(Commit { at, transaction: transaction.clone(), followers });
            if event.not_before.is_none() {
                self.outstanding.entry(event.aggregate).or_default().insert(number);
            }
        }
    }

    pub fn lose(&mut self, number: usize) {
        let event = &mut self.events[number];
        event.is_lost = true;
        self.outstanding.entry(event.aggregate).or_default().remove(&number);
    }

    /// The broker has stored a copy.
    pub fn arrived(&mut self, number: usize, now: Duration) {
        self.arrivals.push((now, number));
        let event = &mut self.events[number];
        event.copies += 1;
        event.first_arrival.get_or_insert(now);
        assert!(event.commit.is_some(), "e{number} was never committed");
        assert!(event.nature != Nature::Defective, "e{number} is not fit to be sent");
        assert!(event.copies <= 1 + event.excuses, "no fault explains a duplicate of e{number}");
        // The store's clock counts whole microseconds.
        let early = event.not_before.is_some_and(|time| now.as_micros() + 1 < time.as_micros());
        assert!(!early, "e{number} came before its time");

        let outstanding = self.outstanding.entry(event.aggregate).or_default();
        if !outstanding.remove(&number) {
            return;
        }
        for earlier in Vec::from_iter(outstanding.range(..number).copied()) {
            let commit = self.events[earlier].commit.as_ref().expect("it is committed");
            if commit.transaction.contains(&number) || commit.followers <= number {
                let discarded = self.store.state_of(&id(earlier)) == Some(EventState::Discarded);
                assert!(discarded, "out of order: e{number} arrived before e{earlier}");
                outstanding.remove(&earlier);
            }
        }
    }

    pub fn check_settled(&self, number: usize) {
        assert!(self.events[number].copies > 0, "e{number} is settled, but the broker lacks it");
    }

    pub fn check_death(&self, number: usize, max_attempts: u32) {
        let event = &self.events[number];
        let deserved = match event.nature {
            Nature::Defective => true,
            Nature::Poison => event.rejections > 0,
            Nature::Flaky(_) => event.rejections >= max_attempts,
            Nature::Good | Nature::Silent => false,
        };
        assert!(deserved, "e{number} is dead through no fault of its own: {event:?}");
    }

    pub fn troubled_aggregates(&self) -> BTreeSet<usize> {
        let bad = self.events.iter().filter(|event| event.nature != Nature::Good);
        bad.map(|event| event.aggregate).collect()
    }

    /// At the end, every committed event is accounted for once.
    pub fn audit(&self) {
        let stored = self.store.events();
        let mut numbers = Vec::from_iter(stored.iter().map(|event| number(&event.envelope.id)));
        for (&number, stored) in numbers.iter().zip(&stored) {
            let event = &self.events[number];
            match stored.state {
                EventState::Published => self.check_settled(number),
                EventState::Discarded if event.discarded_by_operator => {}
                EventState::Discarded => self.check_death(number, 1),
                state => panic!("e{number} is still {state}"),
            }
        }
        numbers.sort();
        let stands = |event: &Event| event.commit.is_some() && !event.is_lost;
        let committed = (0..self.events.len()).filter(|&n| stands(&self.events[n]));
        assert_eq!(numbers, Vec::from_iter(committed), "the store has other events than committed");
    }

    pub fn check_promptness(
        &self,
        limit: Duration,
        excused_aggregates: &BTreeSet<usize>,
        excused_destination: Option<usize>,
    ) {
        let mut excused = excused_aggregates.clone();
        let users = self.events.iter().filter(|e| Some(e.destination) == excused_destination);
        excused.extend(users.map(|event| event.aggregate));
        let innocent = |(_, event): &(_, &Event)| !excused.contains(&event.aggregate);
        let mut checked = 0;
        for (number, event) in self.events.iter().enumerate().filter(innocent) {
            let (Some(commit), Some(arrival)) = (&event.commit, event.first_arrival) else {
                continue;
            };
            let waited = arrival - commit.at;
            assert!(waited <= limit, "e{number} was held up for {waited:?}: {event:?}");
            checked += 1;
        }
        assert!(checked > 0, "every aggregate was excused");
    }
}
