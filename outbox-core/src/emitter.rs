use std::error::Error;
use std::fmt;

use crate::{EventId, IntoMessage};

/// An open transaction in which code can write and enqueue, without knowing who opened it.
///
/// A handler's `Context` is one, and gives each event its cause and correlation id. In a request,
/// `Outbox::within` makes one of a sqlx transaction, and diesel-async's `AsyncTx` is one.
pub trait Emitter: Send {
    /// The driver's connection.
    type Connection;

    /// The connection, inside the transaction.
    fn conn(&mut self) -> &mut Self::Connection;

    /// Enqueues an event in the transaction, and returns its id.
    fn emit(
        &mut self,
        event: impl IntoMessage + Send,
    ) -> impl Future<Output = Result<EventId, EmitError>> + Send;
}

/// Why an [`Emitter`] did not enqueue an event. Return it, so that the transaction rolls back.
#[derive(Debug)]
pub struct EmitError(Box<dyn Error + Send + Sync>);

impl EmitError {
    /// Wraps the emitter's own error.
    pub fn new(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self(cause.into())
    }

    /// The emitter's own error, to downcast.
    pub fn into_inner(self) -> Box<dyn Error + Send + Sync> {
        self.0
    }
}

impl fmt::Display for EmitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Error for EmitError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.source()
    }
}
