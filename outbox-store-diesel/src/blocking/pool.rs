//! Where the store gets blocking connections: its own, or an r2d2 pool's.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use async_lock::Semaphore;
use async_trait::async_trait;
use diesel::r2d2::{self, ConnectionManager, ManageConnection};
use outbox_sql::Dialect;
use outbox_sql::driver::{Connection, DbError, DbErrorKind, IntoPool, Pool};

use super::driver::BlockingDriver;
use super::permit::Permit;
use super::worker::Worker;
use crate::Diesel;
use crate::connection::CONNECT_TIMEOUT;
use crate::error::{classify, classify_connecting, connecting_timed_out, not_connected};

/// A server or a firewall may have dropped a connection that has been idle for longer.
const MAX_IDLE: Duration = Duration::from_secs(10);
const POOL_SIZE: usize = 16;

/// The store's own connections.
///
/// Nothing can interrupt a blocking call on a silent socket. In an r2d2 pool each stuck connection
/// would count against the limit until none could be made. Here it loses its [`Permit`] after a while.
struct OwnConnections<C> {
    manager: ConnectionManager<C>,
    permits: Arc<Semaphore>,
    /// Each with the time it was given back, oldest first.
    idle: Mutex<Vec<(C, Instant)>>,
}

impl<C: BlockingDriver> IntoPool<Diesel> for ConnectionManager<C> {
    fn into_pool(self) -> Box<dyn Pool> {
        let permits = Arc::new(Semaphore::new(POOL_SIZE));
        Box::new(OwnPool(Arc::new(OwnConnections {
            manager: self,
            permits,
            idle: Mutex::default(),
        })))
    }
}

impl<C: BlockingDriver> OwnConnections<C> {
    fn idle(&self) -> MutexGuard<'_, Vec<(C, Instant)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(self: &Arc<Self>) -> Result<C, DbError> {
        let mut idle = self.idle();
        let stale: Vec<_> = idle.extract_if(.., |(_, since)| since.elapsed() > MAX_IDLE).collect();
        let fresh = idle.pop();
        // Closing writes to a socket, so it must not happen under the lock.
        drop(idle);
        drop(stale);
        fresh.map_or_else(|| self.establish(), |(connection, _)| Ok(connection))
    }

    /// On yet another thread, because diesel's `establish` has no deadline.
    fn establish(self: &Arc<Self>) -> Result<C, DbError> {
        let own = self.clone();
        let (report, result) = mpsc::channel();
        std::thread::Builder::new()
            .spawn(move || drop(report.send(own.manager.connect())))
            .map_err(|error| DbError::new(DbErrorKind::Unavailable, error))?;
        match result.recv_timeout(CONNECT_TIMEOUT).map_err(|_| connecting_timed_out())? {
            Ok(connection) => Ok(connection),
            Err(r2d2::Error::ConnectionError(error)) => Err(classify_connecting(C::DIALECT, error)),
            Err(r2d2::Error::QueryError(error)) => Err(classify(C::DIALECT, error)),
        }
    }
}

struct OwnPool<C>(Arc<OwnConnections<C>>);

#[async_trait]
impl<C: BlockingDriver> Pool for OwnPool<C> {
    fn dialect(&self) -> Dialect {
        C::DIALECT
    }

    async fn connect(&self) -> Result<Box<dyn Connection>, DbError> {
        let own = self.0.clone();
        let (permit, watchdog) = Permit::take(&own.permits).await;
        let starting = Worker::start(move |requests| {
            let _permit = permit;
            let mut connection = own.take()?;
            if requests.serve(&mut connection) {
                own.idle().push((connection, Instant::now()));
            } else {
                // Whatever broke this one has probably broken the others.
                let others = std::mem::take(&mut *own.idle());
                drop((connection, others));
            }
            Ok(())
        });
        let mut worker = starting.await?;
        worker.watchdog = Some(watchdog);
        Ok(Box::new(worker))
    }
}

/// The caller's r2d2 pool, each of whose connections is used on a thread of its own.
struct SharedPool<C: BlockingDriver>(r2d2::Pool<ConnectionManager<C>>);

impl<C: BlockingDriver> IntoPool<Diesel> for r2d2::Pool<ConnectionManager<C>> {
    fn into_pool(self) -> Box<dyn Pool> {
        Box::new(SharedPool(self))
    }
}

#[async_trait]
impl<C: BlockingDriver> Pool for SharedPool<C> {
    fn dialect(&self) -> Dialect {
        C::DIALECT
    }

    async fn connect(&self) -> Result<Box<dyn Connection>, DbError> {
        let pool = self.0.clone();
        let worker = Worker::<C>::start(move |requests| {
            let mut connection = pool.get().map_err(|error| not_connected(&error.to_string()))?;
            requests.serve(&mut connection);
            Ok(())
        });
        Ok(Box::new(worker.await?))
    }
}
