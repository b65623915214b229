//! A sqlx pool and its connections, as the outbox and the inbox use them.

use std::time::Duration;

use async_trait::async_trait;
use outbox_sql::Dialect;
use outbox_sql::driver::{
    CloseOnDrop, Connection, DbError, DriverPool, Executor, transaction_ended,
};
use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, ConnectOptions, SqlSafeStr};
use sqlx_core::rt;
use sqlx_core::transaction::TransactionManager;

use crate::Sqlx;
use crate::backend::Backend;
use crate::error::{all_in_use, classify, is_outside_transaction};
use crate::executor::SqlxExecutor;

const RETURN_TIMEOUT: Duration = Duration::from_secs(5);
const CAUSE_TIMEOUT: Duration = Duration::from_secs(2);

type Pooled<DB> = SqlxExecutor<DB, CloseOnDrop<PoolConnection<DB>>>;

#[async_trait]
impl<DB: Backend> DriverPool<Sqlx> for sqlx::Pool<DB> {
    type Connection = DB::Connection;
    type Pooled = Pooled<DB>;

    fn dialect(&self) -> Dialect {
        DB::DIALECT
    }

    fn max_connections(&self) -> usize {
        self.options().get_max_connections() as usize
    }

    async fn check_out(&self) -> Result<Pooled<DB>, DbError> {
        let connection = self.acquire().await.map_err(classify::<DB>)?;
        Ok(Pooled::<DB>::for_caller(close_on_drop(connection)))
    }

    async fn check_out_for_store(&self) -> Result<Box<dyn Connection>, DbError> {
        match self.acquire().await {
            Ok(connection) => Ok(Box::new(Pooled::<DB>::for_store(close_on_drop(connection)))),
            Err(sqlx::Error::PoolTimedOut) => Err(cause_of_timeout(self).await),
            Err(error) => Err(classify::<DB>(error)),
        }
    }
}

/// sqlx retries a server that is full or down until its timeout, and then reports only the timeout.
/// One more attempt finds the cause.
async fn cause_of_timeout<DB: Backend>(pool: &sqlx::Pool<DB>) -> DbError {
    let size = pool.options().get_max_connections();
    if pool.size() >= size {
        return all_in_use(size);
    }
    let options = pool.connect_options();
    let cause = rt::timeout(CAUSE_TIMEOUT, options.connect()).await.ok().and_then(Result::err);
    classify::<DB>(cause.unwrap_or(sqlx::Error::PoolTimedOut))
}

fn close_on_drop<DB: Backend>(connection: PoolConnection<DB>) -> CloseOnDrop<PoolConnection<DB>> {
    // Closing politely would wait for a server that may be the reason we gave up.
    CloseOnDrop::new(connection, |connection| drop(connection.detach()))
}

impl<DB: Backend> AsMut<DB::Connection> for Pooled<DB> {
    fn as_mut(&mut self) -> &mut DB::Connection {
        &mut self.connection
    }
}

#[async_trait]
impl<DB: Backend> Connection for Pooled<DB> {
    fn recycle(self: Box<Self>) {
        // sqlx pings a connection on its way back, and would wait for a silent server for ever,
        // keeping its place in the pool.
        let mut connection = self.connection.into_inner();
        rt::spawn(rt::timeout(RETURN_TIMEOUT, connection.return_to_pool()));
    }

    async fn begin(&mut self, script: &str) -> Result<(), DbError> {
        let script = AssertSqlSafe(script).into_sql_str();
        let connection = &mut *self.connection;
        DB::TransactionManager::begin(connection, Some(script)).await.map_err(classify::<DB>)?;
        allow_commits::<DB>(connection, false).await
    }

    fn is_nested(&mut self) -> bool {
        DB::TransactionManager::get_transaction_depth(&self.connection) > 1
    }

    async fn commit(&mut self) -> Result<(), DbError> {
        let connection = &mut *self.connection;
        allow_commits::<DB>(connection, true).await?;
        DB::TransactionManager::commit(connection).await.map_err(classify::<DB>)
    }

    async fn commit_if_intact(&mut self) -> Result<(), DbError> {
        if DB::DIALECT != Dialect::Postgres {
            (self as &mut dyn Executor).check_same_transaction().await?;
            return self.commit().await;
        }
        // Postgres takes no savepoint in a transaction that has failed, or outside one. sqlx goes
        // on counting the transaction, so the commit opens another for it to roll back. That rides
        // on the ping with which the connection returns to its pool.
        let committed = self.script("SAVEPOINT inbox_intact; COMMIT AND CHAIN").await;
        committed.map_err(|error| {
            if is_outside_transaction(&error) { transaction_ended() } else { error }
        })?;
        DB::TransactionManager::start_rollback(&mut self.connection);
        Ok(())
    }

    async fn roll_back(&mut self) -> Result<(), DbError> {
        let connection = &mut *self.connection;
        match (DB::TransactionManager::get_transaction_depth(connection), DB::DIALECT) {
            // sqlx has queued a rollback for the failed `begin`, and sends it on release.
            (0, Dialect::Postgres) => Ok(()),
            (0, _) => self.script("ROLLBACK").await,
            _ => {
                DB::TransactionManager::rollback(connection).await.map_err(classify::<DB>)?;
                allow_commits::<DB>(connection, true).await
            }
        }
    }
}

/// Sets or removes SQLite's commit hook. It does nothing on other databases.
#[cfg_attr(not(feature = "sqlite"), expect(unused_variables))]
async fn allow_commits<DB: Backend>(
    connection: &mut DB::Connection,
    allowed: bool,
) -> Result<(), DbError> {
    #[cfg(feature = "sqlite")]
    if let Some(sqlite) =
        (connection as &mut (dyn std::any::Any + Send)).downcast_mut::<sqlx::SqliteConnection>()
    {
        let mut handle = sqlite.lock_handle().await.map_err(classify::<DB>)?;
        match allowed {
            true => handle.remove_commit_hook(),
            false => handle.set_commit_hook(|| false),
        }
    }
    Ok(())
}
