//! Changes to the held table. Each runs under the lock on the lease, and leaves every held
//! aggregate with exactly one head.
//!
//! A row's `state` is `waiting` behind a head. A head is `ready` (it has not failed), `retrying`
//! (due at `due_at`, or when the destination in `awaits` opens) or `dead`.

use crate::database::Database;
use crate::database::names::Tables;
use crate::database::selection::{Selection, Target};
use crate::database::session::{Session, first_column};
use crate::driver::Param;
use crate::{Dialect, Error};

pub(crate) const IS_HEAD: &str = "o.state <> 'waiting'";

impl Tables {
    /// A condition that the aggregate of row `o` has a head, and so is held.
    pub(crate) fn aggregate_has_head(&self) -> String {
        // As `EXISTS`, Postgres may hash the whole table. The order steers it to the heads' index.
        format!(
            "(SELECT 1 FROM {} WHERE h.aggregate_type = o.aggregate_type \
             AND h.aggregate_id = o.aggregate_id AND h.state <> 'waiting' \
             ORDER BY {} LIMIT 1) IS NOT NULL",
            self.held_by("heads", "h"),
            self.dialect.pick("h.state", "h.aggregate_type, h.aggregate_id, h.state", "h.state")
        )
    }

    /// The held rows `f` of the aggregate of row `o`, as what follows `FROM`.
    pub(crate) fn held_rows_of_aggregate(&self) -> String {
        format!(
            "{} WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id",
            self.held_by("order", "f")
        )
    }

    /// The place of row `f` among those of its aggregate, as the index has it.
    pub(crate) fn held_position(&self) -> &'static str {
        self.dialect.pick("f.id + 0", "f.id", "f.id")
    }

    /// What the rows `f` of one aggregate are ordered by. Unless the whole index is named, MySQL
    /// reads and sorts all of them to find the first.
    pub(crate) fn held_order(&self) -> &'static str {
        match self.dialect {
            Dialect::MySql => "f.aggregate_type, f.aggregate_id, f.id",
            Dialect::Postgres | Dialect::Sqlite => self.held_position(),
        }
    }

    pub(crate) fn as_waiting(&self) -> Target<'_> {
        let values = "'waiting'".into();
        Target { table: &self.held, columns: "state", values, params: Vec::new() }
    }
}

/// Changes the held table, inside a transaction that holds the lock on the lease.
pub(crate) struct HeldTable<'a> {
    pub(crate) database: &'a Database,
}

impl<'a> HeldTable<'a> {
    pub fn of(database: &'a Database) -> Self {
        Self { database }
    }
}

impl HeldTable<'_> {
    /// Moves pending rows behind their heads. The lowest of an aggregate with no head becomes it,
    /// and those new heads are counted. Some of `ids` may be held already.
    pub(crate) async fn move_to_held(
        &self,
        session: &mut Session,
        ids: &[i64],
    ) -> Result<u64, Error> {
        if ids.is_empty() {
            return Ok(0);
        }
        let Tables { dialect, pending, held, .. } = &*self.database.tables;
        let rows = |table| Selection::by_id(*dialect, table, ids);
        if rows(pending).move_to(session, self.database.tables.as_waiting()).await?
            < ids.len() as u64
        {
            rows(pending).check_gone(session).await?;
        }
        let aggregates = rows(held).select_sql("o.aggregate_type, o.aggregate_id");
        self.promote_stranded(session, &aggregates).await
    }

    /// Moves held rows to `target`, or deletes them, and promotes the successors of the `heads`
    /// among them.
    pub(crate) async fn remove_held(
        &self,
        session: &mut Session,
        ids: &[i64],
        heads: &[i64],
        target: Option<Target<'_>>,
    ) -> Result<u64, Error> {
        if ids.is_empty() {
            return Ok(0);
        }
        let Tables { dialect, held, .. } = &*self.database.tables;
        let successor = format!(
            "(SELECT f.id FROM {} AND {} ORDER BY {} LIMIT 1)",
            self.database.tables.held_rows_of_aggregate(),
            dialect.not_among("f.id", ids),
            self.database.tables.held_order()
        );
        let heads = Selection::by_id(*dialect, held, heads);
        let successors = first_column(&heads.select(session, &successor).await?);
        self.make_due(session, &successors, "state = 'ready'").await?;
        let rows = || Selection::by_id(*dialect, held, ids);
        let removed = rows().remove(session, target).await?;
        if removed < ids.len() as u64 {
            rows().check_gone(session).await?;
        }
        Ok(removed)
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
        let Tables { dialect, held, .. } = &*self.database.tables;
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
        let Tables { dialect, held, history, .. } = &*self.database.tables;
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

impl Tables {
    /// A query for the first held row of each aggregate that has no head. `rows` is a query for the
    /// `aggregate_type` and `aggregate_id` of those to look at.
    pub(crate) fn stranded_query(&self, rows: &str) -> String {
        let first = format!(
            "(SELECT f.id FROM {} ORDER BY {} LIMIT 1)",
            self.held_rows_of_aggregate(),
            self.held_order()
        );
        // On Postgres each lookup walks past the aggregate's deleted rows, so it is made only once.
        let distinct = self.dialect.pick("DISTINCT", "", "");
        format!(
            "SELECT {first} FROM (SELECT {distinct} aggregate_type, aggregate_id FROM ({rows}) r) o \
             WHERE CASE WHEN NOT ({}) THEN {first} END IS NOT NULL",
            self.aggregate_has_head()
        )
    }
}

impl HeldTable<'_> {
    /// Makes a head of the first row of each stranded aggregate among `rows`, and counts them.
    pub(crate) async fn promote_stranded(
        &self,
        session: &mut Session,
        rows: &str,
    ) -> Result<u64, Error> {
        let mut heads = session.ids(self.database.tables.stranded_query(rows), vec![]).await?;
        heads.sort_unstable();
        heads.dedup();
        self.make_due(session, &heads, "state = 'ready'").await
    }
}

impl Tables {
    /// A query for the destinations that heads wait for, which hops along the index.
    pub(crate) fn awaited_query(&self) -> String {
        let held = self.held_by("awaits", "o");
        let after = |bound| {
            format!(
                "(SELECT o.awaits FROM {held} WHERE o.awaits {bound} ORDER BY o.awaits LIMIT 1)"
            )
        };
        let hop = format!(
            "WITH RECURSIVE hop (name) AS (SELECT {} UNION ALL SELECT {} FROM hop WHERE name IS NOT NULL) \
             SELECT name FROM hop",
            after("IS NOT NULL"),
            after("> hop.name")
        );
        // MySQL hops by itself.
        let distinct = format!("SELECT DISTINCT o.awaits FROM {held} WHERE o.awaits IS NOT NULL");
        self.dialect.pick(&hop, &distinct, &hop).clone()
    }
}

/// Text from elsewhere, in a form that no database refuses.
pub(crate) fn storable(text: &str, most_chars: usize) -> String {
    text.chars()
        .take(most_chars)
        .map(|c| if c == '\0' { char::REPLACEMENT_CHARACTER } else { c })
        .collect()
}
