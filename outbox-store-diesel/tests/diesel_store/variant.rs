//! Each kind of connection behind one face, so that a case is written once.

use std::sync::Arc;

use diesel::connection::{CacheSize, SimpleConnection};
use diesel::r2d2::{self, ConnectionManager, CustomizeConnection, R2D2Connection};
use diesel::{MysqlConnection, PgConnection, SqliteConnection};
use diesel_async::sync_connection_wrapper::SyncConnectionWrapper;
use diesel_async::{AsyncMysqlConnection, AsyncPgConnection, SimpleAsyncConnection};
use outbox_sql::driver::{IntoPool, Pool};
use outbox_store_diesel::Diesel;
use outbox_store_diesel::prelude::*;
use tempfile::TempDir;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

/// What a writer does inside its transaction.
pub enum Act {
    Sql(String),
    Enqueue(Vec<Message>),
    Fail,
    /// Says that it got here, and waits to be told to go on. Fails if it is not.
    Pause(oneshot::Sender<()>, oneshot::Receiver<()>),
    /// Swallows the act's error.
    Ignoring(Box<Act>),
    /// A transaction inside this one, whose error is swallowed.
    Nested(Vec<Act>),
}

pub type Writing = JoinHandle<anyhow::Result<()>>;

pub struct Variant {
    pub pool: SharedPool,
    /// Starts a transaction on a pooled connection.
    pub write: Box<dyn Fn(Outbox, Vec<Act>) -> Writing>,
    _directory: Option<TempDir>,
}

/// Lets a case run its own SQL on the store's pool.
#[derive(Clone)]
pub struct SharedPool(pub Arc<dyn Pool>);

#[async_trait::async_trait]
impl Pool for SharedPool {
    fn dialect(&self) -> outbox_sql::Dialect {
        self.0.dialect()
    }

    async fn connect(
        &self,
    ) -> Result<Box<dyn outbox_sql::driver::Connection>, outbox_store_diesel::DbError> {
        self.0.connect().await
    }
}

impl IntoPool<Diesel> for SharedPool {
    fn into_pool(self) -> Box<dyn Pool> {
        Box::new(self)
    }
}

impl Variant {
    /// The same writers, with the store on `pool`.
    pub fn storing_on(self, pool: impl IntoPool<Diesel>) -> Self {
        Self { pool: SharedPool(pool.into_pool().into()), ..self }
    }
}

pub fn server(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; run scripts/test"))
}

pub fn r2d2_pool<C: R2D2Connection + 'static>(
    url: &str,
    size: u32,
) -> r2d2::Pool<ConnectionManager<C>> {
    // With no idle minimum, r2d2 does not replace a closed connection for a caller already waiting.
    let builder = r2d2::Pool::builder().max_size(size).min_idle(Some(1));
    builder.connection_customizer(Box::new(Uncached)).build_unchecked(ConnectionManager::new(url))
}

#[derive(Debug)]
struct Uncached;

impl<C: R2D2Connection> CustomizeConnection<C, r2d2::Error> for Uncached {
    fn on_acquire(&self, connection: &mut C) -> Result<(), r2d2::Error> {
        connection.set_prepared_statement_cache_size(CacheSize::Disabled);
        Ok(())
    }
}

macro_rules! deadpool_of {
    ($connection:ty, $url:expr, $size:expr) => {{
        use diesel_async::pooled_connection::{AsyncDieselConnectionManager, deadpool::Pool};
        let manager = AsyncDieselConnectionManager::<$connection>::new($url);
        Pool::builder(manager).max_size($size).build().unwrap()
    }};
}

pub(crate) use deadpool_of;

