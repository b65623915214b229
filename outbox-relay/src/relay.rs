use std::sync::Arc;
use std::time::Duration;

use outbox_core::{Broker, BrokerError, Store, StoreError};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::health::Health;
use crate::nudger::Nudger;
use crate::shared::Shared;
use crate::supervisor::Supervisor;

pub(crate) const LONGEST_SHUTDOWN: Duration = Duration::from_secs(3600);

/// Why a relay did not start, or did not stop cleanly. No event is lost either way.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The database's schema, grants or credentials are wrong.
    #[error(transparent)]
    Store(StoreError),
    /// The broker's credentials, certificates or options are wrong.
    #[error(transparent)]
    Broker(BrokerError),
    /// The [`Config`](crate::Config) cannot work.
    #[error("{0}")]
    Config(&'static str),
    /// Shutdown was cut short.
    #[error("the relay stopped before it had settled what it sent; the next one sends that again")]
    Unsettled,
}

/// A running relay. Any number of them may run on one outbox: they share its lanes, and the rest
/// stand by.
///
/// Dropping it stops it as a crash would. Call [`shutdown`](Self::shutdown) to hand over at once
/// and without duplicates.
#[must_use = "dropping a relay stops it"]
#[derive(Debug)]
pub struct Relay {
    task: AbortOnDropHandle<bool>,
    stop: oneshot::Sender<Instant>,
    health: Health,
    nudger: Nudger,
}

impl Relay {
    pub(crate) fn spawn<S: Store + 'static, B: Broker + 'static>(
        shared: Shared<S, B>,
        is_checked: bool,
    ) -> Self {
        let (stop, stopped) = oneshot::channel();
        let nudger = Nudger::new();
        let health = Health::new(shared.metrics.clone());
        let supervisor =
            Supervisor::new(Arc::new(shared), health.clone(), nudger.clone(), is_checked);
        let task = AbortOnDropHandle::new(tokio::spawn(supervisor.run(stopped)));
        Self { task, stop, health, nudger }
    }

    /// A live view of how the relay is doing.
    pub fn health(&self) -> Health {
        self.health.clone()
    }

    /// A handle for waking the relay after a commit.
    pub fn nudger(&self) -> Nudger {
        self.nudger.clone()
    }

    /// Stops publishing, settles what is in flight, and releases the lanes to other relays. It
    /// returns within `limit`, even if a server is frozen.
    pub async fn shutdown(self, limit: Duration) -> Result<(), Error> {
        let limit = limit.min(LONGEST_SHUTDOWN);
        // The broker gets half the time, so that what it has acknowledged can still be settled.
        let _ = self.stop.send(Instant::now() + limit / 2);
        match timeout(limit, self.task).await {
            Ok(Ok(true)) => Ok(()),
            _ => Err(Error::Unsettled),
        }
    }
}
