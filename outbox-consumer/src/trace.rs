//! The span around a handling, in the producer's trace.

use std::sync::Arc;

use outbox_core::Incoming;
use outbox_core::consumer::Job;
use tracing::Span;

use crate::delivery::Delivery;

/// The W3C trace context allows no more in one header.
const LONGEST_TRACE_HEADER: usize = 512;

pub(crate) fn job_span(consumer: &str, job: &Job<Arc<Delivery>>) -> Span {
    match job {
        Job::Apply(batch) => match &batch[..] {
            [(delivery, _)] => handling_span(consumer, delivery),
            _ => tracing::info_span!("outbox.handle_batch", consumer, messages = batch.len()),
        },
        Job::Park(delivery, _) => {
            let (event_id, aggregate) = (&delivery.metadata.id, &delivery.aggregate.0);
            tracing::info_span!("outbox.park", consumer, aggregate, event_id)
        }
        Job::Defer(aggregate, number, _) => {
            tracing::info_span!("outbox.park", consumer, aggregate = aggregate.0, number)
        }
        // Its message gets a span once it has been read.
        Job::Resume(_) => Span::none(),
    }
}

pub(crate) fn handling_span(consumer: &str, delivery: &Delivery) -> Span {
    let (message, metadata) = (delivery.event(), &delivery.metadata);
    #[cfg(feature = "otel")]
    if let Some(span) = process_span(consumer, message, metadata) {
        return span;
    }
    tracing::info_span!(
        "outbox.handle",
        consumer,
        source = metadata.source,
        event_id = metadata.id,
        event_type = metadata.event_type,
        aggregate_id = metadata.aggregate_id,
        traceparent = trace_header(message, "traceparent"),
    )
}

/// A malformed one is ignored: passed on, it could make a broker refuse the follow-up event.
pub(crate) fn trace_header<'a>(message: &'a Incoming, name: &str) -> Option<&'a str> {
    let value = message.header(name).or_else(|| message.attribute(name))?;
    let is_printable = value.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    (is_printable && value.len() <= LONGEST_TRACE_HEADER).then_some(value)
}

/// `None` if the message carries no trace.
#[cfg(feature = "otel")]
fn process_span(consumer: &str, message: &Incoming, metadata: &crate::Metadata) -> Option<Span> {
    trace_header(message, "traceparent")?;
    let span = tracing::info_span!(
        parent: None,
        "outbox.handle",
        otel.name = format!("process {}", message.destination),
        otel.kind = "consumer",
        messaging.system = tracing::field::Empty,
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
