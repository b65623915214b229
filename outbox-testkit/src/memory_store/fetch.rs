//! The reading half of a step.

use std::collections::HashSet;
use std::iter::once;

use outbox_core::store::{Fetched, Room, RowId};
use outbox_core::{Envelope, Timestamp};

use super::lanes::{Lane, MemoryLease};
use super::tables::{Aggregate, Row, Tables, Wait};

/// A fetch under way.
struct Fetch {
    lane: Lane,
    now: Timestamp,
    in_memory: HashSet<RowId>,
    rows: Vec<Fetched>,
    bytes: usize,
    more: bool,
}

impl Fetch {
    fn fills(&self, room: Room) -> bool {
        self.rows.len() >= room.rows || (!self.rows.is_empty() && self.bytes >= room.bytes)
    }

    fn take(&mut self, row: &Row, held: bool) {
        let envelope = Envelope::clone(&row.envelope);
        let headers = envelope.headers.iter().map(|(name, value)| name.len() + value.len());
        let size = envelope.payload.as_bytes().len() + headers.sum::<usize>();
        let (defect, failures) = (envelope.validate().err(), row.failures);
        self.bytes += size;
        self.rows.push(Fetched { row: row.id, envelope, defect, size, failures, held });
    }
}

impl Tables {
    /// The rows, and whether there are more.
    pub(super) fn fetch(
        &mut self,
        lease: &mut MemoryLease,
        in_memory: &[RowId],
        room: Room,
        now: Timestamp,
    ) -> (Vec<Fetched>, bool) {
        let (lane, in_memory) = (lease.lane, in_memory.iter().copied().collect());
        let mut fetch = Fetch { lane, now, in_memory, rows: Vec::new(), bytes: 0, more: false };
        self.reenter_scheduled(lane, now);
        let due = self.due_heads(&fetch);
        let for_pending = match (due.is_empty(), lease.heads_go_first) {
            (true, _) => room,
            (false, true) => Room::default(),
            (false, false) => {
                Room { rows: room.rows.div_ceil(2), bytes: room.bytes.div_ceil(2), ..room }
            }
        };
        self.read_pending(&mut fetch, for_pending);
        lease.heads_go_first = !due.is_empty() && for_pending.rows > 0 && fetch.fills(room);
        self.read_held(&mut fetch, &due, room);
        (fetch.rows, fetch.more)
    }

    fn reenter_scheduled(&mut self, lane: Lane, now: Timestamp) {
        let due = ..=(now, RowId::MAX);
        let rows = self.scheduled.extract_if(due, |_, row| lane.carries(&row.aggregate));
        for (_, mut row) in rows.collect::<Vec<_>>() {
            row.id = self.next_row();
            self.pending.insert(row.id, row);
        }
    }

    /// Longest due first.
    fn due_heads(&self, fetch: &Fetch) -> Vec<Aggregate> {
        let mut due: Vec<_> = (self.held.iter())
            .filter(|(aggregate, _)| fetch.lane.carries(aggregate))
            .filter(|(_, queue)| !fetch.in_memory.contains(&queue.head.id))
            .filter_map(|(aggregate, queue)| match queue.wait {
                Wait::Due(time) if time <= fetch.now => Some((time, queue.head.id, aggregate)),
                _ => None,
            })
            .collect();
        due.sort();
        due.into_iter().map(|(_, _, aggregate)| aggregate.clone()).collect()
    }

    fn read_pending(&mut self, fetch: &mut Fetch, room: Room) {
        let mut misplaced = Vec::new();
        for row in self.pending.values() {
            if fetch.in_memory.contains(&row.id) || !fetch.lane.carries(&row.aggregate) {
                continue;
            }
            // As under a `LIMIT`, rows that have to move take up room too.
            if fetch.fills(room) || fetch.rows.len() + misplaced.len() >= room.rows {
                fetch.more = true;
                break;
            }
            let ahead = row.deliver_at.filter(|time| *time > fetch.now);
            if ahead.is_some() || self.held.contains_key(&row.aggregate) {
                misplaced.push((row.id, ahead));
            } else {
                fetch.take(row, false);
            }
        }
        for (id, ahead) in misplaced {
            let Some(row) = self.pending.remove(&id) else { continue };
            if let Some(time) = ahead {
                self.scheduled.insert((time, id), row);
            } else {
                self.queue(row, fetch.now);
            }
        }
    }

    fn read_held(&self, fetch: &mut Fetch, due: &[Aggregate], room: Room) {
        for queue in due.iter().filter_map(|aggregate| self.held.get(aggregate)) {
            if fetch.fills(room) {
                fetch.more = true;
                return;
            }
            // A head that has failed will probably fail again, and its run be read for nothing.
            let run = if queue.head.failures.attempts > 0 { 1 } else { room.run.max(1) };
            let rows = once(&queue.head).chain(queue.behind.values());
            let rows = rows.filter(|row| !fetch.in_memory.contains(&row.id)).take(run);
            for row in rows.collect::<Vec<_>>() {
                if !fetch.fills(room) {
                    fetch.take(row, true);
                }
            }
        }
    }
}
