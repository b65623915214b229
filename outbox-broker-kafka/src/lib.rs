//! Apache Kafka for the outbox, on librdkafka: [`Kafka`] publishes, and makes a
//! [`KafkaSubscriber`] for a consumer group.

mod admin;
mod diagnose;
mod health;
mod publisher;
mod settings;
mod subscriber;
mod threads;
mod token;
mod url;
mod wire;

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use outbox_broker_common::Adapter;
use outbox_core::run::Run;
use outbox_core::{Broker, BrokerError, Finding, Outcome, Outgoing, Secret, Template};
pub use rdkafka::ClientConfig;

use crate::publisher::{Publisher, Setup};
use crate::settings::{SERVERS, Settings, canonical};
pub use crate::subscriber::{KafkaReceipt, KafkaSubscriber};

/// A Kafka cluster. It connects on first use, and again after any failure.
///
/// A message is acknowledged once every in-sync replica has it, on the partition that the Java
/// client would pick for its key.
///
/// Clones share their connections, until an option is set on one.
#[derive(Clone)]
pub struct Kafka(Arc<Publisher>);

impl Kafka {
    /// The cluster at `kafka://host:port[,host:port…]`. Does no I/O.
    pub fn from_url(url: &str) -> Result<Self, BrokerError> {
        let settings = Settings::new(url::servers(url)?);
        Ok(Self::new(Setup { settings, provision: Vec::new() }))
    }

    /// The cluster that an existing configuration names in `bootstrap.servers`. Its other options
    /// are checked as by [`set`](Self::set).
    pub fn from_config(config: &ClientConfig) -> Result<Self, BrokerError> {
        // The map's own values have their secrets blanked out.
        let options =
            config.config_map().into_keys().filter_map(|key| Some((key, config.get(key)?)));
        let (servers, options): (Vec<_>, Vec<_>) =
            options.partition(|(key, _)| canonical(key) == SERVERS);
        let [(_, servers)] = servers[..] else {
            let why = format!("the Kafka configuration must set {SERVERS}, under one name");
            return Err(BrokerError::Misconfigured(why));
        };
        let mut values = HashMap::new();
        for (key, value) in &options {
            let name = canonical(key);
            if values.insert(name, value).is_some_and(|other| other != value) {
                let why = format!("the Kafka option {name:?} has two values, under two names");
                return Err(BrokerError::Misconfigured(why));
            }
        }
        let setup = Setup { settings: Settings::new(servers.into()), provision: Vec::new() };
        let kafka = Self::new(setup);
        options.into_iter().try_fold(kafka, |kafka, (key, value)| kafka.set(key, value))
    }

    /// Sets a librdkafka option. An unknown one is refused, and so is a value that would weaken a
    /// guarantee, such as `acks=1`.
    pub fn set(self, key: &str, value: &str) -> Result<Self, BrokerError> {
        let mut setup = self.into_setup();
        setup.settings.set(key, value)?;
        Ok(Self::new(setup))
    }

    /// Sets an option to a file's text, less the trailing newline. The file is read now, and again
    /// whenever the client is rebuilt, so a secret can be rotated.
    pub fn set_from_file(self, key: &str, path: impl AsRef<Path>) -> Result<Self, BrokerError> {
        let mut setup = self.into_setup();
        setup.settings.set_from_file(key, path.as_ref())?;
        Ok(Self::new(setup))
    }

    /// Sets an option to what a function gives, which is called whenever a client is built.
    ///
    /// The option `sasl.oauthbearer.token` is the token for `sasl.mechanism=OAUTHBEARER`. Its
    /// function or file is also asked again before the token expires.
    pub fn set_from(self, key: &str, secret: Secret) -> Result<Self, BrokerError> {
        let mut setup = self.into_setup();
        setup.settings.set_from(key, secret)?;
        Ok(Self::new(setup))
    }

    /// Creates a missing topic on first use, if it starts with the template's prefix. It gets the
    /// server's default number of partitions, and at least three replicas if the cluster has that
    /// many servers. Call it again for each route's template.
    #[must_use]
    pub fn provision(self, destinations: &Template) -> Self {
        let mut setup = self.into_setup();
        setup.provision.push(destinations.clone());
        Self::new(setup)
    }

    /// A member of the consumer group `group`, which shares the partitions of `topics` with the
    /// other members. A new group starts at the oldest record. Does no I/O until it receives.
    pub fn subscribe(
        &self,
        group: &str,
        topics: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<KafkaSubscriber, BrokerError> {
        let topics = topics.into_iter().map(|topic| topic.as_ref().to_owned()).collect();
        KafkaSubscriber::new(self.0.setup.settings.for_subscriber(), group, topics)
    }

    /// Checks that each of `topics` exists, and how it is replicated. It changes nothing.
    pub async fn diagnose(&self, topics: &[String]) -> Result<Vec<Finding>, BrokerError> {
        diagnose::diagnose(&self.0, topics).await
    }

    /// How long the topic keeps a record: `Duration::MAX` if it deletes none for its age, and
    /// `None` if it is missing or its settings are hidden.
    pub async fn retention(&self, destination: &str) -> Result<Option<Duration>, BrokerError> {
        diagnose::retention(&self.0, destination).await
    }

    fn new(setup: Setup) -> Self {
        Self(Arc::new(Publisher::new(setup)))
    }

    fn into_setup(self) -> Setup {
        Setup::clone(&self.0.setup)
    }
}

impl Broker for Kafka {
    const SYSTEM: &str = "kafka";

    fn publish(&self, message: &Outgoing) -> impl Future<Output = Outcome> + Send {
        self.0.publish(message)
    }

    fn send(&self, run: Run<'_>) -> usize {
        self.0.send(run)
    }

    fn probe(&self) -> impl Future<Output = Result<(), BrokerError>> + Send {
        self.0.probe()
    }
}

impl Adapter for Kafka {
    const URL_PREFIXES: &[&str] = &["kafka://"];
    const URL_HELP: &str = "kafka://HOST[,HOST…]";

    fn from_url(url: &str) -> Result<Self, BrokerError> {
        Kafka::from_url(url)
    }

    fn set(self, key: &str, value: &str) -> Result<Self, BrokerError> {
        Kafka::set(self, key, value)
    }

    fn set_from_file(self, key: &str, path: &Path) -> Result<Self, BrokerError> {
        Kafka::set_from_file(self, key, path)
    }

    fn set_from(self, key: &str, secret: Secret) -> Result<Self, BrokerError> {
        Kafka::set_from(self, key, secret)
    }

    fn provision(self, destinations: &Template) -> Result<Self, BrokerError> {
        self.0.setup.settings.check_can_provision()?;
        Ok(Kafka::provision(self, destinations))
    }

    async fn diagnose(&self, destinations: &[String]) -> Result<Vec<Finding>, BrokerError> {
        Kafka::diagnose(self, destinations).await
    }

    async fn retention(&self, destination: &str) -> Result<Option<Duration>, BrokerError> {
        Kafka::retention(self, destination).await
    }
}

/// Shows the names of options, never their values.
impl fmt::Debug for Kafka {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kafka").field(&self.0.setup).finish()
    }
}
