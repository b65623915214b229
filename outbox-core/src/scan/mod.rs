//! Which pending rows a store's fetch may pass over, and which it may settle by their ids alone.
//!
//! This is pure, so that the SQL stores and the simulation run the same code. It is public for
//! them, and may change in any release. Times are spans since any fixed moment.

mod crowd;
mod floor;
#[cfg(test)]
mod tests;

use std::time::Duration;

use self::crowd::Crowd;
pub use self::crowd::LookAhead;
use self::floor::Floor;
pub use self::floor::{Sighting, Start, Survey, WriterId};
use crate::IdSet;
use crate::hash::hash;
use crate::store::{Fetched, RowId, RowKey, StepError, Write};

/// What one lease remembers of the pending table.
///
/// After a restore or a `TRUNCATE`, an id that the relay has in memory may be a new event's. A fetch
/// would skip that event, and a write would settle it unsent. Either one takes away the newest rows,
/// so while the highest id of a set is still the same event, so are all the others.
#[derive(Debug, Default)]
pub struct Scan {
    /// The pending rows that the relay has been given, and that no write has begun to take away.
    handed_out: IdSet,
    /// Those that a write has begun to settle, for as long as fetches skip them.
    settling: IdSet,
    /// A hash of the event id of each of both, and of some that have gone, in the order of rows.
    events: Vec<(RowId, u64)>,
    floor: Option<Floor>,
    crowd: Crowd,
}

/// What a fetch must look at, beside the rows that it takes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lookout {
    /// Where it starts, if not at the lowest id.
    pub start: Option<Start>,
    /// What it passes over, if it is to look past hot aggregates.
    pub look_ahead: Option<LookAhead>,
    /// A row that must still be there.
    pub newest: Option<RowId>,
    /// Rows that may have been settled by now. It must look at the highest of them that is there.
    pub settling: IdSet,
}

/// What a fetch read of the pending table.
#[derive(Debug)]
pub struct Taken<'a> {
    /// Each row's id and aggregate id, ascending. None is left out from the start to the last.
    pub rows: Vec<(RowId, &'a str)>,
    /// Those of them that go to the relay. The others are to move to another table.
    pub for_the_relay: Vec<&'a Fetched>,
    /// It stopped for lack of room.
    pub leaves_more: bool,
}

/// The pending rows that a write takes away.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leaving {
    /// A row that must still be there. Once that is [checked](Scan::check), ids alone will do.
    pub newest: Option<RowId>,
    /// Those that it settles.
    pub settling: IdSet,
}

impl Taken<'_> {
    fn first(&self) -> Option<RowId> {
        self.rows.first().map(|(id, _)| *id)
    }
}

impl Scan {
    /// A scan that does not start from the lowest id each time.
    pub fn with_floor(now: Duration) -> Self {
        Self { floor: Some(Floor::new(now)), ..Self::default() }
    }

    /// Begins a fetch that skips `in_memory`.
    pub fn begin_fetch(&mut self, in_memory: &IdSet, now: Duration) -> Lookout {
        let forgotten = self.handed_out.without(in_memory);
        self.handed_out = self.handed_out.without(&forgotten);
        self.settling = self.settling.without(&self.settling.without(in_memory));
        if self.events.len() > 2 * in_memory.len() {
            self.events.retain(|(id, _)| in_memory.contains(*id));
        }
        let start = self.floor.as_mut().map(|floor| {
            forgotten.first().into_iter().for_each(|id| floor.lower_to(id));
            floor.start(now)
        });
        Lookout {
            start,
            look_ahead: self.crowd.look_ahead(now),
            newest: self.handed_out.last(),
            settling: self.settling.clone(),
        }
    }

