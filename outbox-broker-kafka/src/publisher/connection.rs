//! One librdkafka producer, and the topics it knows.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use outbox_broker_common::{Attempt, lock};
use outbox_core::{BrokerError, Outcome, Outgoing};
use rdkafka::ClientConfig;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::Producer;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout_at};

use super::context::{Client, Context};
use super::partitions::Partitions;
use super::report::{DeliveryReport, code};
use super::setup::Setup;
use super::topic_list::TopicList;
use super::{provision, topics};
use crate::health::{PROBE_TOPIC, cannot_build};
use crate::threads::{self, run_on_thread};
use crate::wire;

/// The most lookups that run at once, and likewise creations. Each takes a thread.
const MAX_THREADS: usize = 8;

/// Publishes to any more new topics fail at once, so that they do not fill the relay's window.
const MAX_AWAITING_CREATION: usize = 64;

/// librdkafka never forgets a topic, so it is rebuilt after this many.
const MAX_TOPICS: usize = 10_000;

/// For this long after its start, a failed lookup answers for later publishes to its topic.
const LOOK_UP_AGAIN_AFTER: Duration = Duration::from_millis(250);

/// Why a record was not stored.
pub(super) enum Failure {
    /// The server refused the record's whole batch, for this reason.
    Refused(&'static str),
    /// The producer did not know the record's partition, and is being replaced.
    Outdated,
    Other(Outcome),
}

pub(super) struct Connection {
    producer: Arc<Client>,
    topics: Mutex<HashMap<String, Attempt<(), Outcome>>>,
    topic_list: TopicList,
    lookups: Semaphore,
    /// Creating is slow, and a topic that exists must not queue behind it.
    creations: Semaphore,
    awaiting_creation: Semaphore,
    retired: AtomicBool,
}

impl Connection {
    /// Blocks until the cluster has answered.
    pub(super) fn open(
        config: &ClientConfig,
        partitions: Arc<Partitions>,
    ) -> Result<Self, BrokerError> {
        let producer: Arc<Client> =
            Arc::new(config.create_with_context(Context::new(partitions)).map_err(cannot_build)?);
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
            topic_list: TopicList::default(),
            lookups: Semaphore::new(MAX_THREADS),
            creations: Semaphore::new(MAX_THREADS),
            awaiting_creation: Semaphore::new(MAX_AWAITING_CREATION),
            retired: AtomicBool::new(false),
        };
        connection.round_trip(PROBE_TOPIC)?;
        Ok(connection)
    }

    pub(super) fn round_trip(&self, topic: &str) -> Result<(), BrokerError> {
        self.producer.context().health.round_trip(self.producer.client(), topic)
    }

    /// Sends later publishes to a new connection. Those under way finish on this one.
    pub(super) fn retire(&self) {
        self.retired.store(true, Relaxed);
    }

    pub(super) fn is_retired(&self) -> bool {
        self.retired.load(Relaxed)
    }

    pub(super) fn knows(&self, topic: &str) -> bool {
        lock(&self.topics).get(topic).is_some_and(|lookup| lookup.peek() == Some(&Ok(())))
    }

    /// Makes the producer ready to send to the topic, and creates it if provisioning covers it.
    pub(super) async fn prepare_topic(
        self: &Arc<Self>,
        topic: &str,
        setup: &Arc<Setup>,
    ) -> Result<(), Outcome> {
        let listed = self.topic_list.may_exist(topic, &self.producer).await;
        let may_exist = listed.inspect_err(|_| self.retire())?;
        if !may_exist && !setup.provisions(topic) {
            return Err(topics::unlisted(topic));
        }
        self.share_lookup(topic, may_exist, setup).result().await?;
        self.topic_list.found(topic);
        Ok(())
    }

    fn share_lookup(
        self: &Arc<Self>,
        topic: &str,
        may_exist: bool,
        setup: &Arc<Setup>,
    ) -> Attempt<(), Outcome> {
        let mut topics = lock(&self.topics);
        if let Some(lookup) = topics.get(topic).filter(|lookup| !should_retry(lookup)) {
            return lookup.clone();
        }
        if topics.len() >= MAX_TOPICS {
            self.retire();
        }
        let lookup = Arc::clone(self).find_or_create(topic.into(), may_exist, Arc::clone(setup));
        topics.entry(topic.into()).insert_entry(Attempt::start(lookup)).get().clone()
    }

