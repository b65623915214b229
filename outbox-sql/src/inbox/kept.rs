//! Messages that are stored outside their aggregate's line, so that they hold nothing up.

use std::time::Duration;

use super::name::Name;
use super::scope::Scope;
use crate::Error;
use crate::database::session::Session;
use crate::dialect::span_micros;
use crate::driver::{Executor, Pool, Statement};

/// Each is deleted by a statement of its own, which waits for no other row's lock on MySQL.
pub(super) const UNHANDLED_BATCH: usize = 100;

/// Why a message is kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kept {
    Unhandled,
    TooOld,
}

impl Kept {
    /// What its row has in place of an aggregate's key.
    pub fn key(self) -> Name {
        Name::reserved(match self {
            Self::Unhandled => "unhandled",
            Self::TooOld => "too-old",
        })
    }

    pub fn reason(self) -> &'static str {
        match self {
            Self::Unhandled => "its type has no handler",
            Self::TooOld => "it is older than the markers, so it may have had its effect already",
        }
    }
}

impl Scope {
    /// Deletes one batch of unhandled messages older than `retention`, and counts them.
    pub async fn delete_expired_unhandled(
        &self,
        pool: &dyn Pool,
        retention: Duration,
    ) -> Result<usize, Error> {
        let dialect = pool.dialect();
        let parked = self.tables.table(dialect, "_parked");
        let unhandled = self.rows_of(&Kept::Unhandled.key());
        // The limit comes before the test of age, or each cleanup would read all that are kept.
        let expired = format!(
            "SELECT id FROM (SELECT id, parked_at FROM {parked} WHERE {unhandled} \
             ORDER BY consumer, aggregate_key, id LIMIT {UNHANDLED_BATCH}) oldest \
             WHERE parked_at < {} - {}",
            dialect.now(),
            span_micros(retention)
        );
        let mut session = Session::begin(pool).await?;
        let rows = session.ids(expired, vec![]).await?;
        for &row in &rows {
            self.delete_kept(session.executor(), row).await?;
        }
        session.commit().await?;
        Ok(rows.len())
    }

    /// Deletes a message unless it is gone or has just been retried, and says whether it did.
    pub async fn delete_kept(&self, sql: &mut dyn Executor, row: i64) -> Result<bool, Error> {
        let parked = self.tables.table(sql.dialect(), "_parked");
        let delete =
            format!("DELETE FROM {parked} WHERE id = {row} AND aggregate_key = kept_under");
        let is_deleted = sql.execute(&Statement::plain(&delete)).await? == 1;
        if is_deleted {
            self.delete_pieces(sql, row).await?;
        }
        Ok(is_deleted)
    }
}
