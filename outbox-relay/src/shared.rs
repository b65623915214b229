use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use outbox_core::relay::{Config, Stuck};
use outbox_core::wire::Wire;
use tokio::time::Instant;

use crate::metrics::Metrics;
use crate::repeats::Repeats;

pub(crate) type OnDead = Box<dyn Fn(&Stuck) + Send + Sync>;

/// What the supervisor and the driver both use.
pub(crate) struct Shared<S, B> {
    pub store: S,
    pub broker: B,
    pub config: Arc<Config>,
    pub wire: Wire,
    pub name: String,
    pub metrics: Metrics,
    pub on_dead: Option<OnDead>,
    pub repeats: Repeats,
    /// Since when the driver has been carrying out commands, unless it is waiting.
    pub busy_since: Mutex<Option<Instant>>,
    /// The size of the events in the window, which a probe may have to wait behind.
    pub bytes_in_memory: AtomicUsize,
}

impl<S, B> Shared<S, B> {
    pub fn busy_since(&self) -> MutexGuard<'_, Option<Instant>> {
        self.busy_since.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
