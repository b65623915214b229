use std::{fmt, ops::Deref};

use crate::Timestamp;
use crate::limits::{MAX_HEADER_BYTES, MAX_NAME_CHARS, MAX_PAYLOAD_BYTES};

/// An event's identity. It is the same on every attempt to deliver the event.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventId(String);

impl EventId {
    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Deref for EventId {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl From<String> for EventId {
    fn from(id: String) -> Self {
        Self(id)
    }
}

impl From<&str> for EventId {
    fn from(id: &str) -> Self {
        Self(id.to_owned())
    }
}

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// An event's body. The relay never parses it, and `Debug` shows only its size.
#[derive(Clone, Default, PartialEq, Eq)]
pub enum Payload {
    /// No body at all.
    #[default]
    None,
    /// JSON text, kept byte for byte.
    Json(String),
    /// Any other encoding.
    Bytes(Vec<u8>),
}

impl Payload {
    /// The body as it goes on the wire.
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::None => &[],
            Self::Json(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes>", self.as_bytes().len())
    }
}

/// An event as it is stored: one row of the outbox.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Envelope {
    /// What consumers deduplicate by.
    pub id: EventId,
    /// The kind of thing the event is about, such as `order`.
    pub aggregate_type: String,
    /// Which one. Events are ordered within one aggregate type and id.
    pub aggregate_id: String,
    /// What happened, such as `order.paid`.
    pub event_type: String,
    /// The body.
    pub payload: Payload,
    /// The body's media type, if it is not the default for its kind.
    pub content_type: Option<String>,
    /// The version of the body's schema.
    pub schema_version: Option<i32>,
    /// The aggregate's version after this event.
    pub aggregate_version: Option<i64>,
    /// The conversation this event belongs to.
    pub correlation_id: Option<String>,
    /// The event or command that caused this one.
    pub causation_id: Option<String>,
    /// The writer's own headers, such as `traceparent`.
    pub headers: Vec<(String, String)>,
    /// Where to publish, in place of the relay's template.
    pub destination: Option<String>,
    /// The partitioning key, in place of the aggregate id.
    pub key: Option<String>,
    /// When the event was written, by the database's clock.
    pub created_at: Timestamp,
}

/// The CloudEvents attributes that the envelope fills.
const ATTRIBUTES: [&str; 12] = [
    "specversion",
    "id",
    "source",
    "type",
    "time",
    "subject",
    "datacontenttype",
    "aggregatetype",
    "aggregateversion",
    "schemaversion",
    "correlationid",
    "causationid",
];

impl Envelope {
    /// Checks the event against the [limits](crate::limits), and that no header overrides the
    /// envelope.
    pub fn validate(&self) -> Result<(), InvalidEvent> {
        for (field, value) in [
            ("event_id", Some(self.id.as_str())),
            ("aggregate_type", Some(self.aggregate_type.as_str())),
            ("aggregate_id", Some(self.aggregate_id.as_str())),
            ("event_type", Some(self.event_type.as_str())),
            ("content_type", self.content_type.as_deref()),
            ("correlation_id", self.correlation_id.as_deref()),
            ("causation_id", self.causation_id.as_deref()),
            ("destination", self.destination.as_deref()),
            ("message_key", self.key.as_deref()),
        ] {
            value.map_or(Ok(()), |value| validate_name(field, value))?;
        }
        if self.id.is_empty() {
            return Err(InvalidEvent::empty("event_id"));
        }
        if self.aggregate_type.is_empty() {
            return Err(InvalidEvent::empty("aggregate_type"));
        }
        if self.aggregate_id.is_empty() {
            return Err(InvalidEvent::empty("aggregate_id"));
        }
        if self.event_type.is_empty() {
            return Err(InvalidEvent::empty("event_type"));
        }
        if self.payload.as_bytes().len() > MAX_PAYLOAD_BYTES {
            return Err(InvalidEvent::too_large(self.payload.as_bytes().len()));
        }
        self.validate_headers()
    }

    fn validate_headers(&self) -> Result<(), InvalidEvent> {
        let bytes: usize = self.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        if bytes > MAX_HEADER_BYTES {
            return Err(InvalidEvent::new(format!(
                "the headers take {bytes} bytes and the limit is {MAX_HEADER_BYTES}; move data to the payload"
            )));
        }
        match self.headers.iter().find(|(name, _)| overrides_envelope(name)) {
            Some((name, _)) => Err(InvalidEvent::new(format!(
                "the header {name:?} would override the envelope; set the event's own field instead"
            ))),
            None => Ok(()),
        }
    }
}

fn validate_name(field: &str, value: &str) -> Result<(), InvalidEvent> {
    if value.len() > MAX_NAME_CHARS && value.chars().count() > MAX_NAME_CHARS {
        return Err(InvalidEvent::new(format!(
            "{field} is longer than {MAX_NAME_CHARS} characters; shorten or hash it"
        )));
    }
    if value.contains('\0') {
        return Err(InvalidEvent::new(format!("{field} contains a NUL character; remove it")));
    }
    Ok(())
}

fn overrides_envelope(header: &str) -> bool {
    let header = header.trim().to_ascii_lowercase();
    let attribute = header.strip_prefix("ce-").or(header.strip_prefix("ce_"));
    header == "content-type" || attribute.is_some_and(|name| ATTRIBUTES.contains(&name))
}

/// Why an event cannot be stored or sent, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidEvent(String);

impl InvalidEvent {
    /// An error with this explanation, which must not quote the payload.
    pub fn new(why: impl Into<String>) -> Self {
        Self(why.into())
    }

    /// A payload of `bytes` is over [`MAX_PAYLOAD_BYTES`].
    pub fn too_large(bytes: usize) -> Self {
        Self(format!(
            "the payload takes {bytes} bytes and the limit is {MAX_PAYLOAD_BYTES}; store it elsewhere and send a reference"
        ))
    }

    fn empty(field: &str) -> Self {
        Self(format!("{field} is empty; give it a value"))
    }
}

impl fmt::Display for InvalidEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for InvalidEvent {}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(change: impl FnOnce(&mut Envelope)) -> Option<String> {
        let mut envelope = Envelope {
            id: "e1".into(),
            aggregate_type: "order".into(),
            aggregate_id: "42".into(),
            event_type: "paid".into(),
            ..Envelope::default()
        };
        change(&mut envelope);
        envelope.validate().err().map(|error| error.to_string())
    }

    #[test]
    fn names_are_measured_in_characters() {
        assert_eq!(problem(|e| e.aggregate_id = "é".repeat(255)), None);
        let error = problem(|e| e.aggregate_id = "é".repeat(256)).unwrap();
        assert!(error.starts_with("aggregate_id is longer than 255"), "{error}");
    }

    #[test]
    fn an_empty_id_is_refused_because_consumers_would_take_it_for_a_repeat() {
        assert!(problem(|e| e.id = "".into()).unwrap().starts_with("event_id is empty"));
    }

    #[test]
    fn a_header_may_extend_the_envelope_but_not_override_it() {
        let with = |name: &str| problem(|e| e.headers.push((name.into(), "x".into())));
        for name in ["ce-id", "CE_Source", "Content-Type", "ce-aggregateversion"] {
            assert!(with(name).unwrap().contains("would override"), "{name}");
        }
        for name in ["ce-tenant", "traceparent", "id"] {
            assert_eq!(with(name), None);
        }
    }

    #[test]
    fn debug_output_hides_the_payload() {
        assert_eq!(format!("{:?}", Payload::Json("\"secret\"".into())), "<8 bytes>");
    }
}
