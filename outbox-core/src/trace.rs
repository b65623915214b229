//! Carrying a W3C trace context in an event's headers, from the request to the consumer.

use std::collections::HashMap;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::Message;

/// Gives `message` the current trace context, unless it has one.
pub fn with_current_context(message: Message) -> Message {
    if message.envelope().headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("traceparent")) {
        return message;
    }
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject(&mut headers);
    let headers = headers.into_iter().filter(|(_, value)| !value.is_empty());
    headers.fold(message, |message, (name, value)| message.header(name, value))
}

/// Makes a new `span` a child of the trace context that `header` finds, if it finds a valid one.
pub fn continue_in<'a>(span: &tracing::Span, header: impl Fn(&str) -> Option<&'a str>) {
    let found = |name: &str| Some((name.to_owned(), header(name)?.to_owned()));
    let headers: HashMap<_, _> =
        ["traceparent", "tracestate"].into_iter().filter_map(found).collect();
    // It fails only where there is no OpenTelemetry layer, and so nothing to continue.
    let _ = span.set_parent(TraceContextPropagator::new().extract(&headers));
}
