//! Finding out whether the caller's transaction is still one.
//!
//! A caller can ignore a statement's error. After a deadlock MySQL has rolled back and returned to
//! autocommit, as SQLite may after a full disk, so the next statement would commit alone: an event
//! without its business write. Postgres refuses that, but answers `COMMIT` with a rollback that
//! drivers take for success.

use crate::Dialect;
use crate::driver::{DbError, DbErrorKind, Executor};

impl dyn Executor + '_ {
    /// Fails unless this connection is in a transaction that can commit. It takes one round trip
    /// and changes nothing, so asking again gets the same answer.
    pub async fn check_transaction(&mut self) -> Result<(), DbError> {
        let dialect = self.dialect();
        let probe = match dialect {
            Dialect::Postgres => "SELECT 1",
            // Outside a transaction, the savepoint is gone at once.
            Dialect::MySql => "SAVEPOINT outbox_open; RELEASE SAVEPOINT outbox_open",
            // This fails inside a transaction, and does nothing outside one. A savepoint or a
            // `BEGIN` would start a new one there, in which a second try could commit.
            Dialect::Sqlite => "PRAGMA temp.synchronous = OFF",
        };
        let refused = match self.script(probe).await {
            Ok(()) => false,
            Err(error) if error.kind() == DbErrorKind::Other => true,
            Err(error) => return Err(error),
        };
        let is_open = if dialect == Dialect::Sqlite { refused } else { !refused };
        if is_open {
            return Ok(());
        }
        let why = "an earlier statement failed in this transaction or ended it, so it cannot \
                   commit; return every SQL error, and retry the whole transaction";
        Err(DbError::new(DbErrorKind::Other, why))
    }
}
