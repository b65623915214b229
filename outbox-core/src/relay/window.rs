use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use crate::store::{Failures, Hold, RowId, Setback};
use crate::{InvalidEvent, Outgoing};

/// Names a publish in flight, so that its outcome can be handed back.
///
/// It is a keyed hash of the aggregate. Should two aggregates ever share one, they would queue
/// together, which keeps the order of both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(u64);

/// A fetched event that the broker has not acknowledged.
#[derive(Debug)]
pub(super) struct Row {
    pub message: Arc<Outgoing>,
    pub defect: Option<InvalidEvent>,
    pub size: usize,
    pub failures: Failures,
    pub held: bool,
    /// Why its last publish had no verdict.
    pub unanswered: Option<String>,
    /// It is being sent again after a publish with no verdict.
    pub resent: bool,
    /// It was sent to a closed destination, to see whether that has opened.
    pub probing: bool,
}

/// One aggregate's rows. Only the first is ever sent.
#[derive(Debug)]
struct Queue {
    first: Row,
    behind: VecDeque<Row>,
    bytes: usize,
}

impl Queue {
    fn ids(&self) -> impl Iterator<Item = RowId> {
        std::iter::once(&self.first).chain(&self.behind).map(|row| row.message.row)
    }
}

/// The events in memory, by aggregate.
#[derive(Debug)]
pub(super) struct Window {
    queues: HashMap<Ticket, Queue, BuildHasherDefault<Prehashed>>,
    seed: u64,
    rows: usize,
    bytes: usize,
}

impl Window {
    pub fn new(seed: u64) -> Self {
        Self { queues: HashMap::default(), seed, rows: 0, bytes: 0 }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn ids(&self) -> impl Iterator<Item = RowId> {
        self.queues.values().flat_map(Queue::ids)
    }

    /// Queues a row, and returns its ticket if it is first in line.
    pub fn push(&mut self, row: Row) -> Option<Ticket> {
        let event = &row.message.envelope;
        let mut hasher = DefaultHasher::new();
        (self.seed, &event.aggregate_type, &event.aggregate_id).hash(&mut hasher);
        let ticket = Ticket(hasher.finish());
        self.rows += 1;
        self.bytes += row.size;
        match self.queues.entry(ticket) {
            Entry::Occupied(queue) => {
                let queue = queue.into_mut();
                queue.bytes += row.size;
                queue.behind.push_back(row);
                None
            }
            Entry::Vacant(slot) => {
                slot.insert(Queue { bytes: row.size, first: row, behind: VecDeque::new() });
                Some(ticket)
            }
        }
    }

    pub fn first(&mut self, ticket: Ticket) -> Option<&mut Row> {
        self.queues.get_mut(&ticket).map(|queue| &mut queue.first)
    }

    /// Removes an aggregate's first row, and tells whether another follows.
    pub fn pop(&mut self, ticket: Ticket) -> Option<(Row, bool)> {
        let Entry::Occupied(mut entry) = self.queues.entry(ticket) else { return None };
        let queue = entry.get_mut();
        queue.bytes -= queue.first.size;
        let (row, more) = match queue.behind.pop_front() {
            Some(next) => (std::mem::replace(&mut queue.first, next), true),
            None => (entry.remove().first, false),
        };
        self.rows -= 1;
        self.bytes -= row.size;
        Some((row, more))
    }

    /// Gives up all of an aggregate's rows.
    pub fn hold(&mut self, ticket: Ticket, setback: Setback) -> Option<Hold> {
        let queue = self.queues.remove(&ticket)?;
        self.rows -= 1 + queue.behind.len();
        self.bytes -= queue.bytes;
        Some(Hold { rows: queue.ids().collect(), setback: Some(setback) })
    }

    /// The aggregates with more pending rows or bytes than their share.
    pub fn hot(&self, rows: usize, bytes: usize) -> impl Iterator<Item = Ticket> {
        let over = move |queue: &Queue| {
            let last_is_pending = queue.behind.back().is_some_and(|row| !row.held);
            last_is_pending && (queue.behind.len() >= rows || queue.bytes > bytes)
        };
        self.queues.iter().filter(move |(_, queue)| over(queue)).map(|(ticket, _)| *ticket)
    }

    /// Gives up a hot aggregate's rows, except the first, which may be in flight. That one moves
    /// to the held table too, or its followers could be read back and pass it.
    pub fn spill(&mut self, ticket: Ticket) -> Option<Hold> {
        let queue = self.queues.get_mut(&ticket)?;
        let hold = Hold { rows: queue.ids().collect(), setback: None };
        self.rows -= std::mem::take(&mut queue.behind).len();
        self.bytes -= queue.bytes - queue.first.size;
        queue.bytes = queue.first.size;
        queue.first.held = true;
        Some(hold)
    }
}

/// Tickets are hashes already.
#[derive(Debug, Default)]
struct Prehashed(u64);

impl Hasher for Prehashed {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, byte| hash.rotate_left(8) ^ u64::from(*byte));
    }
}
