//! What blocking and async connections have in common.

use std::time::Duration;

use async_trait::async_trait;
use diesel::QueryResult;
use diesel::connection::TransactionManagerStatus;
use outbox_sql::Dialect;
use outbox_sql::driver::Executor;

/// As long as r2d2 waits by default.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// How a transaction ends.
#[derive(Clone, Copy)]
pub enum Ending {
    Commit,
    RollBack,
}

/// One of diesel's or diesel-async's own connections.
#[async_trait]
pub trait DieselConnection: Send + 'static {
    const DIALECT: Dialect;

    /// Runs the outbox's statements on it, in whatever transaction is open.
    fn executor(&mut self) -> Box<dyn Executor + '_>;

    fn transaction_status(&mut self) -> &mut TransactionManagerStatus;

    /// Opens a consumer's transaction, as [`outbox_sql::driver::Connection::begin`] says.
    async fn begin_consuming(&mut self, script: &str) -> QueryResult<()>;

    async fn end_consuming(&mut self, ending: Ending) -> QueryResult<()>;

    /// How many transactions and savepoints diesel takes to be open. `None` if it has lost count.
    fn depth(&mut self) -> Option<u32> {
        let depth = self.transaction_status().transaction_depth().ok()?;
        Some(depth.map_or(0, u32::from))
    }
}

/// A connection, bare or from a pool.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a diesel connection that the outbox knows",
    note = "turn on the outbox's diesel feature for this database; pass `&mut *conn` for another pool's connection"
)]
pub trait AsConnection {
    type Connection: DieselConnection;

    fn as_connection(&mut self) -> &mut Self::Connection;
}

/// Implements [`AsConnection`] for a type that is, or dereferences to, `$connection`.
macro_rules! as_connection {
    ($holder:ty => $connection:ty) => {
        impl $crate::connection::AsConnection for $holder {
            type Connection = $connection;

            fn as_connection(&mut self) -> &mut $connection {
                self
            }
        }
    };
}

pub(crate) use as_connection;
