use std::fmt;
use std::ops::RangeInclusive;

use async_trait::async_trait;
use outbox_core::inbox::InboxTransaction;
use outbox_core::{EmitError, Emitter, EventId, Incoming, IntoMessage, InvalidEvent, Message};

use crate::follow_up::FollowUps;
use crate::{Failure, Metadata, Received};

/// A handler's view of its message and its transaction, on a driver's connection `C`.
pub struct Context<'a, C> {
    pub(crate) scope: Scope<'a, C>,
    pub(crate) received: &'a Received,
}

/// What one run of any handler has to work with.
pub(crate) struct Scope<'a, C> {
    pub work: &'a mut dyn Work<C>,
    pub follow_ups: FollowUps<'a>,
    pub failed_emit: Option<Failure>,
}

impl<C> Scope<'_, C> {
    /// A follow-up event that was lost fails the attempt, even if the handler ignores it.
    pub fn conclude(&mut self, handled: Result<(), Failure>) -> Result<(), Failure> {
        self.failed_emit.take().map_or(handled, Err)
    }
}

impl<'a, C> Context<'a, C> {
    /// The connection, inside the transaction that holds the marker. Nested transactions are
    /// savepoints. Do not send `COMMIT`, or on MySQL any DDL, which commits too.
    pub fn conn(&mut self) -> &mut C {
        self.scope.work.connection()
    }

    /// The event's id, which is the same in every copy. It suits an idempotency key.
    pub fn id(&self) -> &'a str {
        self.received.id()
    }

    /// The aggregate's version after this event, if the message has one that is a whole number.
    pub fn aggregate_version(&self) -> Option<i64> {
        self.received.aggregate_version()
    }

    /// Which try this is, from 1. See [`Received::attempt`].
    pub fn attempt(&self) -> u32 {
        self.received.attempt()
    }

    /// The message as it arrived.
    pub fn message(&self) -> &'a Incoming {
        self.received.message()
    }

    /// Its id, type and aggregate.
    pub fn metadata(&self) -> &'a Metadata {
        self.received.metadata()
    }

    /// With the version guard on, the aggregate's versions that were skipped just before this one.
    pub fn gap(&self) -> Option<RangeInclusive<i64>> {
        self.received.gap()
    }

    /// Enqueues a follow-up event in this transaction. Unless it sets its own, it gets this event
    /// as its cause, this event's correlation id and trace, and an id that is the same whenever
    /// this event is handled again: see [`Consumer::emit_as`](crate::Consumer::emit_as).
    pub fn emit<M: IntoMessage>(
        &mut self,
        event: M,
    ) -> impl Future<Output = Result<EventId, Failure>> + Send + use<'_, 'a, C, M> {
        let message = event.into_message();
        #[cfg(feature = "otel")]
        let message = message.map(outbox_core::trace::with_current_context);
        let Self { scope, received } = self;
        let completed = message.map(|message| scope.follow_ups.complete(received, message));
        async move {
            let emitted = match completed {
                Ok((id, message)) => scope.work.emit(vec![message]).await.map(|()| id),
                Err(invalid) => Err(<Failure as From<InvalidEvent>>::from(invalid)),
            };
            emitted.inspect_err(|failure| scope.failed_emit = Some(failure.clone()))
        }
    }
}

impl<C> Emitter for Context<'_, C> {
    type Connection = C;

    fn conn(&mut self) -> &mut C {
        Context::conn(self)
    }

    async fn emit(&mut self, event: impl IntoMessage + Send) -> Result<EventId, EmitError> {
        Context::emit(self, event).await.map_err(|failure| EmitError::new(failure.0.why))
    }
}

impl<C> fmt::Debug for Context<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("metadata", self.metadata()).finish_non_exhaustive()
    }
}

/// The part of a transaction that a handler may use, which leaves out committing it.
#[async_trait]
pub(crate) trait Work<C>: Send {
    fn connection(&mut self) -> &mut C;

    async fn emit(&mut self, messages: Vec<Message>) -> Result<(), Failure>;
}

#[async_trait]
impl<T: InboxTransaction<Outbox: Sync>> Work<T::Connection> for (&mut T, Option<&T::Outbox>) {
    fn connection(&mut self) -> &mut T::Connection {
        self.0.connection()
    }

    async fn emit(&mut self, messages: Vec<Message>) -> Result<(), Failure> {
        let outbox = self.1.ok_or_else(|| {
            Failure::permanent(
                "the handler emits an event; give its consumer an outbox with `emit_to`",
            )
        })?;
        self.0.emit(outbox, messages).await.map_err(Failure::of_step)
    }
}
