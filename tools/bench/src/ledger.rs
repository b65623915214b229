//! The one check that every contender must pass: all events, unchanged, in order.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use outbox_core::{BrokerError, Outcome, Outgoing};

use crate::events::Events;
use crate::lab::watch;

/// Notes what arrives, and when. As a broker, it is the sink that only counts.
#[derive(Clone)]
pub struct Ledger {
    events: Arc<Events>,
    entries: Arc<Mutex<Entries>>,
}

#[derive(Default)]
struct Entries {
    arrivals: Vec<Option<Instant>>,
    /// The highest event so far of each aggregate.
    highest: Vec<usize>,
    distinct: usize,
    duplicates: usize,
    late: usize,
    foreign: usize,
}

impl Entries {
    fn check_unchanged(&self) -> Result<()> {
        ensure!(self.foreign == 0, "{} messages were changed or never written", self.foreign);
        Ok(())
    }

    /// Returns the number of repeats.
    fn check_order(&self) -> Result<usize> {
        let late = self.late;
        ensure!(late == 0, "{late} events arrived after a later one of their aggregate");
        Ok(self.duplicates)
    }
}

impl Ledger {
    /// Expects `events`.
    pub fn new(events: &Events) -> Self {
        let (arrivals, highest) = (vec![None; events.count], vec![0; events.aggregates]);
        let entries = Entries { arrivals, highest, ..Entries::default() };
        Self { events: Arc::new(events.clone()), entries: Arc::new(Mutex::new(entries)) }
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes a message.
    pub fn note(&self, body: &[u8]) {
        let mut entries = self.entries();
        match self.events.number(body) {
            None => entries.foreign += 1,
            Some(n) if entries.arrivals[n].is_some() => entries.duplicates += 1,
            Some(n) => {
                let aggregate = self.events.aggregate(n);
                entries.arrivals[n] = Some(Instant::now());
                entries.distinct += 1;
                entries.late += usize::from(n < entries.highest[aggregate]);
                entries.highest[aggregate] = entries.highest[aggregate].max(n);
            }
        }
    }

    /// Fails unless each event has arrived unchanged and in order. Returns the number of repeats.
    pub fn check(&self) -> Result<usize> {
        let entries = self.entries();
        entries.check_unchanged()?;
        if let Some(first) = entries.arrivals.iter().position(Option::is_none) {
            let count = self.events.count;
            bail!(
                "{} of {count} events are missing; the first is {first}",
                count - entries.distinct
            );
        }
        entries.check_order()
    }

    /// Like [`check`](Self::check), for a trial that was cut short: of each aggregate, the last
    /// events may be missing.
    pub fn check_so_far(&self) -> Result<usize> {
        let entries = self.entries();
        entries.check_unchanged()?;
        for (n, arrival) in entries.arrivals.iter().enumerate() {
            let skipped = arrival.is_none() && n < entries.highest[self.events.aggregate(n)];
            ensure!(!skipped, "event {n} is missing, though a later one of its aggregate arrived");
        }
        entries.check_order()
    }

    /// Waits for every event, for as long as they keep coming and `alive` passes, and checks them.
    pub(crate) async fn complete(&self, mut alive: impl FnMut() -> Result<()>) -> Result<usize> {
        watch(self.events.count, async || alive().map(|()| self.distinct())).await?;
        self.check()
    }

    pub(crate) fn distinct(&self) -> usize {
        self.entries().distinct
    }

    /// From `start` until event `n` first arrived. An event that has not arrived takes for ever.
    pub(crate) fn wait(&self, n: usize, start: Instant) -> Duration {
        self.entries().arrivals[n].map_or(Duration::MAX, |at| at.saturating_duration_since(start))
    }

    /// Events a second, from `start` to the last arrival.
    pub(crate) fn rate(&self, start: Instant) -> f64 {
        let entries = self.entries();
        let last = entries.arrivals.iter().flatten().max().unwrap_or(&start);
        entries.distinct as f64 / (*last - start).as_secs_f64()
    }
}

impl outbox_core::Broker for Ledger {
    async fn publish(&self, message: &Outgoing) -> Outcome {
        self.note(message.body());
        Outcome::Acked
    }

    async fn probe(&self) -> Result<(), BrokerError> {
        Ok(())
    }
}
