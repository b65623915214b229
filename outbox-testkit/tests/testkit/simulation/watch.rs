//! Follows what one pipeline says and is told, and checks each command against that.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use outbox_core::store::{Batch, Fetch, RowId, RowKey, Until, Write};

use super::ledger::{Ledger, number};
use super::plan::{Plan, SECOND};

#[derive(Default)]
pub struct Watch {
    /// Event and size of each row that the store has given the pipeline and not had back.
    unsettled: BTreeMap<RowId, (usize, usize)>,
    acknowledged: BTreeSet<usize>,
    /// The events in flight, by aggregate.
    in_flight: BTreeMap<usize, Vec<usize>>,
    is_fetching: bool,
    /// Whether the write under way holds events.
    writing: Option<bool>,
    pub is_superseded: bool,
    /// Since when, and how many, steps in a row have achieved nothing.
    fruitless: Streak,
    fetches: BTreeMap<usize, Streak>,
}

#[derive(Default)]
struct Streak {
    since: Duration,
    count: usize,
}

impl Streak {
    /// Counts one more, and tells whether that is over `most` in a second.
    fn exceeds(&mut self, most: usize, now: Duration) -> bool {
        if now > self.since + SECOND {
            *self = Self { since: now, count: 0 };
        }
        self.count += 1;
        self.count > most
    }
}

impl Watch {
    /// For a pipeline that starts with what an earlier lease left unsettled.
    pub fn with_unsettled(unsettled: &[RowKey]) -> Self {
        Self {
            unsettled: unsettled.iter().map(|key| (key.row, (number(&key.event), 0))).collect(),
            acknowledged: unsettled.iter().map(|key| number(&key.event)).collect(),
            ..Self::default()
        }
    }

    pub fn publishing(&mut self, events: &[usize], aggregate: usize) {
        let before = self.in_flight.insert(aggregate, events.into());
        assert_eq!(before, None, "two sends in flight, one of {events:?}");
        for event in events {
            assert!(!self.acknowledged.contains(event), "e{event} is sent again after its ack");
        }
    }

    pub fn answered(&mut self, aggregate: usize, acknowledged: bool) {
        let events = self.in_flight.remove(&aggregate).expect("it is in flight");
        self.acknowledged.extend(events.into_iter().filter(|_| acknowledged));
    }

    /// Tells whether a write is under way beside it.
    pub fn fetching(&mut self, fetch: &Fetch) -> bool {
        assert!(!std::mem::replace(&mut self.is_fetching, true), "two fetches at once");
        assert!(self.writing != Some(true), "a fetch begins beside a hold");
        assert!(fetch.room.rows > 0 && fetch.room.bytes > 0, "{fetch:?} has no room");
        let is_skipped = self.unsettled.keys().all(|row| fetch.in_memory.contains(*row));
        let has_more = self.writing.is_none() && fetch.in_memory.len() > self.unsettled.len();
        assert!(is_skipped && !has_more, "rows are mislaid in {fetch:?}");
        self.writing.is_some()
    }

    /// Returns the rows that the pipeline gives up with it.
    pub fn writing(&mut self, write: &Write, ledger: &Ledger, plan: &Plan) -> Vec<RowId> {
        let holds = !write.hold.is_empty();
        assert_eq!(self.writing.replace(holds), None, "two writes at once");
        assert!(!(holds && self.is_fetching), "a hold begins beside a fetch");
        for event in write.settle.iter().map(|key| number(&key.event)) {
            ledger.check_settled(event);
            assert!(self.acknowledged.contains(&event), "e{event} is settled before its ack");
        }
        let mut leaving = Vec::from_iter(write.settle.iter().map(|key| key.row));
        for hold in &write.hold {
            assert!(!plan.forbids_holds, "{hold:?} costs a second write, for nothing");
            let first = self.unsettled[&hold.rows[0]].0;
            let until = hold.setback.as_ref().map(|setback| &setback.until);
            if let Some(until @ (Until::OperatorActs | Until::Skipped)) = until {
                assert_eq!(*until == Until::Skipped, plan.config.retry.skip_dead);
                ledger.check_death(first, plan.config.retry.max_attempts);
            }
            let in_flight = self.in_flight.get(&ledger.events[first].aggregate).map(Vec::len);
            let kept = if until.is_some() { 0 } else { in_flight.unwrap_or(1) };
            leaving.extend(&hold.rows[kept..]);
        }
        leaving
    }

    /// The store has carried out a fetch, and has `backlog` unsettled events.
    pub fn fetched(&mut self, batch: &Batch, backlog: usize, now: Duration) {
        for row in &batch.rows {
            let event = number(&row.envelope.id);
            let again = self.unsettled.insert(row.row, (event, row.size));
            assert_eq!(again, None, "e{event} is fetched while in memory");
            let busy = self.fetches.entry(event).or_default().exceeds(30, now);
            assert!(!busy, "busy loop: e{event} is fetched over and over");
        }
        self.stepped(!batch.rows.is_empty(), backlog, now);
    }

    /// The store has carried out a write.
    pub fn written(&mut self, leaving: &[RowId], backlog: usize, now: Duration) {
        for row in leaving {
            assert!(self.unsettled.remove(row).is_some(), "row {row} was never fetched");
        }
        self.stepped(!leaving.is_empty(), backlog, now);
    }

    fn stepped(&mut self, has_achieved: bool, backlog: usize, now: Duration) {
        assert!(!self.is_superseded, "a pipeline stepped after a lane had changed hands");
        if has_achieved {
            self.news();
        }
        // Rows that the store moves to where they wait are progress that the pipeline does not see.
        assert!(!self.fruitless.exceeds(80 + 2 * backlog, now), "busy loop of steps");
    }

    /// There is reason to look again soon.
    pub fn news(&mut self) {
        self.fruitless.count = 0;
    }

    pub fn heard_of_the_fetch(&mut self) {
        self.is_fetching = false;
    }

    pub fn heard_of_the_write(&mut self) {
        self.writing = None;
    }

    pub fn check_memory(&self, plan: &Plan) {
        let rows = self.unsettled.len();
        assert!(rows <= plan.config.window_rows, "{rows} rows are fetched and unsettled");
        let kept = self.unsettled.values().filter(|(event, _)| !self.acknowledged.contains(event));
        let (bytes, largest) = kept.fold((0, 0), |(sum, max), (_, n)| (sum + n, *n.max(&max)));
        assert!(bytes <= plan.config.window_bytes + largest, "{bytes} bytes are in memory");
    }

    /// A lane has been given to someone else, who may send again what is unsettled here.
    pub fn superseded(&mut self, ledger: &mut Ledger) {
        if !std::mem::replace(&mut self.is_superseded, true) {
            for (event, _) in self.unsettled.values() {
                ledger.events[*event].excuses += 1;
            }
        }
    }
}
