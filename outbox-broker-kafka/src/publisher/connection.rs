//! One librdkafka producer, and the topics it knows.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use outbox_core::{BrokerError, Outcome, Outgoing};
use rdkafka::ClientConfig;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::Producer;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout_at};

use super::attempt::{Attempt, Pending};
use super::context::{Client, Context};
use super::listing::Listing;
use super::partitions::Partitions;
use super::report::{Report, code};
use super::{Failure, Setup, provision, topics};
use crate::health::{PROBE_TOPIC, cannot_build};
use crate::threads::{self, lock, unblock};
use crate::wire;

/// Each lookup or creation takes a thread.
const THREADS_FOR_EACH: usize = 8;

/// Publishes to any more new topics fail at once, so that they do not fill the relay's window.
const MAX_AWAITING_CREATION: usize = 64;

/// librdkafka never forgets a topic, so it is rebuilt after this many.
const MAX_TOPICS: usize = 10_000;

pub(super) struct Connection {
    producer: Arc<Client>,
    topics: Mutex<HashMap<String, Attempt<(), Outcome>>>,
    listing: Listing,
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
            listing: Listing::default(),
            lookups: Semaphore::new(THREADS_FOR_EACH),
            creations: Semaphore::new(THREADS_FOR_EACH),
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
        lock(&self.topics).get(topic).is_some_and(|lookup| lookup.success().is_some())
    }

    /// Makes the producer ready to send to the topic, and creates it if provisioning covers it.
    pub(super) async fn learn(
        self: &Arc<Self>,
        topic: &str,
        setup: &Arc<Setup>,
    ) -> Result<(), Outcome> {
        let listed = self.listing.may_exist(topic, &self.producer).await;
        let may_exist = listed.inspect_err(|_| self.retire())?;
        if !may_exist && !setup.provisions(topic) {
            return Err(topics::unlisted(topic));
        }
        self.share_lookup(topic, may_exist, setup).await?;
        self.listing.found(topic);
        Ok(())
    }

    fn share_lookup(
        self: &Arc<Self>,
        topic: &str,
        may_exist: bool,
        setup: &Arc<Setup>,
    ) -> Pending<(), Outcome> {
        let mut topics = lock(&self.topics);
        if let Some(lookup) = topics.get(topic).filter(|lookup| !lookup.is_due_again()) {
            return lookup.result();
        }
        if topics.len() >= MAX_TOPICS {
            self.retire();
        }
        let lookup = Arc::clone(self).find_or_create(topic.into(), may_exist, Arc::clone(setup));
        topics.entry(topic.into()).insert_entry(Attempt::start(lookup)).get().result()
    }

    async fn find_or_create(
        self: Arc<Self>,
        topic: String,
        may_exist: bool,
        setup: Arc<Setup>,
    ) -> Result<(), Outcome> {
        let name = topic.clone();
        let look_up = move |producer: &Client| topics::look_up(producer, &name);
        if may_exist && self.in_turn(&self.lookups, look_up).await? {
            return Ok(());
        }
        if !setup.provisions(&topic) {
            return Err(topics::missing(&topic));
        }
        let Ok(_place) = self.awaiting_creation.try_acquire() else {
            return Err(Outcome::Unusable(format!(
                "Kafka topic {topic} waits its turn to be created"
            )));
        };
        let runtime = Handle::current();
        let create = move |producer: &Client| {
            provision::create(&topic, &setup.settings, runtime)?;
            topics::await_leaders(producer, &topic)
        };
        self.in_turn(&self.creations, create).await
    }

    /// Runs blocking `work` once one of `threads` is free.
    async fn in_turn<T: Send + 'static>(
        &self,
        threads: &Semaphore,
        work: impl FnOnce(&Client) -> Result<T, Outcome> + Send + 'static,
    ) -> Result<T, Outcome> {
        let _turn = threads.acquire().await;
        // During an outage the queue would otherwise time out eight at a time.
        if self.is_retired() {
            return Err(Outcome::Unknown("the connection to Kafka is being replaced".into()));
        }
        let producer = Arc::clone(&self.producer);
        let result = unblock(move || work(&producer))
            .await
            .unwrap_or_else(|error| Err(Outcome::Unknown(error.to_string())));
        if let Err(Outcome::Unknown(_)) = result {
            self.retire();
        }
        result
    }

    pub(super) async fn send(&self, message: &Outgoing, deadline: Instant) -> Result<(), Failure> {
        let report = Arc::new(Report::default());
        let mut verdict = self.enqueue(message, &report);
        if verdict == Err(Code::MessageSizeTooLarge) {
            let why = "the record is larger than the Kafka option message.max.bytes; raise that";
            return Err(Failure::Other(Outcome::Rejected { permanent: false, why: why.into() }));
        }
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
            Code::UnknownPartition => {
                self.retire();
                return Failure::Outdated;
            }
            _ => return Failure::Other(self.blame_surroundings(topic, error)),
        };
        Failure::Refused(advice)
    }

    fn blame_surroundings(&self, topic: &str, error: Code) -> Outcome {
        if error == Code::QueueFull {
            let why = "the Kafka client's queue stayed full; see queue.buffering.max.kbytes";
            return Outcome::Unknown(why.into());
        }
        // The server knows this producer by now, and a new one would run the same risk again.
        if error == Code::NoOffset {
            return Outcome::Unknown(format!("Kafka gave no offset for a record of topic {topic}"));
        }
        let unusable = topics::unusable(topic, error);
        // A known topic that is missing was deleted, and its sequence numbers mean nothing now.
        if unusable.is_none() || topics::is_missing(error) {
            self.retire();
        }
        unusable.unwrap_or_else(|| {
            let what = format!("Kafka did not confirm a record for topic {topic} ({error})");
            Outcome::Unknown(self.producer.context().health.explain(&what))
        })
    }
}
