//! How an event looks as an AMQP message, in both directions.

use std::time::SystemTime;

use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use outbox_core::limits::MAX_PAYLOAD_BYTES;
use outbox_core::{Incoming, InvalidEvent, Outgoing, Payload, Timestamp};

const ATTRIBUTE_PREFIX: &str = "ce-";
/// When the relay sent the message, in milliseconds. RabbitMQ does not say when it stored one, and
/// other producers may fill the `timestamp` property with the time of the event.
const SENT_AT: &str = "x-outbox-sent-ms";
/// When the server received the message, if it is set up to add this.
const RECEIVED_AT: &str = "timestamp_in_ms";
const PERSISTENT: u8 = 2;
/// Framing (8), class, weight and body size (12), flags (2), delivery mode (1), and the lengths of
/// the table (4), the id (1) and the content type (1).
const HEADER_FRAME_OVERHEAD: usize = 29;
/// The lengths of a header's name (1) and value (4), and its type (1).
const HEADER_OVERHEAD: usize = 6;

/// An event that AMQP can carry, given frames of `header_frame_bytes`.
pub(crate) struct Encoded {
    pub routing_key: ShortString,
    pub id: ShortString,
    pub properties: BasicProperties,
    pub header_frame_bytes: usize,
    pub body: Vec<u8>,
}

pub(crate) fn encode(message: &Outgoing) -> Result<Encoded, String> {
    if message.body().len() > MAX_PAYLOAD_BYTES {
        return Err(InvalidEvent::too_large(message.body().len()).to_string());
    }
    let routing_key = short_string("the destination", &message.destination)?;
    let id = short_string("the event id", &message.envelope.id)?;
    let mut header_frame_bytes = HEADER_FRAME_OVERHEAD + id.len();
    let mut headers = FieldTable::default();
    let mut add = |name: ShortString, value: Vec<u8>| {
        header_frame_bytes += HEADER_OVERHEAD + name.len() + value.len();
        headers.insert(name, AMQPValue::LongString(value.into()));
    };
    for (name, value) in message.headers() {
        if matches!(name, "CC" | "BCC") {
            return Err(format!("RabbitMQ reserves the header {name} for routing; rename it"));
        }
        add(short_string("a header's name", name)?, value.into());
    }
    for (name, value) in message.attributes() {
        add([ATTRIBUTE_PREFIX, name].concat().into(), value.into_owned().into());
    }
    let now = Timestamp::from(SystemTime::now()).as_micros() / 1_000;
    header_frame_bytes += HEADER_OVERHEAD + SENT_AT.len() + size_of_val(&now);
    headers.insert(SENT_AT.into(), AMQPValue::LongLongInt(now));
    let mut properties = BasicProperties::default()
        .with_delivery_mode(PERSISTENT)
        .with_message_id(id.clone())
        .with_headers(headers);
    if let Some(content_type) = message.content_type() {
        header_frame_bytes += content_type.len();
        properties = properties.with_content_type(short_string("the content type", content_type)?);
    }
    Ok(Encoded { routing_key, id, properties, header_frame_bytes, body: message.body().to_vec() })
}

pub(crate) fn short_string(what: &str, text: &str) -> Result<ShortString, String> {
    if text.contains('\0') {
        return Err(format!("{what} contains a NUL character, which AMQP forbids; remove it"));
    }
    ShortString::try_new(text)
        .map_err(|_| format!("{what} takes {} bytes and AMQP allows 255; shorten it", text.len()))
}

pub(crate) fn decode(delivery: Delivery) -> Incoming {
    let properties = &delivery.properties;
    let stored_at = [RECEIVED_AT, SENT_AT].into_iter().find_map(|name| number(properties, name));
    let mut incoming = Incoming {
        stored_at: stored_at.map(|millis| Timestamp::from_micros(millis.saturating_mul(1_000))),
        destination: delivery.routing_key.into(),
        content_type: properties.content_type().as_ref().map(ShortString::to_string),
        body: Payload::Bytes(delivery.data),
        ..Incoming::default()
    };
    for (name, value) in properties.headers().iter().flatten() {
        if let Some(value) = text(value).filter(|_| name.as_str() != SENT_AT) {
            incoming.add_header(ATTRIBUTE_PREFIX, name.as_str(), value);
        }
    }
    // Other producers keep in properties what an extractor of ids and types needs.
    for (header, attribute, property) in [
        ("message-id", "id", properties.message_id()),
        ("type", "type", properties.kind()),
        ("correlation-id", "correlationid", properties.correlation_id()),
        ("app-id", "source", properties.app_id()),
    ] {
        if let (None, Some(value)) = (incoming.attribute(attribute), property) {
            incoming.headers.push((header.to_owned(), value.to_string()));
        }
    }
    incoming
}

/// A header that holds a 64-bit integer. A writer's headers are all text, so none can pose as one.
pub(crate) fn number(properties: &BasicProperties, name: &str) -> Option<i64> {
    properties.headers().as_ref()?.inner().get(name)?.as_long_long_int()
}

/// A header's value as text. Tables, arrays and voids have none.
fn text(value: &AMQPValue) -> Option<String> {
    Some(match value {
        AMQPValue::LongString(text) => Incoming::text(text.as_bytes()),
        AMQPValue::ByteArray(bytes) => Incoming::text(bytes.as_slice()),
        AMQPValue::ShortString(text) => text.to_string(),
        AMQPValue::Boolean(flag) => flag.to_string(),
        AMQPValue::ShortShortInt(number) => number.to_string(),
        AMQPValue::ShortShortUInt(number) => number.to_string(),
        AMQPValue::ShortInt(number) => number.to_string(),
        AMQPValue::ShortUInt(number) => number.to_string(),
        AMQPValue::LongInt(number) => number.to_string(),
        AMQPValue::LongUInt(number) => number.to_string(),
        AMQPValue::LongLongInt(number) => number.to_string(),
        AMQPValue::Timestamp(seconds) => seconds.to_string(),
        AMQPValue::Float(number) => number.to_string(),
        AMQPValue::Double(number) => number.to_string(),
        AMQPValue::DecimalValue(number) => format!("{}e-{}", number.value, number.scale),
        AMQPValue::FieldArray(_) | AMQPValue::FieldTable(_) | AMQPValue::Void => return None,
    })
}
