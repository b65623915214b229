//! RabbitMQ (AMQP 0-9-1) for the outbox: a [`Broker`] and a
//! [`Subscriber`](outbox_core::Subscriber), on [`lapin`] and tokio.
//!
//! An event's destination is its routing key on the topic exchange `outbox`. It counts as
//! published once the server has routed it to a queue and confirmed it.

mod connection;
mod diagnose;
mod publish;
mod settings;
mod subscriber;
mod takeover;
mod tls;
mod topology;
mod wire;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

pub use lapin;
use outbox_broker_common::Adapter;
use outbox_core::{Broker, BrokerError, Finding, Outcome, Outgoing, Secret, Template};

use crate::publish::Publisher;
use crate::settings::Settings;
pub use crate::subscriber::{AmqpReceipt, AmqpSubscriber};

/// A RabbitMQ server. It connects on first use, and again after any failure.
///
/// Clones share their connection, until an option is set on one.
#[derive(Clone)]
pub struct Amqp {
    publisher: Arc<Publisher>,
}

impl Amqp {
    /// Takes `amqp://user:password@host:port/vhost?option=value`, or `amqps://` for TLS. With no
    /// path, or a lone `/`, the vhost is the default one.
    pub fn from_url(url: &str) -> Result<Self, BrokerError> {
        Settings::from_url(url).map(Self::new)
    }

    /// Calls `connect` for each connection it needs. Leave lapin's automatic recovery off: it
    /// would resume a consumer without waiting for its predecessor's messages.
    pub fn from_connector<F>(connect: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = lapin::Result<lapin::Connection>> + Send + 'static,
    {
        Self::new(Settings::from_factory(Arc::new(move || Box::pin(connect()))))
    }

    fn new(settings: Settings) -> Self {
        Self { publisher: Arc::new(Publisher::new(settings)) }
    }

    fn change(
        self,
        change: impl FnOnce(&mut Settings) -> Result<(), BrokerError>,
    ) -> Result<Self, BrokerError> {
        let mut settings = self.publisher.settings.clone();
        change(&mut settings)?;
        Ok(Self::new(settings))
    }

    /// Sets an option: `exchange`, `accept_unroutable`, `username`, `password`, `auth_mechanism`,
    /// `cacertfile`, `certfile`, `keyfile`, `heartbeat`, `connection_timeout`, `connection_name`,
    /// `frame_max`, `channel_max` or `management_url`. Any other is refused.
    pub fn set(self, key: &str, value: &str) -> Result<Self, BrokerError> {
        self.change(|settings| settings.set(key, value))
    }

    /// Sets an option to what a file holds, less its final newline. The file is read now, and again
    /// for each new connection.
    pub fn set_from_file(self, key: &str, path: impl AsRef<Path>) -> Result<Self, BrokerError> {
        self.change(|settings| settings.set_from_file(key, path.as_ref()))
    }

    /// Takes `username` or `password` from a function, which is called for each new connection.
    pub fn set_from(self, key: &str, secret: Secret) -> Result<Self, BrokerError> {
        self.change(|settings| settings.set_from(key, secret))
    }

    /// Creates the exchange whenever it is missing, as a durable topic exchange. Queues belong to
    /// their consumers: see [`AmqpSubscriber::bind`].
    #[must_use]
    pub fn provision(self) -> Self {
        let mut settings = self.publisher.settings.clone();
        settings.provision = true;
        Self::new(settings)
    }

    /// A subscriber to `queue`, on a connection of its own that the first `receive` opens.
    pub fn subscribe(&self, queue: impl Into<String>) -> AmqpSubscriber {
        AmqpSubscriber::new(self.publisher.settings.for_subscriber(), queue.into())
    }

    /// Checks the exchange and, given the option `management_url`, the queues that are bound to it.
    /// It changes nothing.
    pub async fn diagnose(&self) -> Result<Vec<Finding>, BrokerError> {
        diagnose::diagnose(&self.publisher.settings).await
    }
}

impl Broker for Amqp {
    const SYSTEM: &str = "rabbitmq";

    async fn publish(&self, message: &Outgoing) -> Outcome {
        self.publisher.publish(message).await
    }

    async fn probe(&self) -> Result<(), BrokerError> {
        self.publisher.probe().await
    }
}

/// Every destination is a routing key on one exchange, so none is provisioned or checked by itself.
impl Adapter for Amqp {
    const URL_PREFIXES: &[&str] = &["amqp://", "amqps://"];
    const URL_HELP: &str = "amqp[s]://USER:PASSWORD@HOST/VHOST";

    fn from_url(url: &str) -> Result<Self, BrokerError> {
        Amqp::from_url(url)
    }

    fn set(self, key: &str, value: &str) -> Result<Self, BrokerError> {
        Amqp::set(self, key, value)
    }

    fn set_from_file(self, key: &str, path: &Path) -> Result<Self, BrokerError> {
        Amqp::set_from_file(self, key, path)
    }

    fn set_from(self, key: &str, secret: Secret) -> Result<Self, BrokerError> {
        Amqp::set_from(self, key, secret)
    }

    fn provision(self, _: &Template) -> Result<Self, BrokerError> {
        Ok(Amqp::provision(self))
    }

    async fn diagnose(&self, _: &[String]) -> Result<Vec<Finding>, BrokerError> {
        Amqp::diagnose(self).await
    }
}

impl fmt::Debug for Amqp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Amqp")
            .field("server", &self.publisher.settings.server())
            .field("exchange", &self.publisher.settings.exchange.as_str())
            .finish_non_exhaustive()
    }
}
