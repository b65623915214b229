use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use crate::metrics::Metrics;

/// Longer than all the deadlines of one turn of the loop put together.
const STALLED_AFTER: Duration = Duration::from_secs(45);

/// A live view of a relay. It is cheap to clone, and asks no server.
#[derive(Clone, Debug)]
pub struct Health {
    metrics: Metrics,
    /// When the loop that is furthest behind last turned, or `None` once the relay has ended.
    progress: Arc<Mutex<Option<Instant>>>,
}

impl Health {
    pub(crate) fn new(metrics: Metrics) -> Self {
        Self { metrics, progress: Arc::new(Mutex::new(Some(Instant::now()))) }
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
