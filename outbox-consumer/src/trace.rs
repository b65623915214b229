//! The span around a handling, in the producer's trace.

use outbox_core::Incoming;
use tracing::{Span, field};

use crate::Metadata;
use crate::context::trace_header;

/// `None` if the message carries no trace.
pub(crate) fn process_span(
    consumer: &str,
    message: &Incoming,
    metadata: &Metadata,
) -> Option<Span> {
    trace_header(message, "traceparent")?;
    let span = tracing::info_span!(
        parent: None,
        "outbox.handle",
        otel.name = format!("process {}", message.destination),
        otel.kind = "consumer",
        messaging.system = field::Empty,
        messaging.operation.name = "process",
        "messaging.operation.type" = "process",
        messaging.consumer.group.name = consumer,
        messaging.destination.name = message.destination,
        messaging.message.id = metadata.id,
        event_type = metadata.event_type,
        aggregate_id = metadata.aggregate_id,
    );
    outbox_core::trace::continue_in(&span, |name| trace_header(message, name));
    Some(span)
}
