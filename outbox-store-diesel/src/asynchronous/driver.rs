//! Running the outbox's statements on a diesel-async connection.

use async_trait::async_trait;
use diesel::QueryResult;
use diesel::connection::TransactionManagerStatus;
use diesel_async::pooled_connection::deadpool::Object;
use diesel_async::{AsyncConnection, RunQueryDsl, SimpleAsyncConnection, TransactionManager};
use outbox_sql::Dialect;
use outbox_sql::driver::{DbError, Executor, Row, Statement};

use crate::backend::{Database, rows};
use crate::connection::{DieselConnection, Ending, as_connection};
use crate::error::classify;

#[cfg(feature = "async-sqlite")]
pub(crate) type AsyncSqliteConnection =
    diesel_async::sync_connection_wrapper::SyncConnectionWrapper<diesel::SqliteConnection>;

/// `AsyncPgConnection`, `AsyncMysqlConnection` or `SyncConnectionWrapper<SqliteConnection>`.
#[diagnostic::on_unimplemented(note = "for blocking diesel, call `transaction`")]
#[async_trait]
pub trait AsyncDriver: DieselConnection + AsyncConnection {
    /// Begins a transaction that may write, or a savepoint.
    async fn begin_write(&mut self) -> QueryResult<()> {
        Self::TransactionManager::begin_transaction(self).await
    }
}

struct AsyncExecutor<'a, C>(&'a mut C);

/// A macro, because a generic implementation would need trait bounds that are private to diesel.
macro_rules! async_driver {
    ($connection:ty, $backend:ty, $transactions:ident) => {
        as_connection!($connection => $connection);
        as_connection!(Object<$connection> => $connection);

        #[async_trait]
        impl DieselConnection for $connection {
            const DIALECT: Dialect = <$backend>::DIALECT;

            fn executor(&mut self) -> Box<dyn Executor + '_> {
                Box::new(AsyncExecutor(self))
            }

            fn transaction_status(&mut self) -> &mut TransactionManagerStatus {
                <Self as AsyncConnection>::TransactionManager::transaction_manager_status_mut(self)
            }

            async fn begin_consuming(&mut self, script: &str) -> QueryResult<()> {
                $transactions::begin(self, script).await
            }

            async fn end_consuming(&mut self, ending: Ending) -> QueryResult<()> {
                $transactions::end(self, ending).await
            }
        }

        #[async_trait]
        impl Executor for AsyncExecutor<'_, $connection> {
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
async_driver!(diesel_async::AsyncPgConnection, diesel::pg::Pg, server);

#[cfg(feature = "async-postgres")]
impl AsyncDriver for diesel_async::AsyncPgConnection {}

#[cfg(feature = "async-mysql")]
async_driver!(diesel_async::AsyncMysqlConnection, diesel::mysql::Mysql, server);

#[cfg(feature = "async-mysql")]
impl AsyncDriver for diesel_async::AsyncMysqlConnection {}

#[cfg(feature = "async-sqlite")]
async_driver!(AsyncSqliteConnection, diesel::sqlite::Sqlite, sqlite);

/// Transactions on Postgres and MySQL.
#[cfg(any(feature = "async-mysql", feature = "async-postgres"))]
mod server {
    use diesel::QueryResult;
    use diesel_async::{AnsiTransactionManager as Manager, AsyncConnection, TransactionManager};

    use crate::connection::Ending;

    pub async fn begin(
        connection: &mut impl AsyncConnection<TransactionManager = Manager>,
        script: &str,
    ) -> QueryResult<()> {
        Manager::begin_transaction_sql(connection, script).await
    }

    pub async fn end<C: AsyncConnection>(connection: &mut C, ending: Ending) -> QueryResult<()> {
        match ending {
            Ending::Commit => C::TransactionManager::commit_transaction(connection).await,
            Ending::RollBack => C::TransactionManager::rollback_transaction(connection).await,
        }
    }
}

/// Transactions on SQLite, whose async connection wraps a blocking one.
#[cfg(feature = "async-sqlite")]
mod sqlite {
    use diesel::{QueryResult, SqliteConnection};
    use diesel_async::sync_connection_wrapper::SyncConnectionWrapper;

    use crate::blocking::driver::{begin_consuming, end_consuming};
    use crate::connection::Ending;

    type Wrapper = SyncConnectionWrapper<SqliteConnection>;

    pub async fn begin(wrapper: &mut Wrapper, script: &str) -> QueryResult<()> {
        let script = script.to_owned();
        wrapper.spawn_blocking(move |connection| begin_consuming(connection, &script)).await
    }

    pub async fn end(wrapper: &mut Wrapper, ending: Ending) -> QueryResult<()> {
        wrapper.spawn_blocking(move |connection| end_consuming(connection, ending)).await
    }
}

#[cfg(feature = "async-sqlite")]
#[async_trait]
impl AsyncDriver for AsyncSqliteConnection {
    async fn begin_write(&mut self) -> QueryResult<()> {
        use diesel::connection::{AnsiTransactionManager as Manager, TransactionManager as _};

        use crate::blocking::driver::BlockingDriver;

        let begun = self.spawn_blocking(|connection| {
            connection.prepare()?;
            match connection.transaction_status().transaction_depth()? {
                None => Manager::begin_transaction_sql(connection, "BEGIN IMMEDIATE"),
                Some(_) => Manager::begin_transaction(connection),
            }
        });
        begun.await
    }
}
