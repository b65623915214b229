//! The four tables, and the moves between them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use outbox_core::scan::WriterId;
use outbox_core::store::{Failures, Hold, RowId, RowKey, Setback, Until, Wake};
use outbox_core::{Envelope, EventId, Timestamp};

use super::lanes::Lanes;
use super::later;

/// Where an event stands. It displays and parses as the `state` of the view `outbox_events`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum EventState {
    /// Where its writer put it.
    Pending,
    /// A head that has failed, and will be tried again.
    Retrying,
    /// Behind a head, or a head that has not failed.
    Waiting,
    /// A head that waits for an operator.
    Dead,
    /// Set aside until its time comes.
    Scheduled,
    /// Acknowledged by the broker.
    Published,
    /// Given up on.
    Discarded,
}

impl EventState {
    const NAMES: [(Self, &str); 7] = [
        (Self::Pending, "pending"),
        (Self::Retrying, "retrying"),
        (Self::Waiting, "waiting"),
        (Self::Dead, "dead"),
        (Self::Scheduled, "scheduled"),
        (Self::Published, "published"),
        (Self::Discarded, "discarded"),
    ];
}

impl fmt::Display for EventState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES[*self as usize].1)
    }
}

impl FromStr for EventState {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::NAMES.iter().find(|(_, name)| *name == text);
        found.map(|(state, _)| *state).ok_or_else(|| format!("{text:?} is no state of an event"))
    }
}

/// An event in a [`MemoryStore`](super::MemoryStore).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredEvent {
    /// Its row.
    pub row: RowId,
    /// The event.
    pub envelope: Arc<Envelope>,
    /// Where it stands.
    pub state: EventState,
    /// How often it has failed.
    pub failures: Failures,
    /// Why it last failed.
    pub error: Option<String>,
}

/// Type and id.
pub(super) type Aggregate = (String, String);

#[derive(Debug)]
pub(super) struct Row {
    pub id: RowId,
    pub aggregate: Aggregate,
    pub envelope: Arc<Envelope>,
    pub deliver_at: Option<Timestamp>,
    pub failures: Failures,
    error: Option<String>,
}

impl Row {
    pub fn new(id: RowId, envelope: Envelope, deliver_at: Option<Timestamp>) -> Self {
        let aggregate = (envelope.aggregate_type.clone(), envelope.aggregate_id.clone());
        let (envelope, failures) = (Arc::new(envelope), Failures::default());
        Self { id, aggregate, envelope, deliver_at, failures, error: None }
    }

    fn stored(&self, state: EventState) -> StoredEvent {
        let (envelope, error) = (self.envelope.clone(), self.error.clone());
        StoredEvent { row: self.id, envelope, state, failures: self.failures, error }
    }
}

/// The held rows of one aggregate.
pub(super) struct Queue {
    /// Not always the lowest id: a late commit queues behind it.
    pub head: Row,
    pub wait: Wait,
    pub behind: BTreeMap<RowId, Row>,
}

pub(super) enum Wait {
    Due(Timestamp),
    Destination { name: String, since: Timestamp },
    Operator,
}

#[derive(Default)]
pub(super) struct Tables {
    pub last_row: RowId,
    /// The open transactions that have taken an id, each named by its first.
    pub open_writers: BTreeSet<WriterId>,
    pub pending: BTreeMap<RowId, Row>,
    pub held: BTreeMap<Aggregate, Queue>,
    /// The queue that each held row is in.
    held_rows: BTreeMap<RowId, Aggregate>,
    pub scheduled: BTreeMap<(Timestamp, RowId), Row>,
    history: Vec<StoredEvent>,
}

impl Tables {
    pub fn next_row(&mut self) -> RowId {
        self.last_row += 1;
        self.last_row
    }

    /// The pending row `id`, as it is now.
    pub fn key_of(&self, id: RowId) -> Option<RowKey> {
        self.pending.get(&id).map(|row| RowKey { row: id, event: row.envelope.id.clone() })
    }

    pub fn lose_newest(&mut self, ids: RowId) -> Vec<EventId> {
        let scheduled = self.scheduled.keys().map(|(_, id)| id);
        let kept = self.held_rows.keys().chain(scheduled).copied();
        if self.open_writers.is_empty() {
            self.last_row = kept.fold(0.max(self.last_row - ids), RowId::max);
        }
        let lost = self.pending.split_off(&(self.last_row + 1));
        lost.into_values().map(|row| row.envelope.id.clone()).collect()
    }

    pub fn settle(&mut self, lanes: &Lanes, key: &RowKey, now: Timestamp) {
        let is_meant = |row: &Row| row.envelope.id == key.event && lanes.carries(&row.aggregate);
        if self.find(key.row).is_some_and(is_meant) {
            self.retire(key.row, EventState::Published, now);
        }
    }

