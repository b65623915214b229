use outbox_core::Incoming;
use outbox_core::inbox::{AggregateKey, Claim};

use crate::Failure;
use crate::metadata::Metadata;
use crate::structured::Unwrapped;

/// A message, with the id, type and aggregate that were read from it.
pub(crate) struct Delivery {
    pub message: Incoming,
    /// If it is a CloudEvent in structured mode, the event in its body.
    pub unwrapped: Option<Unwrapped>,
    pub metadata: Metadata,
    pub aggregate: AggregateKey,
}

impl Delivery {
    /// The message with its attributes beside its data, whichever mode it came in.
    pub fn event(&self) -> &Incoming {
        self.unwrapped.as_ref().map_or(&self.message, |unwrapped| &unwrapped.event)
    }

    /// Fails if the message has no id, or is damaged.
    pub fn claim(&self) -> Result<Claim<'_>, Failure> {
        if let Some(Unwrapped { defect: Some(failure), .. }) = &self.unwrapped {
            return Err(failure.clone());
        }
        let (key, stored_at) = (self.metadata.key()?, self.message.stored_at);
        Ok(Claim { key, stored_at, aggregate: &self.aggregate })
    }

    /// The memory that it takes, roughly.
    pub fn bytes(&self) -> usize {
        size(&self.message) + self.unwrapped.as_ref().map_or(0, |unwrapped| size(&unwrapped.event))
    }
}

fn size(message: &Incoming) -> usize {
    let pairs = message.attributes.iter().chain(&message.headers);
    let text: usize = pairs.map(|(name, value)| name.len() + value.len()).sum();
    text + message.key.as_ref().map_or(0, String::len) + message.body.as_bytes().len()
}
