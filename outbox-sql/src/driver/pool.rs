//! Pools, and the connections that are taken from them.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use async_trait::async_trait;

use super::error::{DbError, DbErrorKind};
use super::executor::Executor;
use crate::Dialect;

/// A connection taken from a pool.
///
/// Dropping it must **close** it. That is how a failed or cancelled call is rolled back, and why
/// no connection returns to its pool inside a transaction. [`CloseOnDrop`] helps with that.
///
/// The provided methods open and end the transaction in which a consumer's handler runs. Override
/// `begin`, `is_nested`, `commit` and `roll_back` if the driver keeps its own count of open transactions, so that it turns a handler's
/// nested transaction into a savepoint.
#[async_trait]
pub trait Connection: Executor {
    /// Returns it to its pool. It is known to be idle, and outside any transaction.
    fn recycle(self: Box<Self>);

    /// Runs `script`, which opens a transaction.
    ///
    /// A SQLite driver must override this, and set a commit hook that refuses every commit until
    /// [`commit`](Self::commit). Some errors end a SQLite transaction, and each later statement of
    /// the handler would then commit by itself, without the marker.
    async fn begin(&mut self, script: &str) -> Result<(), DbError> {
        if self.dialect() == Dialect::Sqlite {
            let why = "this SQLite driver cannot run a consumer; implement `Connection::begin`";
            return Err(DbError::new(DbErrorKind::Other, why));
        }
        self.script(script).await
    }

    /// Whether the driver counts more than one open transaction, or has lost count.
    fn is_nested(&mut self) -> bool {
        false
    }

    /// Commits what [`begin`](Self::begin) opened.
    async fn commit(&mut self) -> Result<(), DbError> {
        self.script("COMMIT").await
    }

    /// Like [`commit`](Self::commit), but fails if an ignored error has ended the transaction.
    /// Override it only to do both in one round trip.
    async fn commit_if_intact(&mut self) -> Result<(), DbError> {
        let mut connection = &mut *self;
        (&mut connection as &mut dyn Executor).check_same_transaction().await?;
        self.commit().await
    }

    /// Rolls back, also after a `begin` whose script failed part of the way through.
    async fn roll_back(&mut self) -> Result<(), DbError> {
        self.script("ROLLBACK").await
    }
}

/// A source of connections for the outbox's own statements.
#[async_trait]
pub trait Pool: Send + Sync + 'static {
    /// The SQL its connections speak.
    fn dialect(&self) -> Dialect;

    /// Takes a connection.
    async fn connect(&self) -> Result<Box<dyn Connection>, DbError>;
}

/// What can be made into a [`Pool`], as every [`DriverPool`] can.
///
/// `Driver` is any type of the implementing crate, which lets that crate implement this for a type
/// that it does not define.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a connection pool that the outbox knows",
    note = "turn on the store crate's feature for this database"
)]
pub trait IntoPool<Driver> {
    /// Wraps it.
    fn into_pool(self) -> Box<dyn Pool>;
}

/// A driver's own pool. `Driver` is as for [`IntoPool`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a connection pool that the inbox knows",
    note = "turn on the store crate's feature for this database"
)]
#[async_trait]
pub trait DriverPool<Driver>: Clone + Send + Sync + 'static {
    /// The driver's own connection, which is what a consumer's handler gets.
    type Connection: Send + 'static;
    /// One of those while it is out of the pool.
    type Pooled: Connection + AsMut<Self::Connection> + 'static;

    /// The SQL its connections speak.
    fn dialect(&self) -> Dialect;

    /// The most connections it opens.
    fn max_connections(&self) -> usize;

    /// Takes a connection.
    async fn check_out(&self) -> Result<Self::Pooled, DbError>;

    /// Takes a connection that no handler will see. Override it to set those up differently.
    async fn check_out_for_store(&self) -> Result<Box<dyn Connection>, DbError> {
        Ok(Box::new(self.check_out().await?))
    }
}

#[diagnostic::do_not_recommend]
impl<Driver: 'static, P: DriverPool<Driver>> IntoPool<Driver> for P {
    fn into_pool(self) -> Box<dyn Pool> {
        Box::new(Wrapped { pool: self, driver: PhantomData })
    }
}

struct Wrapped<Driver, P> {
    pool: P,
    driver: PhantomData<fn() -> Driver>,
}

#[async_trait]
impl<Driver: 'static, P: DriverPool<Driver>> Pool for Wrapped<Driver, P> {
    fn dialect(&self) -> Dialect {
        self.pool.dialect()
    }

    async fn connect(&self) -> Result<Box<dyn Connection>, DbError> {
        self.pool.check_out_for_store().await
    }
}

/// Wraps a pool's handle to a connection, which would return to its pool when dropped, so that it is
/// closed instead. It dereferences to the connection.
pub struct CloseOnDrop<T> {
    /// `None` only while it is being consumed.
    handle: Option<T>,
    close: fn(T),
}

const HAS_HANDLE: &str = "only consuming it takes the handle";

impl<T> CloseOnDrop<T> {
    /// `close` takes the connection out of its pool for good. It must not wait for the server.
    pub fn new(handle: T, close: fn(T)) -> Self {
        Self { handle: Some(handle), close }
    }

    /// The handle, with its connection still open.
    pub fn into_inner(mut self) -> T {
        self.handle.take().expect(HAS_HANDLE)
    }
}

impl<T> Drop for CloseOnDrop<T> {
    fn drop(&mut self) {
        if let Some(handle) = self.handle.take() {
            (self.close)(handle);
        }
    }
}

impl<T: Deref> Deref for CloseOnDrop<T> {
    type Target = T::Target;

    fn deref(&self) -> &T::Target {
        self.handle.as_ref().expect(HAS_HANDLE)
    }
}

impl<T: DerefMut> DerefMut for CloseOnDrop<T> {
    fn deref_mut(&mut self) -> &mut T::Target {
        self.handle.as_mut().expect(HAS_HANDLE)
    }
}

impl<T> fmt::Debug for CloseOnDrop<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CloseOnDrop").finish_non_exhaustive()
    }
}
