//! Tells a request that is slow because others are ahead of it from one that the server ignores.
//!
//! A connection sends its requests one after another, so a fixed timeout would fail healthy ones on
//! a slow network. A request's timeout therefore restarts at each answer to it or to an older one,
//! and allows for the largest message that may be ahead of it.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Mutex;

use outbox_broker_common::lock;
use outbox_core::limits::transfer_time;
use tokio::time::{Instant, timeout_at};

use crate::connection::ANSWER_TIMEOUT;

/// The outstanding requests, oldest first.
#[derive(Default)]
pub(super) struct StallDetector(Mutex<BTreeMap<u64, Timeout>>);

struct Timeout {
    started: Instant,
    /// The size of the request's own largest message. A command has none.
    own_bytes: Option<usize>,
    /// The size of the largest message that has been outstanding with it, older or newer: lapin
    /// does not keep the order between channels.
    largest_bytes: usize,
}

impl StallDetector {
    /// Adds a batch whose largest message takes `bytes`.
    pub fn track_batch(&self, bytes: usize) -> TrackedRequest<'_> {
        self.track(Some(bytes))
    }

    /// Adds a request that publishes nothing, such as a probe.
    pub fn track_command(&self) -> TrackedRequest<'_> {
        self.track(None)
    }

    fn track(&self, own_bytes: Option<usize>) -> TrackedRequest<'_> {
        let mut requests = lock(&self.0);
        let bytes = own_bytes.unwrap_or(0);
        let mut largest_bytes = bytes;
        for other in requests.values_mut() {
            other.largest_bytes = other.largest_bytes.max(bytes);
            largest_bytes = largest_bytes.max(other.own_bytes.unwrap_or(0));
        }
        let number = requests.last_key_value().map_or(0, |(last, _)| last + 1);
        requests.insert(number, Timeout { started: Instant::now(), own_bytes, largest_bytes });
        TrackedRequest { detector: self, number }
    }
}

pub(super) struct TrackedRequest<'a> {
    detector: &'a StallDetector,
    number: u64,
}

impl TrackedRequest<'_> {
    /// Restarts the timeout of this request and of newer ones. Older batches keep theirs, or
    /// confirms from busy queues would hide a queue that never confirms. An older command does not:
    /// it may take several round trips, each behind whatever was sent meanwhile.
    pub fn note_answer(&self) {
        let now = Instant::now();
        for (number, timeout) in lock(&self.detector.0).iter_mut() {
            if *number >= self.number || timeout.own_bytes.is_none() {
                timeout.started = now;
            }
        }
    }

    /// Waits for `work`, or gives `None` once this request's timeout has run out.
    pub async fn wait<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        while self.deadline() > Instant::now() {
            if let Ok(done) = timeout_at(self.deadline(), &mut work).await {
                return Some(done);
            }
        }
        None
    }

    fn deadline(&self) -> Instant {
        let timeout = &lock(&self.detector.0)[&self.number];
        timeout.started + ANSWER_TIMEOUT + transfer_time(timeout.largest_bytes)
    }
}

impl Drop for TrackedRequest<'_> {
    fn drop(&mut self) {
        lock(&self.detector.0).remove(&self.number);
    }
}
