//! Reading held aggregates: each due head, and a run of the rows behind it.

use std::collections::HashMap;

use outbox_core::store::{Batch, Step};

use super::decode::{MOST_BYTES, decode};
use super::fetch::{Scan, within};
use super::lanes::Lane;
use super::store::{FETCH, RelayStore};
use crate::Error;
use crate::database::rows::{Rows, row};
use crate::database::session::{Timeouts, snapshot_within};
use crate::database::sql_file::sql;
use crate::dialect::list;
use crate::driver::Row;

/// Each run costs a promotion, but longer ones leave too few aggregates to keep the broker busy.
const SHORTEST_RUN: usize = 8;

row! {
    /// A row of a run.
    struct Member {
        head: i64,
        id: i64,
        size_bytes: usize,
    }
}

impl RelayStore<'_> {
    /// A query for about as many of the lane's due heads as will fill the room, longest due first.
    pub(super) fn due_heads(&self, lane: &Lane, scan: &Scan, step: &Step) -> String {
        // Most steps have no head due, and need not send a window of ids to learn that.
        let in_memory: &[i64] = if scan.saw_heads { &step.in_memory } else { &[] };
        sql!(
            self.tables,
            FETCH.due_heads,
            in_lane = lane.in_lane,
            is_not_in_memory = self.tables.dialect.not_among("o.id", in_memory),
            limit = step.room.rows.div_ceil(scan.rows_per_head),
        )
    }

    /// Fills what is left of the room with runs behind `heads`.
    pub(super) async fn fetch_runs(
        &self,
        scan: &mut Scan,
        step: &Step,
        heads: &[i64],
        batch: &mut Batch,
    ) -> Result<(), Error> {
        scan.heads_are_left = heads.len() >= step.room.rows.div_ceil(scan.rows_per_head);
        batch.more |= scan.heads_are_left;
        let is_new = |id: &i64| step.in_memory.binary_search(id).is_err();
        let heads: Vec<i64> = heads.iter().copied().filter(is_new).collect();
        let rows = step.room.rows.saturating_sub(batch.rows.len());
        let bytes = step.room.bytes.saturating_sub(batch.rows.iter().map(|row| row.size).sum());
        if heads.is_empty() || rows == 0 || (bytes == 0 && !batch.rows.is_empty()) {
            scan.heads_are_owed = !heads.is_empty();
            batch.more |= scan.heads_are_owed;
            return Ok(());
        }

        let run = (rows / heads.len()).max(SHORTEST_RUN).min(step.room.run).max(1);
        let mut members: Vec<Member> = self.read_held(self.runs_query(&heads, run)).await?.all()?;
        members.retain(|member| is_new(&member.id));
        let turn: HashMap<i64, usize> = heads.iter().copied().zip(0..).collect();
        // A row that committed late can be behind a head with a higher id.
        members.sort_by_cached_key(|it| (turn.get(&it.head).copied(), it.id != it.head, it.id));
        scan.rows_per_head = (members.len() / heads.len()).clamp(1, SHORTEST_RUN);
        let ids = within(bytes, members.iter().take(rows).map(|it| (it.id, it.size_bytes)));
        batch.more |= ids.len() < members.len();
        if ids.is_empty() {
            return Ok(());
        }

        // A row that has gone since was published or discarded, so its followers may pass it.
        let query = sql!(self.tables, FETCH.held_events, ids = list(&ids), most_bytes = MOST_BYTES);
        let mut found = self.read_held(query).await?;
        let place: HashMap<i64, usize> = ids.iter().copied().zip(0..).collect();
        found.sort_by_cached_key(|row| place.get(&row.int(0)?).copied());
        batch.rows.extend(found.into_iter().map(|row| decode(row, true)));
        Ok(())
    }

    fn runs_query(&self, heads: &[i64], run: usize) -> String {
        let ids = list(heads);
        match run.checked_sub(2) {
            None => sql!(self.tables, FETCH.heads_alone, ids),
            Some(offset) => sql!(self.tables, FETCH.runs, ids, heads = heads.len(), run, offset),
        }
    }

    async fn read_held(&self, query: String) -> Result<Vec<Row>, Error> {
        let pool = &*self.database.pool;
        let [rows] = snapshot_within(pool, Timeouts::RELAY, &[&self.tables.held], [query]).await?;
        Ok(rows)
    }
}
