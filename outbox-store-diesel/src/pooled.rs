//! A connection that is out of its pool, blocking or not.

use std::ops::DerefMut;

use async_trait::async_trait;
use outbox_sql::Dialect;
use outbox_sql::driver::{CloseOnDrop, Connection, DbError, Executor, Row, Statement};

use crate::connection::{DieselConnection, Ending};
use crate::error::classify;

/// `P` is the pool's handle to the connection.
pub struct Pooled<P>(pub(crate) CloseOnDrop<P>);

impl<C, P: DerefMut<Target = C>> AsMut<C> for Pooled<P> {
    fn as_mut(&mut self) -> &mut C {
        &mut self.0
    }
}

#[async_trait]
impl<C: DieselConnection, P: DerefMut<Target = C> + Send> Executor for Pooled<P> {
    fn dialect(&self) -> Dialect {
        C::DIALECT
    }

    async fn execute(&mut self, statement: &Statement<'_>) -> Result<u64, DbError> {
        self.0.executor().execute(statement).await
    }

    async fn query(&mut self, statement: &Statement<'_>) -> Result<Vec<Row>, DbError> {
        self.0.executor().query(statement).await
    }

    async fn script(&mut self, sql: &str) -> Result<(), DbError> {
        self.0.executor().script(sql).await
    }
}

#[async_trait]
impl<C: DieselConnection, P: DerefMut<Target = C> + Send> Connection for Pooled<P> {
    fn recycle(self: Box<Self>) {
        drop(self.0.into_inner());
    }

    async fn begin(&mut self, script: &str) -> Result<(), DbError> {
        self.0.begin_consuming(script).await.map_err(|error| classify(C::DIALECT, error))
    }

    fn is_nested(&mut self) -> bool {
        self.0.depth().is_none_or(|depth| depth > 1)
    }

    async fn commit(&mut self) -> Result<(), DbError> {
        self.0.end_consuming(Ending::Commit).await.map_err(|error| classify(C::DIALECT, error))
    }

    async fn roll_back(&mut self) -> Result<(), DbError> {
        // diesel would refuse if `begin` failed, and undo only a savepoint if one was left open.
        if self.0.depth() != Some(1) {
            return self.script("ROLLBACK").await;
        }
        self.0.end_consuming(Ending::RollBack).await.map_err(|error| classify(C::DIALECT, error))
    }
}
