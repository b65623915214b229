//! The transaction that the inbox opens and its caller works in.

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;

use super::lending::{Lender, Loan};
use crate::driver::{DbError, DbErrorKind, Executor, Row, Statement, Transaction};
use crate::{Dialect, Error};

/// MySQL rolls a deadlock's victim back whole. With autocommit on, a caller who ignored that error
/// would have each later statement commit by itself, without the marker.
///
/// The driver ends the transaction with a plain `COMMIT`, which `completion_type` would turn into a
/// new transaction or a hang-up.
const MYSQL_SETTINGS: &str = "SET @inbox_autocommit = @@autocommit, @inbox_wait = @@wait_timeout, \
    @inbox_lock_wait = @@innodb_lock_wait_timeout, @inbox_completion = @@completion_type, \
    autocommit = 0, completion_type = 0";
const MYSQL_RESTORE: &str = "SET autocommit = @inbox_autocommit, wait_timeout = @inbox_wait, \
    innodb_lock_wait_timeout = @inbox_lock_wait, completion_type = @inbox_completion";

/// An open transaction that holds the marker of an event seen for the first time.
///
/// Dropping it closes its connection, which rolls back the marker and everything else.
#[must_use = "the event counts as handled only after `commit`"]
pub struct First<C> {
    loan: Box<dyn Loan<C>>,
}

impl<C: 'static> First<C> {
    /// Begins and runs `marker` in one round trip. `None` means that the marker exists.
    ///
    /// With `patience` it is the loop's transaction, which must see what others have just parked,
    /// and must not keep its locks if its process freezes.
    pub(super) async fn open(
        pool: &dyn Lender<C>,
        marker: Option<String>,
        patience: Option<Duration>,
    ) -> Result<Option<Self>, Error> {
        let dialect = pool.dialect();
        // Postgres takes at most 2^31 milliseconds.
        let seconds = patience.map(|patience| patience.as_secs().clamp(1, 2_000_000));
        let mut script = vec![match (dialect, seconds) {
            (Dialect::Postgres, None) => "BEGIN".into(),
            (Dialect::Postgres, Some(seconds)) => format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = '{seconds}s'; \
                 SET LOCAL idle_in_transaction_session_timeout = '{seconds}s'"
            ),
            (Dialect::MySql, None) => format!("{MYSQL_SETTINGS}; START TRANSACTION"),
            (Dialect::MySql, Some(seconds)) => format!(
                "{MYSQL_SETTINGS}, wait_timeout = {seconds}, innodb_lock_wait_timeout = {seconds}; \
                 SET TRANSACTION ISOLATION LEVEL READ COMMITTED; START TRANSACTION"
            ),
            (Dialect::Sqlite, _) => "BEGIN IMMEDIATE".into(),
        }];
        script.extend(marker);
        if dialect != Dialect::Postgres {
            script.push("SAVEPOINT inbox_intact".into());
        }
        let mut first = Self { loan: pool.lend().await? };
        match first.loan.begin(&script.join("; ")).await {
            Ok(()) => Ok(Some(first)),
            Err(error) if error.kind() == DbErrorKind::Duplicate => {
                first.roll_back().await.map(|()| None)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// The connection, for the statements that make the event's effect.
    pub fn conn(&mut self) -> &mut C {
        self.loan.native()
    }

    pub(super) fn sql(&mut self) -> &mut dyn Executor {
        &mut *self.loan
    }

    /// Commits the marker and the effect. It fails if an earlier error, even an ignored one, has
    /// ended the transaction.
    pub async fn commit(mut self) -> Result<(), Error> {
        if self.loan.depth() != 1 {
            return Err(not_intact());
        }
        // All three databases can answer `COMMIT` with success after a rollback. These statements
        // fail then: Postgres takes no savepoint, and the others have forgotten ours.
        let proof = match self.loan.dialect() {
            Dialect::Postgres => "SAVEPOINT inbox_intact",
            Dialect::MySql | Dialect::Sqlite => "RELEASE SAVEPOINT inbox_intact",
        };
        match self.loan.script(proof).await {
            Err(error) if error.kind() == DbErrorKind::Other => return Err(not_intact()),
            other => other?,
        }
        self.loan.commit().await?;
        // It has committed, so a failure now only costs the connection.
        let _ = self.give_back().await;
        Ok(())
    }

    /// Rolls back, and unlike dropping keeps the connection for its pool.
    pub async fn roll_back(mut self) -> Result<(), Error> {
        let is_nested = self.loan.depth() > 1;
        self.loan.roll_back().await?;
        // That undid only a savepoint. Closing the connection undoes the rest.
        if is_nested {
            return Ok(());
        }
        self.give_back().await
    }

    async fn give_back(mut self) -> Result<(), Error> {
        if self.loan.dialect() == Dialect::MySql {
            self.loan.script(MYSQL_RESTORE).await?;
        }
        self.loan.recycle();
        Ok(())
    }
}

fn not_intact() -> Error {
    let why = "the transaction cannot commit, because a statement in it failed or a nested \
               transaction was left open; return every SQL error instead of ignoring it";
    DbError::new(DbErrorKind::Other, why).into()
}

impl<C> fmt::Debug for First<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("First").finish_non_exhaustive()
    }
}

/// Lets an outbox enqueue in it, and the version guard run in it.
impl<C: 'static> Transaction<Self> for First<C> {
    fn executor(&mut self) -> Box<dyn Executor + '_> {
        Box::new(Borrowed(self.sql()))
    }
}

struct Borrowed<'a>(&'a mut dyn Executor);

#[async_trait]
impl Executor for Borrowed<'_> {
    fn dialect(&self) -> Dialect {
        self.0.dialect()
    }

    async fn execute(&mut self, statement: &Statement<'_>) -> Result<u64, DbError> {
        self.0.execute(statement).await
    }

    async fn query(&mut self, statement: &Statement<'_>) -> Result<Vec<Row>, DbError> {
        self.0.query(statement).await
    }

    async fn script(&mut self, sql: &str) -> Result<(), DbError> {
        self.0.script(sql).await
    }
}
