//! The scan floor on Postgres: an id below which the lane has no pending row, now or later, except
//! those that the relay already has.
//!
//! Scanning from the start is always right, but walks every dead row while an old snapshot is
//! open. Starting after the last id seen is wrong, because ids are taken at insert and appear at
//! commit. So about once a second we note the highest id in sight, and then the transactions that
//! hold the id sequence's lock. Any id up to that one which is still to appear is theirs. They are
//! set aside, and the first fetch whose own snapshot shows one ended starts from further back.
//!
//! The floor lives only as long as the lease.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use outbox_core::store::StepError;

use crate::database::names::Tables;
use crate::driver::Row;

/// Reading `pg_locks` much more often than this slows writers.
const SURVEY_EVERY: Duration = Duration::from_secs(1);
/// A scan from the start finds rows that came with an id of their own, as from a restore.
const SWEEP_EVERY: Duration = Duration::from_secs(60);
/// Below any id, even one that a writer chose.
const START: i64 = i64::MIN / 2;
/// A fetch looks this many ids below the floor, where it should find nothing. A row there shows
/// that the sequence was set back, even if it has caught up again since the last fetch.
const MARGIN: i64 = 256;

#[derive(Debug)]
pub(super) struct Floor {
    table: String,
    sequence: String,
    floor: i64,
    /// Every id up to this one is visible, gone for good, or belongs to a writer set aside.
    accounted: i64,
    highest_seen: i64,
    sequence_seen: i64,
    /// Open transactions, and the lowest id that each can have.
    aside: BTreeMap<i64, i64>,
    /// The rows below the floor that may still be pending, in order. The relay has them in memory.
    handed_out: Vec<i64>,
    /// The rows that writes have taken out of the table since the last fetch began.
    gone: Vec<i64>,
    survey_at: Instant,
    sweep_at: Instant,
}

impl Floor {
    pub fn new(tables: &Tables) -> Self {
        let now = Instant::now();
        Self {
            table: tables.pending.clone(),
            sequence: tables.name.table(tables.dialect, "_id_seq"),
            floor: START,
            accounted: 0,
            highest_seen: 0,
            sequence_seen: 0,
            aside: BTreeMap::new(),
            handed_out: Vec::new(),
            gone: Vec::new(),
            survey_at: now,
            sweep_at: now + SWEEP_EVERY,
        }
    }

    /// Notes rows that a committed write has taken out of the table.
    pub fn removed(&mut self, ids: impl Iterator<Item = i64>) {
        self.gone.extend(ids);
    }

