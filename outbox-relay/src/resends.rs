//! Slows a lane that can fetch and publish but not settle, as when the database's disk is full.
//! Each fresh start sends the same window again, and would flood the broker with duplicates.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use outbox_core::store::{Batch, StepError};

/// Short enough that a resting lane does not count as stalled.
const LONGEST_REST: Duration = Duration::from_secs(30);

/// How many times in a row a lane has failed to settle, over all its leases.
#[derive(Clone, Default)]
pub(crate) struct Resends(Arc<AtomicU32>);

impl Resends {
    /// Notes how a step that settles has ended, and returns how long to rest if it failed.
    pub fn note(&self, result: &Result<Batch, StepError>) -> Duration {
        if !matches!(result, Err(StepError::Store(_))) {
            self.0.store(0, Relaxed);
            return Duration::ZERO;
        }
        // One failure is usually a lost connection, and costs no rest.
        let seconds = 2u64.saturating_pow(self.0.fetch_add(1, Relaxed)) - 1;
        Duration::from_secs(seconds).min(LONGEST_REST)
    }
}
