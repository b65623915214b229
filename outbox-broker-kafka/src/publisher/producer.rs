//! A producer with one way of batching. It connects on first use, and again after a failure.

use std::sync::Arc;

use outbox_broker_common::Reconnector;
use outbox_core::{BrokerError, Outcome, Outgoing};
use tokio::time::{Instant, timeout_at};

use super::connection::{Connection, Failure};
use super::partitions::Partitions;
use super::setup::Setup;
use crate::threads::run_on_thread;

const DEFAULTS: &[(&str, &str)] = &[
    // The largest event, so that only the topic's own limit applies. Batches stay at 1 MB.
    ("message.max.bytes", "34603008"),
    ("queue.buffering.max.kbytes", "40960"),
    ("queue.buffering.max.messages", "32768"),
    // Below the publish deadline, so that a record we gave up on is not sent long afterwards.
    ("message.timeout.ms", "7000"),
    ("request.timeout.ms", "7000"),
    ("topic.metadata.propagation.max.ms", "0"),
    // Well within a lease, so that a relay that takes over a lane knows of added partitions too.
    ("topic.metadata.refresh.interval.ms", "2000"),
    // By default this is three refresh intervals, so one slow refresh would stop all sending.
    ("metadata.max.age.ms", "900000"),
];

/// How a producer forms batches. librdkafka cannot change that once the producer is built.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Batching {
    /// It waits this many milliseconds for a batch to fill.
    Linger(&'static str),
    /// One record in each batch, so that a refusal is about that record.
    Alone,
}

pub(super) struct Producer {
    batching: Batching,
    partitions: Arc<Partitions>,
    reconnector: Reconnector<Connection>,
}

impl Producer {
    pub(super) fn new(batching: Batching, partitions: &Arc<Partitions>) -> Self {
        Self {
            batching,
            partitions: Arc::clone(partitions),
            reconnector: Reconnector::new(|connection| !connection.is_retired()),
        }
    }

    pub(super) async fn send(
        &self,
        setup: &Arc<Setup>,
        message: &Outgoing,
        deadline: Instant,
    ) -> Result<(), Failure> {
        let topic = &message.destination;
        let connection = match self.current().filter(|connection| connection.knows(topic)) {
            Some(connection) => connection,
            // Boxed, to keep the future of every other publish small.
            None => Box::pin(self.prepare(setup, topic, deadline)).await.map_err(Failure::Other)?,
        };
        connection.send(message, deadline).await
    }

    async fn prepare(
        &self,
        setup: &Arc<Setup>,
        topic: &str,
        deadline: Instant,
    ) -> Result<Arc<Connection>, Outcome> {
        let prepared = timeout_at(deadline, async {
            let connected = self.connect(setup).await;
            let connection = connected.map_err(|error| Outcome::Unknown(error.to_string()))?;
            connection.prepare_topic(topic, setup).await.map(|()| connection)
        });
        let late = |_| Outcome::Unknown(format!("Kafka did not describe topic {topic} in time"));
        prepared.await.map_err(late)?
    }

    /// The connection, if it is ready for use.
    pub(super) fn current(&self) -> Option<Arc<Connection>> {
        self.reconnector.current()
    }

    pub(super) async fn connect(&self, setup: &Arc<Setup>) -> Result<Arc<Connection>, BrokerError> {
        self.reconnector
            .connect(|_| open(Arc::clone(setup), self.batching, Arc::clone(&self.partitions)))
            .await
    }
}

async fn open(
    setup: Arc<Setup>,
    batching: Batching,
    partitions: Arc<Partitions>,
) -> Result<Connection, BrokerError> {
    run_on_thread(move || {
        let linger = if let Batching::Linger(milliseconds) = batching { milliseconds } else { "0" };
        let mut config = setup.settings.config(&[DEFAULTS, &[("linger.ms", linger)]].concat())?;
        if batching == Batching::Alone {
            config.set("batch.num.messages", "1");
        }
        Connection::open(&config, partitions)
    })
    .await?
}
