//! Lending a sqlx pool's connections to the store.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use async_trait::async_trait;
use outbox_sql::Dialect;
use outbox_sql::driver::{Connection, DbError, IntoPool, Pool};
use sqlx::pool::PoolConnection;
use sqlx_core::rt;

use crate::executor::{Runner, classify};
use crate::{Backend, Sqlx};

const RETURN_TIMEOUT: Duration = Duration::from_secs(5);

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
        let connection = self.0.acquire().await.map_err(classify::<DB>)?;
        // Our statements carry their ids in their text, and a plan cached while a table was empty
        // would be ruinous once it is full.
        Ok(Box::new(Runner::<DB, _>::new(Lent(Some(connection)), false)))
    }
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
