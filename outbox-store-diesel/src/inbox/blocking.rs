//! The guards on the calling thread, with no async runtime.

use async_trait::async_trait;
use diesel::QueryResult;
use diesel::connection::{AnsiTransactionManager, TransactionManager, TransactionManagerStatus};
use diesel::r2d2::{self, ConnectionManager, PooledConnection};
use futures_lite::future::block_on;
use outbox_sql::Error;
use outbox_sql::driver::{DbError, IntoPool};
use outbox_sql::inbox::lending::{AsLender, Lender, Loan};
use outbox_sql::inbox::{Aggregate, First, Inbox, Key, Version};

use super::{Both, Managed, Open};
use crate::Diesel;
use crate::blocking::driver::{BlockingDriver, status};
use crate::connection::AsConnection;
use crate::error::not_connected;
use crate::lent::Lent;

/// Adds blocking calls to [`Inbox`].
pub trait InboxExt {
    /// Like [`Inbox::begin`], on an r2d2 pool.
    fn begin_blocking<C>(
        &self,
        pool: &r2d2::Pool<ConnectionManager<C>>,
        key: Key<'_>,
    ) -> Result<Option<BlockingFirst<C>>, Error>
    where
        C: BlockingDriver + Managed,
        PooledConnection<ConnectionManager<C>>: AsConnection<Connection = C>;

    /// Like [`Inbox::claim`], in the transaction that is open on `connection`. It fails if none is.
    fn claim_blocking(
        &self,
        connection: &mut impl AsConnection<Connection: BlockingDriver + Managed>,
        key: Key<'_>,
    ) -> Result<bool, Error>;

    /// Like [`Inbox::advance`], in the transaction that is open on `connection`.
    fn advance_blocking(
        &self,
        connection: &mut impl AsConnection<Connection: BlockingDriver + Managed>,
        aggregate: Aggregate<'_>,
        version: i64,
    ) -> Result<Version, Error>;
}

impl InboxExt for Inbox {
    fn begin_blocking<C>(
        &self,
        pool: &r2d2::Pool<ConnectionManager<C>>,
        key: Key<'_>,
    ) -> Result<Option<BlockingFirst<C>>, Error>
    where
        C: BlockingDriver + Managed,
        PooledConnection<ConnectionManager<C>>: AsConnection<Connection = C>,
    {
        Ok(block_on(self.begin(&OnThisThread(pool.clone()), key))?.map(BlockingFirst))
    }

    fn claim_blocking(
        &self,
        connection: &mut impl AsConnection<Connection: BlockingDriver + Managed>,
        key: Key<'_>,
    ) -> Result<bool, Error> {
        block_on(self.claim(&mut Open::new(connection.as_connection())?, key))
    }

    fn advance_blocking(
        &self,
        connection: &mut impl AsConnection<Connection: BlockingDriver + Managed>,
        aggregate: Aggregate<'_>,
        version: i64,
    ) -> Result<Version, Error> {
        block_on(self.advance(&mut Open::new(connection.as_connection())?, aggregate, version))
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

/// Private, so that no consumer loop can block its runtime on it.
struct OnThisThread<C: BlockingDriver>(r2d2::Pool<ConnectionManager<C>>);

impl<C: BlockingDriver + Managed> AsLender<Diesel> for OnThisThread<C>
where
    PooledConnection<ConnectionManager<C>>: AsConnection<Connection = C>,
{
    type Connection = C;

    fn lender(&self) -> Box<dyn Lender<C>> {
        Box::new(Both(self.0.clone().into_pool(), self.0.clone()))
    }
}

#[async_trait]
impl<C: BlockingDriver + Managed> Lender<C> for Both<r2d2::Pool<ConnectionManager<C>>>
where
    PooledConnection<ConnectionManager<C>>: AsConnection<Connection = C>,
{
    fn max_size(&self) -> usize {
        self.1.max_size() as usize
    }

    async fn lend(&self) -> Result<Box<dyn Loan<C>>, DbError> {
        let dialect = self.0.dialect();
        let pooled = self.1.get().map_err(|error| not_connected(&error.to_string()))?;
        // r2d2 closes a connection whose transaction manager is broken.
        Ok(Box::new(Lent::new(dialect, pooled, |mut pooled| status(&mut *pooled).set_in_error())))
    }
}

fn end<C: BlockingDriver>(connection: &mut C, commit: bool) -> QueryResult<()> {
    match commit {
        true => AnsiTransactionManager::commit_transaction(connection),
        false => AnsiTransactionManager::rollback_transaction(connection),
    }
}

#[cfg(feature = "sqlite")]
pub(super) fn begin_sqlite(sqlite: &mut diesel::SqliteConnection, script: &str) -> QueryResult<()> {
    sqlite.prepare()?;
    AnsiTransactionManager::begin_transaction_sql(sqlite, script)?;
    sqlite.on_commit(|| diesel::sqlite::CommitDecision::Rollback);
    Ok(())
}

#[cfg(feature = "sqlite")]
pub(super) fn end_sqlite(sqlite: &mut diesel::SqliteConnection, commit: bool) -> QueryResult<()> {
    sqlite.remove_commit_hook();
    end(sqlite, commit)
}

macro_rules! managed {
    ($connection:ty, $begin:expr, $end:expr) => {
        #[async_trait]
        impl Managed for $connection {
            fn status(&mut self) -> &mut TransactionManagerStatus {
                status(self)
            }

            async fn begin(&mut self, script: &str) -> QueryResult<()> {
                $begin(self, script)
            }

            async fn end(&mut self, commit: bool) -> QueryResult<()> {
                $end(self, commit)
            }
        }
    };
}

#[cfg(feature = "postgres")]
managed!(diesel::PgConnection, AnsiTransactionManager::begin_transaction_sql, end);

#[cfg(feature = "mysql")]
managed!(diesel::MysqlConnection, AnsiTransactionManager::begin_transaction_sql, end);

#[cfg(feature = "sqlite")]
managed!(diesel::SqliteConnection, begin_sqlite, end_sqlite);
