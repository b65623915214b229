//! Publishing, over up to three producers that differ only in how they batch.
//!
//! Moving between them keeps the order, because the relay sends an aggregate's next event only
//! once the one before is acknowledged.

mod attempt;
mod connection;
mod link;
mod report;
mod topics;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use outbox_core::{BrokerError, Outcome, Outgoing, Template};
use tokio::time::Instant;

use self::link::{Batching, Link};
use crate::health::PROBE_TOPIC;
use crate::settings::Settings;
use crate::threads::unblock;
use crate::wire;

const PUBLISH_TIMEOUT: Duration = Duration::from_secs(9);

/// With this many publishes under way there is a backlog, and CPU matters more than latency.
const BACKLOG: usize = 512;

/// What the user chose.
#[derive(Clone, Debug)]
pub(crate) struct Setup {
    pub(crate) settings: Settings,
    pub(crate) provision: Option<Template>,
}

enum Failure {
    /// The server refused the record's whole batch, for this reason.
    Refused(&'static str),
    Other(Outcome),
}

pub(crate) struct Publisher {
    pub(crate) setup: Arc<Setup>,
    prompt: Link,
    bulk: Link,
    alone: Link,
    under_way: AtomicUsize,
    /// Probes ask about a topic that this user may see, or each would be logged as a denial.
    usable_topic: OnceLock<String>,
}

impl Publisher {
    pub(crate) fn new(setup: Setup) -> Self {
        Self {
            setup: Arc::new(setup),
            prompt: Link::new(Batching::Prompt),
            bulk: Link::new(Batching::Bulk),
            alone: Link::new(Batching::Alone),
            under_way: AtomicUsize::new(0),
            usable_topic: OnceLock::new(),
        }
    }

    pub(crate) async fn publish(&self, message: &Outgoing) -> Outcome {
        if let Err(why) = wire::check(message) {
            return Outcome::Rejected { permanent: true, why };
        }
        let deadline = Instant::now() + PUBLISH_TIMEOUT;
        let others = self.under_way.fetch_add(1, Relaxed);
        let _counted = CountDown(&self.under_way);
        let mut link = if others < BACKLOG { &self.prompt } else { &self.bulk };
        loop {
            match link.send(&self.setup, message, deadline).await {
                Ok(()) => {
                    self.usable_topic.get_or_init(|| message.destination.clone());
                    return Outcome::Acked;
                }
                Err(Failure::Other(outcome)) => return outcome,
                Err(Failure::Refused(reason)) if std::ptr::eq(link, &self.alone) => {
                    return rejected(message, reason);
                }
                // The fault may be a neighbour's, or the size of the batch.
                Err(Failure::Refused(_)) => link = &self.alone,
            }
        }
    }

    pub(crate) async fn probe(&self) -> Result<(), BrokerError> {
        let Some(connection) = self.prompt.open() else {
            // Connecting ends with a round trip.
            return self.prompt.connect(&self.setup).await.map(drop);
        };
        let topic = self.usable_topic.get().map_or(PROBE_TOPIC, String::as_str).to_owned();
        let others = [self.bulk.open(), self.alone.open()];
        // Retiring is part of the job, so that it happens even if the caller stops waiting.
        unblock(move || {
            connection.round_trip(&topic).inspect_err(|_| {
                others.iter().flatten().chain([&connection]).for_each(|open| open.retire());
            })
        })
        .await?
    }
}

fn rejected(message: &Outgoing, reason: &str) -> Outcome {
    let (topic, bytes) = (&message.destination, message.body().len());
    let why = format!("Kafka topic {topic} refused a record with a body of {bytes} bytes {reason}");
    Outcome::Rejected { permanent: true, why }
}

struct CountDown<'a>(&'a AtomicUsize);

impl Drop for CountDown<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
