//! Publishing, over several producers that differ in how they batch. Each connects on first use.
//!
//! Moving between them keeps the order, because the relay sends an aggregate's next events only
//! once those before are answered, and all of them pick the same partition for a key.

mod connection;
mod context;
mod failure;
mod in_flight;
mod linger;
mod partitions;
mod polling;
mod probe;
mod producer;
mod provision;
mod report;
mod route;
mod runs;
mod setup;
mod topic_list;
mod topics;

use std::sync::{Arc, OnceLock};

use outbox_core::run::Run;
use outbox_core::{BrokerError, Outcome, Outgoing};

use self::context::Shared;
use self::failure::Failure;
use self::linger::LINGER_TIERS;
use self::producer::{Producer, Role, is_large};
pub(crate) use self::setup::Setup;
use crate::health::PROBE_TOPIC;
use crate::threads::run_on_thread;
use crate::wire;

pub(crate) struct Publisher {
    pub(crate) setup: Arc<Setup>,
    shared: Arc<Shared>,
    /// One for each linger tier.
    singles: [Producer; LINGER_TIERS.len()],
    /// Likewise.
    runs: [Arc<Producer>; LINGER_TIERS.len()],
    alone: Producer,
    large: Producer,
    /// A topic that this user has published to, for probes to ask about. The server would log a
    /// denial for each probe of a topic that the user may not see.
    usable_topic: OnceLock<String>,
}

impl Publisher {
    pub(crate) fn new(setup: Setup) -> Self {
        let shared = Arc::default();
        let producer = |role, linger_ms| Producer::new(role, linger_ms, &shared);
        Self {
            setup: Arc::new(setup),
            singles: LINGER_TIERS.map(|tier| producer(Role::Singles, tier.linger_ms)),
            runs: LINGER_TIERS.map(|tier| Arc::new(producer(Role::Runs, tier.linger_ms))),
            alone: producer(Role::Alone, 0),
            large: producer(Role::Large, 0),
            shared,
            usable_topic: OnceLock::new(),
        }
    }

    /// Takes only what a producer is ready for. The rest is left to [`publish`](Self::publish).
    pub(crate) fn send(&self, run: Run<'_>) -> usize {
        let messages = run.messages();
        let Some(first) = messages.first().filter(|first| route::can_send(first)) else { return 0 };
        let topic = &first.destination;
        let tier = self.shared.in_flight.load.tier();
        let mut for_runs = None;
        if messages.len() > 1 && !self.shared.pauses.is_paused(topic) {
            let producer = &self.runs[tier.max(linger::tier_for(messages.len()))];
            match producer.route(topic) {
                Some(route) => return route.send_run(run),
                None => for_runs = Some(producer),
            }
        }
        let Some(route) = self.singles[tier].route(topic) else { return 0 };
        // Only now, so that a missing topic is not looked for twice.
        if let Some(producer) = for_runs {
            producer.prepare_in_background(&self.setup, topic);
        }
        route.send_one(first, run.receipt())
    }

    pub(crate) async fn publish(&self, message: &Outgoing) -> Outcome {
        if let Err(why) = wire::check(message) {
            return Outcome::Rejected { permanent: true, why };
        }
        let mut producer = if is_large(message) {
            &self.large
        } else {
            &self.singles[self.shared.in_flight.load.tier()]
        };
        let mut was_outdated = false;
        loop {
            match producer.publish(&self.setup, message).await {
                Ok(()) => {
                    self.usable_topic.get_or_init(|| message.destination.clone());
                    return Outcome::Acked;
                }
                Err(Failure::Other(outcome)) => return outcome,
                Err(Failure::Outdated) if was_outdated => {
                    return partitions_changing(&message.destination);
                }
                Err(Failure::Outdated) => was_outdated = true,
                // The cause may be another record in the batch, or the batch's size.
                Err(Failure::Refused(_)) if producer.role == Role::Singles => {
                    producer = &self.alone;
                }
                Err(Failure::Refused(reason)) => return rejected(message, reason),
            }
        }
    }

    pub(crate) async fn probe(&self) -> Result<(), BrokerError> {
        let [immediate, lingering @ ..] = &self.singles;
        let Some(connection) = immediate.current() else {
            // Connecting makes a round trip, so it is a probe too.
            return immediate.connect(&self.setup).await.map(drop);
        };
        let topic = self.usable_topic.get().map_or(PROBE_TOPIC, String::as_str).to_owned();
        let runs = self.runs.iter().map(Arc::as_ref);
        let others = lingering.iter().chain(runs).chain([&self.alone, &self.large]);
        let others: Vec<_> = others.filter_map(Producer::current).collect();
        // The thread itself retires them, so that this happens even if the caller stops waiting.
        run_on_thread(move || {
            probe::probe(connection.client(), &topic).inspect_err(|_| {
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