macro_rules! blocking {
    ($connection:ty, $url:expr, $directory:expr) => {{
        fn act(outbox: &Outbox, tx: &mut Tx<$connection>, next: Act) -> anyhow::Result<()> {
            match next {
                Act::Sql(sql) => tx.conn().batch_execute(&sql)?,
                Act::Enqueue(messages) => drop(tx.enqueue_all(messages)?),
                Act::Fail => anyhow::bail!("the writer gave up"),
                Act::Pause(here, go) => {
                    let _ = here.send(());
                    go.blocking_recv()?;
                }
                Act::Ignoring(next) => drop(act(outbox, tx, *next)),
                Act::Nested(acts) => {
                    drop(outbox.transaction(tx.conn(), |tx| all(outbox, tx, acts)))
                }
            }
            Ok(())
        }
        fn all(outbox: &Outbox, tx: &mut Tx<$connection>, acts: Vec<Act>) -> anyhow::Result<()> {
            acts.into_iter().try_for_each(|next| act(outbox, tx, next))
        }
        let url: String = $url;
        let writers = r2d2_pool::<$connection>(&url, 8);
        Variant {
            pool: SharedPool(ConnectionManager::<$connection>::new(url).into_pool().into()),
            write: Box::new(move |outbox, acts| {
                let writers = writers.clone();
                tokio::task::spawn_blocking(move || {
                    outbox.transaction(&mut writers.get()?, |tx| all(&outbox, tx, acts))
                })
            }),
            _directory: $directory,
        }
    }};
}

macro_rules! asynchronous {
    ($connection:ty, $url:expr, $directory:expr) => {{
        async fn act(tx: &mut AsyncTx<'_, $connection>, next: Act) -> anyhow::Result<()> {
            match next {
                Act::Ignoring(next) => drop(plain(tx, *next).await),
                next => plain(tx, next).await?,
            }
            Ok(())
        }
        async fn plain(tx: &mut AsyncTx<'_, $connection>, next: Act) -> anyhow::Result<()> {
            match next {
                Act::Sql(sql) => tx.conn().batch_execute(&sql).await?,
                Act::Enqueue(messages) => drop(tx.enqueue_all(messages).await?),
                Act::Fail => anyhow::bail!("the writer gave up"),
                Act::Pause(here, go) => {
                    let _ = here.send(());
                    go.await?;
                }
                Act::Ignoring(_) | Act::Nested(_) => panic!("these go only one level deep"),
            }
            Ok(())
        }
        let url: String = $url;
        let writers = deadpool_of!($connection, &url, 8);
        Variant {
            pool: SharedPool(deadpool_of!($connection, url, 16).into_pool().into()),
            write: Box::new(move |outbox, acts| {
                let writers = writers.clone();
                tokio::spawn(async move {
                    let mut connection = writers.get().await?;
                    let writing = outbox.transaction_async(&mut connection, async |tx| {
                        for next in acts {
                            match next {
                                Act::Nested(acts) => {
                                    let nested = outbox.transaction_async(tx.conn(), async |tx| {
                                        for next in acts {
                                            act(tx, next).await?;
                                        }
                                        anyhow::Ok(())
                                    });
                                    drop(nested.await);
                                }
                                next => act(tx, next).await?,
                            }
                        }
                        Ok(())
                    });
                    writing.await
                })
            }),
            _directory: $directory,
        }
    }};
}

pub fn postgres() -> Variant {
    postgres_at(server("TEST_POSTGRES_URL"))
}

pub fn pgbouncer() -> Variant {
    postgres_at(server("TEST_PGBOUNCER_URL"))
}

fn postgres_at(url: String) -> Variant {
    blocking!(PgConnection, url, None)
}

pub fn mysql() -> Variant {
    blocking!(MysqlConnection, server("TEST_MYSQL_URL"), None)
}

/// Its store is on an r2d2 pool, where the other blocking stores make their own connections.
pub fn sqlite() -> Variant {
    let (directory, file) = sqlite_file();
    let pool = r2d2_pool::<SqliteConnection>(&file, 16);
    blocking!(SqliteConnection, file, Some(directory)).storing_on(pool)
}

pub fn async_postgres() -> Variant {
    asynchronous!(AsyncPgConnection, server("TEST_POSTGRES_URL"), None)
}

pub fn async_mysql() -> Variant {
    asynchronous!(AsyncMysqlConnection, server("TEST_MYSQL_URL"), None)
}

pub fn async_sqlite() -> Variant {
    let (directory, file) = sqlite_file();
    asynchronous!(SyncConnectionWrapper<SqliteConnection>, file, Some(directory))
}

pub fn sqlite_file() -> (TempDir, String) {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("test.db").display().to_string();
    (directory, file)
}
