//! The spans around publishes.

use std::collections::HashMap;

use outbox_core::run::Ticket;
use outbox_core::{Broker, Outcome, Outgoing};
use tracing::{Span, field};

use crate::metrics::failure_class;

/// The spans of the messages in flight.
#[derive(Default)]
pub(crate) struct Spans(HashMap<Ticket, Vec<Span>>);

impl Spans {
    pub fn open<B: Broker>(&mut self, ticket: Ticket, message: &Outgoing) {
        if cfg!(feature = "otel")
            && let Some(span) = publish_span::<B>(message)
        {
            self.0.entry(ticket).or_default().push(span);
        }
    }

    pub fn close(&mut self, ticket: Ticket, outcome: Option<&Outcome>) {
        if self.0.is_empty() {
            return;
        }
        for span in self.0.remove(&ticket).unwrap_or_default() {
            if let Some(class) = outcome.map_or(Some("unknown"), failure_class) {
                span.record("otel.status_code", "error").record("error.type", class);
            }
        }
    }
}

/// A span in the writer's trace. An event with no trace gets none: a backlog would flood the
/// collector with traces of one span each.
fn publish_span<B: Broker>(message: &Outgoing) -> Option<Span> {
    let header = |wanted: &str| {
        let mut headers = message.envelope.headers.iter();
        headers.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.as_str())
    };
    header("traceparent")?;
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
    #[cfg(feature = "otel")]
    outbox_core::trace::continue_in(&span, header);
    Some(span)
}
