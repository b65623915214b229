use std::time::{Duration, SystemTime};

use crate::{Envelope, EventId, InvalidEvent, Payload, Timestamp};

/// A type that stands for one kind of event. With `serde::Serialize` it can be enqueued as it is.
///
/// ```
/// struct OrderPaid { order_id: i64 }
///
/// impl outbox_core::Event for OrderPaid {
///     const TYPE: &str = "order.paid";
///     const AGGREGATE: &str = "order";
///     fn aggregate_id(&self) -> String { self.order_id.to_string() }
/// }
/// ```
pub trait Event {
    /// What happened.
    const TYPE: &'static str;
    /// The kind of thing it happened to.
    const AGGREGATE: &'static str;
    /// The version of this type's schema, once it has more than one.
    const SCHEMA_VERSION: Option<i32> = None;
    /// The names that [`TYPE`](Self::TYPE) had before. A consumer gives its handler those events too.
    const FORMER_TYPES: &'static [&'static str] = &[];

    /// Which one it happened to. Events are ordered within one aggregate.
    fn aggregate_id(&self) -> String;

    /// The aggregate's version after this event, which the version guard reads.
    fn aggregate_version(&self) -> Option<i64> {
        None
    }
}

/// When a scheduled event becomes due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    /// At this time.
    At(Timestamp),
    /// This long after it is enqueued, by the database's clock.
    After(Duration),
}

/// An event to enqueue, with its options.
///
/// ```
/// let message = outbox_core::Message::bytes("order", "42", "order.paid", [0x08, 0x2a])
///     .content_type("application/protobuf")
///     .header("tenant", "acme");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "a message does nothing until it is enqueued"]
pub struct Message {
    id: Option<EventId>,
    envelope: Envelope,
    schedule: Option<Schedule>,
}

impl Message {
    /// A typed event, as JSON.
    #[cfg(feature = "serde")]
    pub fn json<E: Event + serde::Serialize>(event: &E) -> Result<Self, InvalidEvent> {
        let json = serde_json::to_string(event).map_err(|error| {
            InvalidEvent::new(format!("{} cannot be written as JSON: {error}", E::TYPE))
        })?;
        let mut message =
            Self::new(E::AGGREGATE, event.aggregate_id(), E::TYPE, Payload::Json(json));
        message.envelope.schema_version = E::SCHEMA_VERSION;
        message.envelope.aggregate_version = event.aggregate_version();
        Ok(message)
    }

    /// An event whose body is already encoded, as Avro or protobuf for instance.
    pub fn bytes(
        aggregate_type: impl Into<String>,
        aggregate_id: impl Into<String>,
        event_type: impl Into<String>,
        body: impl Into<Vec<u8>>,
    ) -> Self {
        Self::new(aggregate_type, aggregate_id, event_type, Payload::Bytes(body.into()))
    }

    /// An event with any kind of payload.
    pub fn new(
        aggregate_type: impl Into<String>,
        aggregate_id: impl Into<String>,
        event_type: impl Into<String>,
        payload: Payload,
    ) -> Self {
        let envelope = Envelope {
            aggregate_type: aggregate_type.into(),
            aggregate_id: aggregate_id.into(),
            event_type: event_type.into(),
            payload,
            ..Envelope::default()
        };
        Self { id: None, envelope, schedule: None }
    }

    /// Uses this id in place of a fresh UUID. Consumers take a repeated id for the same event.
    pub fn id(mut self, id: impl Into<EventId>) -> Self {
        self.id = Some(id.into());
        self
    }

    /// Sets the body's media type.
    pub fn content_type(mut self, content_type: impl Into<String>) -> Self {
        self.envelope.content_type = Some(content_type.into());
        self
    }

    /// Sets the version of the body's schema.
    pub fn schema_version(mut self, version: i32) -> Self {
        self.envelope.schema_version = Some(version);
        self
    }

    /// Sets the aggregate's version after this event, which the version guard reads.
    pub fn aggregate_version(mut self, version: i64) -> Self {
        self.envelope.aggregate_version = Some(version);
        self
    }

    /// Names the conversation this event belongs to.
    pub fn correlation_id(mut self, id: impl Into<String>) -> Self {
        self.envelope.correlation_id = Some(id.into());
        self
    }

    /// Names the event or command that caused this one.
    pub fn causation_id(mut self, id: impl Into<String>) -> Self {
        self.envelope.causation_id = Some(id.into());
        self
    }

    /// Sets a header of your own, replacing one of the same name.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let name = name.into();
        self.envelope.headers.retain(|(other, _)| *other != name);
        self.envelope.headers.push((name, value.into()));
        self
    }

    /// Publishes here, whatever the relay's template says.
    pub fn destination(mut self, destination: impl Into<String>) -> Self {
        self.envelope.destination = Some(destination.into());
        self
    }

    /// Partitions by this key in place of the aggregate id.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.envelope.key = Some(key.into());
        self
    }

    /// Delivers no earlier than `time`. A scheduled event stands outside its aggregate's order.
    pub fn deliver_at(mut self, time: SystemTime) -> Self {
        self.schedule = Some(Schedule::At(time.into()));
        self
    }

    /// Delivers no earlier than `delay` from now. A scheduled event stands outside its
    /// aggregate's order.
    pub fn deliver_after(mut self, delay: Duration) -> Self {
        self.schedule = Some(Schedule::After(delay));
        self
    }

    /// What has been set so far. The id and the time are filled in when it is enqueued.
    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    /// The id that [`id`](Self::id) has set.
    pub fn explicit_id(&self) -> Option<&EventId> {
        self.id.as_ref()
    }

    /// For stores: the validated event and its schedule, with an id from `mint` if it has none.
    pub fn seal(
        mut self,
        mint: impl FnOnce() -> EventId,
    ) -> Result<(Envelope, Option<Schedule>), InvalidEvent> {
        #[cfg(feature = "otel")]
        {
            self = crate::trace::with_current_context(self);
        }
        self.envelope.id = self.id.unwrap_or_else(mint);
        self.envelope.validate()?;
        Ok((self.envelope, self.schedule))
    }
}

/// What `enqueue` accepts: a [`Message`], or an [`Event`] that serde can serialize.
pub trait IntoMessage {
    /// Encodes it.
    fn into_message(self) -> Result<Message, InvalidEvent>;
}

impl IntoMessage for Message {
    fn into_message(self) -> Result<Message, InvalidEvent> {
        Ok(self)
    }
}

#[cfg(feature = "serde")]
impl<E: Event + serde::Serialize> IntoMessage for E {
    fn into_message(self) -> Result<Message, InvalidEvent> {
        Message::json(&self)
    }
}

impl<E: Event> Event for &E {
    const TYPE: &'static str = E::TYPE;
    const AGGREGATE: &'static str = E::AGGREGATE;
    const SCHEMA_VERSION: Option<i32> = E::SCHEMA_VERSION;
    const FORMER_TYPES: &'static [&'static str] = E::FORMER_TYPES;

    fn aggregate_id(&self) -> String {
        E::aggregate_id(self)
    }

    fn aggregate_version(&self) -> Option<i64> {
        E::aggregate_version(self)
    }
}
