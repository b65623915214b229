use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

/// Exponential backoff with jitter that a seed reproduces.
#[derive(Debug)]
pub(super) struct Backoff {
    jitter: u64,
}

impl Backoff {
    pub fn new(seed: u64) -> Self {
        Self { jitter: seed }
    }

    /// The wait after the `failures`-th failure: from half to all of `first`, doubled each time.
    pub fn delay(&mut self, first: Duration, max: Duration, failures: u32) -> Duration {
        let mut hasher = DefaultHasher::new();
        self.jitter.hash(&mut hasher);
        self.jitter = hasher.finish();
        let full = first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(max);
        // Few distinct values let a store hold many events with one statement.
        full / 32 * (17 + (self.jitter % 16) as u32)
    }

    /// The wait after a failure that is not the event's fault.
    pub fn outage_delay(&mut self, failures: u32) -> Duration {
        self.delay(Duration::from_millis(500), Duration::from_secs(30), failures)
    }
}
