//! Reading held aggregates: each due head, and a run of the rows behind it.

use std::collections::HashMap;

use outbox_core::store::{Batch, Step};

use super::RelayStore;
use super::decode::{decode, event_columns};
use super::fetch::{Scan, within};
use super::lanes::Lane;
use crate::Error;
use crate::database::names::Tables;
use crate::database::selection::Selection;
use crate::database::session::{Timeouts, snapshot_within};

/// Each run costs a promotion, but longer ones leave too few aggregates to keep the broker busy.
const SHORTEST_RUN: usize = 8;

impl RelayStore<'_> {
    /// A query for about as many of the lane's due heads as will fill the room, longest due first.
    pub(super) fn due_heads(&self, lane: &Lane, scan: &Scan, step: &Step) -> String {
        let dialect = self.database.dialect();
        format!(
            "SELECT o.id FROM {} WHERE o.due_at <= {} AND {} AND {} ORDER BY o.due_at LIMIT {}",
            self.database.tables.held_by("due", "o"),
            dialect.now(),
            lane.has_row,
            // Most steps have no head due, and need not send a window of ids to learn that.
            dialect.not_among("o.id", if scan.saw_heads { &step.in_memory } else { &[] }),
            step.room.rows.div_ceil(scan.rows_per_head)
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
        let Tables { dialect, held, .. } = &*self.database.tables;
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
        let [members] = snapshot_within(
            &*self.database.pool,
            Timeouts::RELAY,
            &[held],
            [self.runs_query(&heads, run)],
        )
        .await?;
        let turn: HashMap<i64, usize> = heads.iter().copied().zip(0..).collect();
        let mut members: Vec<_> = members
            .iter()
            .filter_map(|row| {
                let (head, id) = (row.int(0)?, row.int(1)?);
                // A row that committed late can be behind a head with a higher id.
                Some((*turn.get(&head)?, id != head, id, row.int(2)? as usize))
            })
            .filter(|(_, _, id, _)| is_new(id))
            .collect();
        members.sort_unstable();
        scan.rows_per_head = (members.len() / heads.len()).clamp(1, SHORTEST_RUN);
        let ids = within(bytes, members.iter().take(rows).map(|&(_, _, id, size)| (id, size)));
        batch.more |= ids.len() < members.len();
        if ids.is_empty() {
            return Ok(());
        }

        // A row that has gone since was published or discarded, so its followers may pass it.
        let columns = format!("{}, o.attempts, o.rejections", event_columns(*dialect, "1 = 1"));
        let query = Selection::by_id(*dialect, held, &ids).select_sql(&columns);
        let [mut found] =
            snapshot_within(&*self.database.pool, Timeouts::RELAY, &[held], [query]).await?;
        let place: HashMap<i64, usize> = ids.iter().copied().zip(0..).collect();
        found.sort_by_cached_key(|row| place.get(&row.int(0)?).copied());
        batch.rows.extend(found.into_iter().map(|row| decode(row, true)));
        Ok(())
    }

    /// A query for the head, id and size of each row in the runs. A head that has failed before
    /// will probably fail again, and comes alone.
    fn runs_query(&self, heads: &[i64], run: usize) -> String {
        let tables = &*self.database.tables;
        let (dialect, order) = (tables.dialect, tables.held_order());
        let due = || {
            Selection::by_id(dialect, &tables.held, heads)
                .and(&format!("o.due_at <= {}", dialect.now()))
        };
        let alone = due().select_sql("o.id, o.id, o.size_bytes");
        let Some(offset) = run.checked_sub(2) else { return alone };
        let followers = tables.held_rows_of_aggregate();
        let last = format!(
            "coalesce((SELECT f.id FROM {followers} AND f.id <> o.id ORDER BY {order} LIMIT 1 OFFSET {offset}), {})",
            i64::MAX
        );
        let leaders = due()
            .and("o.attempts = 0")
            .select_sql(&format!("o.id, o.aggregate_type, o.aggregate_id, {last} AS last_id"));
        let members =
            format!("{followers} AND f.id <> o.id AND {} <= o.last_id", tables.held_position());
        // The limits keep each database from merging a subquery and choosing another join order.
        let leaders = format!("({leaders} LIMIT {}) o", heads.len());
        let joined = dialect.pick(
            format!("CROSS JOIN LATERAL (SELECT f.id, f.size_bytes FROM {members} ORDER BY {order} LIMIT {run}) f"),
            format!("STRAIGHT_JOIN {members}"),
            format!("CROSS JOIN {members}"),
        );
        format!("{alone} UNION ALL SELECT o.id, f.id, f.size_bytes FROM {leaders} {joined}")
    }
}
