//! Reading pending rows, within a bound on their bytes.
//!
//! A running sum of sizes in SQL would cost as much as the rest of the query. So a fetch asks for as
//! many rows as should fit, and leaves out each body that is over its share of the room. Those that
//! do fit are read afterwards.

use std::collections::HashMap;
use std::fmt::Display;

use outbox_core::scan::Taken;
use outbox_core::store::{Fetched, Room, RowId};

use super::decode::{EVENT_WIDTH, MOST_BYTES, decode};
use super::misplaced::Misplaced;
use super::store::{FETCH, RelayStore};
use crate::Error;
use crate::database::session::{Timeouts, snapshot_within};
use crate::database::sql_file::sql;
use crate::dialect::list;
use crate::driver::Row;

/// What the query itself decides about each row, in the snapshot that returns it. One that is
/// to be published has a null, which costs least to send.
const BEHIND_HEAD: i64 = 1;
const NOT_YET: i64 = 2;

/// After this many rows, room is made for all at once, which saves moving them again and again.
const LIKE_A_BACKLOG: usize = 128;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub rows: usize,
    bytes: usize,
    /// A larger event comes without its body.
    pub largest: usize,
}

impl Limits {
    /// Leaves each event room for twice the usual size.
    pub fn new(room: Room, usual_size: usize) -> Self {
        let rows = (room.bytes / usual_size.saturating_mul(2).max(1)).max(1).min(room.rows);
        Self { rows, bytes: room.bytes, largest: (room.bytes / rows.max(1)).min(MOST_BYTES) }
    }
}

/// The rows that a fetch takes, in the order of their ids.
pub(super) struct Pending {
    rows: Vec<Fetched>,
    /// Those that are not to be published.
    misplaced: HashMap<RowId, i64>,
    limits: Limits,
    /// How many rows the query has returned.
    found: usize,
    /// The size of those that were taken.
    bytes: usize,
}

impl Pending {
    pub fn new(limits: Limits) -> Self {
        Self { rows: Vec::new(), misplaced: HashMap::new(), limits, found: 0, bytes: 0 }
    }

    /// Takes a row of `pending_events` while there is room, and drops it after that. The last may
    /// run over, so a first always fits. False for a row of any other query.
    pub fn take(&mut self, row: &mut Row) -> bool {
        if row.names.get(EVENT_WIDTH).is_none_or(|name| name != "fate") {
            return false;
        }
        self.found += 1;
        if self.bytes >= self.limits.bytes.max(1) {
            return true;
        }
        if self.found == LIKE_A_BACKLOG {
            self.rows.reserve(self.limits.rows);
        }
        let event = decode(row, false);
        if let Some(fate) = row.int(EVENT_WIDTH) {
            self.misplaced.insert(event.row, fate);
        }
        self.bytes = self.bytes.saturating_add(event.size);
        self.rows.push(event);
        true
    }

    pub fn leaves_more(&self) -> bool {
        self.found >= self.limits.rows || self.rows.len() < self.found
    }

    pub fn lowest_id(&self) -> Option<RowId> {
        self.rows.first().map(|row| row.row)
    }

    pub fn taken(&self) -> Taken<'_> {
        let for_the_relay = self.rows.iter().filter(|row| !self.misplaced.contains_key(&row.row));
        Taken {
            rows: self.rows.iter().map(|row| (row.row, &*row.envelope.aggregate_id)).collect(),
            for_the_relay: for_the_relay.collect(),
            leaves_more: self.leaves_more(),
        }
    }

    pub fn mean_size(&self) -> Option<usize> {
        self.bytes.checked_div(self.rows.len())
    }

    pub fn has_misplaced_rows(&self) -> bool {
        !self.misplaced.is_empty()
    }

    /// Whether these are all the events there are, each whole and ready to publish.
    pub fn is_plain(&self) -> bool {
        let are_whole = self.rows.iter().all(|row| row.size <= self.limits.largest);
        are_whole && !self.has_misplaced_rows() && !self.leaves_more()
    }

    /// Returns the events to publish, and adds the others to `misplaced`.
    pub fn sort_out(mut self, misplaced: &mut Misplaced) -> Vec<Fetched> {
        self.rows.retain(|row| {
            match self.misplaced.get(&row.row) {
                Some(&BEHIND_HEAD) => misplaced.behind_head.push(row.row),
                Some(_) => misplaced.not_yet.push(row.row),
                None => return true,
            }
            misplaced.bytes = misplaced.bytes.saturating_add(row.size);
            false
        });
        self.rows
    }
}

impl RelayStore<'_> {
    pub(super) fn pending_query(
        &self,
        candidates: &str,
        largest: &dyn Display,
        is_quick: bool,
    ) -> String {
        let (tables, not_yet) = (self.tables, NOT_YET);
        let fate = match is_quick {
            true => sql!(tables, FETCH.fate_with_nothing_held, not_yet),
            false => sql!(tables, FETCH.fate, not_yet, behind_head = BEHIND_HEAD),
        };
        sql!(tables, FETCH.pending_events, candidates, fate, largest)
    }

    /// Reads the events that came without their bodies. False if one of them has gone since.
    pub(super) async fn read_large_events(&self, pending: &mut Pending) -> Result<bool, Error> {
        let Pending { rows, misplaced, limits, .. } = pending;
        let lacks_its_body = |row: &&mut Fetched| {
            row.size > limits.largest && row.size <= MOST_BYTES && !misplaced.contains_key(&row.row)
        };
        let large = Vec::from_iter(rows.iter_mut().filter(lacks_its_body));
        if large.is_empty() {
            return Ok(true);
        }
        let ids = Vec::from_iter(large.iter().map(|row| row.row));
        let query = sql!(self.tables, FETCH.large_events, ids = list(&ids), largest = MOST_BYTES);
        let bytes = large.iter().map(|row| row.size).sum();
        let found = self.read_events(&self.tables.pending, query, bytes).await?;
        let found = found.into_iter().map(|mut row| decode(&mut row, false));
        let mut found: HashMap<RowId, Fetched> = found.map(|row| (row.row, row)).collect();
        for row in large {
            match found.remove(&row.row) {
                Some(whole) if whole.envelope.id == row.envelope.id => *row = whole,
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Runs a query of `table` by ids, and allows for the time that its `bytes` take on a slow link.
    pub(super) async fn read_events(
        &self,
        table: &str,
        query: String,
        bytes: usize,
    ) -> Result<Vec<Row>, Error> {
        let timeouts = Timeouts::RELAY.for_sending(bytes);
        let [rows] = snapshot_within(&*self.database.pool, timeouts, &[table], [query]).await?;
        Ok(rows)
    }
}
