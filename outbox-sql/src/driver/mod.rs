//! What a database driver implements. Only the author of a driver's crate needs this.

mod error;
mod value;

use async_trait::async_trait;

pub use self::error::{DbError, DbErrorKind};
pub use self::value::{Param, Row, Statement, Value};
use crate::Dialect;

/// Runs SQL on one connection.
///
/// It must not leave named prepared statements behind on Postgres: through a transaction pooler
/// they reach other clients. Statements with parameters are only ever run inside a transaction.
#[async_trait]
pub trait Executor: Send {
    /// The SQL it speaks.
    fn dialect(&self) -> Dialect;

    /// Runs a statement, and returns the number of rows it matched.
    async fn execute(&mut self, statement: &Statement<'_>) -> Result<u64, DbError>;

    /// Runs a query.
    async fn query(&mut self, statement: &Statement<'_>) -> Result<Vec<Row>, DbError>;

    /// Runs any number of statements that have no parameters, such as `BEGIN` or a migration.
    async fn script(&mut self, sql: &str) -> Result<(), DbError>;

    /// Runs statements that have no parameters, in order, and returns the rows of each. The first
    /// may be a script, which gets one result or several. Queries start with `SELECT`.
    /// A driver that can do this in one round trip should.
    async fn batch(&mut self, statements: &[String]) -> Result<Vec<Vec<Row>>, DbError> {
        let mut results = Vec::with_capacity(statements.len());
        for sql in statements {
            results.push(if sql.starts_with("SELECT") {
                self.query(&Statement::plain(sql)).await?
            } else {
                self.script(sql).await.map(|()| Vec::new())?
            });
        }
        Ok(results)
    }
}

/// A connection taken from a [`Pool`].
///
/// Dropping it must **close** it. That is how a failed or cancelled call is rolled back, and why
/// no connection returns to its pool inside a transaction.
pub trait Connection: Executor {
    /// Returns it to its pool. It is known to be idle, and outside any transaction.
    fn recycle(self: Box<Self>);
}

/// A source of connections.
#[async_trait]
pub trait Pool: Send + Sync + 'static {
    /// The SQL its connections speak.
    fn dialect(&self) -> Dialect;

    /// Takes a connection.
    async fn connect(&self) -> Result<Box<dyn Connection>, DbError>;
}

/// A driver's own pool. `Driver` is any type of the implementing crate, which lets that crate
/// implement this for a pool it does not define.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a connection pool that the outbox knows",
    note = "turn on the store crate's feature for this database"
)]
pub trait IntoPool<Driver> {
    /// Wraps it.
    fn into_pool(self) -> Box<dyn Pool>;
}

/// A driver's own open transaction. `Driver` is as for [`IntoPool`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a transaction",
    label = "pass `&mut tx`, the transaction that holds the business write",
    note = "on a pool or a bare connection the event could commit without that write"
)]
pub trait Transaction<Driver> {
    /// Borrows it.
    fn executor(&mut self) -> Box<dyn Executor + '_>;
}
