#[path = "../../../outbox-broker-nats/src/subscriber/progress.rs"]
mod progress;
#[path = "../../../outbox-broker-nats/src/settings.rs"]
mod settings;
#[path = "../../../outbox-broker-nats/src/subject.rs"]
pub mod subject;
#[path = "../../../outbox-broker-nats/src/wire.rs"]
mod wire;

use self::progress::{Position, read_reply};
use self::settings::Settings;
use crate::Parser;
use crate::support::{EVENTS, accepted, check_arrival, check_secrecy, escaped, outgoing, parts};

/// Any password works once it is escaped, and none is ever shown.
pub const URL: Parser = Parser {
    examples: &[
        "nats://localhost",
        "tls://user:p%40ss@a:4222, b,nats://user:p%40ss@[::1]/",
        "nats://token@a?tls=true",
        "12,a/?#@é",
    ],
    property: |input| {
        if let Some(settings) = accepted(Settings::from_url(input)) {
            assert_eq!(settings.servers.len(), input.split(',').count());
            assert!(settings.servers.iter().all(|server| !server.has_user_pass()));
        }
        let server_of = |url: &str| Settings::from_url(url).map(|found| found.to_string());
        check_secrecy("nats", input, server_of);
        let url = format!("nats://user:{}@a,b:1", escaped(input));
        assert_eq!(server_of(&url).unwrap(), "NATS at a:4222, b:1");
    },
};

/// An event is refused, or decodes to what it was and adds nothing to the protocol.
pub const WIRE: Parser = Parser {
    examples: EVENTS,
    property: |input| {
        let Some(sent) = outgoing(input) else { return };
        let Some(headers) = accepted(wire::headers(&sent)) else { return };
        assert!(!sent.destination.contains([' ', '\t', '\r', '\n']));
        let pairs = Vec::from_iter(headers.iter().flat_map(|(name, values)| {
            values.iter().map(move |value| (AsRef::<str>::as_ref(name), value.as_str()))
        }));
        let block = String::from_iter(pairs.iter().map(|(name, text)| format!("{name}: {text}\n")));
        assert_eq!(block.matches(['\r', '\n']).count(), pairs.len(), "{block}");
        assert_eq!(block.matches("Nats-Msg-Id:").count(), 1, "{block}");
        let found = wire::incoming(&sent.destination, pairs.into_iter(), sent.body().to_vec());
        check_arrival(&sent, &found);
    },
};

/// The numbers are found in both forms of reply subject, whatever the names in it are.
pub const REPLY: Parser = Parser {
    examples: &["$JS.ACK.stream.consumer.1.2.3.4.5", "orders|17|hub"],
    property: |input| {
        read_reply(input);
        let names = input.replace('.', "");
        let [stream, consumer, domain] = parts(&names);
        let (sequence, time) = (input.len() as u64, u64::MAX);
        let tail = format!("{stream}.{consumer}.1.{sequence}.7.{time}.0");
        for reply in [format!("$JS.ACK.{tail}"), format!("$JS.ACK.{domain}.account.{tail}.token")] {
            assert_eq!(read_reply(&reply), Some((7, Position { sequence, time })));
        }
    },
};
