//! Running the outbox's statements on a blocking connection, on the calling thread.

use async_trait::async_trait;
use diesel::connection::{AnsiTransactionManager, TransactionManager, TransactionManagerStatus};
use diesel::r2d2::{ConnectionManager, PooledConnection, R2D2Connection};
use diesel::{QueryResult, RunQueryDsl};
use outbox_sql::Dialect;
use outbox_sql::driver::{DbError, Executor, Row, Statement};

use crate::backend::{Database, Query, rows};
use crate::connection::{DieselConnection, Ending, as_connection};
use crate::error::classify;

/// `PgConnection`, `MysqlConnection` or `SqliteConnection`.
#[diagnostic::on_unimplemented(note = "for diesel-async, call `transaction_async`")]
pub trait BlockingDriver:
    DieselConnection + R2D2Connection<Backend: Database, TransactionManager = AnsiTransactionManager>
{
    fn count(&mut self, query: Query<'_, Self::Backend>) -> QueryResult<u64>;

    fn rows(&mut self, query: Query<'_, Self::Backend>) -> QueryResult<Vec<Row>>;

    /// Readies it for sharing a database with other writers.
    fn prepare(&mut self) -> QueryResult<()> {
        Ok(())
    }

    /// Sets or removes SQLite's commit hook. It does nothing on other databases.
    fn allow_commits(&mut self, _allowed: bool) {}

    /// Runs `body` in a transaction that may write, or in a savepoint.
    fn write<T, E: From<diesel::result::Error>>(
        &mut self,
        body: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        self.transaction(body)
    }
}

macro_rules! blocking_driver {
    ($connection:ty { $($overrides:item)* }) => {
        as_connection!($connection => $connection);
        as_connection!(PooledConnection<ConnectionManager<$connection>> => $connection);

        #[async_trait]
        impl DieselConnection for $connection {
            const DIALECT: Dialect = <Self as diesel::Connection>::Backend::DIALECT;

            fn executor(&mut self) -> Box<dyn Executor + '_> {
                Box::new(BlockingExecutor(self))
            }

            fn transaction_status(&mut self) -> &mut TransactionManagerStatus {
                AnsiTransactionManager::transaction_manager_status_mut(self)
            }

            async fn begin_consuming(&mut self, script: &str) -> QueryResult<()> {
                begin_consuming(self, script)
            }

            async fn end_consuming(&mut self, ending: Ending) -> QueryResult<()> {
                end_consuming(self, ending)
            }
        }

        impl BlockingDriver for $connection {
            fn count(&mut self, query: Query<'_, Self::Backend>) -> QueryResult<u64> {
                query.execute(self).map(|count| count as u64)
            }

            fn rows(&mut self, query: Query<'_, Self::Backend>) -> QueryResult<Vec<Row>> {
                query.load(self).map(rows)
            }

            $($overrides)*
        }
    };
}

#[cfg(feature = "postgres")]
blocking_driver!(diesel::PgConnection {});

#[cfg(feature = "mysql")]
blocking_driver!(diesel::MysqlConnection {});

#[cfg(feature = "sqlite")]
blocking_driver!(diesel::SqliteConnection {
    /// diesel sets no busy timeout, so a write would fail whenever another is under way.
    fn prepare(&mut self) -> QueryResult<()> {
        let timeout = self.rows(diesel::sql_query("PRAGMA busy_timeout").into_boxed())?;
        if timeout.first().is_some_and(|row| row.values == [outbox_sql::driver::Value::Int(0)]) {
            self.set_busy_timeout(std::time::Duration::from_secs(5));
        }
        Ok(())
    }

    fn allow_commits(&mut self, allowed: bool) {
        if allowed {
            self.remove_commit_hook();
        } else {
            self.on_commit(|| diesel::sqlite::CommitDecision::Rollback);
        }
    }

    fn write<T, E: From<diesel::result::Error>>(
        &mut self,
        body: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        self.prepare()?;
        match self.transaction_status().transaction_depth()? {
            // A transaction that reads and then writes fails if another wrote in between.
            None => self.immediate_transaction(body),
            Some(_) => diesel::Connection::transaction(self, body),
        }
    }
});

pub(crate) fn begin_consuming(
    connection: &mut impl BlockingDriver,
    script: &str,
) -> QueryResult<()> {
    connection.prepare()?;
    AnsiTransactionManager::begin_transaction_sql(connection, script)?;
    connection.allow_commits(false);
    Ok(())
}

pub(crate) fn end_consuming(
    connection: &mut impl BlockingDriver,
    ending: Ending,
) -> QueryResult<()> {
    connection.allow_commits(true);
    match ending {
        Ending::Commit => AnsiTransactionManager::commit_transaction(connection),
        Ending::RollBack => AnsiTransactionManager::rollback_transaction(connection),
    }
}

/// Its futures block, and are ready when first polled.
struct BlockingExecutor<'a, C>(&'a mut C);

#[async_trait]
impl<C: BlockingDriver> Executor for BlockingExecutor<'_, C> {
    fn dialect(&self) -> Dialect {
        C::DIALECT
    }

    async fn execute(&mut self, statement: &Statement<'_>) -> Result<u64, DbError> {
        self.0.count(C::Backend::query(statement)?).map_err(|error| classify(C::DIALECT, error))
    }

    async fn query(&mut self, statement: &Statement<'_>) -> Result<Vec<Row>, DbError> {
        self.0.rows(C::Backend::query(statement)?).map_err(|error| classify(C::DIALECT, error))
    }

    async fn script(&mut self, sql: &str) -> Result<(), DbError> {
        self.0.batch_execute(sql).map_err(|error| classify(C::DIALECT, error))
    }
}
