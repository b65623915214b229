//! One librdkafka producer, and the topics it knows.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use outbox_core::{BrokerError, Outcome, Outgoing};
use rdkafka::ClientConfig;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseProducer, Producer};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout_at};

use super::attempt::{Attempt, Pending};
use super::report::{Report, code};
use super::{Failure, Setup, topics};
use crate::health::{Health, PROBE_TOPIC, cannot_build};
use crate::threads::{self, lock, unblock};
use crate::wire;

/// Each lookup takes a thread.
const LOOKUPS_AT_ONCE: usize = 8;

/// librdkafka never forgets a topic, even a missing one, so it is rebuilt after this many.
const MAX_TOPICS: usize = 10_000;

pub(super) struct Connection {
    producer: Arc<BaseProducer<Health>>,
    topics: Mutex<HashMap<String, Attempt<(), Outcome>>>,
    lookups: Semaphore,
    retired: AtomicBool,
}

impl Connection {
    /// Blocks until the cluster has answered.
    pub(super) fn open(config: &ClientConfig) -> Result<Self, BrokerError> {
        let producer: Arc<BaseProducer<Health>> =
            Arc::new(config.create_with_context(Health::default()).map_err(cannot_build)?);
        let polled = Arc::clone(&producer);
        // Reports are handled as they arrive. This thread is the producer's last owner, because
        // dropping one blocks.
        threads::spawn(move || {
            while Arc::strong_count(&polled) > 1 {
                polled.poll(Duration::from_millis(200));
            }
        })?;
        let connection = Self {
            producer,
            topics: Mutex::default(),
            lookups: Semaphore::new(LOOKUPS_AT_ONCE),
            retired: AtomicBool::new(false),
        };
        connection.round_trip(PROBE_TOPIC)?;
        Ok(connection)
    }

    pub(super) fn round_trip(&self, topic: &str) -> Result<(), BrokerError> {
        self.producer.context().round_trip(self.producer.client(), topic)
    }

    /// Sends later publishes to a new connection. Those under way finish on this one.
    pub(super) fn retire(&self) {
        self.retired.store(true, Relaxed);
    }

    pub(super) fn is_retired(&self) -> bool {
        self.retired.load(Relaxed)
    }

    pub(super) fn knows(&self, topic: &str) -> bool {
        lock(&self.topics).get(topic).is_some_and(|lookup| lookup.success().is_some())
    }

    pub(super) fn learn(self: &Arc<Self>, topic: &str, setup: &Arc<Setup>) -> Pending<(), Outcome> {
        let mut topics = lock(&self.topics);
        if let Some(lookup) = topics.get(topic).filter(|lookup| !lookup.is_due_again()) {
            return lookup.result();
        }
        if topics.len() >= MAX_TOPICS {
            self.retire();
        }
        let lookup = Attempt::start(Arc::clone(self).look_up(topic.into(), Arc::clone(setup)));
        topics.entry(topic.into()).insert_entry(lookup).get().result()
    }

    async fn look_up(self: Arc<Self>, topic: String, setup: Arc<Setup>) -> Result<(), Outcome> {
        let _turn = self.lookups.acquire().await;
        // During an outage the queue of lookups would otherwise time out eight at a time.
        if self.is_retired() {
            return Err(Outcome::Unknown("the connection to Kafka is being replaced".into()));
        }
        let (producer, runtime) = (Arc::clone(&self.producer), Handle::current());
        let found = unblock(move || topics::look_up(producer.client(), &topic, &setup, &runtime))
            .await
            .unwrap_or_else(|error| Err(Outcome::Unknown(error.to_string())));
        if let Err(Outcome::Unknown(_)) = found {
            self.retire();
        }
        found
    }

    pub(super) async fn send(&self, message: &Outgoing, deadline: Instant) -> Result<(), Failure> {
        let report = Arc::new(Report::default());
        let mut verdict = self.enqueue(message, &report);
        if verdict == Err(Code::QueueFull) {
            verdict = Box::pin(self.enqueue_when_room(message, &report, deadline)).await;
        }
        if verdict.is_ok() {
            let reported = timeout_at(deadline, report.verdict()).await;
            verdict = reported.unwrap_or(Err(Code::MessageTimedOut));
        }
        verdict.map_err(|error| self.classify(&message.destination, error))
    }

    fn enqueue(&self, message: &Outgoing, report: &Arc<Report>) -> Result<(), Code> {
        let record = wire::encode(message, Arc::clone(report));
        self.producer.send(record).map_err(|(error, _)| code(&error))
    }

    async fn enqueue_when_room(
        &self,
        message: &Outgoing,
        report: &Arc<Report>,
        deadline: Instant,
    ) -> Result<(), Code> {
        let mut pause = Duration::from_millis(2);
        while Instant::now() + pause < deadline {
            sleep(pause).await;
            match self.enqueue(message, report) {
                Err(Code::QueueFull) => pause = (pause * 2).min(Duration::from_millis(100)),
                other => return other,
            }
        }
        Err(Code::QueueFull)
    }

    fn classify(&self, topic: &str, error: Code) -> Failure {
        let advice = match error {
            Code::MessageSizeTooLarge => "as too large; raise the topic's max.message.bytes",
            Code::MessageBatchTooLarge => "as too large; raise the topic's segment.bytes",
            Code::InvalidRecord | Code::InvalidDifferentRecord => "as invalid; see the server log",
            _ => return Failure::Other(self.blame_surroundings(topic, error)),
        };
        Failure::Refused(advice)
    }

    fn blame_surroundings(&self, topic: &str, error: Code) -> Outcome {
        if error == Code::QueueFull {
            let why = "the Kafka client's queue stayed full; see queue.buffering.max.kbytes";
            return Outcome::Unknown(why.into());
        }
        let unusable = topics::unusable(topic, error);
        // A known topic that is missing was deleted, and its sequence numbers mean nothing now.
        if unusable.is_none() || topics::is_missing(error) {
            self.retire();
        }
        unusable.unwrap_or_else(|| {
            let what = format!("Kafka did not confirm a record for topic {topic} ({error})");
            Outcome::Unknown(self.producer.context().explain(&what))
        })
    }
}