    /// Those of `ids`, which are in order, that a fetch could come across.
    pub fn in_reach<'a>(&self, ids: &'a [i64]) -> &'a [i64] {
        let lowest = self.aside.values().copied().fold(self.floor, i64::min) - MARGIN;
        &ids[ids.partition_point(|id| *id < lowest)..]
    }

    /// Where the fetch of rows `o` starts.
    pub fn condition(&self) -> String {
        let rewinds = self.aside.iter().filter(|(_, lowest)| **lowest < self.floor);
        let rewinds =
            rewinds.map(|(xid, lowest)| format!(", CASE WHEN {} THEN {lowest} END", ended(*xid)));
        format!("o.id >= least({}::bigint{}) - {MARGIN}", self.floor, rewinds.collect::<String>())
    }

    /// Queries to run after the fetch, in its snapshot and in this order. Call it before
    /// [`condition`](Self::condition).
    pub fn queries(&mut self, in_memory: &[i64]) -> [String; 3] {
        let now = Instant::now();
        if now >= self.sweep_at {
            (self.floor, self.sweep_at) = (START, now + SWEEP_EVERY);
        }
        // A row that is neither in memory nor known to be gone has to be fetched again.
        let mut gone = std::mem::take(&mut self.gone);
        gone.sort_unstable();
        self.handed_out.retain(|id| gone.binary_search(id).is_err());
        let dropped = self.handed_out.iter().find(|id| in_memory.binary_search(id).is_err());
        self.floor = dropped.map_or(self.floor, |id| self.floor.min(*id));
        self.handed_out.retain(|id| *id < self.floor);

        let Self { table, sequence, accounted, .. } = self;
        let each =
            self.aside.keys().map(|xid| format!(", (CASE WHEN {} THEN {xid} END)", ended(*xid)));
        // The sequence's position comes first, and then each transaction that has ended.
        let ended = format!(
            "SELECT * FROM (VALUES ((SELECT last_value - (NOT is_called)::int FROM {sequence})){}) v",
            each.collect::<String>()
        );
        if now < self.survey_at {
            return [ended, String::new(), String::new()];
        }
        self.survey_at = now + SURVEY_EVERY;
        // The highest id must be a committed row's: after a crash the sequence can fall back to it.
        let highest = format!(
            "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint, \
             (SELECT max(id) FROM {table} WHERE id > {accounted})"
        );
        let holders = format!(
            "SELECT unnest(coalesce(array_agg(transactionid::text::bigint) \
             FILTER (WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock'), ARRAY[NULL::bigint])) \
             FROM pg_locks GROUP BY virtualtransaction \
             HAVING bool_or(relation = '{sequence}'::regclass AND mode = 'RowExclusiveLock' \
             AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))"
        );
        [ended, highest, holders]
    }

    /// Moves the floor after a fetch. Both lists of ids are in ascending order.
    pub fn advance(
        &mut self,
        fetched: &[i64],
        in_memory: &[i64],
        [ended, highest, holders]: [Vec<Row>; 3],
    ) -> Result<(), StepError> {
        // Someone has reset the sequence, so nothing we know about ids holds any more.
        if scalar(&ended).is_some_and(|position| position < self.sequence_seen) {
            return Err(StepError::Fenced);
        }
        self.sequence_seen = scalar(&ended).unwrap_or_default();
        let ended = ended.iter().skip(1).filter_map(|row| self.aside.remove(&row.int(0)?));
        let start = ended.fold(self.floor, i64::min);
        if fetched.first().is_some_and(|id| *id < start) {
            return Err(StepError::Fenced);
        }
        // From its start to its last row, the fetch returned or skipped each row there is.
        self.floor = fetched.last().map_or(self.accounted, |last| self.accounted.min(*last)) + 1;
        let skipped = in_memory.iter().filter(|id| **id >= start);
        self.handed_out.extend(skipped.chain(fetched));
        self.handed_out.retain(|id| *id < self.floor);
        self.handed_out.sort();
        self.handed_out.dedup();
        self.highest_seen = self.highest_seen.max(fetched.last().copied().unwrap_or_default());

        // What the survey shows holds for fetches begun after it, so it is applied last. A holder
        // with no transaction id yet cannot be watched, and spoils this survey.
        let xids: Option<Vec<i64>> = holders.iter().map(|row| row.int(0)).collect();
        if let (Some(row), Some(xids)) = (highest.first(), xids) {
            let near = row.int(0).unwrap_or_default();
            for xid in xids {
                // It held no lock at the last survey, or it would be here already.
                self.aside.entry(with_epoch(xid, near)).or_insert(self.accounted + 1);
            }
            self.highest_seen = self.highest_seen.max(row.int(1).unwrap_or_default());
            self.accounted = self.highest_seen.min(self.sequence_seen);
        }
        Ok(())
    }
}

fn scalar(rows: &[Row]) -> Option<i64> {
    rows.first()?.int(0)
}

fn ended(xid: i64) -> String {
    format!("pg_visible_in_snapshot('{xid}', pg_current_snapshot())")
}

/// `pg_locks` shows only the low 32 bits of a transaction id. A live one is close to `near`.
fn with_epoch(xid: i64, near: i64) -> i64 {
    near + i64::from((xid as u32).wrapping_sub(near as u32) as i32)
}

#[cfg(test)]
mod tests {
    use super::with_epoch;

    #[test]
    fn transaction_ids_keep_their_epoch_across_a_wraparound() {
        const EPOCH: i64 = 1 << 32;
        assert_eq!(with_epoch(700, 750), 700);
        assert_eq!(with_epoch(EPOCH - 5, 3 * EPOCH + 10), 3 * EPOCH - 5);
        assert_eq!(with_epoch(10, 3 * EPOCH - 5), 3 * EPOCH + 10);
    }
}
