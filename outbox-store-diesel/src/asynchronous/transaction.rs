//! The caller's transaction on a diesel-async connection.

use diesel::result::Error::BrokenTransactionManager;
use diesel_async::TransactionManager;
use outbox_core::{EmitError, Emitter, EventId, IntoMessage};
use outbox_sql::{Error, Outbox};

use super::driver::AsyncDriver;
use crate::connection::AsConnection;
use crate::writer::Writer;

/// Adds [`transaction_async`](Self::transaction_async) to [`Outbox`].
pub trait AsyncOutboxExt {
    /// Runs `body` in a transaction in which it can enqueue, and commits if it returns `Ok`.
    ///
    /// Inside another diesel transaction, this is a savepoint. On SQLite it begins `IMMEDIATE`, and
    /// gives a connection without a busy timeout one of five seconds. If `body` swallows an error
    /// that has cost the transaction, or a database error from `enqueue`, this rolls back and fails.
    ///
    /// If this future is dropped halfway, the connection refuses further transactions, and its
    /// pool replaces it. The future is `Send` if `body` and its future are.
    fn transaction_async<C, T, E>(
        &self,
        connection: &mut C,
        body: impl AsyncFnOnce(&mut AsyncTx<'_, C::Connection>) -> Result<T, E>,
    ) -> impl Future<Output = Result<T, E>>
    where
        C: AsConnection<Connection: AsyncDriver>,
        E: From<diesel::result::Error>;
}

impl AsyncOutboxExt for Outbox {
    async fn transaction_async<C, T, E>(
        &self,
        connection: &mut C,
        body: impl AsyncFnOnce(&mut AsyncTx<'_, C::Connection>) -> Result<T, E>,
    ) -> Result<T, E>
    where
        C: AsConnection<Connection: AsyncDriver>,
        E: From<diesel::result::Error>,
    {
        let mut guard = BreakIfDropped { connection: connection.as_connection(), finished: false };
        let result = run(self, guard.connection, body).await;
        guard.finished = true;
        result
    }
}

async fn run<C: AsyncDriver, T, E: From<diesel::result::Error>>(
    outbox: &Outbox,
    connection: &mut C,
    body: impl AsyncFnOnce(&mut AsyncTx<'_, C>) -> Result<T, E>,
) -> Result<T, E> {
    connection.begin_write().await?;
    let mut tx = AsyncTx(Writer::new(outbox, connection));
    let error = match body(&mut tx).await {
        Ok(value) => match tx.0.check_before_commit().await {
            Ok(()) => {
                C::TransactionManager::commit_transaction(connection).await?;
                return Ok(value);
            }
            Err(error) => error.into(),
        },
        Err(error) => error,
    };
    match C::TransactionManager::rollback_transaction(connection).await {
        Ok(()) | Err(BrokenTransactionManager) => Err(error),
        Err(failure) => Err(failure.into()),
    }
}

/// Marks the connection as broken if the transaction's future is dropped halfway. The transaction
/// stays open then, so the next one on that connection would be only a savepoint in it, and would
/// report success for what is never committed.
struct BreakIfDropped<'a, C: AsyncDriver> {
    connection: &'a mut C,
    finished: bool,
}

impl<C: AsyncDriver> Drop for BreakIfDropped<'_, C> {
    fn drop(&mut self) {
        // The SQLite wrapper panics if asked for its state during a call, and a second panic aborts.
        if !self.finished && !std::thread::panicking() {
            self.connection.transaction_status().set_in_error();
        }
    }
}

/// An open transaction on the connection `C`. Only [`AsyncOutboxExt::transaction_async`] makes one.
pub struct AsyncTx<'a, C>(Writer<'a, C>);

impl<C: AsyncDriver> AsyncTx<'_, C> {
    /// The connection, for the business write.
    pub fn conn(&mut self) -> &mut C {
        self.0.connection()
    }

    /// Writes an event, and returns its id.
    ///
    /// Update or lock the aggregate's row first: that lock is what orders its events.
    pub async fn enqueue(&mut self, event: impl IntoMessage) -> Result<EventId, Error> {
        Ok(self.0.enqueue_all([event]).await?.swap_remove(0))
    }

    /// Writes many events, in order and with few statements, and returns their ids. If one of them
    /// is invalid, none is written.
    pub async fn enqueue_all(
        &mut self,
        events: impl IntoIterator<Item: IntoMessage>,
    ) -> Result<Vec<EventId>, Error> {
        self.0.enqueue_all(events).await
    }
}

impl<C: AsyncDriver> Emitter for AsyncTx<'_, C> {
    type Connection = C;

    fn conn(&mut self) -> &mut C {
        AsyncTx::conn(self)
    }

    async fn emit(&mut self, event: impl IntoMessage + Send) -> Result<EventId, EmitError> {
        self.enqueue(event).await.map_err(EmitError::new)
    }
}
