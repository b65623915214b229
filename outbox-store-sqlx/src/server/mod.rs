//! Connecting to the server that a URL names.
//!
//! A sqlx pool cannot be told how to connect, only where. So beside each one that
//! [`AnyPool`](crate::AnyPool) opens there is a [`StorePool`], which can.

mod connector;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod store_pool;

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use outbox_sql::Error;
use outbox_sql::driver::{IntoPool, Pool};

use self::connector::Connector;
#[cfg(feature = "mysql")]
pub(crate) use self::mysql::MySql;
use self::store_pool::StorePool;
use crate::backend::Backend;
use crate::pool_options::pool_options;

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

pub(crate) fn pool<DB: Backend>(connector: impl Connector<DB>) -> Result<sqlx::Pool<DB>, Error> {
    let options = connector.sqlx_options()?;
    let store_pool = Arc::new(StorePool::new(Box::new(connector)));
    let weak = Arc::downgrade(&store_pool);
    let checked = pool_options::<DB>().after_connect(move |connection, _| {
        let store_pool = store_pool.clone();
        Box::pin(async move {
            store_pool.connector().check(connection).await.map_err(sqlx::Error::config)
        })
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
