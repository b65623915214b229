//! librdkafka's options: the user's, our defaults, and those that the guarantees rest on.

mod login;
mod rules;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use outbox_broker_common::Options;
use outbox_core::{BrokerError, Secret};
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;

pub(crate) use self::rules::{SERVERS, canonical};
use self::rules::{check, check_secret, pinned};
use crate::health::Health;
use crate::token::{self, Tokens};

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
    tokens: Option<Arc<Tokens>>,
}

impl Settings {
    pub(crate) fn new(servers: String) -> Self {
        Self { servers, options: Options::new("Kafka"), tokens: None }
    }

    pub(crate) fn set(&mut self, key: &str, value: &str) -> Result<(), BrokerError> {
        let name = check(key, value)?;
        self.change(name, |options| options.set(name, value));
        Ok(())
    }

    pub(crate) fn set_from_file(&mut self, key: &str, path: &Path) -> Result<(), BrokerError> {
        let name = canonical(key);
        let value = self.change(name, |options| options.set_from_file(name, path))?;
        check(key, &value).map(drop)
    }

    pub(crate) fn set_from(&mut self, key: &str, secret: Secret) -> Result<(), BrokerError> {
        let name = check_secret(key)?;
        self.change(name, |options| options.set_from(name, secret));
        Ok(())
    }

    /// The token is kept apart, because it is read again while a client lives.
    fn change<T>(&mut self, name: &str, set: impl FnOnce(&mut Options) -> T) -> T {
        if name != token::OPTION {
            return set(&mut self.options);
        }
        let mut source = Options::new("Kafka");
        let outcome = set(&mut source);
        self.tokens = Some(Tokens::new(source));
        outcome
    }

    pub(crate) fn for_subscriber(&self) -> Self {
        let mut settings = self.clone();
        settings.options.for_subscriber();
        settings.tokens = self.tokens.as_deref().map(Tokens::for_subscriber);
        settings
    }

    /// rdkafka's admin client has no way to take a token.
    pub(crate) fn can_administer(&self) -> bool {
        self.tokens.is_none()
    }

    pub(crate) fn check_can_provision(&self) -> Result<(), BrokerError> {
        let why =
            "Kafka topics cannot be provisioned with an OAUTHBEARER token; create them by hand";
        self.can_administer().then_some(()).ok_or_else(|| BrokerError::Misconfigured(why.into()))
    }

    /// What a new client's context needs: it also hands out the tokens.
    pub(crate) fn health(&self) -> Health {
        Health::new(self.tokens.clone())
    }

    /// The configuration of a new client, with files and functions asked afresh, and so it blocks.
    /// Options override `defaults`.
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
        login::check(&config, self.tokens.is_some())?;
        if let Some(tokens) = &self.tokens {
            tokens.prepare()?;
        }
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
