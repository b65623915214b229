use std::borrow::Cow;
use std::sync::Arc;

use crate::store::RowId;
use crate::{Envelope, Payload};

/// An event on its way to a broker. Its methods say what goes on the wire.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outgoing {
    /// The outbox it comes from: the CloudEvents `source`.
    pub source: Arc<str>,
    /// Its row. A resend has the same one; a replay has a new one.
    pub row: RowId,
    /// The topic, subject or routing key.
    pub destination: String,
    /// The event.
    pub envelope: Envelope,
    /// Whether it goes without attributes and content type, as in Debezium's format.
    pub bare: bool,
}

impl Outgoing {
    /// The body: the payload, unchanged.
    pub fn body(&self) -> &[u8] {
        self.envelope.payload.as_bytes()
    }

    /// The partitioning key.
    pub fn key(&self) -> &str {
        self.envelope.key.as_deref().unwrap_or(&self.envelope.aggregate_id)
    }

    /// The body's media type.
    pub fn content_type(&self) -> Option<&str> {
        if self.bare {
            return None;
        }
        self.envelope.content_type.as_deref().or(match self.envelope.payload {
            Payload::None => None,
            Payload::Json(_) => Some("application/json"),
            Payload::Bytes(_) => Some("application/octet-stream"),
        })
    }

    /// The CloudEvents attributes, by name, without the broker's prefix.
    pub fn attributes(&self) -> impl Iterator<Item = (&'static str, Cow<'_, str>)> {
        let event = &self.envelope;
        [
            ("specversion", Some("1.0".into())),
            ("id", Some(event.id.as_str().into())),
            ("source", Some(Cow::Borrowed(&*self.source))),
            ("type", Some(event.event_type.as_str().into())),
            ("time", Some(event.created_at.to_string().into())),
            ("subject", Some(event.aggregate_id.as_str().into())),
            ("aggregatetype", Some(event.aggregate_type.as_str().into())),
            ("aggregateversion", event.aggregate_version.map(|v| v.to_string().into())),
            ("schemaversion", event.schema_version.map(|v| v.to_string().into())),
            ("correlationid", event.correlation_id.as_deref().map(Cow::from)),
            ("causationid", event.causation_id.as_deref().map(Cow::from)),
        ]
        .into_iter()
        .take(if self.bare { 0 } else { usize::MAX })
        // CloudEvents forbids empty attributes.
        .filter_map(|(name, value)| Some((name, value.filter(|value| !value.is_empty())?)))
    }

    /// The writer's own headers, which travel under their own names.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.envelope.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// A key for brokers that drop repeats: the same for a resend, but not for a replay.
    pub fn deduplication_key(&self) -> String {
        format!("{}/{}/{}", self.source, self.row, self.envelope.id)
    }
}
