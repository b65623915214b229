use std::sync::Arc;

use outbox_core::relay::{Config, Stuck};
use outbox_core::wire::Wire;

use crate::metrics::Metrics;
use crate::repeats::Repeats;

pub(crate) type OnDead = Box<dyn Fn(&Stuck) + Send + Sync>;

/// What the supervisor and the lanes all use.
pub(crate) struct Shared<S, B> {
    pub store: S,
    pub broker: B,
    pub config: Arc<Config>,
    pub wire: Wire,
    pub name: String,
    pub metrics: Metrics,
    pub on_dead: Option<OnDead>,
    pub repeats: Repeats,
}
