//! Tells a request that is slow because others are ahead of it from one that the server ignores.
//!
//! A connection sends its requests one after another, so a fixed timeout would fail healthy ones on
//! a slow network. A request's timeout therefore restarts at each answer to it or to an older one.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Mutex;

use outbox_broker_common::lock;
use tokio::time::{Instant, timeout_at};

use crate::connection::ANSWER_TIMEOUT;

/// For each outstanding request, oldest first: when its timeout last started.
#[derive(Default)]
pub(super) struct StallDetector(Mutex<BTreeMap<u64, Instant>>);

impl StallDetector {
    /// Adds a request, behind all that are outstanding.
    pub fn track(&self) -> TrackedRequest<'_> {
        let mut requests = lock(&self.0);
        let number = requests.last_key_value().map_or(0, |(last, _)| last + 1);
        requests.insert(number, Instant::now());
        TrackedRequest { detector: self, number }
    }
}

pub(super) struct TrackedRequest<'a> {
    detector: &'a StallDetector,
    number: u64,
}

impl TrackedRequest<'_> {
    /// Restarts the timeout of this request and of newer ones. Older ones keep theirs, or confirms
    /// from busy queues would hide a queue that never confirms.
    pub fn note_answer(&self) {
        let now = Instant::now();
        lock(&self.detector.0).range_mut(self.number..).for_each(|(_, started)| *started = now);
    }

    /// Waits for `work`, or gives `None` once this request's timeout has run out.
    pub async fn wait<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let deadline = || lock(&self.detector.0)[&self.number] + ANSWER_TIMEOUT;
        let mut work = pin!(work);
        while deadline() > Instant::now() {
            if let Ok(done) = timeout_at(deadline(), &mut work).await {
                return Some(done);
            }
        }
        None
    }
}

impl Drop for TrackedRequest<'_> {
    fn drop(&mut self) {
        lock(&self.detector.0).remove(&self.number);
    }
}
