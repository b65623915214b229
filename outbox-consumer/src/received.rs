use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use outbox_core::Incoming;
use outbox_core::inbox::Tries;

use crate::Metadata;
use crate::delivery::Delivery;
use crate::metadata::version;

/// What is known of a message that is being handled, besides its event. It is cheap to clone.
#[derive(Clone)]
pub struct Received {
    pub(crate) delivery: Arc<Delivery>,
    pub(crate) tries: Tries,
    pub(crate) gap: Option<RangeInclusive<i64>>,
}

impl Received {
    /// The event's id, which is the same in every copy. It suits an idempotency key.
    pub fn id(&self) -> &str {
        // A message with no id never reaches a handler.
        self.metadata().id.as_deref().unwrap_or_default()
    }

    /// The aggregate's version after this event, if the message has one that is a whole number.
    pub fn aggregate_version(&self) -> Option<i64> {
        version("aggregate version", self.metadata().aggregate_version.as_deref()).ok().flatten()
    }

    /// Which try this is, from 1. It counts the message's own failures of any kind, and starts over
    /// when an operator retries the message, or a restart finds it still with the broker.
    pub fn attempt(&self) -> u32 {
        self.tries.failures.saturating_add(1)
    }

    /// The message as it arrived.
    pub fn message(&self) -> &Incoming {
        &self.delivery.message
    }

    /// Its id, type and aggregate.
    pub fn metadata(&self) -> &Metadata {
        &self.delivery.metadata
    }

    /// With the version guard on, the aggregate's versions that were skipped just before this one.
    pub fn gap(&self) -> Option<RangeInclusive<i64>> {
        self.gap.clone()
    }
}

impl fmt::Debug for Received {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Received").field("metadata", self.metadata()).finish_non_exhaustive()
    }
}
