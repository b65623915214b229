use std::fmt;
use std::ops::RangeInclusive;

use async_trait::async_trait;
use outbox_core::inbox::InboxTransaction;
use outbox_core::limits::MAX_NAME_CHARS;
use outbox_core::{EventId, Incoming, IntoMessage, InvalidEvent, Message};

use crate::trace::trace_header;
use crate::{Failure, Metadata};

/// A handler's view of its message and its transaction, on a driver's connection `C`.
pub struct Context<'a, C> {
    pub(crate) work: &'a mut dyn Work<C>,
    pub(crate) message: &'a Incoming,
    pub(crate) metadata: &'a Metadata,
    pub(crate) gap: Option<RangeInclusive<i64>>,
    /// A follow-up event that was lost fails the attempt, even if the handler ignores it.
    pub(crate) failed_emit: Option<Failure>,
}

impl<'a, C> Context<'a, C> {
    /// The connection, inside the transaction that holds the marker. Nested transactions are
    /// savepoints. Do not send `COMMIT`, or on MySQL any DDL, which commits too.
    pub fn conn(&mut self) -> &mut C {
        self.work.connection()
    }

    /// The message as it arrived.
    pub fn message(&self) -> &'a Incoming {
        self.message
    }

    /// Its id, type and aggregate.
    pub fn metadata(&self) -> &'a Metadata {
        self.metadata
    }

    /// With the version guard on, the aggregate's versions that were skipped just before this one.
    pub fn gap(&self) -> Option<RangeInclusive<i64>> {
        self.gap.clone()
    }

    /// Enqueues a follow-up event in this transaction. Unless it sets its own, it gets this event
    /// as its cause, and this event's correlation id and trace.
    pub fn emit<M: IntoMessage>(
        &mut self,
        event: M,
    ) -> impl Future<Output = Result<EventId, Failure>> + Send + use<'_, 'a, C, M> {
        let message = event.into_message();
        #[cfg(feature = "otel")]
        let message = message.map(outbox_core::trace::with_current_context);
        let message = message.map(|message| self.inherit(message));
        async move {
            let emitted = match message {
                Ok(message) => self.work.emit(message).await,
                Err(invalid) => Err(<Failure as From<InvalidEvent>>::from(invalid)),
            };
            emitted.inspect_err(|failure| self.failed_emit = Some(failure.clone()))
        }
    }

    fn inherit(&self, mut message: Message) -> Message {
        // A foreign id that the outbox cannot store is left out, because a shortened one would lie.
        let storable = |id: &&str| id.chars().count() <= MAX_NAME_CHARS && !id.contains('\0');
        let cause = self.metadata.id.as_deref().filter(storable);
        let correlation = self.metadata.correlation_id.as_deref().filter(storable).or(cause);
        if let (None, Some(id)) = (&message.envelope().causation_id, cause) {
            message = message.causation_id(id);
        }
        if let (None, Some(id)) = (&message.envelope().correlation_id, correlation) {
            message = message.correlation_id(id);
        }
        let own = &message.envelope().headers;
        if !own.iter().any(|(name, _)| name.eq_ignore_ascii_case("traceparent")) {
            for name in ["traceparent", "tracestate"] {
                if let Some(value) = trace_header(self.message, name) {
                    message = message.header(name, value);
                }
            }
        }
        message
    }
}

impl<C> fmt::Debug for Context<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("metadata", self.metadata).finish_non_exhaustive()
    }
}

/// The part of a transaction that a handler may use, which leaves out committing it.
#[async_trait]
pub(crate) trait Work<C>: Send {
    fn connection(&mut self) -> &mut C;

    async fn emit(&mut self, message: Message) -> Result<EventId, Failure>;
}

#[async_trait]
impl<T: InboxTransaction<Outbox: Sync>> Work<T::Connection> for (&mut T, Option<&T::Outbox>) {
    fn connection(&mut self) -> &mut T::Connection {
        self.0.connection()
    }

    async fn emit(&mut self, message: Message) -> Result<EventId, Failure> {
        let outbox = self.1.ok_or_else(|| {
            Failure::permanent(
                "the handler emits an event; give its consumer an outbox with `emit_to`",
            )
        })?;
        self.0.emit(outbox, message).await.map_err(Failure::of_step)
    }
}
