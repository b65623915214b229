//! Changes to the held table. Each leaves every held aggregate with exactly one head.

use super::moves::{Selection, Target, move_all};
use crate::Error;
use crate::database::Database;
use crate::database::names::Tables;
use crate::database::rows::Rows;
use crate::database::session::Session;
use crate::database::sql_file::{SqlFile, sql};
use crate::dialect::list;

static SQL: SqlFile = SqlFile::new(include_str!("held.sql"));

/// Changes the held table, inside a transaction that holds the lock on the lease.
pub(crate) struct HeldTable<'a> {
    tables: &'a Tables,
}

impl<'a> HeldTable<'a> {
    pub fn of(database: &'a Database) -> Self {
        Self { tables: &database.tables }
    }

    /// Moves pending rows behind their heads. The lowest of an aggregate with no head becomes it,
    /// and those new heads are counted. Some of `ids` may be held already.
    pub async fn move_to_held(&self, session: &mut Session, ids: &[i64]) -> Result<u64, Error> {
        if ids.is_empty() {
            return Ok(0);
        }
        move_all(session, self.tables, &self.tables.pending, ids, Target::Held).await?;
        let aggregates = sql!(self.tables, SQL.aggregates_by_id, ids = list(ids));
        self.promote_stranded(session, &aggregates).await
    }

    /// Moves `rows` out of the held table, and promotes the successors of the heads among them.
    pub async fn remove(
        &self,
        session: &mut Session,
        rows: Selection<'_>,
        target: Target,
    ) -> Result<u64, Error> {
        let tables = self.tables;
        let rows = rows.find_held(session).await?;
        let ids: Vec<i64> = rows.iter().map(|row| row.id).collect();
        let heads: Vec<i64> = rows.iter().filter(|row| row.is_head).map(|row| row.id).collect();
        if !heads.is_empty() {
            let is_leaving = tables.dialect.in_set("f.id", &ids.iter().copied().collect());
            let successors = sql!(tables, SQL.successors, ids = list(&heads), is_leaving);
            let successors = session.query(successors, vec![]).await?.all::<Option<i64>>()?;
            self.promote(session, successors.into_iter().flatten().collect()).await?;
        }
        move_all(session, tables, &tables.held, &ids, target).await
    }

    /// Moves those of `ids` that are heads to history, whatever the retention. Without a `reason`,
    /// each keeps its last error as one.
    pub async fn discard_heads(
        &self,
        session: &mut Session,
        ids: &[i64],
        reason: Option<&str>,
    ) -> Result<u64, Error> {
        let heads =
            Selection::by_id(self.tables, &self.tables.held, ids).and("o.state <> 'waiting'");
        self.remove(session, heads, Target::Discarded { reason: reason.map(storable) }).await
    }

    /// Makes heads due at once, with a fresh allowance of attempts.
    pub async fn retry_heads(&self, session: &mut Session, ids: &[i64]) -> Result<u64, Error> {
        session.execute(sql!(self.tables, SQL.retry, ids = list(ids)), vec![]).await
    }

    /// Makes heads due at once, because their destination may be usable again.
    pub async fn wake_heads(&self, session: &mut Session, ids: &[i64]) -> Result<u64, Error> {
        session.execute(sql!(self.tables, SQL.wake, ids = list(ids)), vec![]).await
    }

    /// Makes a head of the first row of each of `aggregates` that has none, and counts them.
    pub async fn promote_stranded(
        &self,
        session: &mut Session,
        aggregates: &str,
    ) -> Result<u64, Error> {
        let rows = session.query(self.tables.stranded_query(aggregates), vec![]).await?;
        self.promote(session, rows.all()?).await
    }

    async fn promote(&self, session: &mut Session, mut ids: Vec<i64>) -> Result<u64, Error> {
        if ids.is_empty() {
            return Ok(0);
        }
        ids.sort_unstable();
        ids.dedup();
        session.execute(sql!(self.tables, SQL.promote, ids = list(&ids)), vec![]).await
    }
}

impl Tables {
    /// A query for the first held row of each aggregate that has no head. `aggregates` is a query
    /// for the `aggregate_type` and `aggregate_id` of those to look at.
    pub(crate) fn stranded_query(&self, aggregates: &str) -> String {
        sql!(self, SQL.stranded, aggregates)
    }

    /// A query for the destinations that heads wait for. One row may be null.
    pub(crate) fn awaited_query(&self) -> String {
        sql!(self, SQL.awaited_destinations)
    }
}

/// An error or a reason, in a form that no database refuses.
pub(crate) fn storable(text: &str) -> String {
    const MOST_CHARS: usize = 2000;
    let without_nul = |c| if c == '\0' { char::REPLACEMENT_CHARACTER } else { c };
    text.chars().take(MOST_CHARS).map(without_nul).collect()
}
