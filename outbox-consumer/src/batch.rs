//! Handlers that take many messages in one transaction.

use std::fmt;

use async_trait::async_trait;
use outbox_core::{Event, EventId, IntoMessage, InvalidEvent, Message};

use crate::context::Scope;
use crate::handler::{AnyHandler, AsyncClosure, AsyncHandlerFn};
use crate::{Decoders, Failure, Received};

/// New events, each with what is known of its message. There is at least one, and those of one
/// aggregate are in their order.
pub type Batch<E> = Vec<(Received, E)>;

/// Makes the effects of many events `E` at once, on a driver's connection `C`.
#[async_trait]
pub trait BatchHandler<E, C>: Send + Sync + 'static {
    /// All of the batch commits, or none of it. After a failure its events come again in smaller
    /// batches, and a failure counts only against an event that was alone.
    async fn handle(&self, cx: &mut BatchContext<'_, C>, batch: Batch<E>) -> Result<(), Failure>;
}

/// A batch handler's view of its transaction, on a driver's connection `C`.
pub struct BatchContext<'a, C> {
    scope: Scope<'a, C>,
    emitted: Vec<Message>,
}

impl<C> BatchContext<'_, C> {
    /// The connection, inside the transaction that holds the markers. See
    /// [`Context::conn`](crate::Context::conn).
    pub fn conn(&mut self) -> &mut C {
        self.scope.work.connection()
    }

    /// Like [`Context::emit`](crate::Context::emit), for a follow-up of `cause`. The batch's
    /// follow-ups are written together once the handler has returned, so a nested transaction that
    /// rolls back does not take them back.
    pub fn emit(&mut self, cause: &Received, event: impl IntoMessage) -> Result<EventId, Failure> {
        let message = event
            .into_message()
            .map_err(<Failure as From<InvalidEvent>>::from)
            .inspect_err(|failure| self.scope.failed_emit = Some(failure.clone()))?;
        let (id, message) = self.scope.follow_ups.complete(cause, message);
        self.emitted.push(message);
        Ok(id)
    }
}

impl<C> fmt::Debug for BatchContext<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchContext").finish_non_exhaustive()
    }
}

#[async_trait]
impl<E: Send + 'static, C, F> BatchHandler<E, C> for AsyncClosure<F>
where
    F: for<'a, 'b> AsyncHandlerFn<&'a mut BatchContext<'b, C>, Batch<E>>,
{
    async fn handle(&self, cx: &mut BatchContext<'_, C>, batch: Batch<E>) -> Result<(), Failure> {
        self.0.run(cx, batch).await
    }
}

pub(crate) struct InBatches<E, H>(pub Decoders<E>, pub H);

#[async_trait]
impl<E: Event + Send + 'static, C, H: BatchHandler<E, C>> AnyHandler<C> for InBatches<E, H> {
    fn takes_batches(&self) -> bool {
        true
    }

    async fn run<'a>(&self, scope: Scope<'a, C>, messages: &'a [Received]) -> Result<(), Failure> {
        let Self(decoders, handler) = self;
        let decode = |received: &Received| Ok((received.clone(), decoders.decode(received)?));
        let batch = messages.iter().map(decode).collect::<Result<_, Failure>>()?;
        let mut cx = BatchContext { scope, emitted: Vec::new() };
        let handled = handler.handle(&mut cx, batch).await;
        cx.scope.conclude(handled)?;
        if !cx.emitted.is_empty() {
            cx.scope.work.emit(cx.emitted).await?;
        }
        Ok(())
    }
}
