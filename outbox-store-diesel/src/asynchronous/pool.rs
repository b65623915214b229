//! A deadpool of diesel-async connections, as the outbox and the inbox use it.

use async_trait::async_trait;
use diesel_async::pooled_connection::PoolError as Cause;
use diesel_async::pooled_connection::deadpool::{Object, Pool, PoolError};
use outbox_sql::Dialect;
use outbox_sql::driver::{CloseOnDrop, DbError, DbErrorKind, DriverPool};

use crate::Diesel;
use crate::connection::{CONNECT_TIMEOUT, DieselConnection};
use crate::error::{classify, classify_connecting, connecting_timed_out};
use crate::pooled::Pooled;

/// A macro, because a generic implementation would need trait bounds that are private to diesel.
macro_rules! driver_pool {
    ($connection:ty { $($overrides:tt)* }) => {
        #[async_trait]
        impl DriverPool<Diesel> for Pool<$connection> {
            type Connection = $connection;
            type Pooled = Pooled<Object<$connection>>;

            fn dialect(&self) -> Dialect {
                <$connection>::DIALECT
            }

            fn max_connections(&self) -> usize {
                self.status().max_size
            }

            async fn check_out(&self) -> Result<Self::Pooled, DbError> {
                let object = in_time(self.get()).await?;
                let object = object.map_err(|error| classify_pool(<$connection>::DIALECT, error))?;
                // The pool would keep open a transaction whose `BEGIN` diesel has not seen.
                Ok(Pooled(CloseOnDrop::new(object, |object| drop(Object::take(object)))))
            }

            $($overrides)*
        }
    };
}

#[cfg(feature = "async-postgres")]
driver_pool!(diesel_async::AsyncPgConnection {});

#[cfg(feature = "async-mysql")]
driver_pool!(diesel_async::AsyncMysqlConnection {});

#[cfg(feature = "async-sqlite")]
driver_pool!(super::driver::AsyncSqliteConnection {
    /// Dropping one of the SQLite wrapper's futures blocks the runtime's thread until the call
    /// returns, or panics if there is only one thread. The store drops its futures at a deadline, so
    /// its connections are driven from a thread that never does.
    async fn check_out_for_store(&self) -> Result<Box<dyn outbox_sql::driver::Connection>, DbError> {
        let pool = self.clone();
        let runtime = tokio::runtime::Handle::current();
        let worker = crate::blocking::worker::Worker::start(move |requests| {
            runtime.block_on(async {
                let object = pool.get().await;
                let mut object = object.map_err(|error| classify_pool(Dialect::Sqlite, error))?;
                let serving = object.spawn_blocking(|connection| Ok(requests.serve(connection)));
                let is_reusable = serving.await == Ok(true);
                if !is_reusable {
                    drop(Object::take(object));
                }
                Ok(())
            })
        });
        Ok(Box::new(in_time(worker).await??))
    }
});

/// A deadpool has no deadline unless its owner sets one.
async fn in_time<T>(connecting: impl Future<Output = T>) -> Result<T, DbError> {
    tokio::time::timeout(CONNECT_TIMEOUT, connecting).await.map_err(|_| connecting_timed_out())
}

fn classify_pool(dialect: Dialect, error: PoolError) -> DbError {
    match error {
        PoolError::Backend(Cause::ConnectionError(error)) => classify_connecting(dialect, error),
        PoolError::Backend(Cause::QueryError(error)) => classify(dialect, error),
        _ => DbError::new(DbErrorKind::Unavailable, error),
    }
}
