//! A pooled connection that is closed when dropped.

use async_trait::async_trait;
use outbox_sql::Dialect;
use outbox_sql::driver::{Connection, DbError, Executor, Row, Statement};

use crate::connection::{AsConnection, Driver};

pub(crate) struct Lent<P: AsConnection> {
    dialect: Dialect,
    /// `None` only once it has been given back.
    pooled: Option<P>,
    /// Takes it out of its pool for good.
    detach: fn(P),
}

impl<P: AsConnection> Lent<P> {
    pub fn new(dialect: Dialect, pooled: P, detach: fn(P)) -> Self {
        Self { dialect, pooled: Some(pooled), detach }
    }

    pub fn connection(&mut self) -> &mut P::Connection {
        let pooled = self.pooled.as_mut().expect("a connection is not used after it is given back");
        pooled.as_connection()
    }

    fn executor(&mut self) -> Box<dyn Executor + '_> {
        self.connection().executor()
    }
}

#[async_trait]
impl<P: AsConnection + Send> Executor for Lent<P> {
    fn dialect(&self) -> Dialect {
        self.dialect
    }

    async fn execute(&mut self, statement: &Statement<'_>) -> Result<u64, DbError> {
        self.executor().execute(statement).await
    }

    async fn query(&mut self, statement: &Statement<'_>) -> Result<Vec<Row>, DbError> {
        self.executor().query(statement).await
    }

    async fn script(&mut self, sql: &str) -> Result<(), DbError> {
        self.executor().script(sql).await
    }
}

impl<P: AsConnection + Send> Connection for Lent<P> {
    fn recycle(mut self: Box<Self>) {
        self.pooled = None;
    }
}

impl<P: AsConnection> Drop for Lent<P> {
    fn drop(&mut self) {
        // diesel has not seen the store's `BEGIN`, so the pool would keep the transaction open.
        if let Some(pooled) = self.pooled.take() {
            (self.detach)(pooled);
        }
    }
}
