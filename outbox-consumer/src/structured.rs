//! CloudEvents in structured mode, where the attributes are in a JSON body with the data.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use outbox_core::{Incoming, Payload};
use serde_json::value::RawValue;

use crate::Failure;

const MEDIA_TYPE: &str = "application/cloudevents+json";

/// The event in a message's body.
pub(crate) struct Unwrapped {
    /// As it would have come in binary mode.
    pub event: Incoming,
    /// Why it cannot be handled. `event` has what could be read, so that its aggregate waits for it.
    pub defect: Option<Failure>,
}

type Members<'a> = BTreeMap<String, &'a RawValue>;

/// `None` if the message has another content type.
pub(crate) fn unwrap(message: &Incoming) -> Option<Unwrapped> {
    if media_type(message.content_type.as_deref()?) != MEDIA_TYPE {
        return None;
    }
    // serde's own messages quote the payload, so none is passed on.
    let parsed: Option<Members<'_>> = serde_json::from_slice(message.body.as_bytes()).ok();
    let is_object = parsed.is_some();
    let mut members = parsed.unwrap_or_default();
    members.retain(|_, value| value.get() != "null");
    let content_type = members.remove("datacontenttype").map(text);
    let body = match is_object {
        true => take_data(&mut members, content_type.as_deref()),
        false => Err("its body is no JSON object"),
    };
    let defect = body.as_ref().err().map(|problem| {
        Failure::permanent(format!("its content type is {MEDIA_TYPE}, but {problem}; discard it"))
    });
    let event = Incoming {
        destination: message.destination.clone(),
        key: message.key.clone(),
        attributes: members.into_iter().map(|(name, value)| (name, text(value))).collect(),
        headers: message.headers.clone(),
        content_type,
        body: Payload::Bytes(body.unwrap_or_default()),
        stored_at: message.stored_at,
    };
    Some(Unwrapped { event, defect })
}

fn take_data(
    members: &mut Members<'_>,
    content_type: Option<&str>,
) -> Result<Vec<u8>, &'static str> {
    let is_json = content_type
        .map(media_type)
        .is_none_or(|media_type| media_type.ends_with("/json") || media_type.ends_with("+json"));
    match (members.remove("data"), members.remove("data_base64")) {
        (Some(_), Some(_)) => Err("it has both `data` and `data_base64`"),
        (Some(data), None) if is_json => Ok(data.get().into()),
        (Some(data), None) => Ok(text(data).into_bytes()),
        (None, Some(data)) => {
            STANDARD.decode(text(data)).or(Err("its `data_base64` is not base64"))
        }
        (None, None) => Ok(Vec::new()),
    }
}

fn media_type(content_type: &str) -> String {
    content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

/// A string's content, or any other value as it is written.
fn text(value: &RawValue) -> String {
    serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned())
}