    /// Takes what a fetch found of its lookout's two rows. It fails if an id that the fetch skipped
    /// may be another event's. False means that it cannot tell, and that the fetch must take nothing.
    pub fn check_fetch(
        &self,
        lookout: &Lookout,
        newest: Option<RowKey>,
        settling: Option<RowKey>,
    ) -> Result<bool, StepError> {
        if settling.is_some() {
            self.check(settling)?;
        }
        match lookout.newest {
            None => Ok(true),
            // A write that began after the fetch has already settled it.
            Some(id) if newest.is_none() && self.settling.contains(id) => Ok(false),
            Some(_) => self.check(newest).map(|()| true),
        }
    }

    /// Ends a fetch, and tells whether another would find more at once.
    pub fn end_fetch(
        &mut self,
        lookout: &Lookout,
        taken: &Taken<'_>,
        sighting: Sighting,
        now: Duration,
    ) -> Result<bool, StepError> {
        let ids: IdSet = taken.for_the_relay.iter().map(|row| row.row).collect();
        self.hand_out(&ids, &taken.for_the_relay);
        if let Some(look) = &lookout.look_ahead {
            // It has left rows behind, so the floor stays where it is.
            self.crowd.looked(look, now);
            self.floor.as_ref().map_or(Ok(()), |floor| floor.check(taken.first(), &sighting))?;
            return Ok(true);
        }
        self.crowd.note(&taken.rows, taken.leaves_more, now);
        if let Some(floor) = &mut self.floor {
            floor.check(taken.first(), &sighting)?;
            floor.advance(taken.rows.last().map(|(id, _)| *id), sighting);
            // Some of those that are to move may have to wait for the next fetch.
            if let Some((id, _)) = taken.rows.iter().find(|(id, _)| !ids.contains(*id)) {
                floor.lower_to(*id);
            }
        }
        Ok(taken.leaves_more)
    }

    fn hand_out(&mut self, ids: &IdSet, rows: &[&Fetched]) {
        let is_in_order = self.events.last().map(|(id, _)| *id) < ids.first() || ids.is_empty();
        if !is_in_order {
            self.events.retain(|(id, _)| !ids.contains(*id));
        }
        self.events.extend(rows.iter().map(|row| (row.row, hash(0, &row.envelope.id))));
        if !is_in_order {
            self.events.sort();
        }
        self.handed_out = self.handed_out.union(ids);
    }

    /// Ends a fetch that took nothing because the outbox is paused. The floor holds only while each
    /// change to the sequence is seen, so it starts over.
    pub fn pause(&mut self, now: Duration) {
        self.floor = self.floor.take().map(|_| Floor::new(now));
    }

    /// Begins a write. If that fails, the lease ends, and this with it.
    pub fn begin_write(&mut self, write: &Write) -> Leaving {
        let is_handed_out = |id: &RowId| self.handed_out.contains(*id);
        let as_handed_out = |key: &&RowKey| is_handed_out(&key.row) && self.is_same(key);
        let settling: IdSet =
            write.settle.iter().filter(as_handed_out).map(|key| key.row).collect();
        let holding = write.hold.iter().flat_map(|hold| &hold.rows).copied().filter(is_handed_out);
        let leaving = settling.union(&holding.collect());
        self.handed_out = self.handed_out.without(&leaving);
        self.settling = self.settling.union(&settling);
        Leaving { newest: leaving.last(), settling }
    }

    /// Fails unless a row was found, and is the event that it was when it was handed out.
    pub fn check(&self, found: Option<RowKey>) -> Result<(), StepError> {
        if found.is_some_and(|key| self.is_same(&key)) { Ok(()) } else { Err(StepError::Fenced) }
    }

    fn is_same(&self, key: &RowKey) -> bool {
        let index = self.events.binary_search_by_key(&key.row, |(id, _)| *id);
        index.is_ok_and(|index| self.events[index].1 == hash(0, &key.event))
    }
}

/// How many of the leading `sizes` fit in `bytes`. The last may run over, so a first always fits.
pub fn count_within(bytes: usize, sizes: impl Iterator<Item = usize>) -> usize {
    let mut used = 0usize;
    let fitting = sizes.take_while(|size| {
        let fits = used < bytes.max(1);
        used = used.saturating_add(*size);
        fits
    });
    fitting.count()
}
