//! What a driver implements so that the inbox can open a transaction and let its caller work in it.

use async_trait::async_trait;

use crate::driver::{Connection, DbError, Pool};

/// A driver's own pool. `Driver` is as for [`IntoPool`](crate::driver::IntoPool).
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a connection pool that the inbox knows",
    note = "turn on the store crate's feature for this database"
)]
pub trait AsLender<Driver> {
    /// The driver's connection.
    type Connection: Send + 'static;

    /// Wraps a handle to it.
    fn lender(&self) -> Box<dyn Lender<Self::Connection>>;
}

/// A pool of the driver's connections `C`.
#[async_trait]
pub trait Lender<C>: Pool {
    /// The most connections it opens.
    fn max_size(&self) -> usize;

    /// Takes a connection.
    async fn lend(&self) -> Result<Box<dyn Loan<C>>, DbError>;
}

/// A connection whose driver knows about our transaction, and so nests the caller's own inside it.
#[async_trait]
pub trait Loan<C>: Connection {
    /// The driver's connection.
    fn native(&mut self) -> &mut C;

    /// Runs `script`, which opens a transaction, as the driver's `BEGIN`.
    ///
    /// On SQLite, nothing may commit from then until [`commit`](Self::commit): some errors end the
    /// transaction, and each later statement would commit by itself, without the marker.
    async fn begin(&mut self, script: &str) -> Result<(), DbError>;

    /// How many transactions the driver takes to be open, savepoints included.
    fn depth(&mut self) -> usize;

    /// The driver's `COMMIT`.
    async fn commit(&mut self) -> Result<(), DbError>;

    /// Rolls back, also after a `begin` whose script failed part of the way through.
    async fn roll_back(&mut self) -> Result<(), DbError>;
}
