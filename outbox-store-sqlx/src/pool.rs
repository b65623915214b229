//! Lending a sqlx pool's connections to the store.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use async_trait::async_trait;
use outbox_sql::Dialect;
use outbox_sql::driver::{Connection, DbError, DbErrorKind, IntoPool, Pool};
use sqlx::ConnectOptions;
use sqlx::pool::PoolConnection;
use sqlx_core::rt;

use crate::executor::{Runner, classify};
use crate::{Backend, Sqlx};

const RETURN_TIMEOUT: Duration = Duration::from_secs(5);
const CAUSE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Lender<DB: Backend>(pub sqlx::Pool<DB>);

impl<DB: Backend> IntoPool<Sqlx> for sqlx::Pool<DB> {
    fn into_pool(self) -> Box<dyn Pool> {
        Box::new(Lender(self))
    }
}

#[async_trait]
impl<DB: Backend> Pool for Lender<DB> {
    fn dialect(&self) -> Dialect {
        DB::DIALECT
    }

    async fn connect(&self) -> Result<Box<dyn Connection>, DbError> {
        Ok(Box::new(Runner::<DB, _>::for_store(Lent(Some(acquire(&self.0).await?)))))
    }
}

/// Takes a connection. sqlx retries a server that is full or down until its timeout, and then
/// reports only that, so one more attempt finds the cause.
pub(crate) async fn acquire<DB: Backend>(
    pool: &sqlx::Pool<DB>,
) -> Result<PoolConnection<DB>, DbError> {
    match pool.acquire().await {
        Err(sqlx::Error::PoolTimedOut) => {}
        other => return other.map_err(classify::<DB>),
    }
    let size = pool.options().get_max_connections();
    if pool.size() >= size {
        return Err(all_in_use(size));
    }
    let options = pool.connect_options();
    let cause = rt::timeout(CAUSE_TIMEOUT, options.connect()).await.ok().and_then(Result::err);
    Err(classify::<DB>(cause.unwrap_or(sqlx::Error::PoolTimedOut)))
}

pub(crate) fn all_in_use(size: u32) -> DbError {
    let why = format!("all {size} of the pool's connections are busy, or waiting for the server");
    DbError::new(DbErrorKind::Unavailable, why)
}

/// A connection that is closed when dropped. It is `None` only once it has been given back.
pub(crate) struct Lent<DB: sqlx::Database>(pub Option<PoolConnection<DB>>);

impl<DB: Backend> Connection for Runner<DB, Lent<DB>> {
    fn recycle(mut self: Box<Self>) {
        // sqlx pings a connection on its way back, and would wait for a silent server for ever,
        // keeping its place in the pool.
        if let Some(mut connection) = self.connection.0.take() {
            rt::spawn(rt::timeout(RETURN_TIMEOUT, connection.return_to_pool()));
        }
    }
}

impl<DB: sqlx::Database> Drop for Lent<DB> {
    fn drop(&mut self) {
        // Closing politely would wait for a server that may be the reason we gave up.
        drop(self.0.take().map(PoolConnection::detach));
    }
}

impl<DB: sqlx::Database> Deref for Lent<DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &DB::Connection {
        self.0.as_ref().expect("a connection is not used after it is given back")
    }
}

impl<DB: sqlx::Database> DerefMut for Lent<DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        self.0.as_mut().expect("a connection is not used after it is given back")
    }
}
