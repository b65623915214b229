use std::fmt;
use std::marker::PhantomData;
use std::ops::DerefMut;

use outbox_core::{EmitError, Emitter, EventId, IntoMessage};

use crate::Outbox;
use crate::driver::Transaction;

/// An outbox and the caller's transaction, as an [`Emitter`]. See [`Outbox::within`].
pub struct Within<'a, Driver, T> {
    outbox: &'a Outbox,
    transaction: &'a mut T,
    correlation_id: Option<String>,
    causation_id: Option<String>,
    driver: PhantomData<fn() -> Driver>,
}

impl<'a, Driver, T> Within<'a, Driver, T> {
    pub(crate) fn new(outbox: &'a Outbox, transaction: &'a mut T) -> Self {
        Self { outbox, transaction, correlation_id: None, causation_id: None, driver: PhantomData }
    }

    /// Gives this correlation id, such as the request's, to each event that sets none.
    #[must_use]
    pub fn correlation_id(self, id: impl Into<String>) -> Self {
        Self { correlation_id: Some(id.into()), ..self }
    }

    /// Gives this cause, such as the command's id, to each event that sets none.
    #[must_use]
    pub fn causation_id(self, id: impl Into<String>) -> Self {
        Self { causation_id: Some(id.into()), ..self }
    }
}

impl<Driver, T> Emitter for Within<'_, Driver, T>
where
    T: Transaction<Driver> + DerefMut<Target: Sized> + Send,
{
    type Connection = T::Target;

    fn conn(&mut self) -> &mut T::Target {
        self.transaction
    }

    async fn emit(&mut self, event: impl IntoMessage + Send) -> Result<EventId, EmitError> {
        let mut message = event.into_message().map_err(EmitError::new)?;
        if let (None, Some(id)) = (&message.envelope().correlation_id, &self.correlation_id) {
            message = message.correlation_id(id);
        }
        if let (None, Some(id)) = (&message.envelope().causation_id, &self.causation_id) {
            message = message.causation_id(id);
        }
        self.outbox.enqueue(self.transaction, message).await.map_err(EmitError::new)
    }
}

impl<Driver, T> fmt::Debug for Within<'_, Driver, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Within").field("outbox", self.outbox).finish_non_exhaustive()
    }
}
