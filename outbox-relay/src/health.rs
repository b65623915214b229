use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use outbox_core::StoreError;
use tokio::time::Instant;

use crate::metrics::Metrics;

/// The relay reports twice a second, so this much silence means that its runtime is stuck.
const STALLED_AFTER: Duration = Duration::from_secs(45);
/// A relay tries again twice a second, so a failure that is older than this is over.
const BLOCKED_FOR: Duration = Duration::from_secs(5);

/// A live view of a relay. It is cheap to clone, and asks no server.
#[derive(Clone, Debug)]
pub struct Health {
    metrics: Metrics,
    /// When the relay last reported, or `None` once the relay has ended.
    progress: Arc<Mutex<Option<Instant>>>,
    failure: Arc<Mutex<Option<(Instant, StoreError)>>>,
    /// A fleet has outboxes in this database, and none of them has passed its check.
    lacks_a_usable_outbox: Arc<AtomicBool>,
}

impl Health {
    pub(crate) fn new(metrics: Metrics) -> Self {
        let progress = Arc::new(Mutex::new(Some(Instant::now())));
        Self { metrics, progress, failure: Arc::default(), lacks_a_usable_outbox: Arc::default() }
    }

    pub(crate) fn note_failure(&self, error: &StoreError) {
        let failure = Some((Instant::now(), error.clone()));
        *self.failure.lock().unwrap_or_else(PoisonError::into_inner) = failure;
    }

    pub(crate) fn set_lacks_a_usable_outbox(&self, lacks: bool) {
        self.lacks_a_usable_outbox.store(lacks, Ordering::Relaxed);
    }

    pub(crate) fn set_progress(&self, at: Option<Instant>) {
        *self.progress.lock().unwrap_or_else(PoisonError::into_inner) = at;
    }

    /// Whether the relay's own loops are turning. It stays true through an outage, which a restart
    /// would not mend, so it suits a liveness probe.
    pub fn alive(&self) -> bool {
        let progress = *self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        progress.is_some_and(|at| at.elapsed() < STALLED_AFTER)
    }

    /// Whether the relay can deliver: it is alive, the broker and the database answered when last
    /// asked, the schema is usable, and nothing [blocks](Self::blocked_by) it. That is true of a
    /// standby too. It suits a readiness probe. In a [`Fleet`](crate::Fleet), one usable outbox is
    /// enough, and so is having none yet.
    pub fn ready(&self) -> bool {
        let is_usable = !self.lacks_a_usable_outbox.load(Ordering::Relaxed);
        self.alive()
            && self.broker_up()
            && self.database_up()
            && is_usable
            && self.blocked_by().is_none()
    }

    /// What has stopped delivery within the last few seconds and needs a person, such as a revoked
    /// grant or an id sequence that was set back. The relay keeps trying.
    pub fn blocked_by(&self) -> Option<StoreError> {
        let failure = self.failure.lock().unwrap_or_else(PoisonError::into_inner).clone();
        failure.filter(|(at, _)| at.elapsed() < BLOCKED_FOR).map(|(_, error)| error)
    }

    /// Whether the broker answered the last probe.
    pub fn broker_up(&self) -> bool {
        self.metrics.broker_up.get() == 1
    }

    /// Whether the database answered the last heartbeat. None is sent while the broker is down.
    pub fn database_up(&self) -> bool {
        self.metrics.database_up.get() == 1
    }

    /// How many lanes the relay owns. With none it is standing by.
    pub fn lanes(&self) -> usize {
        self.metrics.lanes.get().try_into().unwrap_or_default()
    }

    /// How many events the broker has acknowledged to this relay.
    pub fn published(&self) -> u64 {
        self.metrics.published.get()
    }
}
