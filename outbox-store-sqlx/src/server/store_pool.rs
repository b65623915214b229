//! The store's connections to a [`Server`].

use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use deadpool::managed::{self, Metrics, Object, PoolError, RecycleError, RecycleResult};
use outbox_sql::Dialect;
use outbox_sql::driver::{Connection, DbError, DbErrorKind, Pool};
use sqlx_core::rt;

use super::{Server, within};
use crate::Backend;
use crate::executor::{Runner, classify};
use crate::open::{PING_AFTER, POOL_SIZE, WAIT};

/// A server that is starting, or has no room for another session, gets this long.
const RETRY_FOR: Duration = Duration::from_secs(3);
const RETRY_EVERY: Duration = Duration::from_millis(200);
const MAX_LIFETIME: Duration = Duration::from_secs(30 * 60);

pub(super) struct StorePool<DB: Backend>(managed::Pool<Manager<DB>>);

impl<DB: Backend> Clone for StorePool<DB> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<DB: Backend> StorePool<DB> {
    pub fn new(server: Box<dyn Server<DB>>) -> Self {
        let builder = managed::Pool::builder(Manager(server)).max_size(POOL_SIZE as usize);
        Self(builder.build().expect("only a pool with timeouts can fail to build"))
    }

    pub fn server(&self) -> &dyn Server<DB> {
        &*self.0.manager().0
    }

    async fn take(self) -> Result<Object<Manager<DB>>, DbError> {
        let started = Instant::now();
        loop {
            let limit = WAIT + self.server().longest_connect();
            let error = match rt::timeout(limit, self.0.get()).await {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(PoolError::Backend(error))) => error,
                _ => crate::pool::all_in_use(POOL_SIZE),
            };
            if error.kind() != DbErrorKind::Unavailable || started.elapsed() > RETRY_FOR {
                return Err(error);
            }
            rt::sleep(RETRY_EVERY).await;
        }
    }
}

#[async_trait]
impl<DB: Backend> Pool for StorePool<DB> {
    fn dialect(&self) -> Dialect {
        DB::DIALECT
    }

    async fn connect(&self) -> Result<Box<dyn Connection>, DbError> {
        // The task outlives a caller who gives up. Otherwise a silent first host could use up
        // every caller's patience, and the second would never be tried.
        let connection = rt::spawn(self.clone().take()).await?;
        Ok(Box::new(Runner::<DB, _>::for_store(Lent(Some(connection)))))
    }
}

struct Manager<DB>(Box<dyn Server<DB>>);

impl<DB: Backend> managed::Manager for Manager<DB> {
    type Type = DB::Connection;
    type Error = DbError;

    async fn create(&self) -> Result<DB::Connection, DbError> {
        self.0.connect().await
    }

    async fn recycle(
        &self,
        connection: &mut DB::Connection,
        usage: &Metrics,
    ) -> RecycleResult<DbError> {
        if usage.age() > MAX_LIFETIME {
            return Err(RecycleError::message("it is old"));
        }
        if usage.last_used() > PING_AFTER {
            let ping = async { sqlx::Connection::ping(connection).await.map_err(classify::<DB>) };
            within(WAIT, ping).await?;
        }
        Ok(())
    }
}

/// A connection that is closed when dropped. It is `None` only once it has been given back.
struct Lent<DB: Backend>(Option<Object<Manager<DB>>>);

impl<DB: Backend> Connection for Runner<DB, Lent<DB>> {
    fn recycle(mut self: Box<Self>) {
        drop(self.connection.0.take());
    }
}

impl<DB: Backend> Drop for Lent<DB> {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

impl<DB: Backend> Deref for Lent<DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &DB::Connection {
        self.0.as_deref().expect("a connection is not used after it is given back")
    }
}

impl<DB: Backend> DerefMut for Lent<DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        self.0.as_deref_mut().expect("a connection is not used after it is given back")
    }
}
