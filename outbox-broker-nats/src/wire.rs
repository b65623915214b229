//! The envelope as NATS headers: CloudEvents' binary mode.

use std::borrow::Cow;

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::{HeaderMap, HeaderName};
use outbox_core::{Incoming, Outgoing, Payload};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::subject;

const PREFIX: &str = "ce-";
const CONTENT_TYPE: &str = "content-type";
/// What the CloudEvents binding escapes, besides everything outside ASCII.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');
/// Servers up to 2.9 look for their own headers anywhere in the block, even inside a value. Text
/// that imitates `Nats-Msg-Id:` would get a different event dropped as a duplicate.
const SERVER_PREFIX: &str = "Nats-";

/// The headers for `message`, or why NATS can never carry it.
pub(crate) fn headers(message: &Outgoing) -> Result<HeaderMap, String> {
    let mut headers = headers_without_id(message)?;
    headers.insert(NATS_MESSAGE_ID, escape(message.deduplication_key().into()));
    Ok(headers)
}

/// Like [`headers`], for a message that the stream must store even if it has seen its id.
pub(crate) fn headers_without_id(message: &Outgoing) -> Result<HeaderMap, String> {
    subject::check(&message.destination).map_err(|problem| {
        let start: String = message.destination.chars().take(100).collect();
        format!("the subject {start:?} {problem}; change the event or the destination template")
    })?;
    let mut headers = HeaderMap::new();
    for (attribute, value) in message.attributes() {
        headers.insert(header_name(attribute)?, escape(value));
    }
    if let Some(content_type) = message.content_type() {
        let name = const { HeaderName::from_static(CONTENT_TYPE) };
        headers.insert(name, verbatim(CONTENT_TYPE, content_type)?);
    }
    if !message.envelope.headers.is_empty() {
        message.envelope.validate().map_err(|invalid| invalid.to_string())?;
    }
    for (name, value) in message.headers() {
        match attribute_name(name) {
            Some(_) => headers.append(parse_name(name)?, escape(value.into())),
            None => headers.append(parse_name(name)?, verbatim(name, value)?),
        }
    }
    Ok(headers)
}

/// The names are spelt out to save an allocation for each header of each message.
fn header_name(attribute: &str) -> Result<HeaderName, String> {
    macro_rules! names {
        ($($name:literal)*) => {
            match attribute {
                $($name => Ok(const { HeaderName::from_static(concat!("ce-", $name)) }),)*
                other => parse_name(&format!("{PREFIX}{other}")),
            }
        };
    }
    names!("specversion" "id" "source" "type" "time" "subject" "aggregatetype" "aggregateversion"
        "schemaversion" "correlationid" "causationid")
}

fn parse_name(name: &str) -> Result<HeaderName, String> {
    let reserved = name.contains(SERVER_PREFIX) || strip_prefix(name, SERVER_PREFIX).is_some();
    name.parse().ok().filter(|_| !name.is_empty() && !reserved).ok_or_else(|| {
        format!(
            "NATS cannot carry a header named {name:?}; use visible ASCII without `:` or `Nats-`"
        )
    })
}

fn verbatim<'a>(name: &str, value: &'a str) -> Result<&'a str, String> {
    let imitates = |rest: &str| {
        rest.trim_start_matches(|c: char| c.is_ascii_alphabetic() || c == '-').starts_with(':')
    };
    if value.contains(['\r', '\n']) || value.split(SERVER_PREFIX).skip(1).any(imitates) {
        return Err(format!(
            "NATS cannot carry the header {name:?}, whose value has a line break or quotes a \
             `Nats-` header; encode the value"
        ));
    }
    Ok(value)
}

fn escape(value: Cow<'_, str>) -> String {
    let is_plain = |byte: u8| byte.is_ascii_graphic() & !matches!(byte, b'"' | b'%' | b'N');
    // Without an early exit, the compiler checks many bytes at once.
    if value.bytes().fold(true, |plain, byte| plain & is_plain(byte)) {
        return value.into_owned();
    }
    utf8_percent_encode(&value, ESCAPED).to_string().replace(SERVER_PREFIX, "%4Eats-")
}

/// A producer that does not escape may send a `%` that decodes to no text. That stays as it is.
fn unescape(value: &str) -> String {
    percent_decode_str(value).decode_utf8().unwrap_or(value.into()).into_owned()
}

fn attribute_name(header: &str) -> Option<&str> {
    strip_prefix(header, PREFIX)
}

fn strip_prefix<'a>(name: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = name.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

/// A message from any producer. `Nats-Msg-Id` stays among its headers, for it may be its only id.
pub(crate) fn incoming<'a>(
    subject: &str,
    headers: impl Iterator<Item = (&'a str, &'a str)>,
    body: Vec<u8>,
) -> Incoming {
    let mut message = Incoming {
        destination: subject.to_owned(),
        body: Payload::Bytes(body),
        ..Incoming::default()
    };
    for (name, value) in headers {
        match attribute_name(name).map(str::to_ascii_lowercase) {
            Some(name) if name == "datacontenttype" => message.content_type = Some(unescape(value)),
            Some(name) => message.attributes.push((name, unescape(value))),
            None if name.eq_ignore_ascii_case(CONTENT_TYPE) => {
                message.content_type.get_or_insert_with(|| value.to_owned());
            }
            None => message.headers.push((name.to_owned(), value.to_owned())),
        }
    }
    message
}
