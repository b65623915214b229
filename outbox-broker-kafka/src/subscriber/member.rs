//! The thread that is a member of the group. It polls whether or not the caller receives, so that
//! a busy caller neither loses its partitions nor holds up a rebalance.
//!
//! librdkafka numbers the commands for a partition, and silently drops one that a later one has
//! overtaken. Its own commands to start fetching could lose that race against a pause or a resume,
//! so only a partition that has delivered a record is ever paused or resumed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use outbox_core::BrokerError::{self, Misconfigured, Unavailable};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};

use super::{Mailbox, Subscription};
use crate::health::{Health, cannot_build, denied};
use crate::threads::lock;
use crate::wire;

const DEFAULTS: &[(&str, &str)] = &[
    ("auto.commit.interval.ms", "500"),
    ("queued.min.messages", "10000"),
    ("queued.max.messages.kbytes", "8192"),
    // The default leaves a small prefetch queue empty for a second each time it has been full.
    ("fetch.queue.backoff.ms", "10"),
    // Only this thread polls. The value also bounds how long a join waits on a silent socket.
    ("max.poll.interval.ms", "20000"),
    // Finds a topic that is created later, and new partitions.
    ("topic.metadata.refresh.interval.ms", "5000"),
];

/// Under `group.protocol=consumer` these are the server's to set.
const CLASSIC_DEFAULTS: &[(&str, &str)] =
    &[("session.timeout.ms", "10000"), ("heartbeat.interval.ms", "1000")];

const TICK: Duration = Duration::from_millis(100);

/// Pausing throws away what was prefetched, so a full mailbox is first simply waited for.
const PAUSE_AFTER: Duration = Duration::from_secs(1);

struct Context {
    health: Health,
    mailbox: Arc<Mailbox>,
}

pub(super) struct Member {
    consumer: BaseConsumer<Context>,
    subscription: Arc<Subscription>,
}

impl Member {
    pub(super) fn join(
        subscription: Arc<Subscription>,
        mailbox: Arc<Mailbox>,
    ) -> Result<Self, BrokerError> {
        let mut config = subscription.settings.config(DEFAULTS)?;
        if config.get("group.protocol").is_none_or(|name| name.eq_ignore_ascii_case("classic")) {
            config = subscription.settings.config(&[DEFAULTS, CLASSIC_DEFAULTS].concat())?;
        }
        config.set("group.id", &subscription.group);
        let context = Context { health: Health::default(), mailbox };
        let consumer: BaseConsumer<_> =
            config.create_with_context(context).map_err(cannot_build)?;
        let topics: Vec<_> = subscription.topics.iter().map(String::as_str).collect();
        consumer.subscribe(&topics).map_err(cannot_build)?;
        Ok(Self { consumer, subscription })
    }

    /// Fills the mailbox until it is closed, or this client is of no more use.
    pub(super) fn run(&self) -> Result<(), BrokerError> {
        let context = self.consumer.context();
        let mailbox = &context.mailbox;
        let failed = |error| Unavailable(format!("Kafka client failed: {error}"));
        let (mut stored_at, mut stalled) = (Instant::now(), false);
        while !mailbox.is_closed() {
            if stored_at.elapsed() >= TICK {
                context.store_positions(&self.consumer);
                stored_at = Instant::now();
            }
            if !stalled {
                stalled = !mailbox.wait_for_room(PAUSE_AFTER);
            } else if lock(&mailbox.state).ledger.is_low() {
                stalled = false;
                context.resume(&self.consumer).map_err(failed)?;
            }
            match self.consumer.poll(TICK) {
                Some(Ok(record)) => {
                    let message = wire::decode(&record);
                    lock(&mailbox.state).ledger.push(record.partition(), record.offset(), message);
                    mailbox.news.notify_one();
                    if stalled {
                        let mut partition = TopicPartitionList::new();
                        partition.add_partition(record.topic(), record.partition());
                        self.consumer.pause(&partition).map_err(failed)?;
                    }
                }
                Some(Err(error)) => self.judge(&error)?,
                None => {}
            }
        }
        Ok(())
    }

    fn judge(&self, error: &KafkaError) -> Result<(), BrokerError> {
        let Context { health, mailbox } = &**self.consumer.context();
        let failed = || health.explain(&format!("cannot read from Kafka ({error})"));
        let KafkaError::MessageConsumption(code) = error else { return Err(Unavailable(failed())) };
        match code {
            Code::AllBrokersDown => {
                health.round_trip(self.consumer.client(), &self.subscription.topics[0])
            }
            // One connection failed, or membership lapsed. The client mends that itself.
            Code::BrokerTransportFailure
            | Code::Resolve
            | Code::OperationTimedOut
            | Code::Authentication
            | Code::SSL
            | Code::PollExceeded => Ok(()),
            // The other topics go on, and this one joins them once it exists.
            Code::UnknownTopicOrPartition | Code::UnknownTopic | Code::UnknownPartition => {
                mailbox.report(Unavailable(health.explain("waiting for a Kafka topic")));
                Ok(())
            }
            Code::TopicAuthorizationFailed | Code::GroupAuthorizationFailed => {
                Err(denied(&failed()))
            }
            Code::InvalidSessionTimeout
            | Code::InconsistentGroupProtocol
            | Code::NotImplemented => Err(Misconfigured(failed())),
            // librdkafka may go on past a batch it cannot read. Starting over leaves no gap.
            _ => Err(Unavailable(failed())),
        }
    }
}

impl Context {
    fn resume(&self, consumer: &BaseConsumer<Self>) -> KafkaResult<()> {
        let mut started = TopicPartitionList::new();
        for (topic, partition) in lock(&self.mailbox.state).ledger.started() {
            started.add_partition(topic, partition);
        }
        consumer.resume(&started)
    }

    /// Hands the client what it may commit. It does so on a timer, and on giving up a partition.
    fn store_positions(&self, consumer: &BaseConsumer<Self>) {
        let moved = lock(&self.mailbox.state).ledger.take_positions();
        if moved.is_empty() {
            return;
        }
        let mut offsets = TopicPartitionList::new();
        let stored = moved
            .iter()
            .try_for_each(|(topic, partition, position)| {
                offsets.add_partition_offset(topic, *partition, Offset::Offset(*position))
            })
            .and_then(|()| consumer.store_offsets(&offsets));
        if let Err(error) = stored {
            tracing::debug!(%error, "offsets were not stored, so messages may repeat");
        }
    }
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.health.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.health.error(error, reason);
    }
}

impl ConsumerContext for Context {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        // A partition that left paused would come back paused, and the start of this rebalance may
        // have overtaken a resume. Here the client waits for us, so nothing overtakes this one.
        if let Err(error) = self.resume(consumer) {
            self.mailbox.fail(Unavailable(format!("cannot resume Kafka partitions: {error}")));
        }
        let Rebalance::Revoke(partitions) = rebalance else { return };
        self.store_positions(consumer);
        let ledger = &mut lock(&self.mailbox.state).ledger;
        for partition in partitions.elements() {
            ledger.revoke(partition.topic(), partition.partition());
        }
    }

    fn post_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let Rebalance::Assign(partitions) = rebalance else { return };
        for partition in partitions.elements() {
            lock(&self.mailbox.state).ledger.assign(partition.topic(), partition.partition());
        }
    }
}
