//! NATS JetStream for the outbox: [`Nats`] publishes, and [`NatsSubscriber`] reads.
//!
//! `docs/brokers/nats.md` lists the options, the permissions and what each failure means.

mod api;
mod batch;
mod batch_limits;
mod connector;
mod diagnose;
mod missing;
mod provision;
mod publisher;
mod recent;
mod sending;
mod session;
mod settings;
mod stored;
mod subject;
mod subscriber;
mod waiting;
mod wire;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// The client library, for [`Nats::from_options`] and [`Nats::from_client`].
pub use async_nats;
use outbox_broker_common::Adapter;
use outbox_core::run::Run;
use outbox_core::{Broker, BrokerError, Finding, Outcome, Outgoing, Secret, Template};

use crate::provision::StreamPlan;
use crate::publisher::Publisher;
use crate::settings::Settings;
pub use crate::subscriber::{NatsReceipt, NatsSubscriber};

/// A [`Broker`] that stores events in JetStream.
///
/// It connects when first used, and again whenever the connection closes or goes silent. Clones
/// share their connection, until an option is set on one.
#[derive(Clone)]
pub struct Nats {
    publisher: Arc<Publisher>,
}

impl Nats {
    /// Reads `nats://[user:password@]host[:port]`, `tls://…`, or several with commas between.
    pub fn from_url(url: &str) -> Result<Self, BrokerError> {
        Settings::from_url(url).map(Self::new)
    }

    /// Like [`from_url`](Self::from_url), but each connection starts from what `options` returns.
    /// Its event callback and its limit on reconnects are replaced. If it has a
    /// `tls_client_config`, that alone decides which certificates are trusted and presented.
    pub fn from_options(
        url: &str,
        options: impl Fn() -> async_nats::ConnectOptions + Send + Sync + 'static,
    ) -> Result<Self, BrokerError> {
        let mut settings = Settings::from_url(url)?;
        settings.own_options = Some(Arc::new(options));
        Ok(Self::new(settings))
    }

    /// Shares your client, and makes it reconnect if it goes silent.
    ///
    /// Prefer [`from_options`](Self::from_options). The server reports a denied subject only to
    /// the client's event callback, so here it shows as a timeout.
    pub fn from_client(client: async_nats::Client) -> Self {
        let mut settings = Settings::default();
        settings.own_client = Some(client);
        Self::new(settings)
    }

    fn new(settings: Settings) -> Self {
        Self::with_plans(settings, Vec::new())
    }

    fn with_plans(settings: Settings, plans: Vec<StreamPlan>) -> Self {
        Self { publisher: Arc::new(Publisher::new(settings, plans)) }
    }

    /// Sets an option, such as `token`, `credentials_file` or `tls_ca_file`. An unknown one is
    /// refused, with a list of them all.
    pub fn set(self, key: &str, value: &str) -> Result<Self, BrokerError> {
        self.change(|settings| settings.set(key, value))
    }

    /// Takes `user`, `password`, `token`, `nkey` or `credentials` from a file, which is read now
    /// and again for each connection. A final line break is dropped.
    pub fn set_from_file(self, key: &str, path: impl AsRef<Path>) -> Result<Self, BrokerError> {
        self.change(|settings| settings.set_from_file(key, path.as_ref()))
    }

    /// Takes one of the same options from a function, which is called for each new connection.
    pub fn set_from(self, key: &str, secret: Secret) -> Result<Self, BrokerError> {
        self.change(|settings| settings.set_from(key, secret))
    }

    fn change(
        self,
        change: impl FnOnce(&mut Settings) -> Result<(), BrokerError>,
    ) -> Result<Self, BrokerError> {
        let mut settings = self.publisher.connector.settings.clone();
        change(&mut settings)?;
        Ok(Self::with_plans(settings, self.publisher.plans.clone()))
    }

    /// Creates a stream on disk for the template's subjects when a message finds none. The
    /// template must start with fixed text and a dot: `shop.{event_type}` gets the stream `SHOP`,
    /// which stores `shop.>`. Call it again for each route's template.
    pub fn provision(self, template: &Template) -> Result<Self, BrokerError> {
        let mut plans = self.publisher.plans.clone();
        plans.push(StreamPlan::covering(template)?);
        Ok(Self::with_plans(self.publisher.connector.settings.clone(), plans))
    }

    /// A member of `group` that reads `subject`, which may have wildcards but must lie within one
    /// stream. One member of a group reads at a time, and a new group starts at the oldest message.
    pub fn subscribe(&self, group: &str, subject: &str) -> Result<NatsSubscriber, BrokerError> {
        NatsSubscriber::new(self.publisher.connector.settings.for_subscriber(), group, subject)
    }

    /// Checks that a stream stores each of `subjects`, and how durably. It changes nothing.
    pub async fn diagnose(&self, subjects: &[String]) -> Result<Vec<Finding>, BrokerError> {
        diagnose::diagnose(&self.publisher.connector, subjects).await
    }

    /// How long the stream for `destination` keeps a message: its `max_age`, or [`Duration::MAX`]
    /// if it has none. `None` if there is no such stream, or this user may not ask.
    pub async fn retention(&self, destination: &str) -> Result<Option<Duration>, BrokerError> {
        diagnose::retention(&self.publisher.connector, destination).await
    }
}

impl Broker for Nats {
    const SYSTEM: &str = "nats";

    fn publish(&self, message: &Outgoing) -> impl Future<Output = Outcome> + Send {
        self.publisher.publish(message)
    }

    fn send(&self, run: Run<'_>) -> usize {
        sending::send(&self.publisher, run)
    }

    fn probe(&self) -> impl Future<Output = Result<(), BrokerError>> + Send {
        self.publisher.probe()
    }
}

impl Adapter for Nats {
    const URL_PREFIXES: &[&str] = &["nats://", "tls://"];
    const URL_HELP: &str = "nats://HOST";

    fn from_url(url: &str) -> Result<Self, BrokerError> {
        Nats::from_url(url)
    }

    fn set(self, key: &str, value: &str) -> Result<Self, BrokerError> {
        Nats::set(self, key, value)
    }

    fn set_from_file(self, key: &str, path: &Path) -> Result<Self, BrokerError> {
        Nats::set_from_file(self, key, path)
    }

    fn set_from(self, key: &str, secret: Secret) -> Result<Self, BrokerError> {
        Nats::set_from(self, key, secret)
    }

    fn provision(self, destinations: &Template) -> Result<Self, BrokerError> {
        Nats::provision(self, destinations)
    }

    async fn diagnose(&self, destinations: &[String]) -> Result<Vec<Finding>, BrokerError> {
        Nats::diagnose(self, destinations).await
    }

    async fn retention(&self, destination: &str) -> Result<Option<Duration>, BrokerError> {
        Nats::retention(self, destination).await
    }
}

impl fmt::Debug for Nats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.publisher.connector.settings.to_string().fmt(f)
    }
}