    async fn find_or_create(
        self: Arc<Self>,
        topic: String,
        may_exist: bool,
        setup: Arc<Setup>,
    ) -> Result<(), Outcome> {
        let name = topic.clone();
        let look_up = move |producer: &Client| topics::look_up(producer, &name);
        if may_exist && self.run_when_free(&self.lookups, look_up).await? {
            return Ok(());
        }
        if !setup.provisions(&topic) {
            return Err(topics::missing(&topic));
        }
        let Ok(_permit) = self.awaiting_creation.try_acquire() else {
            return Err(Outcome::Unusable(format!(
                "Kafka topic {topic} waits its turn to be created"
            )));
        };
        let runtime = Handle::current();
        let create = move |producer: &Client| {
            provision::create(&topic, &setup.settings, runtime)?;
            topics::await_leaders(producer, &topic)
        };
        self.run_when_free(&self.creations, create).await
    }

    /// Runs blocking `work` once one of `threads` is free.
    async fn run_when_free<T: Send + 'static>(
        &self,
        threads: &Semaphore,
        work: impl FnOnce(&Client) -> Result<T, Outcome> + Send + 'static,
    ) -> Result<T, Outcome> {
        let _permit = threads.acquire().await;
        // During an outage, each of the waiting lookups would otherwise wait for its own timeout.
        if self.is_retired() {
            return Err(Outcome::Unknown("the connection to Kafka is being replaced".into()));
        }
        let producer = Arc::clone(&self.producer);
        let result = run_on_thread(move || work(&producer))
            .await
            .unwrap_or_else(|error| Err(Outcome::Unknown(error.to_string())));
        if let Err(Outcome::Unknown(_)) = result {
            self.retire();
        }
        result
    }

    pub(super) async fn send(&self, message: &Outgoing, deadline: Instant) -> Result<(), Failure> {
        let report = Arc::new(DeliveryReport::default());
        let mut result = self.enqueue(message, &report);
        if result == Err(Code::MessageSizeTooLarge) {
            let why = "the record is larger than the Kafka option message.max.bytes; raise that";
            return Err(Failure::Other(Outcome::Rejected { permanent: false, why: why.into() }));
        }
        if result == Err(Code::QueueFull) {
            result = Box::pin(self.enqueue_when_room(message, &report, deadline)).await;
        }
        if result.is_ok() {
            let reported = timeout_at(deadline, report.wait()).await;
            result = reported.unwrap_or(Err(Code::MessageTimedOut));
        }
        result.map_err(|error| self.classify(&message.destination, error))
    }

    fn enqueue(&self, message: &Outgoing, report: &Arc<DeliveryReport>) -> Result<(), Code> {
        let record = wire::encode(message, Arc::clone(report));
        self.producer.send(record).map_err(|(error, _)| code(&error))
    }

    async fn enqueue_when_room(
        &self,
        message: &Outgoing,
        report: &Arc<DeliveryReport>,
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
            Code::UnknownPartition => {
                self.retire();
                return Failure::Outdated;
            }
            _ => return Failure::Other(self.classify_topic_or_client(topic, error)),
        };
        Failure::Refused(advice)
    }

    /// The outcome of an error that is not the record's fault.
    fn classify_topic_or_client(&self, topic: &str, error: Code) -> Outcome {
        if error == Code::QueueFull {
            let why = "the Kafka client's queue stayed full; see queue.buffering.max.kbytes";
            return Outcome::Unknown(why.into());
        }
        // Keep this producer. The server now checks its sequence numbers, which it does not do for
        // the first batches of a new one (see `OffsetCheck`).
        if error == Code::NoOffset {
            return Outcome::Unknown(format!("Kafka gave no offset for a record of topic {topic}"));
        }
        let unusable = topics::unusable(topic, error);
        // A topic that is missing now has been deleted since its lookup. The producer's sequence
        // numbers would not fit a new topic of that name.
        if unusable.is_none() || topics::is_missing(error) {
            self.retire();
        }
        unusable.unwrap_or_else(|| {
            let what = format!("Kafka did not confirm a record for topic {topic} ({error})");
            Outcome::Unknown(self.producer.context().health.explain(&what))
        })
    }
}

fn should_retry(lookup: &Attempt<(), Outcome>) -> bool {
    matches!(lookup.peek(), Some(Err(_))) && lookup.age() >= LOOK_UP_AGAIN_AFTER
}
