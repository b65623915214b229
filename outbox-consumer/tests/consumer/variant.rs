//! Each async driver behind one face, so that a case is written once.

use diesel_async::pooled_connection::{AsyncDieselConnectionManager, deadpool};
use diesel_async::sync_connection_wrapper::SyncConnectionWrapper;
use diesel_async::{AsyncConnection, SimpleAsyncConnection};
use outbox_consumer::{Failure, async_trait};
use outbox_sql::Dialect;
use outbox_sql::driver::DriverPool;
use outbox_sql::inbox::{Inbox, Key};
use outbox_store_diesel::{AsyncInboxExt, AsyncOutboxExt, Diesel, Outbox};
use outbox_store_sqlx::Sqlx;
use sqlx::postgres::PgConnectOptions;

use crate::fixture::server;

#[async_trait]
pub trait Sql: Send + 'static {
    async fn run(&mut self, sql: &str) -> Result<(), Failure>;

    /// Runs it in the driver's own nested transaction.
    async fn run_nested(&mut self, sql: &str) -> Result<(), Failure>;
}

pub trait Variant {
    const DIALECT: Dialect;
    type Driver: 'static;
    type Connection: Sql;
    type Pool: DriverPool<Self::Driver, Connection = Self::Connection>;

    fn pool(url: &str) -> Self::Pool;

    /// A pool of one connection, which has run `settings`.
    async fn pool_after(url: &str, settings: &str) -> Self::Pool;

