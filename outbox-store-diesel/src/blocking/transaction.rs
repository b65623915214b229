//! The caller's transaction on a blocking connection.

use futures_lite::future::block_on;
use outbox_core::{EventId, IntoMessage};
use outbox_sql::{Error, Outbox};

use super::driver::BlockingDriver;
use crate::connection::AsConnection;
use crate::writer::Writer;

/// Adds [`transaction`](Self::transaction) to [`Outbox`].
pub trait OutboxExt {
    /// Runs `body` in a transaction in which it can enqueue, and commits if it returns `Ok`.
    ///
    /// Inside another diesel transaction, this is a savepoint. On SQLite it begins `IMMEDIATE`, and
    /// gives a connection without a busy timeout one of five seconds. If `body` swallows an error
    /// that has cost the transaction, or a database error from `enqueue`, this rolls back and fails.
    fn transaction<C, T, E>(
        &self,
        connection: &mut C,
        body: impl FnOnce(&mut Tx<'_, C::Connection>) -> Result<T, E>,
    ) -> Result<T, E>
    where
        C: AsConnection<Connection: BlockingDriver>,
        E: From<diesel::result::Error>;
}

impl OutboxExt for Outbox {
    fn transaction<C, T, E>(
        &self,
        connection: &mut C,
        body: impl FnOnce(&mut Tx<'_, C::Connection>) -> Result<T, E>,
    ) -> Result<T, E>
    where
        C: AsConnection<Connection: BlockingDriver>,
        E: From<diesel::result::Error>,
    {
        connection.as_connection().write(|connection| {
            let mut tx = Tx(Writer::new(self, connection));
            let value = body(&mut tx)?;
            block_on(tx.0.check_before_commit())?;
            Ok(value)
        })
    }
}

/// An open transaction on the connection `C`. Only [`OutboxExt::transaction`] makes one.
pub struct Tx<'a, C>(Writer<'a, C>);

impl<C: BlockingDriver> Tx<'_, C> {
    /// The connection, for the business write.
    pub fn conn(&mut self) -> &mut C {
        self.0.connection()
    }

    /// Writes an event, and returns its id.
    ///
    /// Update or lock the aggregate's row first: that lock is what orders its events.
    pub fn enqueue(&mut self, event: impl IntoMessage) -> Result<EventId, Error> {
        Ok(self.enqueue_all([event])?.swap_remove(0))
    }

    /// Writes many events, in order and with few statements, and returns their ids. If one of them
    /// is invalid, none is written.
    pub fn enqueue_all(
        &mut self,
        events: impl IntoIterator<Item: IntoMessage>,
    ) -> Result<Vec<EventId>, Error> {
        block_on(self.0.enqueue_all(events))
    }
}
