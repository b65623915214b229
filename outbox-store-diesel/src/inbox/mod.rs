//! The consumer's guards on diesel's connections.

#[cfg(any(feature = "async-mysql", feature = "async-postgres", feature = "async-sqlite"))]
pub(crate) mod asynchronous;
#[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
pub(crate) mod blocking;

use async_trait::async_trait;
use diesel::QueryResult;
use diesel::connection::TransactionManagerStatus;
use outbox_sql::driver::{Connection, DbError, Executor, Pool, Transaction};
use outbox_sql::inbox::lending::Loan;
use outbox_sql::{Dialect, Error};

use crate::Diesel;
use crate::connection::{AsConnection, Driver};
use crate::error::classify;
use crate::lent::Lent;

/// A connection's transaction manager, blocking or not.
#[async_trait]
pub trait Managed: Driver {
    fn status(&mut self) -> &mut TransactionManagerStatus;

    /// As for [`Loan::begin`].
    async fn begin(&mut self, script: &str) -> QueryResult<()>;

    /// Commits or rolls back.
    async fn end(&mut self, commit: bool) -> QueryResult<()>;

    /// `None` if diesel has lost track.
    fn depth(&mut self) -> Option<usize> {
        let depth = self.status().transaction_depth().ok()?;
        Some(depth.map_or(0, |depth| depth.get() as usize))
    }
}

#[async_trait]
impl<P: AsConnection<Connection: Managed> + Send> Loan<P::Connection> for Lent<P> {
    fn native(&mut self) -> &mut P::Connection {
        self.connection()
    }

    async fn begin(&mut self, script: &str) -> Result<(), DbError> {
        self.connection().begin(script).await.map_err(|error| classify(self.dialect(), error))
    }

    fn depth(&mut self) -> usize {
        self.connection().depth().unwrap_or(usize::MAX)
    }

    async fn commit(&mut self) -> Result<(), DbError> {
        self.connection().end(true).await.map_err(|error| classify(self.dialect(), error))
    }

    async fn roll_back(&mut self) -> Result<(), DbError> {
        if self.depth() != 1 {
            return self.script("ROLLBACK").await;
        }
        self.connection().end(false).await.map_err(|error| classify(self.dialect(), error))
    }
}

/// One pool twice: as the store uses it for its own statements, and as the caller does.
struct Both<P>(Box<dyn Pool>, P);

#[async_trait]
impl<P: Send + Sync + 'static> Pool for Both<P> {
    fn dialect(&self) -> Dialect {
        self.0.dialect()
    }

    async fn connect(&self) -> Result<Box<dyn Connection>, DbError> {
        self.0.connect().await
    }
}

/// A connection that was found to be in a transaction. diesel has no type for one.
struct Open<'a, C>(&'a mut C);

impl<'a, C: Managed> Open<'a, C> {
    fn new(connection: &'a mut C) -> Result<Self, Error> {
        match connection.depth() {
            Some(1..) => Ok(Self(connection)),
            _ => Err(Error::InvalidSetting(
                "the guard was called outside a transaction, where it could commit without the \
                 effect; call it inside `transaction`"
                    .into(),
            )),
        }
    }
}

impl<C: Managed> Transaction<Diesel> for Open<'_, C> {
    fn executor(&mut self) -> Box<dyn Executor + '_> {
        self.0.executor()
    }
}
