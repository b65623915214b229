//! Connecting to the server that a URL names.
//!
//! A sqlx pool cannot be told how to connect, only where. So beside each one that
//! [`AnyPool`](crate::AnyPool) opens there is a [`StorePool`], which can.

#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod store_pool;

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use async_trait::async_trait;
use outbox_sql::Error;
use outbox_sql::driver::{DbError, DbErrorKind, IntoPool, Pool};
use outbox_url::Tls;
use sqlx_core::rt;

#[cfg(feature = "mysql")]
pub(crate) use self::mysql::MySql;
use self::store_pool::StorePool;
use crate::Backend;
use crate::open::pool_options;

type Options<DB> = <<DB as sqlx::Database>::Connection as sqlx::Connection>::Options;

#[async_trait]
pub(crate) trait Server<DB: Backend>: Send + Sync + 'static {
    /// As much of the URL as sqlx can honour itself.
    fn sqlx_options(&self) -> Result<Options<DB>, Error>;

    /// Checks the rest, on a connection that sqlx has made with those options.
    async fn check(&self, connection: &mut DB::Connection) -> Result<(), DbError>;

    /// Makes a connection just as the URL says.
    async fn connect(&self) -> Result<DB::Connection, DbError>;

    /// The longest that `connect` takes.
    fn longest_connect(&self) -> Duration;
}

/// Finds a sqlx pool's [`StorePool`], for which a variant of `AnyPool` has no room.
struct Companion {
    /// Identifies the sqlx pool. Being weak, it still keeps the address from being reused.
    options: Weak<dyn Any + Send + Sync>,
    /// It is a `StorePool`, which the sqlx pool keeps alive.
    store_pool: Weak<dyn Any + Send + Sync>,
}

fn companions() -> MutexGuard<'static, Vec<Companion>> {
    static COMPANIONS: Mutex<Vec<Companion>> = Mutex::new(Vec::new());
    let mut companions = COMPANIONS.lock().unwrap_or_else(PoisonError::into_inner);
    companions.retain(|companion| companion.options.strong_count() > 0);
    companions
}

pub(crate) fn pool<DB: Backend>(server: impl Server<DB>) -> Result<sqlx::Pool<DB>, Error> {
    let options = server.sqlx_options()?;
    let store_pool = Arc::new(StorePool::new(Box::new(server)));
    let weak = Arc::downgrade(&store_pool);
    let checked = pool_options::<DB>().after_connect(move |connection, _| {
        let store_pool = store_pool.clone();
        Box::pin(
            async move { store_pool.server().check(connection).await.map_err(sqlx::Error::config) },
        )
    });
    let pool = checked.connect_lazy_with(options);
    let options = Arc::downgrade(&pool.connect_options());
    companions().push(Companion { options, store_pool: weak });
    Ok(pool)
}

/// The companion of `pool`, or `pool` itself if it is the caller's own.
pub(crate) fn store_pool<DB: Backend>(pool: sqlx::Pool<DB>) -> Box<dyn Pool> {
    let options = pool.connect_options();
    let is_its = |it: &&Companion| std::ptr::addr_eq(it.options.as_ptr(), Arc::as_ptr(&options));
    let companion = companions().iter().find(is_its).and_then(|it| it.store_pool.upgrade());
    match companion.and_then(|it| it.downcast_ref::<StorePool<DB>>().cloned()) {
        Some(store_pool) => Box::new(store_pool),
        None => pool.into_pool(),
    }
}

/// Makes sure that this build can do what `tls` asks.
#[cfg(feature = "tls")]
fn prepare_tls(tls: &Tls) -> Result<(), Error> {
    if tls.mode == outbox_url::TlsMode::VerifyCa {
        outbox_url::handshake::install_provider();
    }
    Ok(())
}

#[cfg(not(feature = "tls"))]
fn prepare_tls(tls: &Tls) -> Result<(), Error> {
    match tls.authority {
        Some(_) => Err(crate::open::missing_feature("the means to trust one authority", "tls")),
        None => Ok(()),
    }
}

async fn within<T>(
    limit: Duration,
    connecting: impl Future<Output = Result<T, DbError>>,
) -> Result<T, DbError> {
    let late = || DbError::new(DbErrorKind::Unavailable, "no connection could be made in time");
    rt::timeout(limit, connecting).await.map_err(|_| late())?
}
