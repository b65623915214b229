//! librdkafka's options: the user's, our defaults, and those that the guarantees rest on.

mod login;
mod rules;

use std::fmt;
use std::path::Path;

use outbox_broker_common::Options;
use outbox_core::BrokerError;
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;

pub(crate) use self::rules::{SERVERS, canonical};
use self::rules::{check, pinned};

/// Defaults of every client. They notice a dead connection within seconds.
const COMMON: &[(&str, &str)] = &[
    ("client.id", "outbox"),
    ("log.thread.name", "false"),
    ("socket.keepalive.enable", "true"),
    ("socket.timeout.ms", "10000"),
    ("socket.connection.setup.timeout.ms", "10000"),
];

const MAX_RECONNECT_BACKOFF_MS: u64 = 1_000;

/// Where the cluster is, and the user's options by their canonical names.
#[derive(Clone)]
pub(crate) struct Settings {
    servers: String,
    options: Options,
}

impl Settings {
    pub(crate) fn new(servers: String) -> Self {
        Self { servers, options: Options::new("Kafka") }
    }

    pub(crate) fn set(&mut self, key: &str, value: &str) -> Result<(), BrokerError> {
        self.options.set(check(key, value)?, value);
        Ok(())
    }

    pub(crate) fn set_from_file(&mut self, key: &str, path: &Path) -> Result<(), BrokerError> {
        let value = self.options.set_from_file(canonical(key), path)?;
        check(key, &value).map(drop)
    }

    /// The configuration of a new client, with files read afresh. Options override `defaults`.
    pub(crate) fn config(&self, defaults: &[(&str, &str)]) -> Result<ClientConfig, BrokerError> {
        // Stops OpenSSL from freeing its state at exit, under client threads that still use it.
        openssl_sys::init();
        let mut config = ClientConfig::new();
        for (name, value) in COMMON.iter().chain(defaults).copied().chain(pinned()) {
            config.set(name, value);
        }
        for (name, value) in self.options.read()? {
            config.set(check(name, &value)?, value);
        }
        let backoff = number(&config, "reconnect.backoff.ms").unwrap_or_default();
        set_default(&mut config, "reconnect.backoff.max.ms", backoff.max(MAX_RECONNECT_BACKOFF_MS));
        login::check(&config)?;
        config.set(SERVERS, &self.servers).set_log_level(RDKafkaLogLevel::Debug);
        Ok(config)
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kafka://{} with {:?}", self.servers, self.options)
    }
}

pub(crate) fn number(config: &ClientConfig, name: &str) -> Option<u64> {
    config.get(name)?.trim().parse().ok()
}

/// For a default that depends on other options.
pub(crate) fn set_default(config: &mut ClientConfig, name: &str, value: u64) {
    if config.get(name).is_none() {
        config.set(name, value.to_string());
    }
}
