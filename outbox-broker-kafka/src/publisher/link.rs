//! Keeps one connection alive: opens it on first use, and replaces it once it is retired.

use std::sync::{Arc, Mutex};

use outbox_core::{BrokerError, Outcome, Outgoing};
use tokio::time::{Instant, timeout_at};

use super::attempt::{Attempt, Pending};
use super::connection::Connection;
use super::partitions::Partitions;
use super::{Failure, Setup};
use crate::threads::{lock, unblock};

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
    // It would follow the interval, and a slow refresh would then stop all sending.
    ("metadata.max.age.ms", "900000"),
];

/// How a producer forms batches. librdkafka fixes that when it is built.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Batching {
    /// It waits this many milliseconds for a batch to fill.
    Linger(&'static str),
    /// One record in each batch, so that a refusal is about that record.
    Alone,
}

pub(super) struct Link {
    batching: Batching,
    partitions: Arc<Partitions>,
    current: Mutex<Option<Attempt<Arc<Connection>, BrokerError>>>,
}

impl Link {
    pub(super) fn new(batching: Batching, partitions: &Arc<Partitions>) -> Self {
        Self { batching, partitions: Arc::clone(partitions), current: Mutex::default() }
    }

    pub(super) async fn send(
        &self,
        setup: &Arc<Setup>,
        message: &Outgoing,
        deadline: Instant,
    ) -> Result<(), Failure> {
        let topic = &message.destination;
        let connection = match self.open().filter(|connection| connection.knows(topic)) {
            Some(connection) => connection,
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
            connection.learn(topic, setup).await.map(|()| connection)
        });
        let late = |_| Outcome::Unknown(format!("Kafka did not describe topic {topic} in time"));
        prepared.await.map_err(late)?
    }

    /// The connection, if it is ready for use.
    pub(super) fn open(&self) -> Option<Arc<Connection>> {
        lock(&self.current).as_ref()?.success().filter(|open| !open.is_retired()).cloned()
    }

    pub(super) fn connect(&self, setup: &Arc<Setup>) -> Pending<Arc<Connection>, BrokerError> {
        let mut current = lock(&self.current);
        current.take_if(|attempt| {
            attempt.is_due_again() || attempt.success().is_some_and(|open| open.is_retired())
        });
        let dialling = || dial(Arc::clone(setup), self.batching, Arc::clone(&self.partitions));
        current.get_or_insert_with(|| Attempt::start(dialling())).result()
    }
}

async fn dial(
    setup: Arc<Setup>,
    batching: Batching,
    partitions: Arc<Partitions>,
) -> Result<Arc<Connection>, BrokerError> {
    unblock(move || {
        let linger = if let Batching::Linger(milliseconds) = batching { milliseconds } else { "0" };
        let mut config = setup.settings.config(&[DEFAULTS, &[("linger.ms", linger)]].concat())?;
        if batching == Batching::Alone {
            config.set("batch.num.messages", "1");
        }
        Connection::open(&config, partitions).map(Arc::new)
    })
    .await?
}