    pub fn hold(&mut self, hold: Hold, now: Timestamp) {
        for id in BTreeSet::from_iter(&hold.rows) {
            if let Some(row) = self.pending.remove(id) {
                self.queue(row, now);
            }
        }
        let (Some(&first), Some(setback)) = (hold.rows.first(), hold.setback) else { return };
        let queue = self.held_rows.get(&first).and_then(|aggregate| self.held.get_mut(aggregate));
        let Some(queue) = queue.filter(|queue| queue.head.id == first) else { return };
        let Setback { until, failures, error } = setback;
        (queue.head.failures, queue.head.error) = (failures, Some(error));
        queue.wait = match until {
            Until::After(delay) => Wait::Due(later(now, delay)),
            Until::DestinationOpens(name) => Wait::Destination { name, since: now },
            Until::OperatorActs => Wait::Operator,
            Until::Skipped => return self.retire(first, EventState::Discarded, now),
        };
    }

    /// Puts a row behind its aggregate's head, or makes it the head.
    pub fn queue(&mut self, row: Row, now: Timestamp) {
        self.held_rows.insert(row.id, row.aggregate.clone());
        if let Some(queue) = self.held.get_mut(&row.aggregate) {
            queue.behind.insert(row.id, row);
        } else {
            self.crown(row, BTreeMap::new(), now);
        }
    }

    /// How many heads it woke.
    pub fn wake(&mut self, lanes: &Lanes, wake: &Wake, now: Timestamp) -> usize {
        let queues = self.held.values_mut().filter(|queue| lanes.carries(&queue.head.aggregate));
        let mut waiting: Vec<_> = queues
            .filter_map(|queue| match &queue.wait {
                Wait::Destination { name, since } if *name == wake.destination => {
                    Some(((*since, queue.head.id), queue))
                }
                _ => None,
            })
            .collect();
        waiting.sort_by_key(|(turn, _)| *turn);
        waiting.truncate(wake.heads);
        for (_, queue) in &mut waiting {
            queue.wait = Wait::Due(now);
        }
        waiting.len()
    }

    pub fn awaited(&self, lanes: &Lanes) -> Vec<String> {
        let names = self.held.iter().filter_map(|(aggregate, queue)| match &queue.wait {
            Wait::Destination { name, .. } if lanes.carries(aggregate) => Some(name),
            _ => None,
        });
        BTreeSet::from_iter(names).into_iter().cloned().collect()
    }

    pub fn retry(&mut self, event: &str, now: Timestamp) -> bool {
        let Some(queue) = self.headed_by(event) else { return false };
        queue.wait = Wait::Due(now);
        queue.head.failures.rejections = 0;
        true
    }

    pub fn discard(&mut self, event: &str, now: Timestamp) -> bool {
        let Some(head) = self.headed_by(event).map(|queue| queue.head.id) else { return false };
        self.retire(head, EventState::Discarded, now);
        true
    }

    pub fn unsettled(&self) -> usize {
        self.pending.len() + self.held_rows.len() + self.scheduled.len()
    }

    pub fn events(&self) -> Vec<StoredEvent> {
        let mut events = self.history.clone();
        events.extend(self.pending.values().map(|row| row.stored(EventState::Pending)));
        events.extend(self.scheduled.values().map(|row| row.stored(EventState::Scheduled)));
        for Queue { head, wait, behind } in self.held.values() {
            events.push(head.stored(match wait {
                Wait::Operator => EventState::Dead,
                _ if head.error.is_some() => EventState::Retrying,
                _ => EventState::Waiting,
            }));
            events.extend(behind.values().map(|row| row.stored(EventState::Waiting)));
        }
        events.sort_by_key(|event| event.row);
        events
    }

    fn headed_by(&mut self, event: &str) -> Option<&mut Queue> {
        self.held.values_mut().find(|queue| queue.head.envelope.id.as_str() == event)
    }

    fn find(&self, id: RowId) -> Option<&Row> {
        self.pending.get(&id).or_else(|| {
            let queue = self.held.get(self.held_rows.get(&id)?)?;
            if queue.head.id == id { Some(&queue.head) } else { queue.behind.get(&id) }
        })
    }

    fn retire(&mut self, id: RowId, state: EventState, now: Timestamp) {
        let row = self.pending.remove(&id).or_else(|| self.unqueue(id, now));
        self.history.extend(row.map(|row| row.stored(state)));
    }

    fn unqueue(&mut self, id: RowId, now: Timestamp) -> Option<Row> {
        let aggregate = self.held_rows.remove(&id)?;
        if let Some(row) = self.held.get_mut(&aggregate)?.behind.remove(&id) {
            return Some(row);
        }
        let Queue { head, mut behind, .. } = self.held.remove(&aggregate)?;
        if let Some((_, next)) = behind.pop_first() {
            self.crown(next, behind, now);
        }
        Some(head)
    }

    fn crown(&mut self, head: Row, behind: BTreeMap<RowId, Row>, now: Timestamp) {
        self.held.insert(head.aggregate.clone(), Queue { head, wait: Wait::Due(now), behind });
    }
}
