//! Which subjects lead to a stream that takes batches, and how long those may be.
//!
//! What is known here may be out of date. That costs a failed batch, but never an event or its order.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use async_nats::jetstream::ErrorCode;
use outbox_broker_common::lock;
use outbox_core::BrokerError;
use serde_json::Value;
use tokio::time::Instant;

use crate::api::{Api, Failure};
use crate::connector::Connector;

/// A batch takes two round trips and more of the server's work, so fewer messages go singly.
pub(crate) const SHORTEST: usize = 16;
/// A stream on disk with one replica writes and syncs a file for each batch. That holds up all its
/// publishers for as long as a hundred or more single messages do.
const SHORTEST_THROUGH_A_FILE: usize = 128;
/// The server's default limit.
const LONGEST: usize = 1_000;
/// A stream that takes no batches is looked at again after this long.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(60);
/// After a failed batch, or a look that got no answer, messages go singly for this long.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// Each aggregate may have a subject of its own.
const MAX_SUBJECTS: usize = 4_096;

#[derive(Default)]
pub(crate) struct BatchLimits(Mutex<HashMap<String, Limit>>);

/// How many messages a batch may have.
#[derive(Clone, Copy)]
pub(crate) struct Lengths {
    pub shortest: usize,
    pub longest: usize,
}

pub(crate) enum Advice {
    Batch(Lengths),
    SendSingly,
    /// Send singly, and call [`BatchLimits::look_up`]. Only one caller is told this.
    LookUp,
}

#[derive(Clone, Copy)]
enum Limit {
    Batches(Lengths),
    NoBatches { until: Instant },
}

impl Limit {
    fn of_stream(config: &Value) -> Self {
        if config["allow_atomic"] != true {
            return Self::no_batches_for(LOOK_AGAIN_AFTER);
        }
        let through_a_file = config["storage"] == "file" && config["num_replicas"] == 1;
        let shortest = if through_a_file { SHORTEST_THROUGH_A_FILE } else { SHORTEST };
        Self::Batches(Lengths { shortest, longest: LONGEST })
    }

    fn no_batches_for(time: Duration) -> Self {
        Self::NoBatches { until: Instant::now() + time }
    }
}

impl BatchLimits {
    pub fn advise(&self, subject: &str) -> Advice {
        let known = lock(&self.0).get(subject).copied();
        match known {
            Some(Limit::Batches(lengths)) => Advice::Batch(lengths),
            Some(Limit::NoBatches { until }) if Instant::now() < until => Advice::SendSingly,
            _ => {
                self.set(subject, Limit::no_batches_for(LOOK_AGAIN_AFTER));
                Advice::LookUp
            }
        }
    }

    pub async fn look_up(&self, connector: &Connector, subject: &str) {
        let config = async { Ok(Api::connect(connector).await?.stream_config_for(subject).await?) };
        let limit = match config.await {
            Ok(Some(config)) => Limit::of_stream(&config),
            Err(BrokerError::Misconfigured(_)) => Limit::no_batches_for(LOOK_AGAIN_AFTER),
            // The stream may be about to be provisioned.
            Ok(None) | Err(BrokerError::Unavailable(_)) => {
                Limit::no_batches_for(PAUSE_AFTER_FAILURE)
            }
        };
        self.set(subject, limit);
    }

    /// Notes that a batch of `count` messages has failed.
    pub fn note_failure(&self, subject: &str, count: usize, failure: &Failure) {
        // The server does not announce its limit.
        if !failure.is(ErrorCode::ATOMIC_PUBLISH_TOO_LARGE_BATCH) {
            self.set(subject, Limit::no_batches_for(PAUSE_AFTER_FAILURE));
        } else if let Some(Limit::Batches(lengths)) = lock(&self.0).get_mut(subject) {
            lengths.longest = count / 2;
        }
    }

    fn set(&self, subject: &str, limit: Limit) {
        let mut limits = lock(&self.0);
        if limits.len() >= MAX_SUBJECTS {
            limits.clear();
        }
        limits.insert(subject.to_owned(), limit);
    }
}
