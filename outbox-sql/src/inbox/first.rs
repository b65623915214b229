//! The transaction that the inbox opens and its caller works in.

use std::fmt;
use std::time::Duration;

use super::markers::Marker;
use super::tables::{ConsumerTables, consumer_sql};
use crate::Error;
use crate::database::sql_file::SqlFile;
use crate::driver::transaction::start_savepoint;
use crate::driver::{Connection, DbError, DbErrorKind, Executor, Transaction};

static SQL: SqlFile = SqlFile::new(include_str!("first.sql"));

/// Postgres takes at most 2^31 milliseconds.
const LONGEST_TIMEOUT_SECONDS: u64 = 2_000_000;

/// Any driver's pooled connection around its own connection `C`.
pub(super) trait PooledConnection<C>: Connection + AsMut<C> {}

impl<C, T: Connection + AsMut<C>> PooledConnection<C> for T {}

/// An open transaction that holds the marker of an event seen for the first time.
///
/// Dropping it closes its connection, which rolls back the marker and everything else.
#[must_use = "the event counts as handled only after `commit`"]
pub struct First<C> {
    connection: Box<dyn PooledConnection<C>>,
    /// Puts back the session's settings. It is empty if they end with the transaction.
    restore_settings: String,
}

impl<C: 'static> First<C> {
    /// Begins and writes `marker` in one round trip. `None` means that the marker exists.
    ///
    /// The consumer loop gives a `timeout`, after which the server ends a silent transaction.
    pub(super) async fn begin(
        tables: &ConsumerTables,
        connection: Box<dyn PooledConnection<C>>,
        marker: Option<&Marker>,
        timeout: Option<Duration>,
    ) -> Result<Option<Self>, Error> {
        let begin = match timeout {
            None => consumer_sql!(tables, SQL.begin),
            Some(timeout) => {
                let seconds = timeout.as_secs().clamp(1, LONGEST_TIMEOUT_SECONDS);
                consumer_sql!(tables, SQL.begin_for_loop, seconds)
            }
        };
        let mut script = vec![begin];
        script.extend(marker.map(|marker| marker.insert_sql(tables)));
        script.extend(start_savepoint(tables.dialect).map(String::from));

        let restore_settings = consumer_sql!(tables, SQL.restore_settings);
        let mut first = Self { connection, restore_settings };
        match first.connection.begin(&script.join(";\n")).await {
            Ok(()) => Ok(Some(first)),
            Err(error) if error.kind() == DbErrorKind::Duplicate => {
                first.roll_back().await?;
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// The connection, for the statements that make the event's effect.
    pub fn conn(&mut self) -> &mut C {
        (*self.connection).as_mut()
    }

    pub(super) fn as_executor(&mut self) -> &mut dyn Executor {
        &mut *self.connection
    }

    /// Commits the marker and the effect. It fails if an earlier error, even an ignored one, has
    /// ended the transaction.
    pub async fn commit(mut self) -> Result<(), Error> {
        if self.connection.is_nested() {
            let why = "the transaction cannot commit, because a nested transaction in it failed \
                       or was left open; end each one, and return every SQL error";
            return Err(DbError::new(DbErrorKind::Other, why).into());
        }
        self.connection.commit_if_intact().await?;
        // It has committed, so a failure now only costs the connection.
        let _ = self.recycle().await;
        Ok(())
    }

    /// Rolls back, and unlike dropping keeps the connection for its pool.
    pub async fn roll_back(mut self) -> Result<(), Error> {
        let is_nested = self.connection.is_nested();
        self.connection.roll_back().await?;
        if is_nested {
            // That may have undone only a savepoint. Closing the connection undoes the rest.
            return Ok(());
        }
        self.recycle().await
    }

    async fn recycle(mut self) -> Result<(), Error> {
        if !self.restore_settings.is_empty() {
            self.connection.script(&self.restore_settings).await?;
        }
        self.connection.recycle();
        Ok(())
    }
}

impl<C> fmt::Debug for First<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("First").finish_non_exhaustive()
    }
}

/// Lets an outbox enqueue in it, and the version guard run in it.
impl<C: 'static> Transaction<Self> for First<C> {
    fn executor(&mut self) -> Box<dyn Executor + '_> {
        Box::new(self.as_executor())
    }

    /// Nothing commits on this connection before [`commit`](Self::commit), which checks.
    fn needs_check(&self) -> bool {
        false
    }
}
