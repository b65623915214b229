use std::time::Duration;

use crate::backoff::Backoff;

/// The most unacknowledged messages that a subscriber allows its caller.
pub const MOST_MESSAGES: usize = 1_000;

/// The waits after failures of the inbox's database or the broker, for which no message is to blame.
pub const OUTAGE_BACKOFF: Backoff =
    Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(5) };

/// A consumer's limits and its retry policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    /// The attempts that a message may spend before it waits for an operator.
    pub park_after: u32,
    /// The waits between a message's tries.
    pub backoff: Backoff,
    /// How many jobs run at once.
    pub concurrency: usize,
    /// The most messages in one batch.
    pub batch_size: usize,
    /// Receiving pauses while the messages in memory take this much.
    pub max_bytes: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            park_after: 10,
            backoff: Backoff {
                first: Duration::from_millis(100),
                longest: Duration::from_secs(30),
            },
            concurrency: 1,
            batch_size: 250,
            max_bytes: 64 * 1024 * 1024,
        }
    }
}
