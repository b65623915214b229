//! librdkafka's options: the user's, our defaults, and those that the guarantees rest on.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use outbox_core::BrokerError::{self, Misconfigured};
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;

pub(crate) const SERVERS: &str = "bootstrap.servers";

/// Defaults of every client. They notice a dead connection within seconds.
const COMMON: &[(&str, &str)] = &[
    ("client.id", "outbox"),
    ("log.thread.name", "false"),
    ("socket.keepalive.enable", "true"),
    ("socket.timeout.ms", "10000"),
    ("socket.connection.setup.timeout.ms", "10000"),
    ("reconnect.backoff.max.ms", "1000"),
];

const TRUE: &[&str] = &["true", "t", "1"];
const FALSE: &[&str] = &["false", "f", "0"];

/// Options that are not the user's to choose: the name, the spellings of the one safe value (none
/// if it may not be given at all), and what another would do. The first spelling is always set.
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
    ("offset.store.method", &[], "a successor would not find the offsets"),
    ("transactional.id", &[], "an acknowledged event could still be aborted"),
    ("message.timeout.ms", &[], "a publish has a fixed deadline, and the relay retries"),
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

#[derive(Clone)]
enum Value {
    Text(String),
    File(PathBuf),
}

/// Where the cluster is, and the user's options by their canonical names.
#[derive(Clone)]
pub(crate) struct Settings {
    servers: String,
    options: BTreeMap<String, Value>,
}

impl Settings {
    pub(crate) fn new(servers: String) -> Self {
        Self { servers, options: BTreeMap::new() }
    }

    pub(crate) fn set(&mut self, key: &str, value: &str) -> Result<(), BrokerError> {
        self.options.insert(check(key, value)?.into(), Value::Text(value.into()));
        Ok(())
    }

    pub(crate) fn set_from_file(&mut self, key: &str, path: &Path) -> Result<(), BrokerError> {
        self.options.insert(check(key, &read(key, path)?)?.into(), Value::File(path.into()));
        Ok(())
    }

    /// The configuration of a new client, with files read afresh. Options override `defaults`.
    pub(crate) fn config(&self, defaults: &[(&str, &str)]) -> Result<ClientConfig, BrokerError> {
        // Stops OpenSSL from freeing its state at exit, under client threads that still use it.
        openssl_sys::init();
        let mut config = ClientConfig::new();
        let pinned = PINNED.iter().filter_map(|(name, safe, _)| Some((*name, *safe.first()?)));
        for (name, value) in COMMON.iter().chain(defaults).copied().chain(pinned) {
            config.set(name, value);
        }
        for (name, value) in &self.options {
            let value = match value {
                Value::Text(text) => text.clone(),
                Value::File(path) => read(name, path)?,
            };
            config.set(check(name, &value)?, value);
        }
        require_protocol(&config, "sasl.", "sasl", "SASL_SSL")?;
        require_protocol(&config, "ssl.", "ssl", "SSL or SASL_SSL")?;
        config.set(SERVERS, &self.servers).set_log_level(RDKafkaLogLevel::Debug);
        Ok(config)
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kafka://{} with {:?}", self.servers, self.options.keys())
    }
}

pub(crate) fn canonical(key: &str) -> &str {
    let key = key.trim();
    let global = key.starts_with("topic.metadata.") || key == "topic.blacklist";
    let key = key.strip_prefix("topic.").filter(|_| !global).unwrap_or(key);
    ALIASES.iter().find(|(alias, _)| *alias == key).map_or(key, |(_, name)| name)
}

/// The option's canonical name, if librdkafka knows it and the value is valid and safe.
fn check<'a>(key: &'a str, value: &str) -> Result<&'a str, BrokerError> {
    let name = canonical(key);
    if let Some(why) = objection(name, value.trim()) {
        return Err(Misconfigured(format!("the Kafka option {key:?} is refused: {why}")));
    }
    let why = match ClientConfig::new().set(key.trim(), value).create_native_config() {
        Ok(_) => return Ok(name),
        // The error's own text would quote the value, which may be a secret.
        Err(KafkaError::ClientConfig(_, why, ..)) => why.replace(char::is_control, " "),
        Err(_) => "it contains a NUL character".into(),
    };
    Err(Misconfigured(format!(
        "the Kafka option {key:?} is invalid: {}; see librdkafka's CONFIGURATION.md",
        why.trim()
    )))
}

fn objection(name: &str, value: &str) -> Option<String> {
    match (name, value.parse::<u64>()) {
        (SERVERS, _) => return Some("the servers are given in the URL".into()),
        ("retries", Ok(0)) => return Some("idempotence needs at least 1".into()),
        ("max.in.flight", Ok(6..)) => return Some("idempotence allows at most 5".into()),
        _ => {}
    }
    let (_, safe, harm) = PINNED.iter().find(|(pinned, ..)| *pinned == name)?;
    let allowed = safe.iter().any(|safe| safe.eq_ignore_ascii_case(value));
    (!allowed).then(|| format!("{harm}; leave it out"))
}

/// Without the matching protocol librdkafka ignores these options, and connects in the clear.
fn require_protocol(
    config: &ClientConfig,
    prefix: &str,
    layer: &str,
    advice: &str,
) -> Result<(), BrokerError> {
    let protocol = config.get("security.protocol").unwrap_or_default().to_ascii_lowercase();
    match config.config_map().into_keys().find(|name| name.starts_with(prefix)) {
        Some(name) if !protocol.contains(layer) => Err(Misconfigured(format!(
            "the Kafka option {name:?} has no effect; set security.protocol to {advice}"
        ))),
        _ => Ok(()),
    }
}

fn read(key: &str, path: &Path) -> Result<String, BrokerError> {
    let text = fs::read_to_string(path).map_err(|error| {
        Misconfigured(format!("cannot read the Kafka option {key:?} from {path:?}: {error}"))
    })?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
}
