//! Which options and values are accepted, and under what name.

use outbox_core::BrokerError::{self, Misconfigured};
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

use crate::token;

pub(crate) const SERVERS: &str = "bootstrap.servers";

const TRUE: &[&str] = &["true", "t", "1"];
const FALSE: &[&str] = &["false", "f", "0"];

/// Options that the user cannot change. Each entry has the name, the spellings of the one safe
/// value, and the harm that another value would do. Every client is given the first spelling. An
/// option with no safe value may not be set at all.
const PINNED: &[(&str, &[&str], &str)] = &[
    ("acks", &["all", "-1"], "an acknowledged event could be lost"),
    ("enable.idempotence", TRUE, "the client's own retries would repeat records"),
    ("partitioner", &["murmur2_random", "murmur2"], "keys would move to other partitions"),
    ("queuing.strategy", &["fifo"], "records would be sent out of order"),
    ("delivery.report.only.error", FALSE, "no publish would be acknowledged"),
    ("enable.gapless.guarantee", FALSE, "one bad event would stop all the others"),
    ("allow.auto.create.topics", FALSE, "a mistyped topic would swallow events (use provisioning)"),
    ("enable.ssl.certificate.verification", TRUE, "anyone could pose as the server"),
    ("enable.auto.offset.store", FALSE, "unhandled messages would be committed"),
    ("enable.auto.commit", TRUE, "acknowledged offsets would never be committed"),
    ("auto.offset.reset", &["earliest", "smallest", "beginning"], "messages could be skipped"),
    ("isolation.level", &["read_committed"], "aborted messages would be handled"),
    ("enable.partition.eof", FALSE, "the end of a partition would count as a failure"),
    ("api.version.request", TRUE, "the client would use a format that has no headers"),
    ("test.mock.num.brokers", &[], "events would go to a mock cluster, and be lost"),
    ("offset.store.method", &[], "a successor would not find the offsets"),
    ("transactional.id", &[], "an acknowledged event could still be aborted"),
    ("message.timeout.ms", &[], "a slow link would be taken for a dead one"),
    ("topic.blacklist", &[], "the topics it hides would never be served"),
    ("group.id", &[], "the group is an argument of `subscribe`"),
];

/// librdkafka's other names for an option, and the one used here. It applies options in no fixed
/// order, so two names for one option would override each other at random.
const ALIASES: &[(&str, &str)] = &[
    ("metadata.broker.list", SERVERS),
    ("request.required.acks", "acks"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("auto.commit.enable", "enable.auto.commit"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("message.send.max.retries", "retries"),
    ("max.in.flight.requests.per.connection", "max.in.flight"),
    ("compression.codec", "compression.type"),
    ("sasl.mechanisms", "sasl.mechanism"),
    ("fetch.message.max.bytes", "max.partition.fetch.bytes"),
];

const SECRETS: &[&str] = &[
    "sasl.username",
    "sasl.password",
    token::OPTION,
    "ssl.certificate.pem",
    "ssl.key.pem",
    "ssl.key.password",
];

/// A record must linger for well under the 9 seconds of silence after which it is given up.
const MAX_LINGER_MS: f64 = 5_000.0;

/// The options that are always set, with their values.
pub(super) fn pinned<'a>() -> impl Iterator<Item = (&'a str, &'a str)> {
    PINNED.iter().filter_map(|(name, safe, _)| Some((*name, *safe.first()?)))
}

pub(crate) fn canonical(key: &str) -> &str {
    let key = key.trim();
    let global = key.starts_with("topic.metadata.") || key == "topic.blacklist";
    let key = key.strip_prefix("topic.").filter(|_| !global).unwrap_or(key);
    ALIASES.iter().find(|(alias, _)| *alias == key).map_or(key, |(_, name)| name)
}

/// The option's canonical name, if librdkafka knows it and the value is valid and safe.
pub(super) fn check<'a>(key: &'a str, value: &str) -> Result<&'a str, BrokerError> {
    let name = canonical(key);
    if name == token::OPTION {
        return Ok(name);
    }
    if let Some(why) = reason_to_refuse(name, value.trim()) {
        return Err(Misconfigured(format!("the Kafka option {key:?} is refused: {why}")));
    }
    let why = match ClientConfig::new().set(key.trim(), value).create_native_config() {
        Ok(parsed) => match parsed.get(name) {
            Ok(read) if is_misread(value.trim(), &read) => {
                format!("it would be read as {read}; give a plain number, in the option's unit")
            }
            _ => return Ok(name),
        },
        // The error's own text would quote the value, which may be a secret.
        Err(KafkaError::ClientConfig(_, why, ..)) => why.replace(char::is_control, " "),
        Err(_) => "it contains a NUL character".into(),
    };
    Err(Misconfigured(format!(
        "the Kafka option {key:?} is invalid: {}; see librdkafka's CONFIGURATION.md",
        why.trim()
    )))
}

/// The option's canonical name, if it may come from a function, whose value is not known yet.
pub(super) fn check_secret(key: &str) -> Result<&str, BrokerError> {
    let name = canonical(key);
    SECRETS.contains(&name).then_some(name).ok_or_else(|| {
        let secrets = SECRETS.join(", ");
        Misconfigured(format!("the Kafka option {key:?} is not one of {secrets}; give it directly"))
    })
}

/// librdkafka drops whatever follows a number's digits, as in `45s`, and takes `010` for octal.
fn is_misread(given: &str, read: &str) -> bool {
    given.starts_with(|first: char| first.is_ascii_digit())
        && read.parse::<f64>().is_ok_and(|read| given.parse() != Ok(read))
}

fn reason_to_refuse(name: &str, value: &str) -> Option<String> {
    let why = match (name, value.parse::<f64>()) {
        (SERVERS, _) => "the servers are given in the URL",
        ("retries", Ok(..1.0)) => "idempotence needs at least 1",
        ("max.in.flight", Ok(6.0..)) => "idempotence allows at most 5",
        ("auto.commit.interval.ms", Ok(..1.0)) => "offsets would not be committed; give 1 or more",
        ("topic.metadata.refresh.interval.ms", Ok(..1.0)) => {
            "added partitions would never be found; give 1 or more"
        }
        ("linger.ms", Ok(linger)) if linger > MAX_LINGER_MS => {
            return Some(format!("publishes would time out; give at most {MAX_LINGER_MS}"));
        }
        _ => return reason_to_refuse_pinned(name, value),
    };
    Some(why.into())
}

fn reason_to_refuse_pinned(name: &str, value: &str) -> Option<String> {
    let (_, safe, harm) = PINNED.iter().find(|(pinned, ..)| *pinned == name)?;
    let allowed = safe.iter().any(|safe| safe.eq_ignore_ascii_case(value));
    (!allowed).then(|| format!("{harm}; leave it out"))
}
