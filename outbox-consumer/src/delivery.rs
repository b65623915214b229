use outbox_core::Incoming;
use outbox_core::inbox::AggregateKey;

use crate::metadata::Metadata;

/// A message, with the id, type and aggregate that were read from it.
pub(crate) struct Delivery {
    pub message: Incoming,
    pub metadata: Metadata,
    pub aggregate: AggregateKey,
}
