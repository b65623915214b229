//! Running the outbox's statements on a diesel-async connection.

use async_trait::async_trait;
use diesel::QueryResult;
use diesel_async::pooled_connection::deadpool::Object;
use diesel_async::{AsyncConnection, RunQueryDsl, SimpleAsyncConnection, TransactionManager};
use outbox_sql::Dialect;
use outbox_sql::driver::{DbError, Executor, Row, Statement};

use crate::backend::{Database, rows};
use crate::connection::{Driver, driver};
use crate::error::classify;

#[cfg(feature = "async-sqlite")]
pub(crate) type AsyncSqliteConnection =
    diesel_async::sync_connection_wrapper::SyncConnectionWrapper<diesel::SqliteConnection>;

/// `AsyncPgConnection`, `AsyncMysqlConnection` or `SyncConnectionWrapper<SqliteConnection>`.
#[diagnostic::on_unimplemented(note = "for blocking diesel, call `transaction`")]
#[async_trait]
pub trait AsyncDriver: Driver + AsyncConnection {
    /// Begins a transaction that may write, or a savepoint.
    async fn begin_write(&mut self) -> QueryResult<()> {
        Self::TransactionManager::begin_transaction(self).await
    }
}

struct Borrowed<'a, C>(&'a mut C);

/// Reads the same for each connection, but its trait bounds are private to diesel.
macro_rules! async_driver {
    ($connection:ty, $backend:ty) => {
        driver!($connection, Borrowed, Object<$connection>);

        #[async_trait]
        impl Executor for Borrowed<'_, $connection> {
            fn dialect(&self) -> Dialect {
                <$backend>::DIALECT
            }

            async fn execute(&mut self, statement: &Statement<'_>) -> Result<u64, DbError> {
                let count = <$backend>::query(statement)?.execute(self.0).await;
                count.map(|count| count as u64).map_err(|error| classify(self.dialect(), error))
            }

            async fn query(&mut self, statement: &Statement<'_>) -> Result<Vec<Row>, DbError> {
                let loaded = <$backend>::query(statement)?.load(self.0).await;
                loaded.map(rows).map_err(|error| classify(self.dialect(), error))
            }

            async fn script(&mut self, sql: &str) -> Result<(), DbError> {
                let ran = <$connection>::batch_execute(self.0, sql).await;
                ran.map_err(|error| classify(self.dialect(), error))
            }
        }
    };
}

#[cfg(feature = "async-postgres")]
async_driver!(diesel_async::AsyncPgConnection, diesel::pg::Pg);

#[cfg(feature = "async-postgres")]
impl AsyncDriver for diesel_async::AsyncPgConnection {}

#[cfg(feature = "async-mysql")]
async_driver!(diesel_async::AsyncMysqlConnection, diesel::mysql::Mysql);

#[cfg(feature = "async-mysql")]
impl AsyncDriver for diesel_async::AsyncMysqlConnection {}

#[cfg(feature = "async-sqlite")]
async_driver!(AsyncSqliteConnection, diesel::sqlite::Sqlite);

#[cfg(feature = "async-sqlite")]
#[async_trait]
impl AsyncDriver for AsyncSqliteConnection {
    async fn begin_write(&mut self) -> QueryResult<()> {
        use diesel::connection::{AnsiTransactionManager as Manager, TransactionManager as _};

        use crate::blocking::driver::{BlockingDriver, status};

        let begun = self.spawn_blocking(|connection| {
            connection.prepare()?;
            match status(connection).transaction_depth()? {
                None => Manager::begin_transaction_sql(connection, "BEGIN IMMEDIATE"),
                Some(_) => Manager::begin_transaction(connection),
            }
        });
        begun.await
    }
}
