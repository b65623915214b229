//! What several properties need.

use std::fmt::Display;

use outbox_core::{Envelope, Incoming, Outgoing, Payload};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

/// Ends a password, to show if that is ever quoted.
pub const SECRET: &str = "hunter2";

/// The parts of an input. Those that it lacks are empty.
pub fn parts<const N: usize>(input: &str) -> [&str; N] {
    let mut parts = input.splitn(N, '|');
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}

/// The text as bytes, which are not UTF-8 if the raw input was not.
pub fn raw(text: &str) -> Vec<u8> {
    Vec::from_iter(text.split(char::REPLACEMENT_CHARACTER).map(str::as_bytes)).join(&0xff)
}

pub fn escaped(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// The value, if there is one. An error has to be one printable line.
pub fn accepted<T>(result: Result<T, impl Display>) -> Option<T> {
    let error = result.as_ref().err().map(ToString::to_string).unwrap_or_default();
    assert!(!error.contains(char::is_control), "{error:?}");
    result.ok()
}

/// Whatever is typed unescaped as a password, neither an error nor the name of the server shows it.
pub fn check_secrecy<E: Display>(
    scheme: &str,
    password: &str,
    server_of: impl Fn(&str) -> Result<String, E>,
) {
    let url = format!("{scheme}://user:{password}{SECRET}@host");
    let shown = server_of(&url).unwrap_or_else(|error| error.to_string());
    assert!(!shown.contains(SECRET) || password.to_lowercase().contains(SECRET), "{shown}");
}

pub const EVENTS: &[&str] = &[
    "shop.order|e1|42|application/json|tenant|acme|{}",
    "a.*.>| 100%25 \"é\"|a\r\nNats-Msg-Id: 1|text/plain; a=b|CE-Tenant|50%20 é|",
    "$JS.API|Nats-|%zz||Nats-Msg-Id|x Nats-Expected-Stream: y|body",
    "key|id|id|type|BCC|CC|",
];

/// The message that an input like one of [`EVENTS`] stands for, if a relay would send it.
pub fn outgoing(input: &str) -> Option<Outgoing> {
    let [destination, id, aggregate, content_type, name, value, body] = parts(input);
    let envelope = Envelope {
        id: id.into(),
        aggregate_type: "order".into(),
        aggregate_id: aggregate.into(),
        event_type: "paid".into(),
        content_type: Some(content_type.into()),
        headers: vec![(name.into(), value.into())],
        payload: Payload::Bytes(raw(body)),
        ..Envelope::default()
    };
    accepted(envelope.validate())?;
    let (source, destination) = ("urn:shop".into(), destination.into());
    Some(Outgoing::new(source, 1, destination, envelope))
}

/// All that was sent has arrived, and a writer's `ce-` header as an attribute.
pub fn check_arrival(sent: &Outgoing, found: &Incoming) {
    assert_eq!((&found.destination, found.body.as_bytes()), (&sent.destination, sent.body()));
    assert_eq!(found.content_type.as_deref(), sent.content_type());
    for (name, value) in sent.attributes() {
        assert_eq!(found.attribute(name), Some(&*value), "{name}");
    }
    for (name, value) in sent.headers() {
        let extension = name.to_ascii_lowercase().strip_prefix("ce-").map(str::to_owned);
        let arrived = extension.map_or(found.header(name), |name| found.attribute(&name));
        assert_eq!(arrived, Some(value), "{name}");
    }
}
