//! Checking that the ids in a relay's memory still stand for the same events.
//!
//! A fetch skips those ids. After a restore or a `TRUNCATE` they may be new events', which their
//! aggregates' later events would then overtake. Either one takes away the newest row in memory if it
//! takes any, so that row is the only one to look at.

use std::hash::{DefaultHasher, Hash, Hasher};

use outbox_core::store::{Fetched, RowId, Step};

use super::store::FETCH;
use crate::database::names::Tables;
use crate::database::sql_file::sql;

/// The pending rows that a relay has in memory, each with a hash of its event's id.
#[derive(Debug, Default)]
pub(super) struct InMemory(Vec<(RowId, u64)>);

impl InMemory {
    pub fn add(&mut self, rows: &[Fetched]) {
        self.0.extend(rows.iter().map(|row| (row.row, hash(&row.envelope.id))));
    }

    /// Forgets the rows that `step` no longer has, or moves away. Its ids are in ascending order.
    pub fn update(&mut self, step: &Step) {
        let mut held: Vec<RowId> = step.hold.iter().flat_map(|hold| &hold.rows).copied().collect();
        held.sort_unstable();
        self.0.retain(|(id, _)| {
            step.in_memory.binary_search(id).is_ok() && held.binary_search(id).is_err()
        });
    }

    /// A query for [`is_unchanged`](Self::is_unchanged). It is empty if nothing is in memory.
    pub fn query(&self, tables: &Tables) -> String {
        let query = |(id, _): &(RowId, u64)| sql!(tables, FETCH.newest_in_memory, id);
        self.0.iter().max().map(query).unwrap_or_default()
    }

    pub fn is_unchanged(&self, found: Option<&str>) -> bool {
        self.0.iter().max().map(|(_, event)| *event) == found.map(hash)
    }
}

fn hash(event_id: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    event_id.hash(&mut hasher);
    hasher.finish()
}
