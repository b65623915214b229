use outbox_core::Incoming;
use outbox_core::inbox::{Aggregate, Key};

use crate::Failure;

/// What the loop needs to know about a message. It starts from the message's CloudEvents
/// attributes, and [`Consumer::identify`](crate::Consumer::identify) can change any of it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// The event's id. A message with none is parked.
    pub id: Option<String>,
    /// The producer, within which ids are unique. Failing that, the message's destination.
    pub source: String,
    /// It picks the handler. A message with none is parked.
    pub event_type: Option<String>,
    /// The aggregate's type, or nothing.
    pub aggregate_type: String,
    /// The aggregate's id, or failing that the message's key. With neither, it has no order.
    pub aggregate_id: Option<String>,
    /// It picks the decoder. `None` counts as 1.
    pub schema_version: Option<String>,
    /// What the version guard reads.
    pub aggregate_version: Option<String>,
    /// The conversation that the event belongs to.
    pub correlation_id: Option<String>,
}

impl Metadata {
    pub(crate) fn of(message: &Incoming) -> Self {
        let attribute = |name| message.attribute(name).map(str::to_owned);
        Self {
            id: attribute("id"),
            source: attribute("source").unwrap_or_else(|| message.destination.clone()),
            event_type: attribute("type"),
            aggregate_type: attribute("aggregatetype").unwrap_or_default(),
            aggregate_id: attribute("subject").or_else(|| message.key.clone()),
            schema_version: attribute("schemaversion"),
            aggregate_version: attribute("aggregateversion"),
            correlation_id: attribute("correlationid"),
        }
    }

    pub(crate) fn key(&self) -> Result<Key<'_>, Failure> {
        Key::new(&self.source, self.id.as_deref().unwrap_or_default()).map_err(|_| {
            Failure::permanent(
                "the message has no id; tell the consumer where to find it with `identify`",
            )
        })
    }

    /// An event with no aggregate is one of its own.
    pub(crate) fn aggregate(&self) -> Aggregate<'_> {
        let (kind, id) = match self.aggregate_id.as_deref().filter(|id| !id.is_empty()) {
            Some(id) => (self.aggregate_type.as_str(), id),
            None => ("(none)", self.id.as_deref().unwrap_or_default()),
        };
        Aggregate { source: &self.source, kind, id }
    }
}

/// Reads a version attribute.
pub(crate) fn version(name: &str, text: Option<&str>) -> Result<Option<i64>, Failure> {
    text.map(|text| text.trim().parse()).transpose().map_err(|_| {
        Failure::permanent(format!("the {name} is not a whole number; correct it with `identify`"))
    })
}
