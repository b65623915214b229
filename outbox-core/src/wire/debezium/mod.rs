//! The messages of Debezium's outbox event router, for consumers that were written against it.

mod expand;
mod json;
pub(super) mod settings;

use base64::prelude::{BASE64_STANDARD, Engine};

use self::json::quoted;
use super::format::Format;
use super::outgoing::Outgoing;
use crate::envelope::{Envelope, Payload};

/// The router sends the key, the headers and the body, and nothing else.
static FORMAT: Format = Format { name: "Debezium", content_type: |_| None, attributes: &[] };

/// Makes a relay send what Debezium's outbox event router would: the aggregate id as the key, the
/// event id in the header `id`, and no CloudEvents attributes.
///
/// By default the key and the body are unchanged, as with `StringConverter` or
/// `BinaryDataConverter`. [`set`](Self::set) takes the connector's own properties.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Debezium {
    key: Converter,
    value: Converter,
    expand: bool,
    tombstones: bool,
    /// Further headers, by name.
    placed: Vec<(String, Field)>,
}

/// How Kafka Connect writes one column of the old table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Converter {
    json: bool,
    schemas: bool,
    column: Column,
    nullable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Column {
    Text,
    Json,
    Uuid,
    Int,
    BigInt,
    Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Field {
    Id,
    AggregateType,
    AggregateId,
    EventType,
}

/// The columns are those of the table in Debezium's manual.
impl Default for Debezium {
    fn default() -> Self {
        let plain = Converter { json: false, schemas: true, column: Column::Text, nullable: false };
        let value = Converter { column: Column::Json, nullable: true, ..plain };
        Self { key: plain, value, expand: false, tombstones: false, placed: Vec::new() }
    }
}

impl Debezium {
    pub(super) fn reshape(&self, message: &mut Outgoing) {
        message.format = &FORMAT;
        if self.key.json {
            let key = message.key();
            let is_number = matches!(self.key.column, Column::Int | Column::BigInt);
            let number = key.parse::<i64>().ok().filter(|_| is_number);
            let json = number.map_or_else(|| quoted(key), |number| number.to_string());
            message.envelope.key = Some(self.key.wrap(json));
        }
        let event = &mut message.envelope;
        let mut headers = vec![("id".to_owned(), event.id.as_str().to_owned())];
        for (name, field) in &self.placed {
            headers.push((name.clone(), field.of(event).to_owned()));
        }
        // Consumers read the last header of a name, so a writer's own `id` would hide the event's.
        event.headers.retain(|(name, _)| headers.iter().all(|(ours, _)| ours != name));
        headers.append(&mut event.headers);
        event.headers = headers;
        if self.tombstones || self.value.json {
            event.payload = self.body(std::mem::take(&mut event.payload));
        }
    }

    fn body(&self, payload: Payload) -> Payload {
        let is_text = self.value.column != Column::Bytes;
        let text = match &payload {
            Payload::None => None,
            _ => str::from_utf8(payload.as_bytes()).ok().filter(|_| is_text),
        };
        let is_blank = text.is_some_and(|text| text.bytes().all(|byte| byte <= b' '));
        if self.tombstones && (is_blank || payload == Payload::None) {
            return Payload::None;
        }
        if !self.value.json {
            return payload;
        }
        let expanded = text.filter(|_| self.expand).and_then(expand::expand);
        Payload::Json(match (expanded, text, &payload) {
            (Some((schema, json)), ..) if self.value.schemas => with_schema(&schema, &json),
            (Some((_, json)), ..) => json,
            (_, Some(text), _) => self.value.wrap(quoted(text)),
            (_, _, Payload::None) => self.value.wrap("null".into()),
            _ => {
                let bytes = Converter { column: Column::Bytes, ..self.value };
                bytes.wrap(quoted(&BASE64_STANDARD.encode(payload.as_bytes())))
            }
        })
    }
}

impl Converter {
    fn wrap(self, json: String) -> String {
        if !self.schemas {
            return json;
        }
        let (kind, name) = match self.column {
            Column::Text => ("string", ""),
            Column::Json => ("string", r#","name":"io.debezium.data.Json","version":1"#),
            Column::Uuid => ("string", r#","name":"io.debezium.data.Uuid","version":1"#),
            Column::Int => ("int32", ""),
            Column::BigInt => ("int64", ""),
            Column::Bytes => ("bytes", ""),
        };
        with_schema(&format!(r#"{{"type":"{kind}","optional":{}{name}}}"#, self.nullable), &json)
    }
}

impl Field {
    fn of(self, event: &Envelope) -> &str {
        match self {
            Self::Id => &event.id,
            Self::AggregateType => &event.aggregate_type,
            Self::AggregateId => &event.aggregate_id,
            Self::EventType => &event.event_type,
        }
    }
}

fn with_schema(schema: &str, json: &str) -> String {
    format!(r#"{{"schema":{schema},"payload":{json}}}"#)
}
