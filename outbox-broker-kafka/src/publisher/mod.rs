//! Publishing, over up to four producers that differ only in how they batch.
//!
//! Moving between them keeps the order, because the relay sends an aggregate's next event only
//! once the one before is acknowledged, and all of them pick the same partition for a key.

mod connection;
mod context;
mod linger;
mod partitions;
mod producer;
mod provision;
mod report;
mod setup;
mod topic_list;
mod topics;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use outbox_core::{BrokerError, Outcome, Outgoing};
use tokio::time::Instant;

use self::connection::Failure;
use self::linger::{LINGER_TIERS, TierSelector};
use self::producer::{Batching, Producer};
pub(crate) use self::setup::Setup;
use crate::health::PROBE_TOPIC;
use crate::threads::run_on_thread;
use crate::wire;

const PUBLISH_TIMEOUT: Duration = Duration::from_secs(9);

pub(crate) struct Publisher {
    pub(crate) setup: Arc<Setup>,
    tiers: TierSelector,
    /// One for each linger tier.
    batched: [Producer; LINGER_TIERS.len()],
    /// For a record whose batch was refused.
    alone: Producer,
    /// A topic that this user has published to, for probes to ask about. The server would log a
    /// denial for each probe of a topic that the user may not see.
    usable_topic: OnceLock<String>,
}

impl Publisher {
    pub(crate) fn new(setup: Setup) -> Self {
        let partitions = Arc::default();
        Self {
            setup: Arc::new(setup),
            tiers: TierSelector::new(),
            batched: LINGER_TIERS
                .map(|tier| Producer::new(Batching::Linger(tier.linger_ms), &partitions)),
            alone: Producer::new(Batching::Alone, &partitions),
            usable_topic: OnceLock::new(),
        }
    }

    pub(crate) async fn publish(&self, message: &Outgoing) -> Outcome {
        if let Err(why) = wire::check(message) {
            return Outcome::Rejected { permanent: true, why };
        }
        let now = Instant::now();
        let deadline = now + PUBLISH_TIMEOUT;
        let in_flight = self.tiers.begin_publish(now);
        let mut producer = &self.batched[in_flight.tier];
        let mut was_outdated = false;
        loop {
            match producer.send(&self.setup, message, deadline).await {
                Ok(()) => {
                    self.usable_topic.get_or_init(|| message.destination.clone());
                    return Outcome::Acked;
                }
                Err(Failure::Other(outcome)) => return outcome,
                Err(Failure::Outdated) if was_outdated => {
                    return partitions_changing(&message.destination);
                }
                Err(Failure::Outdated) => was_outdated = true,
                Err(Failure::Refused(reason)) if std::ptr::eq(producer, &self.alone) => {
                    return rejected(message, reason);
                }
                // The cause may be another record in the batch, or the batch's size.
                Err(Failure::Refused(_)) => producer = &self.alone,
            }
        }
    }

    pub(crate) async fn probe(&self) -> Result<(), BrokerError> {
        let [immediate, lingering @ ..] = &self.batched;
        let Some(connection) = immediate.current() else {
            // Connecting makes a round trip, so it is a probe too.
            return immediate.connect(&self.setup).await.map(drop);
        };
        let topic = self.usable_topic.get().map_or(PROBE_TOPIC, String::as_str).to_owned();
        let others: Vec<_> =
            lingering.iter().chain([&self.alone]).filter_map(Producer::current).collect();
        // The thread itself retires them, so that this happens even if the caller stops waiting.
        run_on_thread(move || {
            connection.round_trip(&topic).inspect_err(|_| {
                others.iter().chain([&connection]).for_each(|connection| connection.retire());
            })
        })
        .await?
    }
}

fn rejected(message: &Outgoing, reason: &str) -> Outcome {
    let (topic, bytes) = (&message.destination, message.body().len());
    let why = format!("Kafka topic {topic} refused a record with a body of {bytes} bytes {reason}");
    Outcome::Rejected { permanent: false, why }
}

fn partitions_changing(topic: &str) -> Outcome {
    Outcome::Unknown(format!("the partitions of Kafka topic {topic} are changing"))
}
