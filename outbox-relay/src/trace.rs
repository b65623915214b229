//! The span around a publish.

use outbox_core::{Broker, Outcome, Outgoing};
use tracing::{Span, field};

/// A span in the writer's trace. An event with no trace gets none: a backlog would flood the
/// collector with traces of one span each.
pub(crate) fn publish_span<B: Broker>(message: &Outgoing) -> Span {
    let header = |wanted: &str| {
        let mut headers = message.envelope.headers.iter();
        headers.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.as_str())
    };
    if header("traceparent").is_none() {
        return Span::none();
    }
    let span = tracing::info_span!(
        parent: None,
        "outbox.publish",
        otel.name = format!("send {}", message.destination),
        otel.kind = "producer",
        otel.status_code = field::Empty,
        "error.type" = field::Empty,
        messaging.system = B::SYSTEM,
        messaging.operation.name = "send",
        "messaging.operation.type" = "send",
        messaging.destination.name = message.destination,
        messaging.message.id = message.envelope.id.as_str(),
        messaging.message.conversation_id = message.envelope.correlation_id,
    );
    outbox_core::trace::continue_in(&span, header);
    span
}

pub(crate) fn record(span: &Span, outcome: &Outcome) {
    if let Some(class) = crate::metrics::failure_class(outcome) {
        span.record("otel.status_code", "error").record("error.type", class);
    }
}
