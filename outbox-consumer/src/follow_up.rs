//! What an event that a handler emits takes from its cause.

use std::collections::HashMap;

use outbox_core::limits::MAX_NAME_CHARS;
use outbox_core::{EventId, Message};
use sha2::{Digest, Sha256};

use crate::Received;
use crate::trace::trace_header;

/// The follow-up events of one run of a handler.
pub(crate) struct FollowUps<'a> {
    /// See [`Consumer::emit_as`](crate::Consumer::emit_as).
    emitter: &'a str,
    /// How many ids have been derived for each cause, type and aggregate, by their digest.
    ordinals: HashMap<[u8; 32], u64>,
}

impl<'a> FollowUps<'a> {
    pub fn new(emitter: &'a str) -> Self {
        Self { emitter, ordinals: HashMap::new() }
    }

    /// Fills in the id, cause, correlation id and trace that `message` has not set itself.
    pub fn complete(&mut self, cause: &Received, message: Message) -> (EventId, Message) {
        let id = message.explicit_id().cloned().unwrap_or_else(|| self.derive_id(cause, &message));
        (id.clone(), inherit(cause, message.id(id)))
    }

    /// A UUID that is the same whenever the cause is handled again. Guards downstream rely on that
    /// across releases, so the recipe must never change.
    fn derive_id(&mut self, cause: &Received, message: &Message) -> EventId {
        let envelope = message.envelope();
        let mut hasher = Sha256::new();
        for part in [
            self.emitter,
            &cause.metadata().source,
            cause.id(),
            &envelope.event_type,
            &envelope.aggregate_type,
            &envelope.aggregate_id,
        ] {
            // Without the lengths, ("ab", "c") and ("a", "bc") would give one id.
            hasher.update((part.len() as u64).to_be_bytes());
            hasher.update(part);
        }
        let ordinal = self.ordinals.entry(hasher.clone().finalize().into()).or_default();
        hasher.update(ordinal.to_be_bytes());
        *ordinal += 1;
        let digest = hasher.finalize();
        let uuid = uuid::Builder::from_custom_bytes(std::array::from_fn(|index| digest[index]));
        uuid.into_uuid().to_string().into()
    }
}

fn inherit(cause: &Received, mut message: Message) -> Message {
    // A foreign id that the outbox cannot store is left out, because a shortened one would lie.
    let storable = |id: &&str| id.chars().count() <= MAX_NAME_CHARS && !id.contains('\0');
    let causation = Some(cause.id()).filter(storable);
    let correlation = cause.metadata().correlation_id.as_deref().filter(storable).or(causation);
    if let (None, Some(id)) = (&message.envelope().causation_id, causation) {
        message = message.causation_id(id);
    }
    if let (None, Some(id)) = (&message.envelope().correlation_id, correlation) {
        message = message.correlation_id(id);
    }
    let own = &message.envelope().headers;
    if !own.iter().any(|(name, _)| name.eq_ignore_ascii_case("traceparent")) {
        for name in ["traceparent", "tracestate"] {
            if let Some(value) = trace_header(cause.delivery.event(), name) {
                message = message.header(name, value);
            }
        }
    }
    message
}
