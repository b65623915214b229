//! The guards on the calling thread, with no async runtime.

use async_trait::async_trait;
use diesel::r2d2::{self, ConnectionManager, PooledConnection};
use futures_lite::future::block_on;
use outbox_sql::driver::{CloseOnDrop, DbError, DriverPool};
use outbox_sql::inbox::{Aggregate, First, Inbox, Key, Version};
use outbox_sql::{Dialect, Error};

use super::driver::BlockingDriver;
use crate::Diesel;
use crate::connection::AsConnection;
use crate::error::not_connected;
use crate::pooled::Pooled;
use crate::transaction::OpenTransaction;

/// Adds blocking calls to [`Inbox`].
pub trait InboxExt {
    /// Like [`Inbox::begin`], on an r2d2 pool.
    fn begin_blocking<C: BlockingDriver>(
        &self,
        pool: &r2d2::Pool<ConnectionManager<C>>,
        key: Key<'_>,
    ) -> Result<Option<BlockingFirst<C>>, Error>;

    /// Like [`Inbox::claim`], in the transaction that is open on `connection`. It fails if none is.
    fn claim_blocking(
        &self,
        connection: &mut impl AsConnection<Connection: BlockingDriver>,
        key: Key<'_>,
    ) -> Result<bool, Error>;

    /// Like [`Inbox::claim_all`], in the transaction that is open on `connection`.
    fn claim_all_blocking(
        &self,
        connection: &mut impl AsConnection<Connection: BlockingDriver>,
        keys: &[Key<'_>],
    ) -> Result<Vec<bool>, Error>;

    /// Like [`Inbox::advance`], in the transaction that is open on `connection`.
    fn advance_blocking(
        &self,
        connection: &mut impl AsConnection<Connection: BlockingDriver>,
        aggregate: Aggregate<'_>,
        version: i64,
    ) -> Result<Version, Error>;
}

impl InboxExt for Inbox {
    fn begin_blocking<C: BlockingDriver>(
        &self,
        pool: &r2d2::Pool<ConnectionManager<C>>,
        key: Key<'_>,
    ) -> Result<Option<BlockingFirst<C>>, Error> {
        Ok(block_on(self.begin(&OnThisThread(pool.clone()), key))?.map(BlockingFirst))
    }

    fn claim_blocking(
        &self,
        connection: &mut impl AsConnection<Connection: BlockingDriver>,
        key: Key<'_>,
    ) -> Result<bool, Error> {
        let mut transaction = OpenTransaction::for_guard(connection.as_connection())?;
        block_on(self.claim(&mut transaction, key))
    }

    fn claim_all_blocking(
        &self,
        connection: &mut impl AsConnection<Connection: BlockingDriver>,
        keys: &[Key<'_>],
    ) -> Result<Vec<bool>, Error> {
        let mut transaction = OpenTransaction::for_guard(connection.as_connection())?;
        block_on(self.claim_all(&mut transaction, keys))
    }

    fn advance_blocking(
        &self,
        connection: &mut impl AsConnection<Connection: BlockingDriver>,
        aggregate: Aggregate<'_>,
        version: i64,
    ) -> Result<Version, Error> {
        let mut transaction = OpenTransaction::for_guard(connection.as_connection())?;
        block_on(self.advance(&mut transaction, aggregate, version))
    }
}

/// A [`First`] whose calls block. Dropping it rolls back.
#[derive(Debug)]
#[must_use = "the event counts as handled only after `commit`"]
pub struct BlockingFirst<C>(First<C>);

impl<C: 'static> BlockingFirst<C> {
    /// The connection, for the statements that make the event's effect.
    pub fn conn(&mut self) -> &mut C {
        self.0.conn()
    }

    /// See [`First::commit`].
    pub fn commit(self) -> Result<(), Error> {
        block_on(self.0.commit())
    }

    /// See [`First::roll_back`].
    pub fn roll_back(self) -> Result<(), Error> {
        block_on(self.0.roll_back())
    }
}

/// An r2d2 pool whose connections block the calling thread. It is private, so that no consumer loop
/// can block its runtime on it.
struct OnThisThread<C: BlockingDriver>(r2d2::Pool<ConnectionManager<C>>);

impl<C: BlockingDriver> Clone for OnThisThread<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

#[async_trait]
impl<C: BlockingDriver> DriverPool<Diesel> for OnThisThread<C> {
    type Connection = C;
    type Pooled = Pooled<PooledConnection<ConnectionManager<C>>>;

    fn dialect(&self) -> Dialect {
        C::DIALECT
    }

    fn max_connections(&self) -> usize {
        self.0.max_size() as usize
    }

    async fn check_out(&self) -> Result<Self::Pooled, DbError> {
        let handle = self.0.get().map_err(|error| not_connected(&error.to_string()))?;
        // r2d2 closes a connection whose transaction manager is broken.
        Ok(Pooled(CloseOnDrop::new(handle, |mut handle| {
            handle.transaction_status().set_in_error()
        })))
    }
}
