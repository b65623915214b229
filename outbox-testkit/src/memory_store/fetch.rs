//! Fetching. It has a scan floor as Postgres's store does, so that the simulation runs that too.

use std::iter::once;

use outbox_core::scan::{LookAhead, Sighting, Start, Survey, Taken};
use outbox_core::store::{Batch, Fetch, FetchKind, Fetched, Room, RowId, StepError};
use outbox_core::{Envelope, IdSet, Timestamp};

use super::lanes::{Lanes, Memory};
use super::since_the_epoch;
use super::tables::{Aggregate, Row, Tables, Wait};

/// A fetch under way.
struct Reading<'a> {
    lanes: &'a Lanes,
    now: Timestamp,
    in_memory: &'a IdSet,
    rows: Vec<Fetched>,
    bytes: usize,
    more: bool,
}

impl Reading<'_> {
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
    pub(super) fn fetch(
        &mut self,
        lanes: &Lanes,
        memory: &mut Memory,
        Fetch { in_memory, room, kind }: &Fetch,
        now: Timestamp,
    ) -> Result<Batch, StepError> {
        let lookout = memory.scan.begin_fetch(in_memory, since_the_epoch(now));
        let newest = lookout.newest.and_then(|id| self.key_of(id));
        let settling = lookout.settling.iter().filter_map(|id| self.key_of(id)).last();
        let can_tell = memory.scan.check_fetch(&lookout, newest, settling)?;
        assert!(can_tell, "no write begins during a fetch here");
        let start = lookout.start.as_ref().expect("the scan has a floor");
        if *kind == FetchKind::Thorough {
            self.reenter_scheduled(lanes, now);
        }
        let mut fetch = Reading { lanes, now, in_memory, rows: Vec::new(), bytes: 0, more: false };
        let due = self.due_heads(&fetch);
        let for_pending = match (due.is_empty(), memory.heads_go_first) {
            (true, _) => *room,
            (false, true) => Room::default(),
            (false, false) => {
                Room { rows: room.rows.div_ceil(2), bytes: room.bytes.div_ceil(2), ..*room }
            }
        };
        let (from, sighting) = self.sight(start);
        let taken = self.read_pending(&mut fetch, from, lookout.look_ahead.as_ref(), for_pending);
        if for_pending.rows > 0 {
            let rows = taken.iter().map(|(id, aggregate)| (*id, aggregate.as_str())).collect();
            let for_the_relay = fetch.rows.iter().collect();
            let taken = Taken { rows, for_the_relay, leaves_more: fetch.more };
            fetch.more = memory.scan.end_fetch(&lookout, &taken, sighting, since_the_epoch(now))?;
        }
        memory.heads_go_first = !due.is_empty() && for_pending.rows > 0 && fetch.fills(*room);
        self.read_held(&mut fetch, &due, *room);
        Ok(Batch { rows: fetch.rows, more: fetch.more, ..Batch::default() })
    }

    /// The id to read from, and what the floor asks to know.
    fn sight(&self, start: &Start) -> (RowId, Sighting) {
        let ended = || start.watched.iter().filter(|(it, _)| !self.open_writers.contains(it));
        let survey = start.surveys.then(|| Survey {
            highest: self.pending.keys().next_back().copied(),
            writers: self.open_writers.iter().copied().collect(),
        });
        let from = ended().map(|(_, from)| *from).fold(start.from, RowId::min);
        let ended = ended().map(|(writer, _)| *writer).collect();
        (from, Sighting { sequence: self.last_row, ended, survey })
    }

    fn reenter_scheduled(&mut self, lanes: &Lanes, now: Timestamp) {
        let due = ..=(now, RowId::MAX);
        let rows = self.scheduled.extract_if(due, |_, row| lanes.carries(&row.aggregate));
        for (_, mut row) in rows.collect::<Vec<_>>() {
            row.id = self.next_row();
            self.pending.insert(row.id, row);
        }
    }

    /// Longest due first.
    fn due_heads(&self, fetch: &Reading) -> Vec<Aggregate> {
        let mut due: Vec<_> = (self.held.iter())
            .filter(|(aggregate, _)| fetch.lanes.carries(aggregate))
            .filter(|(_, queue)| !fetch.in_memory.contains(queue.head.id))
            .filter_map(|(aggregate, queue)| match queue.wait {
                Wait::Due(time) if time <= fetch.now => Some((time, queue.head.id, aggregate)),
                _ => None,
            })
            .collect();
        due.sort();
        due.into_iter().map(|(_, _, aggregate)| aggregate.clone()).collect()
    }

    /// Returns the id and aggregate id of each row that it took, to publish or to move.
    fn read_pending(
        &mut self,
        fetch: &mut Reading,
        from: RowId,
        look_ahead: Option<&LookAhead>,
        room: Room,
    ) -> Vec<(RowId, String)> {
        let (mut taken, mut misplaced) = (Vec::new(), Vec::new());
        for (_, row) in self.pending.range(from..) {
            let is_passed =
                |look: &LookAhead| row.id > look.up_to || look.past.contains(&row.aggregate.1);
            if look_ahead.is_some_and(is_passed)
                || fetch.in_memory.contains(row.id)
                || !fetch.lanes.carries(&row.aggregate)
            {
                continue;
            }
            // As under a `LIMIT`, rows that have to move take up room too.
            if fetch.fills(room) || taken.len() >= room.rows {
                fetch.more = true;
                break;
            }
            taken.push((row.id, row.aggregate.1.clone()));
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
        taken
    }

    fn read_held(&self, fetch: &mut Reading, due: &[Aggregate], room: Room) {
        for queue in due.iter().filter_map(|aggregate| self.held.get(aggregate)) {
            if fetch.fills(room) {
                fetch.more = true;
                return;
            }
            // A head that has failed will probably fail again, and its run be read for nothing.
            let run = if queue.head.failures.attempts > 0 { 1 } else { room.run.max(1) };
            let rows = once(&queue.head).chain(queue.behind.values());
            let rows = rows.filter(|row| !fetch.in_memory.contains(row.id)).take(run);
            for row in rows.collect::<Vec<_>>() {
                if !fetch.fills(room) {
                    fetch.take(row, true);
                }
            }
        }
    }
}