    /// Claims `key` in the driver's own transaction, and if it is new runs `effect`.
    async fn claim(pool: &Self::Pool, inbox: &Inbox, key: Key<'_>, effect: &str) -> bool;

    /// Claims `keys` in the driver's own transaction, and commits.
    async fn claim_all(pool: &Self::Pool, inbox: &Inbox, keys: &[Key<'_>]) -> Vec<bool>;
}

macro_rules! on_sqlx {
    ($variant:ident, $dialect:ident, $connection:ty, $begin:literal) => {
        pub struct $variant;

        #[async_trait]
        impl Sql for $connection {
            async fn run(&mut self, sql: &str) -> Result<(), Failure> {
                sqlx::raw_sql(sqlx::AssertSqlSafe(sql)).execute(self).await?;
                Ok(())
            }

            async fn run_nested(&mut self, sql: &str) -> Result<(), Failure> {
                let mut nested = sqlx::Connection::begin(self).await?;
                Sql::run(&mut *nested, sql).await?;
                Ok(nested.commit().await?)
            }
        }

        impl Variant for $variant {
            const DIALECT: Dialect = Dialect::$dialect;
            type Driver = Sqlx;
            type Connection = $connection;
            type Pool = sqlx::Pool<sqlx::$dialect>;

            fn pool(url: &str) -> Self::Pool {
                sqlx::pool::PoolOptions::new().max_connections(5).connect_lazy(url).unwrap()
            }

            async fn pool_after(url: &str, settings: &str) -> Self::Pool {
                let options = sqlx::pool::PoolOptions::new().max_connections(1);
                let pool: Self::Pool = options.connect_lazy(url).unwrap();
                Sql::run(&mut *pool.acquire().await.unwrap(), settings).await.unwrap();
                pool
            }

            async fn claim(pool: &Self::Pool, inbox: &Inbox, key: Key<'_>, effect: &str) -> bool {
                let mut tx = pool.begin_with($begin).await.unwrap();
                let is_new = inbox.claim(&mut tx, key).await.unwrap();
                Sql::run(&mut *tx, if is_new { effect } else { "SELECT 1" }).await.unwrap();
                tx.commit().await.unwrap();
                is_new
            }

            async fn claim_all(pool: &Self::Pool, inbox: &Inbox, keys: &[Key<'_>]) -> Vec<bool> {
                let mut tx = pool.begin_with($begin).await.unwrap();
                let are_new = inbox.claim_all(&mut tx, keys).await.unwrap();
                tx.commit().await.unwrap();
                are_new
            }
        }
    };
}

on_sqlx!(SqlxPostgres, Postgres, sqlx::PgConnection, "BEGIN");
on_sqlx!(SqlxMySql, MySql, sqlx::MySqlConnection, "BEGIN");
on_sqlx!(SqlxSqlite, Sqlite, sqlx::SqliteConnection, "BEGIN IMMEDIATE");

/// The site's Postgres, through PgBouncer in transaction mode.
pub struct SqlxPgBouncer;

impl Variant for SqlxPgBouncer {
    const DIALECT: Dialect = Dialect::Postgres;
    type Driver = Sqlx;
    type Connection = sqlx::PgConnection;
    type Pool = sqlx::PgPool;

    fn pool(_: &str) -> Self::Pool {
        let options: PgConnectOptions = server("TEST_PGBOUNCER_URL").parse().unwrap();
        let options = options.extra_float_digits(None).statement_cache_capacity(0);
        sqlx::pool::PoolOptions::new().max_connections(5).connect_lazy_with(options)
    }

    async fn pool_after(_: &str, _: &str) -> Self::Pool {
        unreachable!("a pooler keeps no client's settings")
    }

    async fn claim(pool: &Self::Pool, inbox: &Inbox, key: Key<'_>, effect: &str) -> bool {
        SqlxPostgres::claim(pool, inbox, key, effect).await
    }

    async fn claim_all(pool: &Self::Pool, inbox: &Inbox, keys: &[Key<'_>]) -> Vec<bool> {
        SqlxPostgres::claim_all(pool, inbox, keys).await
    }
}

macro_rules! on_diesel {
    ($variant:ident, $dialect:ident, $connection:ty) => {
        pub struct $variant;

        #[async_trait]
        impl Sql for $connection {
            async fn run(&mut self, sql: &str) -> Result<(), Failure> {
                Ok(self.batch_execute(sql).await?)
            }

            async fn run_nested(&mut self, sql: &str) -> Result<(), Failure> {
                let sql = sql.to_owned();
                Ok(self.transaction(async move |nested| nested.batch_execute(&sql).await).await?)
            }
        }

        impl Variant for $variant {
            const DIALECT: Dialect = Dialect::$dialect;
            type Driver = Diesel;
            type Connection = $connection;
            type Pool = deadpool::Pool<$connection>;

            fn pool(url: &str) -> Self::Pool {
                let manager = AsyncDieselConnectionManager::new(url);
                deadpool::Pool::builder(manager).max_size(5).build().unwrap()
            }

            async fn pool_after(url: &str, settings: &str) -> Self::Pool {
                let manager = AsyncDieselConnectionManager::new(url);
                let pool: Self::Pool =
                    deadpool::Pool::builder(manager).max_size(1).build().unwrap();
                pool.get().await.unwrap().batch_execute(settings).await.unwrap();
                pool
            }

            async fn claim(pool: &Self::Pool, inbox: &Inbox, key: Key<'_>, effect: &str) -> bool {
                let mut connection = pool.get().await.unwrap();
                assert!(inbox.claim_async(&mut connection, key).await.is_err(), "no transaction");
                let outbox = Outbox::default();
                let claimed = outbox.transaction_async(&mut connection, async |tx| {
                    let is_new = inbox.claim_async(tx.conn(), key).await.unwrap();
                    tx.conn().batch_execute(if is_new { effect } else { "SELECT 1" }).await?;
                    diesel::QueryResult::Ok(is_new)
                });
                claimed.await.unwrap()
            }

            async fn claim_all(pool: &Self::Pool, inbox: &Inbox, keys: &[Key<'_>]) -> Vec<bool> {
                let (mut connection, outbox) = (pool.get().await.unwrap(), Outbox::default());
                let claimed = outbox.transaction_async(&mut connection, async |tx| {
                    diesel::QueryResult::Ok(inbox.claim_all_async(tx.conn(), keys).await.unwrap())
                });
                claimed.await.unwrap()
            }
        }
    };
}

on_diesel!(DieselPostgres, Postgres, diesel_async::AsyncPgConnection);
on_diesel!(DieselMySql, MySql, diesel_async::AsyncMysqlConnection);
on_diesel!(DieselSqlite, Sqlite, SyncConnectionWrapper<diesel::SqliteConnection>);
