//! Removing a week of history at once, which only Postgres can.

use super::retention::Retention;
use super::scan::History;
use crate::Error;
use crate::database::Database;
use crate::database::rows::Rows;
use crate::database::session::Session;
use crate::database::sql_file::{SqlFile, sql};
use crate::driver::DbErrorKind;
use crate::operate::settings::StoredSettings;

static SQL: SqlFile = SqlFile::new(include_str!("partitions.sql"));

/// A weekly partition that relays are not writing to.
pub(super) struct Partition<'a> {
    database: &'a Database,
    retention: &'a Retention,
    partition_table: String,
    /// A query for a row that must be kept.
    any_recent_row: String,
}

/// How [`Partition::truncate_if_expired`] ended.
pub(super) enum Truncation {
    Done,
    /// It is empty, detached, or has a row that must be kept.
    NotExpired,
    /// It has expired, but someone is using it.
    Busy,
}

impl<'a> Partition<'a> {
    /// The partition, unless it may not be truncated whatever its rows are.
    pub fn candidate(
        database: &'a Database,
        retention: &'a Retention,
        partition: u32,
    ) -> Option<Self> {
        let cutoff = retention.truncatable_before(partition)?;
        Some(Self {
            database,
            retention,
            partition_table: History::of(database).partition_table(partition),
            any_recent_row: sql!(database.tables, SQL.any_recent_row, partition, cutoff),
        })
    }

    pub async fn has_expired(&self) -> Result<bool, Error> {
        let (session, expired) = self.begin().await?;
        session.commit().await?;
        Ok(expired)
    }

    pub async fn truncate_if_expired(&self) -> Result<Truncation, Error> {
        let Self { database, retention, partition_table, any_recent_row } = self;
        let (mut session, expired) = self.begin().await?;
        if !expired {
            return session.commit().await.map(|()| Truncation::NotExpired);
        }
        match session.script(&sql!(database.tables, SQL.lock_partition, partition_table)).await {
            Err(Error::Database(error)) if error.kind() == DbErrorKind::Unavailable => {
                return Ok(Truncation::Busy);
            }
            locked => locked?,
        }
        // A row may have come in before we had the lock. TRUNCATE would take it unseen.
        if !session.query(any_recent_row.clone(), vec![]).await?.is_empty() {
            return session.commit().await.map(|()| Truncation::NotExpired);
        }
        retention.confirm(&StoredSettings::of(database).read_in(&mut session).await?)?;
        session.script(&sql!(database.tables, SQL.truncate_partition, partition_table)).await?;
        session.commit().await.map(|()| Truncation::Done)
    }

    /// Begins a transaction, and finds out whether the partition has only expired rows.
    async fn begin(&self) -> Result<(Session, bool), Error> {
        let Self { database, partition_table, any_recent_row, .. } = self;
        let size = sql!(database.tables, SQL.attached_size, partition_table);
        let (session, [size, recent]) =
            Session::begin_with(&*database.pool, [size, any_recent_row.clone()]).await?;
        let is_used = size.optional::<i64>()?.is_some_and(|bytes| bytes > 0);
        Ok((session, is_used && recent.is_empty()))
    }
}
