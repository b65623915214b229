//! The CloudEvents Kafka binding, binary mode, in both directions.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use outbox_core::{Incoming, Outgoing, Payload, Timestamp};
use rdkafka::message::{BorrowedMessage, Header, Headers, Message, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use rdkafka::util::IntoOpaque;

use crate::url::is_name_byte;

const ATTRIBUTE_PREFIX: &str = "ce_";
const CONTENT_TYPE: &str = "content-type";
const MAX_TOPIC_BYTES: usize = 249;

thread_local! {
    /// Room to put an attribute's header name together, which saves an allocation for each record.
    static HEADER_NAME: Cell<String> = const { Cell::new(String::new()) };
}

pub(crate) fn check_topic(topic: &str) -> Result<(), String> {
    let fits = topic.len() <= MAX_TOPIC_BYTES && !matches!(topic, "" | "." | "..");
    if fits && topic.bytes().all(is_name_byte) {
        return Ok(());
    }
    Err(format!(
        "{topic:?} is not a Kafka topic name; use 1 to {MAX_TOPIC_BYTES} ASCII letters, digits, '.', '_' and '-'"
    ))
}

/// Finds what Kafka could never carry.
pub(crate) fn check(message: &Outgoing) -> Result<(), String> {
    check_topic(&message.destination)?;
    check_headers(message)
}

pub(crate) fn check_headers(message: &Outgoing) -> Result<(), String> {
    // librdkafka's consumers end a name at a NUL, so they would read it as another header.
    match message.headers().find(|(name, _)| name.contains('\0')) {
        Some((name, _)) => Err(format!("the header name {name:?} contains a NUL; remove it")),
        None => Ok(()),
    }
}

/// The record is stamped when it is sent: under the event's own time, retention could delete a
/// late or replayed event at once.
pub(crate) fn encode<D: IntoOpaque>(message: &Outgoing, opaque: D) -> BaseRecord<'_, str, [u8], D> {
    let mut headers = OwnedHeaders::new_with_capacity(12 + message.envelope.headers.len());
    let mut key = HEADER_NAME.take();
    for (name, value) in message.attributes() {
        key.clear();
        key.push_str(ATTRIBUTE_PREFIX);
        key.push_str(name);
        headers = headers.insert(Header { key: &key, value: Some(&*value) });
    }
    HEADER_NAME.set(key);
    let content_type = message.content_type().map(|value| (CONTENT_TYPE, value));
    for (key, value) in content_type.into_iter().chain(message.headers()) {
        headers = headers.insert(Header { key, value: Some(value) });
    }
    let record = BaseRecord::with_opaque_to(&message.destination, opaque)
        .key(message.key())
        .headers(headers);
    match message.envelope.payload {
        Payload::None => record,
        _ => record.payload(message.body()),
    }
}

pub(crate) fn decode(record: &BorrowedMessage<'_>) -> Incoming {
    let mut incoming = Incoming {
        destination: record.topic().into(),
        key: record.key().map(Incoming::text),
        body: record.payload().map_or(Payload::None, |body| Payload::Bytes(body.into())),
        stored_at: stored_at(record),
        ..Incoming::default()
    };
    let Some(headers) = record.headers() else { return incoming };
    for index in 0..headers.count() {
        // rdkafka panics on a name that is not UTF-8, and has no safe way to look first.
        let Ok(Some(header)) = catch_unwind(AssertUnwindSafe(|| headers.try_get(index))) else {
            continue;
        };
        let value = header.value.map(Incoming::text).unwrap_or_default();
        incoming.add_header(ATTRIBUTE_PREFIX, header.key, value);
    }
    incoming
}

/// The server's time if the topic has `LogAppendTime`, and otherwise the producer's.
fn stored_at(record: &BorrowedMessage<'_>) -> Option<Timestamp> {
    let milliseconds = record.timestamp().to_millis().filter(|time| *time > 0)?;
    Some(Timestamp::from_micros(milliseconds.saturating_mul(1_000)))
}
