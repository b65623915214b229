//! Lending a deadpool's connections to the store.

use async_trait::async_trait;
use diesel_async::pooled_connection::PoolError as Cause;
use diesel_async::pooled_connection::deadpool::{self, Object, PoolError};
use outbox_sql::Dialect;
use outbox_sql::driver::{Connection, DbError, DbErrorKind, IntoPool, Pool};

use crate::Diesel;
use crate::connection::CONNECT_TIMEOUT;
use crate::error::{classify, classify_connecting, connecting_timed_out};

struct Lender<P>(P);

pub(crate) fn not_lent(dialect: Dialect, error: PoolError) -> DbError {
    match error {
        PoolError::Backend(Cause::ConnectionError(error)) => classify_connecting(dialect, error),
        PoolError::Backend(Cause::QueryError(error)) => classify(dialect, error),
        _ => DbError::new(DbErrorKind::Unavailable, error),
    }
}

macro_rules! lender {
    ($connection:ty, $dialect:expr, async |$pool:ident| $connect:expr) => {
        impl IntoPool<Diesel> for deadpool::Pool<$connection> {
            fn into_pool(self) -> Box<dyn Pool> {
                Box::new(Lender(self))
            }
        }

        #[async_trait]
        impl Pool for Lender<deadpool::Pool<$connection>> {
            fn dialect(&self) -> Dialect {
                $dialect
            }

            async fn connect(&self) -> Result<Box<dyn Connection>, DbError> {
                let $pool = &self.0;
                // A deadpool has no deadline unless its owner sets one.
                let lent = tokio::time::timeout(CONNECT_TIMEOUT, async { $connect }).await;
                Ok(Box::new(lent.map_err(|_| connecting_timed_out())??))
            }
        }
    };
}

#[cfg(feature = "async-postgres")]
lender!(diesel_async::AsyncPgConnection, Dialect::Postgres, async |pool| {
    let object = pool.get().await.map_err(|error| not_lent(Dialect::Postgres, error));
    object
        .map(|object| crate::lent::Lent::new(Dialect::Postgres, object, |o| drop(Object::take(o))))
});

#[cfg(feature = "async-mysql")]
lender!(diesel_async::AsyncMysqlConnection, Dialect::MySql, async |pool| {
    let object = pool.get().await.map_err(|error| not_lent(Dialect::MySql, error));
    object.map(|object| crate::lent::Lent::new(Dialect::MySql, object, |o| drop(Object::take(o))))
});

// Dropping one of the SQLite wrapper's futures blocks the runtime's thread until the call returns,
// or panics if there is only one thread. So they are driven from a thread that never drops them.
#[cfg(feature = "async-sqlite")]
lender!(super::driver::AsyncSqliteConnection, Dialect::Sqlite, async |pool| {
    let (pool, runtime) = (pool.clone(), tokio::runtime::Handle::current());
    let worker = crate::blocking::worker::Worker::start(move |orders| {
        runtime.block_on(async {
            let mut object = pool.get().await.map_err(|error| not_lent(Dialect::Sqlite, error))?;
            let reusable = object.spawn_blocking(|connection| Ok(orders.serve(connection))).await;
            if reusable != Ok(true) {
                drop(Object::take(object));
            }
            Ok(())
        })
    });
    worker.await
});
