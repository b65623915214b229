//! Changes to the held table. Each runs under the lock on the lease, and leaves every held
//! aggregate with exactly one head.
//!
//! A row's `state` is `waiting` behind a head. A head is `ready` (it has not failed), `retrying`
//! (due at `due_at`, or when the destination in `awaits` opens) or `dead`.

use crate::driver::Param;
use crate::selection::{Selection, Target};
use crate::session::{Session, first_column};
use crate::tables::Tables;
use crate::{Error, SqlStore};

pub(crate) const IS_HEAD: &str = "o.state <> 'waiting'";

impl Tables {
    /// A condition that the aggregate of row `o` is held.
    pub(crate) fn aggregate_is_held(&self) -> String {
        // As `EXISTS`, Postgres may hash the whole table. The order steers it to the heads' index.
        format!(
            "(SELECT 1 FROM {} WHERE h.aggregate_type = o.aggregate_type \
             AND h.aggregate_id = o.aggregate_id AND h.state <> 'waiting' \
             ORDER BY h.state LIMIT 1) IS NOT NULL",
            self.held_by("heads", "h")
        )
    }

    /// The held rows `f` of the aggregate of row `o`, as what follows `FROM`.
    pub(crate) fn held_rows_of_aggregate(&self) -> String {
        format!(
            "{} WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id",
            self.held_by("order", "f")
        )
    }

    /// What the rows `f` of one aggregate are ordered by.
    pub(crate) fn held_order(&self) -> &'static str {
        self.dialect.pick("f.id + 0", "f.id", "f.id")
    }
}

impl SqlStore {
    /// Moves pending rows behind their heads. The lowest of an aggregate with no head becomes it,
    /// and those new heads are counted.
    pub(super) async fn move_to_held(
        &self,
        session: &mut Session,
        ids: &[i64],
    ) -> Result<usize, Error> {
        let Tables { dialect, pending, held, .. } = &*self.tables;
        let headless = Selection::by_id(*dialect, pending, ids)
            .and(&format!("NOT ({})", self.tables.aggregate_is_held()))
            .select_sql("min(o.id)");
        let heads =
            session.ids(headless + " GROUP BY o.aggregate_type, o.aggregate_id", vec![]).await?;
        let (is_head, now) = (dialect.among("o.id", &heads), dialect.now());
        let target = Target {
            table: held,
            columns: "state, due_at",
            values: format!(
                "CASE WHEN {is_head} THEN 'ready' ELSE 'waiting' END, CASE WHEN {is_head} THEN {now} END"
            ),
            params: Vec::new(),
        };
        Selection::by_id(*dialect, pending, ids).move_to(session, target).await?;
        Ok(heads.len())
    }

    /// Moves held rows to `target`, or deletes them, and promotes the successors of the `heads`
    /// among them.
    pub(super) async fn remove_held(
        &self,
        session: &mut Session,
        ids: &[i64],
        heads: &[i64],
        target: Option<Target<'_>>,
    ) -> Result<u64, Error> {
        if ids.is_empty() {
            return Ok(0);
        }
        let Tables { dialect, held, .. } = &*self.tables;
        let successor = format!(
            "(SELECT f.id FROM {} AND {} ORDER BY {} LIMIT 1)",
            self.tables.held_rows_of_aggregate(),
            dialect.not_among("f.id", ids),
            self.tables.held_order()
        );
        let heads = Selection::by_id(*dialect, held, heads);
        let successors = first_column(&heads.select(session, &successor).await?);
        self.make_due(session, &successors, "state = 'ready'").await?;
        Selection::by_id(*dialect, held, ids).remove(session, target).await
    }

    /// Makes rows due at once, with further `assignments`.
    pub(crate) async fn make_due(
        &self,
        session: &mut Session,
        ids: &[i64],
        assignments: &str,
    ) -> Result<u64, Error> {
        if ids.is_empty() {
            return Ok(0);
        }
        let Tables { dialect, held, .. } = &*self.tables;
        let assignments = format!("due_at = {}, awaits = NULL, {assignments}", dialect.now());
        Selection::by_id(*dialect, held, ids).update(session, &assignments, Vec::new()).await
    }

    /// Moves those of `ids` that are heads to history, whatever the retention. Without a `reason`,
    /// each keeps its last error as one.
    pub(crate) async fn discard_heads(
        &self,
        session: &mut Session,
        ids: &[i64],
        reason: Option<&str>,
    ) -> Result<u64, Error> {
        if ids.is_empty() {
            return Ok(0);
        }
        let Tables { dialect, held, history, .. } = &*self.tables;
        let heads =
            Selection::by_id(*dialect, held, ids).and(IS_HEAD).select(session, "o.id").await?;
        let target = Target {
            table: history,
            columns: "state, attempts, reason",
            values: "'discarded', o.attempts, coalesce(?, o.last_error)".into(),
            params: vec![Param::Text(reason.map(|reason| storable(reason, 2000).into()))],
        };
        let heads = first_column(&heads);
        self.remove_held(session, &heads, &heads, Some(target)).await
    }
}

/// Text from elsewhere, in a form that no database refuses.
pub(crate) fn storable(text: &str, most_chars: usize) -> String {
    text.chars()
        .take(most_chars)
        .map(|c| if c == '\0' { char::REPLACEMENT_CHARACTER } else { c })
        .collect()
}
