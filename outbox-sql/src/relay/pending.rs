//! Reading pending rows, within a bound on their bytes.
//!
//! A running sum of sizes in SQL would cost as much as the rest of the query. So a fetch asks for as
//! many rows as should fit, and leaves out each body that is over its share of the room. Those that
//! do fit are read afterwards.

use std::collections::HashMap;

use outbox_core::scan::{Taken, count_within};
use outbox_core::store::{Fetched, Room, RowId};

use super::decode::{EVENT_WIDTH, MOST_BYTES, decode};
use super::misplaced::Misplaced;
use super::store::{FETCH, RelayStore};
use crate::Error;
use crate::database::session::{Timeouts, snapshot_within};
use crate::database::sql_file::sql;
use crate::dialect::list;
use crate::driver::Row;

/// What the query itself decides about each row, in the snapshot that returns it.
const PUBLISH: i64 = 0;
const BEHIND_HEAD: i64 = 1;
const NOT_YET: i64 = 2;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub rows: usize,
    /// A larger event comes without its body.
    largest: usize,
}

impl Limits {
    /// Leaves each event room for twice the usual size.
    pub fn new(room: Room, usual_size: usize) -> Self {
        let rows = (room.bytes / usual_size.saturating_mul(2).max(1)).max(1).min(room.rows);
        Self { rows, largest: (room.bytes / rows.max(1)).min(MOST_BYTES) }
    }
}

/// The rows that a fetch takes, in the order of their ids.
pub(super) struct Pending {
    rows: Vec<(Fetched, i64)>,
    pub leaves_more: bool,
}

impl Pending {
    /// Takes as many of the query's rows as fit in `bytes`.
    pub fn read(rows: Vec<Row>, limits: Limits, bytes: usize) -> Self {
        let found = rows.len();
        let with_fate = |row: Row| {
            let fate = row.int(EVENT_WIDTH).unwrap_or(PUBLISH);
            (decode(row, false), fate)
        };
        let mut rows = Vec::from_iter(rows.into_iter().map(with_fate));
        rows.truncate(count_within(bytes, rows.iter().map(|(row, _)| row.size)));
        Self { leaves_more: found >= limits.rows || rows.len() < found, rows }
    }

    pub fn lowest_id(&self) -> Option<RowId> {
        self.rows.first().map(|(row, _)| row.row)
    }

    pub fn taken(&self) -> Taken<'_> {
        let for_the_relay = self.rows.iter().filter(|(_, fate)| *fate == PUBLISH);
        Taken {
            rows: self.rows.iter().map(|(row, _)| (row.row, &*row.envelope.aggregate_id)).collect(),
            for_the_relay: for_the_relay.map(|(row, _)| row).collect(),
            leaves_more: self.leaves_more,
        }
    }

    pub fn mean_size(&self) -> Option<usize> {
        self.rows.iter().map(|(row, _)| row.size).sum::<usize>().checked_div(self.rows.len())
    }

    pub fn has_misplaced_rows(&self) -> bool {
        self.rows.iter().any(|(_, fate)| *fate != PUBLISH)
    }

    /// Returns the events to publish, and adds the others to `misplaced`.
    pub fn sort_out(self, misplaced: &mut Misplaced) -> Vec<Fetched> {
        let to_publish = |(row, fate): (Fetched, i64)| {
            match fate {
                BEHIND_HEAD => misplaced.behind_head.push(row.row),
                NOT_YET => misplaced.not_yet.push(row.row),
                _ => return Some(row),
            }
            None
        };
        self.rows.into_iter().filter_map(to_publish).collect()
    }
}

impl RelayStore<'_> {
    pub(super) fn pending_query(&self, candidates: &str, limits: Limits, is_quick: bool) -> String {
        let (tables, publish, not_yet) = (self.tables, PUBLISH, NOT_YET);
        let fate = match is_quick {
            true => sql!(tables, FETCH.fate_with_nothing_held, publish, not_yet),
            false => sql!(tables, FETCH.fate, publish, not_yet, behind_head = BEHIND_HEAD),
        };
        sql!(tables, FETCH.pending_events, candidates, fate, largest = limits.largest)
    }

    /// Reads the events that came without their bodies. False if one of them has gone since.
    pub(super) async fn read_large_events(
        &self,
        pending: &mut Pending,
        limits: Limits,
    ) -> Result<bool, Error> {
        let lacks_its_body = |(row, fate): &&mut (Fetched, i64)| {
            *fate == PUBLISH && row.size > limits.largest && row.size <= MOST_BYTES
        };
        let large = Vec::from_iter(pending.rows.iter_mut().filter(lacks_its_body));
        if large.is_empty() {
            return Ok(true);
        }
        let ids = Vec::from_iter(large.iter().map(|(row, _)| row.row));
        let query = sql!(self.tables, FETCH.large_events, ids = list(&ids), largest = MOST_BYTES);
        let bytes = large.iter().map(|(row, _)| row.size).sum();
        let found = self.read_events(&self.tables.pending, query, bytes).await?;
        let found = found.into_iter().map(|row| decode(row, false));
        let mut found: HashMap<RowId, Fetched> = found.map(|row| (row.row, row)).collect();
        for (row, _) in large {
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
