use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::Arc;
use std::time::Instant;

use super::flight::Load;
use crate::hash::hash;
use crate::run::Ticket;
use crate::store::{Failures, Hold, Setback};
use crate::{InvalidEvent, Outgoing};

/// A fetched event that the broker has not acknowledged.
#[derive(Debug)]
pub(super) struct Row {
    pub message: Arc<Outgoing>,
    pub defect: Option<Box<InvalidEvent>>,
    pub size: usize,
    pub failures: Failures,
    pub held: bool,
    /// It is being sent again after a publish with no verdict.
    pub resent: bool,
}

/// The rows at the front of a queue that the broker has, and has not answered for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sent {
    pub rows: usize,
    pub load: Load,
    pub at: Instant,
    /// It went to a closed destination, to see whether that has opened.
    pub is_probe: bool,
}

/// One aggregate's rows. Only those at the front are ever sent.
#[derive(Debug)]
pub(super) struct Queue {
    pub first: Row,
    behind: VecDeque<Row>,
    bytes: usize,
    pub sent: Option<Sent>,
    /// This many rows at the front are published one at a time, and not offered as a run.
    pub singles: usize,
    /// The broker left part of the last run. Offering it thousands each time would be wasted work.
    pub takes_short_runs: bool,
    /// Since when it has had more than its share of the window, with no run acknowledged.
    pub crowding_since: Option<Instant>,
}

impl Queue {
    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        std::iter::once(&self.first).chain(&self.behind)
    }

    /// Whether it has more pending rows or bytes than this.
    pub fn exceeds(&self, rows: usize, bytes: usize) -> bool {
        let last_is_pending = self.behind.back().is_some_and(|row| !row.held);
        last_is_pending && (self.behind.len() >= rows || self.bytes > bytes)
    }

    fn hold(&self, setback: Option<Setback>) -> Hold {
        Hold { rows: self.rows().map(|row| row.message.row).collect(), setback }
    }
}

/// The events in memory, by aggregate.
///
/// An aggregate's [`Ticket`] is a keyed hash of it. Should two aggregates ever share one, they would
/// queue together, which keeps the order of both.
#[derive(Debug)]
pub(super) struct Window {
    /// The queues are boxed, so that the table is small enough for the CPU's cache.
    queues: HashMap<Ticket, Box<Queue>, BuildHasherDefault<Prehashed>>,
    seed: u64,
    bytes: usize,
}

impl Window {
    pub fn new(seed: u64) -> Self {
        Self { queues: HashMap::default(), seed, bytes: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn get(&self, ticket: Ticket) -> Option<&Queue> {
        self.queues.get(&ticket).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, ticket: Ticket) -> Option<&mut Queue> {
        self.queues.get_mut(&ticket).map(Box::as_mut)
    }

    pub fn queues(&mut self) -> impl Iterator<Item = (&Ticket, &mut Queue)> {
        self.queues.iter_mut().map(|(ticket, queue)| (ticket, &mut **queue))
    }

    /// Queues a row, and returns its ticket if it is first in line.
    pub fn push(&mut self, row: Row) -> Option<Ticket> {
        let event = &row.message.envelope;
        let ticket = Ticket(hash(hash(self.seed, &event.aggregate_type), &event.aggregate_id));
        self.bytes += row.size;
        match self.queues.entry(ticket) {
            Entry::Occupied(queue) => {
                let queue = queue.into_mut();
                queue.bytes += row.size;
                queue.behind.push_back(row);
                None
            }
            Entry::Vacant(slot) => {
                slot.insert(Box::new(Queue {
                    bytes: row.size,
                    first: row,
                    behind: VecDeque::new(),
                    sent: None,
                    singles: 0,
                    takes_short_runs: false,
                    crowding_since: None,
                }));
                Some(ticket)
            }
        }
    }

    /// Removes an aggregate's first row, and tells whether another follows.
    pub fn pop(&mut self, ticket: Ticket) -> Option<(Row, bool)> {
        let Entry::Occupied(mut entry) = self.queues.entry(ticket) else { return None };
        let queue = entry.get_mut();
        queue.bytes -= queue.first.size;
        queue.singles = queue.singles.saturating_sub(1);
        let (row, more) = match queue.behind.pop_front() {
            Some(next) => (std::mem::replace(&mut queue.first, next), true),
            None => (entry.remove().first, false),
        };
        self.bytes -= row.size;
        Some((row, more))
    }

    /// Gives up all of an aggregate's rows.
    pub fn hold(&mut self, ticket: Ticket, setback: Setback) -> Option<Hold> {
        let queue = self.queues.remove(&ticket)?;
        self.bytes -= queue.bytes;
        Some(queue.hold(Some(setback)))
    }

    /// Gives up a hot aggregate's rows, except the first and any others in flight, and counts those.
    /// They move to the held table too, or their followers could be read back and pass them.
    pub fn spill(&mut self, ticket: Ticket) -> Option<(Hold, usize)> {
        let queue = self.queues.get_mut(&ticket)?;
        let hold = queue.hold(None);
        let kept = queue.sent.map_or(1, |sent| sent.rows);
        let freed: usize = queue.behind.split_off(kept - 1).iter().map(|row| row.size).sum();
        self.bytes -= freed;
        queue.bytes -= freed;
        queue.first.held = true;
        queue.behind.iter_mut().for_each(|row| row.held = true);
        Some((hold, kept))
    }
}

/// Tickets are hashes already.
#[derive(Debug, Default)]
struct Prehashed(u64);

impl Hasher for Prehashed {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, _: &[u8]) {
        unreachable!("a ticket hashes as one number");
    }

    fn write_u64(&mut self, ticket: u64) {
        self.0 = ticket;
    }
}
