use std::borrow::Cow;
use std::sync::Arc;

use super::cloud_events;
use super::format::Format;
use crate::envelope::Envelope;
use crate::store::RowId;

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
    pub(super) format: &'static Format,
}

impl Outgoing {
    /// An event in the default format, CloudEvents.
    pub fn new(source: Arc<str>, row: RowId, destination: String, envelope: Envelope) -> Self {
        Self { source, row, destination, envelope, format: &cloud_events::FORMAT }
    }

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
        (self.format.content_type)(&self.envelope)
    }

    /// The CloudEvents attributes, by name, without the broker's prefix. Other formats have none.
    pub fn attributes(&self) -> impl Iterator<Item = (&'static str, Cow<'_, str>)> {
        self.format.attributes.iter().filter_map(|(name, read)| {
            let value = read(&self.envelope, &self.source)?;
            // CloudEvents forbids empty attributes.
            (!value.is_empty()).then_some((*name, value))
        })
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
