//! Waiting out an outage, and logging it without a flood.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use outbox_core::backoff::Backoff;
use tokio::time::Instant;

const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// The wait after a failure that is not the message's fault.
pub(crate) fn outage_delay(failures: u32) -> Duration {
    let backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(5) };
    backoff.delay(failures, fastrand::u64(..))
}

/// When the database last failed, and when that was last logged.
#[derive(Default)]
pub(crate) struct Outages(Mutex<Option<(Instant, Instant)>>);

impl Outages {
    /// Records a failure. In an outage every aggregate fails, so only one in a while is logged.
    pub fn note(&self, why: &str) {
        let now = Instant::now();
        let mut latest = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let logged = latest.map(|(_, logged)| logged).filter(|at| now - *at < LOG_INTERVAL);
        if logged.is_none() {
            tracing::warn!(error = ?why, "the inbox cannot be used; trying again");
        }
        *latest = Some((now, logged.unwrap_or(now)));
    }

    pub fn any_within(&self, span: Duration) -> bool {
        let latest = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        latest.is_some_and(|(failed, _)| failed.elapsed() <= span)
    }
}
