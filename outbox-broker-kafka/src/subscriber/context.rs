//! What a member's client calls back, on the member's thread: for rebalances, and with its log.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use outbox_broker_common::lock;
use outbox_core::BrokerError::Unavailable;
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::mailbox::Mailbox;
use super::offsets::PositionChange;
use super::position::{self, Verifier};
use crate::health::Health;

pub(super) struct Context {
    pub(super) health: Health,
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) verifier: Verifier,
    /// The group has let this client in, so its login was good at the time.
    pub(super) has_joined: AtomicBool,
}

impl Context {
    pub(super) fn resume(&self, consumer: &BaseConsumer<Self>) -> KafkaResult<()> {
        let mut started = TopicPartitionList::new();
        for (topic, partition) in lock(&self.mailbox.state).tracker.started() {
            started.add_partition(topic, partition);
        }
        consumer.resume(&started)
    }

    /// Hands the client what it may commit. It does so on a timer, and on giving up a partition.
    pub(super) fn store_positions(&self, consumer: &BaseConsumer<Self>) {
        let moved = lock(&self.mailbox.state).tracker.take_positions();
        if moved.is_empty() {
            return;
        }
        let store = || {
            let mut all = TopicPartitionList::new();
            let mut backwards = TopicPartitionList::new();
            for PositionChange { topic, partition, position, is_backwards } in &moved {
                position.write(&mut all.add_partition(topic, *partition))?;
                if *is_backwards {
                    position.write(&mut backwards.add_partition(topic, *partition))?;
                }
            }
            // By itself the client commits only offsets above the committed one.
            if backwards.count() > 0 {
                consumer.commit(&backwards, CommitMode::Async)?;
            }
            consumer.store_offsets(&all)
        };
        if let Err(error) = store() {
            tracing::debug!(%error, "offsets were not stored, so messages may repeat");
        }
    }

    fn assign(
        &self,
        consumer: &BaseConsumer<Self>,
        partitions: &TopicPartitionList,
    ) -> KafkaResult<()> {
        if partitions.count() == 0 || self.mailbox.is_closed() {
            return Ok(());
        }
        let committed = position::committed(consumer, partitions)?;
        self.verifier.start(consumer, partitions, &committed)?;
        let tracker = &mut lock(&self.mailbox.state).tracker;
        for entry in committed.elements() {
            let offset = if let Offset::Offset(offset) = entry.offset() { offset } else { -1 };
            tracker.assign(entry.topic(), entry.partition(), offset);
        }
        Ok(())
    }

    fn revoke(&self, consumer: &BaseConsumer<Self>, partitions: &TopicPartitionList) {
        self.store_positions(consumer);
        let tracker = &mut lock(&self.mailbox.state).tracker;
        for entry in partitions.elements() {
            self.verifier.revoke(entry.topic(), entry.partition());
            tracker.revoke(entry.topic(), entry.partition());
        }
    }
}

/// The topic that a line of the client's log shows to have been deleted and created again.
///
/// librdkafka would go on in the new topic at the old one's offsets. This line is its only sign of
/// that, and is queued before any record of the new topic.
fn recreated_topic(line: &str) -> Option<&str> {
    const NO_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";
    let (start, ids) = line.split_once(" changed id from ")?;
    start.rsplit(' ').next().filter(|_| !ids.contains(NO_ID))
}

impl ClientContext for Context {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        self.health.generate_oauth_token(config)
    }

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        if let Some(topic) = recreated_topic(message) {
            // The next member verifies the position, and so starts at the new topic's first record.
            let why = format!("Kafka topic {topic} was recreated, and will be read from its start");
            self.mailbox.fail(Unavailable(why));
        }
        match (facility, level) {
            ("OFFSET", RDKafkaLogLevel::Warning) => tracing::error!(
                "Kafka no longer has the record at the group's position, so records may have been deleted unread: {message}"
            ),
            // The log of metadata has dozens of lines at each refresh.
            (_, RDKafkaLogLevel::Debug) => tracing::trace!(facility, "{message}"),
            _ => self.health.log(level, facility, message),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.health.error(error, reason);
    }
}

impl ConsumerContext for Context {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        // A partition that is revoked while paused would still be paused when it is assigned again.
        // The client may have dropped an earlier resume when this rebalance began. It waits for
        // this callback, so it cannot drop this one.
        if let Err(error) = self.resume(consumer) {
            self.mailbox.fail(Unavailable(format!("cannot resume Kafka partitions: {error}")));
        }
        match rebalance {
            Rebalance::Assign(partitions) => {
                self.has_joined.store(true, Relaxed);
                if let Err(error) = self.assign(consumer, partitions) {
                    let why = format!("cannot read the group's position from Kafka: {error}");
                    self.mailbox.fail(Unavailable(why));
                }
            }
            Rebalance::Revoke(partitions) => self.revoke(consumer, partitions),
            Rebalance::Error(_) => {}
        }
    }
}
