#[path = "../../../outbox-broker-amqp/src/settings.rs"]
mod settings;
#[path = "../../../outbox-broker-amqp/src/wire.rs"]
pub mod wire;

use lapin::message::Delivery;

use self::settings::Settings;
use crate::Parser;
use crate::support::{EVENTS, accepted, check_arrival, check_secrecy, escaped, outgoing};

/// Any password works once it is escaped, and none is ever shown.
pub const URL: Parser = Parser {
    examples: &[
        "amqp://guest:guest@localhost:5672/%2f?heartbeat=5&exchange=a&channel_max=9",
        "amqps://[::1]/?cacertfile=ca.pem&auth_mechanism=external&accept_unroutable=true",
        "amqp://mq?management_url=https://mq:15671/rabbit&frame_max=8192",
        "12/p?a=s#s@é",
    ],
    property: |input| {
        accepted(Settings::from_url(input));
        check_secrecy("amqp", input, |url| Settings::from_url(url).map(|found| found.server()));
        // SASL cannot carry a NUL.
        let text = format!("x{input}").replace('\0', "");
        let url = format!("amqp://user:{}@host/", escaped(&text));
        let uri = Settings::from_url(&url).unwrap().uri;
        assert_eq!((uri.authority.userinfo.password, &*uri.vhost), (text, "/"));
    },
};

/// An event is refused, or decodes to what it was.
pub const WIRE: Parser = Parser {
    examples: EVENTS,
    property: |input| {
        let Some(sent) = outgoing(input) else { return };
        let Some(encoded) = accepted(wire::encode(&sent)) else { return };
        let mut delivery = Delivery::mock(1, "".into(), encoded.routing_key, false, encoded.body);
        delivery.properties = encoded.properties;
        check_arrival(&sent, &wire::decode(delivery));
    },
};
