//! Follows what one lane says and is told, and checks each command against that.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use outbox_core::store::{Batch, RowId, RowKey, Step, Until};

use super::ledger::{Ledger, number};
use super::plan::{Plan, SECOND};

#[derive(Default)]
pub struct Watch {
    /// Event and size of each row that the store has given the lane and not had back.
    unsettled: BTreeMap<RowId, (usize, usize)>,
    acknowledged: BTreeSet<usize>,
    aggregates_in_flight: BTreeSet<usize>,
    stepping: bool,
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
    /// For a lane that starts with what an earlier lease left unsettled.
    pub fn with_unsettled(unsettled: &[RowKey]) -> Self {
        Self {
            unsettled: unsettled.iter().map(|key| (key.row, (number(&key.event), 0))).collect(),
            acknowledged: unsettled.iter().map(|key| number(&key.event)).collect(),
            ..Self::default()
        }
    }

    pub fn publishing(&mut self, event: usize, aggregate: usize) {
        assert!(self.aggregates_in_flight.insert(aggregate), "two in flight, one is e{event}");
        assert!(!self.acknowledged.contains(&event), "e{event} is sent again after its ack");
    }

    pub fn answered(&mut self, event: usize, aggregate: usize, acknowledged: bool) {
        self.aggregates_in_flight.remove(&aggregate);
        if acknowledged {
            self.acknowledged.insert(event);
        }
    }

    pub fn stepping(&mut self, step: &Step, ledger: &Ledger, plan: &Plan) {
        assert!(!std::mem::replace(&mut self.stepping, true), "two steps at once");
        for event in step.settle.iter().map(|key| number(&key.event)) {
            ledger.check_settled(event);
            assert!(self.acknowledged.contains(&event), "e{event} is settled before its ack");
        }
        for hold in &step.hold {
            assert!(!plan.forbids_holds, "{hold:?} costs a second write, for nothing");
            let until = hold.setback.as_ref().map(|setback| &setback.until);
            if let Some(until @ (Until::OperatorActs | Until::Skipped)) = until {
                assert_eq!(*until == Until::Skipped, plan.config.retry.skip_dead);
                ledger.check_death(self.unsettled[&hold.rows[0]].0, plan.config.retry.max_attempts);
            }
        }
        let mut mentioned = BTreeSet::from_iter(&step.in_memory);
        mentioned.extend(step.settle.iter().map(|key| &key.row));
        mentioned.extend(step.hold.iter().flat_map(|hold| &hold.rows));
        assert!(mentioned.into_iter().eq(self.unsettled.keys()), "rows are mislaid in {step:?}");
    }

    /// The store has carried out `step`, and has `backlog` unsettled events.
    pub fn applied(&mut self, step: &Step, batch: &Batch, backlog: usize, now: Duration) {
        let checked = step.writes() || step.room.rows > 0;
        assert!(!(checked && self.is_superseded), "a lane stepped after it had changed hands");
        let kept = BTreeSet::from_iter(&step.in_memory);
        self.unsettled.retain(|row, _| kept.contains(row));
        for row in &batch.rows {
            let event = number(&row.envelope.id);
            self.unsettled.insert(row.row, (event, row.size));
            let busy = self.fetches.entry(event).or_default().exceeds(30, now);
            assert!(!busy, "busy loop: e{event} is fetched over and over");
        }
        if !(batch.rows.is_empty() && step.settle.is_empty() && step.hold.is_empty()) {
            self.news();
        }
        // Rows that the store moves to where they wait are progress that the lane does not see.
        assert!(!self.fruitless.exceeds(60 + 2 * backlog, now), "busy loop of steps like {step:?}");
    }

    /// There is reason to look again soon.
    pub fn news(&mut self) {
        self.fruitless.count = 0;
    }

    pub fn stepped(&mut self) {
        self.stepping = false;
    }

    pub fn check_memory(&self, plan: &Plan) {
        let rows = self.unsettled.len();
        assert!(rows <= plan.config.window_rows, "{rows} rows are fetched and unsettled");
        let kept = self.unsettled.values().filter(|(event, _)| !self.acknowledged.contains(event));
        let (bytes, largest) = kept.fold((0, 0), |(sum, max), (_, n)| (sum + n, *n.max(&max)));
        assert!(bytes <= plan.config.window_bytes + largest, "{bytes} bytes are in memory");
    }

    /// The lane has been given to someone else, who may send again what is unsettled here.
    pub fn superseded(&mut self, ledger: &mut Ledger) {
        if !std::mem::replace(&mut self.is_superseded, true) {
            for (event, _) in self.unsettled.values() {
                ledger.events[*event].excuses += 1;
            }
        }
    }
}
