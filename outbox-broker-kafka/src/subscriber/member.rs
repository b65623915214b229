//! The thread that is a member of the group. It polls whether or not the caller receives, so that
//! a busy caller neither loses its partitions nor holds up a rebalance.
//!
//! librdkafka numbers the commands for a partition, and silently drops one that a later one has
//! overtaken. Its own commands to start fetching could lose that race against a pause or a resume,
//! so only a partition that has delivered a record is ever paused or resumed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use outbox_broker_common::lock;
use outbox_core::BrokerError::{self, Misconfigured, Unavailable};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, TopicPartitionList};

use super::context::Context;
use super::mailbox::Mailbox;
use super::position::{Fingerprint, Verifier};
use super::subscription::Subscription;
use crate::health::{cannot_build, denied};
use crate::wire;

const TICK: Duration = Duration::from_millis(100);

/// Pausing throws away what was prefetched, so a full mailbox is first simply waited for.
const PAUSE_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Member {
    consumer: BaseConsumer<Context>,
    subscription: Arc<Subscription>,
}

impl Member {
    pub(super) fn join(
        subscription: Arc<Subscription>,
        mailbox: Arc<Mailbox>,
    ) -> Result<Self, BrokerError> {
        let config = subscription.config()?;
        let context = Context {
            health: subscription.settings.health(),
            mailbox,
            verifier: Verifier::default(),
            has_joined: AtomicBool::new(false),
        };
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
        let mut last_store = Instant::now();
        let mut stalled = false;
        while !mailbox.is_closed() {
            if last_store.elapsed() >= TICK {
                context.store_positions(&self.consumer);
                last_store = Instant::now();
            }
            if !stalled {
                stalled = !mailbox.wait_for_room(PAUSE_AFTER);
            } else if lock(&mailbox.state).tracker.is_low() {
                stalled = false;
                context.resume(&self.consumer).map_err(failed)?;
            }
            match self.consumer.poll(TICK) {
                Some(Ok(record)) => self.accept(&record, stalled).map_err(failed)?,
                Some(Err(error)) => self.handle_error(&error)?,
                None => {}
            }
        }
        Ok(())
    }

    fn accept(&self, record: &BorrowedMessage<'_>, stalled: bool) -> KafkaResult<()> {
        let Context { mailbox, verifier, .. } = &**self.consumer.context();
        let message = wire::decode(record);
        let fingerprint = Fingerprint::of(record, &message);
        if !verifier.verify(&self.consumer, record.topic(), record.partition(), fingerprint)? {
            return Ok(());
        }
        let mut state = lock(&mailbox.state);
        // The record may be a recreated topic's, and must not become the group's position.
        if state.closed {
            return Ok(());
        }
        state.tracker.push(record.partition(), fingerprint, message);
        drop(state);
        mailbox.wake_caller.notify_one();
        if stalled {
            let mut partition = TopicPartitionList::new();
            partition.add_partition(record.topic(), record.partition());
            self.consumer.pause(&partition)?;
        }
        Ok(())
    }

    fn handle_error(&self, error: &KafkaError) -> Result<(), BrokerError> {
        let Context { health, mailbox, has_joined, .. } = &**self.consumer.context();
        let failed = || health.explain(&format!("cannot read from Kafka ({error})"));
        let KafkaError::MessageConsumption(code) = error else { return Err(Unavailable(failed())) };
        match code {
            // The client would try its old password or certificate for ever. The next member reads
            // them again, and reports them if they are still wrong.
            Code::Authentication | Code::SSL | Code::AllBrokersDown
                if has_joined.load(Relaxed) && health.was_refused() =>
            {
                Err(Unavailable(failed()))
            }
            Code::AllBrokersDown => {
                health.round_trip(self.consumer.client(), &self.subscription.topics[0])
            }
            // One connection failed, or membership lapsed. The client recovers by itself.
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
            Code::InvalidSessionTimeout => Err(Misconfigured(format!(
                "{}; set session.timeout.ms within the server's group.min.session.timeout.ms and group.max.session.timeout.ms",
                failed()
            ))),
            Code::InconsistentGroupProtocol | Code::NotImplemented => Err(Misconfigured(failed())),
            // librdkafka may go on past a batch it cannot read. Starting over leaves no gap.
            _ => Err(Unavailable(failed())),
        }
    }
}
