//! A transaction in which the caller runs statements too, and the checks that it is still open.
//!
//! A caller can ignore a statement's error. After a deadlock MySQL has rolled back and returned to
//! autocommit, as SQLite may after a full disk, so our next statement would commit alone: an event
//! without its business write, or a marker without its effect. Postgres refuses that statement. But
//! all three can answer a later `COMMIT` in a way that drivers take for success.

use super::error::{DbError, DbErrorKind};
use super::executor::Executor;
use crate::Dialect;

/// A driver's own open transaction. `Driver` is as for [`IntoPool`](super::IntoPool).
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a transaction",
    label = "pass `&mut tx`, the transaction that holds the business write",
    note = "on a pool or a bare connection the event could commit without that write"
)]
pub trait Transaction<Driver> {
    /// Borrows it.
    fn executor(&mut self) -> Box<dyn Executor + '_>;

    /// Whether an ignored error may have ended it, so that a statement would commit alone. A driver
    /// that knows otherwise saves a round trip before each write.
    fn needs_check(&self) -> bool {
        true
    }
}

/// The caller's transaction, in which nothing can be written until it has been checked.
pub(crate) struct CallerTransaction<'a> {
    executor: Box<dyn Executor + 'a>,
    needs_check: bool,
}

impl<'a> CallerTransaction<'a> {
    pub fn new<Driver>(transaction: &'a mut impl Transaction<Driver>) -> Self {
        let needs_check = transaction.needs_check();
        Self { executor: transaction.executor(), needs_check }
    }

    /// Fails if a statement would now commit alone.
    pub async fn checked(&mut self) -> Result<&mut (dyn Executor + 'a), DbError> {
        // Postgres itself refuses every statement of a transaction that has failed.
        if self.needs_check && self.executor.dialect() != Dialect::Postgres {
            self.executor.check_transaction().await?;
        }
        Ok(&mut *self.executor)
    }
}

/// What to run at the start of a transaction of our own, for `check_same_transaction` to find.
pub(crate) fn start_savepoint(dialect: Dialect) -> Option<&'static str> {
    (dialect != Dialect::Postgres).then_some("SAVEPOINT inbox_intact")
}

impl dyn Executor + '_ {
    /// Fails unless this connection is in a transaction that can commit. It takes one round trip
    /// and changes nothing, so asking again gets the same answer.
    pub async fn check_transaction(&mut self) -> Result<(), DbError> {
        let is_open = match self.dialect() {
            Dialect::Postgres => self.accepts("SELECT 1").await?,
            // Outside a transaction, the savepoint is gone at once.
            Dialect::MySql => {
                self.accepts("SAVEPOINT outbox_open; RELEASE SAVEPOINT outbox_open").await?
            }
            // This fails inside a transaction, and does nothing outside one. A savepoint or a
            // `BEGIN` would start a new one there, in which a second try could commit.
            Dialect::Sqlite => !self.accepts("PRAGMA temp.synchronous = OFF").await?,
        };
        if is_open { Ok(()) } else { Err(transaction_ended()) }
    }

    /// Fails unless the transaction that the inbox has opened can commit. Unlike
    /// `check_transaction` it is not fooled by a new one, which MySQL starts by itself when
    /// autocommit is off. It can be asked only once.
    pub async fn check_same_transaction(&mut self) -> Result<(), DbError> {
        let probe = match self.dialect() {
            // Postgres takes no savepoint in a transaction that has failed, or outside one.
            Dialect::Postgres => "SAVEPOINT inbox_intact",
            // A rollback makes these forget every savepoint.
            Dialect::MySql | Dialect::Sqlite => "RELEASE SAVEPOINT inbox_intact",
        };
        if self.accepts(probe).await? { Ok(()) } else { Err(transaction_ended()) }
    }

    /// An outage is an error, and not a refusal of `probe`.
    async fn accepts(&mut self, probe: &str) -> Result<bool, DbError> {
        match self.script(probe).await {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == DbErrorKind::Other => Ok(false),
            Err(error) => Err(error),
        }
    }
}

/// The error for a transaction that cannot commit, because an error in it was ignored.
pub fn transaction_ended() -> DbError {
    let why = "an earlier statement failed in this transaction or ended it, so it cannot commit; \
               return every SQL error, and retry the whole transaction";
    DbError::new(DbErrorKind::Other, why)
}
