use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use outbox_core::relay::{Config, Stuck};
use outbox_core::wire::Wire;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::metrics::Metrics;
use crate::repeats::Repeats;

/// It is given the outbox's name too, which is empty outside a fleet.
pub(crate) type OnDead = Arc<dyn Fn(&str, &Stuck) + Send + Sync>;

/// What the supervisor and the driver both use.
pub(crate) struct Shared<S, B> {
    pub store: S,
    pub broker: B,
    pub config: Arc<Config>,
    pub wire: Wire,
    pub name: String,
    /// `None` unless a fleet has started this relay.
    pub fleet: Option<InFleet>,
    pub metrics: Metrics,
    pub on_dead: Option<OnDead>,
    pub repeats: Repeats,
    /// Since when the driver has been carrying out commands, unless it is waiting.
    pub busy_since: Mutex<Option<Instant>>,
    /// The size of the events in the window, which a probe may have to wait behind.
    pub bytes_in_memory: AtomicUsize,
}

/// What a relay gets from the fleet that starts and stops it.
pub(crate) struct InFleet {
    pub outbox: String,
    /// The fleet probes the broker once for all its relays.
    pub broker_is_up: watch::Receiver<bool>,
}

impl<S, B> Shared<S, B> {
    pub fn busy_since(&self) -> MutexGuard<'_, Option<Instant>> {
        self.busy_since.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
