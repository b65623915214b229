//! The default format: CloudEvents 1.0, in binary mode.

use std::borrow::Cow;

use super::format::Format;
use crate::envelope::{Envelope, Payload};

pub(super) static FORMAT: Format = Format {
    name: "CloudEvents",
    content_type,
    attributes: &[
        ("specversion", |_, _| Some("1.0".into())),
        ("id", |event, _| Some(event.id.as_str().into())),
        ("source", |_, source| Some(source.into())),
        ("type", |event, _| Some(event.event_type.as_str().into())),
        ("time", |event, _| Some(event.created_at.to_string().into())),
        ("subject", |event, _| Some(event.aggregate_id.as_str().into())),
        ("aggregatetype", |event, _| Some(event.aggregate_type.as_str().into())),
        ("aggregateversion", |event, _| event.aggregate_version.map(|v| v.to_string().into())),
        ("schemaversion", |event, _| event.schema_version.map(|v| v.to_string().into())),
        ("correlationid", |event, _| event.correlation_id.as_deref().map(Cow::from)),
        ("causationid", |event, _| event.causation_id.as_deref().map(Cow::from)),
    ],
};

fn content_type(event: &Envelope) -> Option<&str> {
    event.content_type.as_deref().or(match event.payload {
        Payload::None => None,
        Payload::Json(_) => Some("application/json"),
        Payload::Bytes(_) => Some("application/octet-stream"),
    })
}
