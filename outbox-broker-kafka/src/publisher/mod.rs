//! Publishing, over up to four producers that differ only in how they batch.
//!
//! Moving between them keeps the order, because the relay sends an aggregate's next event only
//! once the one before is acknowledged, and all of them pick the same partition for a key.

mod attempt;
mod connection;
mod context;
mod gears;
mod link;
mod listing;
mod partitions;
mod provision;
mod report;
mod topics;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use outbox_core::{BrokerError, Outcome, Outgoing, Template};
use tokio::time::Instant;

use self::gears::{GEARS, Gears};
use self::link::{Batching, Link};
use crate::health::PROBE_TOPIC;
use crate::settings::Settings;
use crate::threads::unblock;
use crate::wire;

const PUBLISH_TIMEOUT: Duration = Duration::from_secs(9);

/// What the user chose.
#[derive(Clone, Debug)]
pub(crate) struct Setup {
    pub(crate) settings: Settings,
    pub(crate) provision: Option<Template>,
}

impl Setup {
    fn provisions(&self, topic: &str) -> bool {
        self.provision.as_ref().is_some_and(|template| provision::covers(template, topic))
    }
}

enum Failure {
    /// The server refused the record's whole batch, for this reason.
    Refused(&'static str),
    /// The producer did not know the record's partition, and is being replaced.
    Outdated,
    Other(Outcome),
}

pub(crate) struct Publisher {
    pub(crate) setup: Arc<Setup>,
    gears: Gears,
    /// One for each gear.
    batched: [Link; GEARS.len()],
    alone: Link,
    /// Probes ask about a topic that this user may see, or each would be logged as a denial.
    usable_topic: OnceLock<String>,
}

impl Publisher {
    pub(crate) fn new(setup: Setup) -> Self {
        let partitions = Arc::default();
        Self {
            setup: Arc::new(setup),
            gears: Gears::new(),
            batched: GEARS.map(|(_, linger)| Link::new(Batching::Linger(linger), &partitions)),
            alone: Link::new(Batching::Alone, &partitions),
            usable_topic: OnceLock::new(),
        }
    }

    pub(crate) async fn publish(&self, message: &Outgoing) -> Outcome {
        if let Err(why) = wire::check(message) {
            return Outcome::Rejected { permanent: true, why };
        }
        let now = Instant::now();
        let (deadline, counted) = (now + PUBLISH_TIMEOUT, self.gears.count(now));
        let mut link = &self.batched[counted.gear];
        let mut was_outdated = false;
        loop {
            match link.send(&self.setup, message, deadline).await {
                Ok(()) => {
                    self.usable_topic.get_or_init(|| message.destination.clone());
                    return Outcome::Acked;
                }
                Err(Failure::Other(outcome)) => return outcome,
                Err(Failure::Outdated) if was_outdated => return changing(&message.destination),
                Err(Failure::Outdated) => was_outdated = true,
                Err(Failure::Refused(reason)) if std::ptr::eq(link, &self.alone) => {
                    return rejected(message, reason);
                }
                // The fault may be a neighbour's, or the size of the batch.
                Err(Failure::Refused(_)) => link = &self.alone,
            }
        }
    }

    pub(crate) async fn probe(&self) -> Result<(), BrokerError> {
        let [prompt, lingering @ ..] = &self.batched;
        let Some(connection) = prompt.open() else {
            // Connecting ends with a round trip.
            return prompt.connect(&self.setup).await.map(drop);
        };
        let topic = self.usable_topic.get().map_or(PROBE_TOPIC, String::as_str).to_owned();
        let others: Vec<_> = lingering.iter().chain([&self.alone]).filter_map(Link::open).collect();
        // Retiring is part of the job, so that it happens even if the caller stops waiting.
        unblock(move || {
            connection.round_trip(&topic).inspect_err(|_| {
                others.iter().chain([&connection]).for_each(|open| open.retire());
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

fn changing(topic: &str) -> Outcome {
    Outcome::Unknown(format!("the partitions of Kafka topic {topic} are changing"))
}
