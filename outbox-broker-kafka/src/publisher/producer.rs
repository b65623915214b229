//! A producer with one role. It connects on first use, and again after a failure.

use std::sync::Arc;

use outbox_broker_common::Reconnector;
use outbox_core::{BrokerError, Outcome, Outgoing};
use rdkafka::ClientConfig;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::connection::Connection;
use super::context::{Context, Shared};
use super::failure::Failure;
use super::in_flight::SILENCE;
use super::route::Route;
use super::setup::Setup;
use crate::settings::set_default;
use crate::threads::run_on_thread;

/// The slowest link that is waited for carries a batch of this size within [`SILENCE`].
const BATCH_BYTES: usize = 800_000;

const DEFAULTS: &[(&str, &str)] = &[
    // The largest event, so that only the topic's own limit applies.
    ("message.max.bytes", "34603008"),
    ("queue.buffering.max.kbytes", "40960"),
    ("queue.buffering.max.messages", "32768"),
    // librdkafka's timeouts measure duration, so they would fire on a slow link. A record that
    // timed out would also leave a gap in its run. `InFlight` gives up instead.
    ("message.timeout.ms", "0"),
    ("socket.timeout.ms", "300000"),
    // How long the server waits for its replicas.
    ("request.timeout.ms", "7000"),
    ("socket.nagle.disable", "true"),
    ("topic.metadata.propagation.max.ms", "0"),
    // Well within a lease, so that a relay that takes over a lane knows of added partitions too.
    ("topic.metadata.refresh.interval.ms", "2000"),
    // By default this is three refresh intervals, so one slow refresh would stop all sending.
    ("metadata.max.age.ms", "900000"),
];

/// What a producer is for. librdkafka cannot change how it batches once it is built.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// Batches of records that do not depend on each other.
    Singles,
    /// Runs. It stops for good at the first batch that fails, so that no later one is stored.
    Runs,
    /// A record whose batch was refused. In a batch of its own, a refusal is about that record.
    Alone,
    /// Records that are larger than a batch. On a connection of their own they keep no small
    /// record or probe waiting, and a server that hangs up on them cuts off no other.
    Large,
}

pub(super) fn is_large(message: &Outgoing) -> bool {
    message.body().len() > BATCH_BYTES
}

pub(super) struct Producer {
    pub(super) role: Role,
    linger_ms: u64,
    shared: Arc<Shared>,
    reconnector: Reconnector<Connection>,
    background: Arc<Semaphore>,
}

impl Producer {
    pub(super) fn new(role: Role, linger_ms: u64, shared: &Arc<Shared>) -> Self {
        Self {
            role,
            linger_ms,
            shared: Arc::clone(shared),
            reconnector: Reconnector::new(|connection| !connection.is_retired()),
            background: Arc::new(Semaphore::new(1)),
        }
    }

    /// The way to the topic, if it is ready for use.
    pub(super) fn route(&self, topic: &str) -> Option<Arc<Route>> {
        self.current()?.route(topic)
    }

    pub(super) async fn publish(
        &self,
        setup: &Arc<Setup>,
        message: &Outgoing,
    ) -> Result<(), Failure> {
        let topic = &message.destination;
        let route = match self.route(topic) {
            Some(route) => route,
            // Boxed, to keep the future of every other publish small.
            None => Box::pin(self.prepare(setup, topic)).await.map_err(Failure::Other)?,
        };
        route.publish(message).await
    }

    /// Starts to make the topic's route ready, unless one is being made ready already.
    pub(super) fn prepare_in_background(self: &Arc<Self>, setup: &Arc<Setup>, topic: &str) {
        let Ok(permit) = Arc::clone(&self.background).try_acquire_owned() else { return };
        let Ok(runtime) = Handle::try_current() else { return };
        let (producer, setup, topic) = (Arc::clone(self), Arc::clone(setup), topic.to_owned());
        runtime.spawn(async move {
            if let Err(outcome) = producer.prepare(&setup, &topic).await {
                producer.shared.pauses.pause(&topic, &outcome);
            }
            drop(permit);
        });
    }

    async fn prepare(&self, setup: &Arc<Setup>, topic: &str) -> Result<Arc<Route>, Outcome> {
        let _waiting = self.shared.in_flight.load.count_one();
        let prepared = timeout(SILENCE, async {
            let connected = self.connect(setup).await;
            let connection = connected.map_err(|error| Outcome::Unknown(error.to_string()))?;
            connection.prepare_route(topic, setup).await
        });
        let late = |_| Outcome::Unknown(format!("Kafka did not describe topic {topic} in time"));
        prepared.await.map_err(late)?
    }

    /// The connection, if it is ready for use.
    pub(super) fn current(&self) -> Option<Arc<Connection>> {
        self.reconnector.current()
    }

    pub(super) async fn connect(&self, setup: &Arc<Setup>) -> Result<Arc<Connection>, BrokerError> {
        let (role, linger_ms) = (self.role, self.linger_ms);
        let open = |_: Option<&Connection>| {
            let (setup, shared) = (Arc::clone(setup), Arc::clone(&self.shared));
            let open = move || {
                let context = Context::new(role, linger_ms > 0, shared, setup.settings.health());
                Connection::open(&config(&setup, role, linger_ms)?, context)
            };
            async { run_on_thread(open).await? }
        };
        self.reconnector.connect(open).await
    }
}

fn config(setup: &Setup, role: Role, linger_ms: u64) -> Result<ClientConfig, BrokerError> {
    let mut config = setup.settings.config(DEFAULTS)?;
    set_default(&mut config, "linger.ms", linger_ms);
    set_default(&mut config, "batch.size", BATCH_BYTES as u64);
    match role {
        Role::Singles => {}
        Role::Runs => {
            config.set("enable.gapless.guarantee", "true");
            // A batch that runs out of retries does not stop the producer, and so leaves a gap.
            config.set("retries", i32::MAX.to_string());
        }
        Role::Alone | Role::Large => {
            config.set("batch.num.messages", "1");
        }
    }
    Ok(config)
}
