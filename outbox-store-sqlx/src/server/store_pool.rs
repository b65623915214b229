//! The store's connections, which a [`Connector`] makes.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use deadpool::managed::{self, Metrics, Object, PoolError, QueueMode, RecycleError, RecycleResult};
use outbox_core::silence::unless_silent;
use outbox_sql::Dialect;
use outbox_sql::driver::{CloseOnDrop, Connection, DbError, DbErrorKind, Pool};
use outbox_url::Host;
use sqlx_core::rt;

use super::connector::{Connector, within};
use crate::backend::Backend;
use crate::error::{all_in_use, classify};
use crate::executor::SqlxExecutor;
use crate::pool_options::{ACQUIRE_TIMEOUT, PING_AFTER, POOL_SIZE};

/// A server that is starting, or has no room for another session, gets this long.
const RETRY_FOR: Duration = Duration::from_secs(3);
const RETRY_EVERY: Duration = Duration::from_millis(200);
const MAX_LIFETIME: Duration = Duration::from_secs(30 * 60);

pub(crate) struct StorePool<DB: Backend>(managed::Pool<Manager<DB>>);

impl<DB: Backend> Clone for StorePool<DB> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<DB: Backend> StorePool<DB> {
    pub fn new(connector: Arc<dyn Connector<DB>>) -> Self {
        // The connection that was used last has warm caches, and buffers of the size that is needed.
        let builder = managed::Pool::builder(Manager { connector, place: Mutex::default() })
            .queue_mode(QueueMode::Lifo)
            .max_size(POOL_SIZE as usize);
        Self(builder.build().expect("only a pool with timeouts can fail to build"))
    }

    fn connector(&self) -> &dyn Connector<DB> {
        &*self.0.manager().connector
    }

    async fn take(self) -> Result<Object<Manager<DB>>, DbError> {
        let started = Instant::now();
        loop {
            let limit = ACQUIRE_TIMEOUT + self.connector().longest_connect();
            let error = match unless_silent(|| rt::sleep(limit), self.0.get()).await {
                Some(Ok(connection)) => return Ok(connection),
                Some(Err(PoolError::Backend(error))) => error,
                _ => all_in_use(POOL_SIZE),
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
        // The task outlives a caller who gives up. Otherwise a silent first host could outlast
        // every caller's deadline, and the second would never be tried.
        let connection = rt::spawn(self.clone().take()).await?;
        let connection = CloseOnDrop::new(connection, |connection| drop(Object::take(connection)));
        Ok(Box::new(SqlxExecutor::<DB, _>::for_store(connection)))
    }
}

struct Manager<DB> {
    connector: Arc<dyn Connector<DB>>,
    place: Mutex<Option<Place>>,
}

/// Where the URL leads, which changes if it is renewed.
struct Place {
    hosts: Vec<Host>,
    since: Instant,
}

impl<DB> Manager<DB> {
    fn place(&self) -> MutexGuard<'_, Option<Place>> {
        self.place.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<DB: Backend> managed::Manager for Manager<DB> {
    type Type = DB::Connection;
    type Error = DbError;

    async fn create(&self) -> Result<DB::Connection, DbError> {
        let (connection, hosts) = self.connector.connect().await?;
        let mut place = self.place();
        if place.as_ref().is_none_or(|place| place.hosts != hosts) {
            *place = Some(Place { hosts, since: Instant::now() });
        }
        Ok(connection)
    }

    async fn recycle(
        &self,
        connection: &mut DB::Connection,
        usage: &Metrics,
    ) -> RecycleResult<DbError> {
        if usage.age() > MAX_LIFETIME {
            return Err(RecycleError::message("it is old"));
        }
        // The old server may still be up, and a relay would then work on both by turns.
        if self.place().as_ref().is_some_and(|place| usage.created < place.since) {
            return Err(RecycleError::message("the database has moved"));
        }
        if usage.last_used() > PING_AFTER {
            let ping = async { sqlx::Connection::ping(connection).await.map_err(classify::<DB>) };
            within(ACQUIRE_TIMEOUT, ping).await?;
        }
        Ok(())
    }
}

impl<DB: Backend> Connection for SqlxExecutor<DB, CloseOnDrop<Object<Manager<DB>>>> {
    fn recycle(self: Box<Self>) {
        drop(self.connection.into_inner());
    }
}
