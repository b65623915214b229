//! Noticing that the database has stopped answering, and waiting for it.

use std::pin::pin;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use futures_util::future::{join, join_all};
use outbox_core::backoff::Backoff;
use outbox_core::inbox::{InboxError, InboxStore};
use tokio::time::{Instant, timeout};

use crate::Consumer;

/// The least time that one of the inbox's own steps is given.
const SHORTEST_DEADLINE: Duration = Duration::from_secs(10);
/// A query that waits for no lock and takes this long is likely on a silent connection.
const SUSPICIOUSLY_LONG: Duration = Duration::from_secs(2);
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
    /// In an outage every aggregate fails, and one line speaks for all.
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

impl<S: InboxStore> Consumer<S> {
    /// Gives one of the inbox's steps a deadline. One that was only waiting out another instance's
    /// handler is tried again, at no cost to its message.
    pub(crate) async fn in_time<T>(
        &self,
        step: impl Future<Output = Result<T, InboxError>>,
    ) -> Result<T, InboxError> {
        let deadline = (self.settings.handler_timeout / 3 * 2).max(SHORTEST_DEADLINE);
        timeout(deadline, step).await.unwrap_or_else(|_| {
            Err(InboxError::Unavailable(format!("the database did not answer within {deadline:?}")))
        })
    }

    /// Runs a step that waits for no lock. If it stalls, the pool's other connections have likely
    /// gone silent too, and finding them one by one would cost a deadline each. So all are tried at
    /// once, which closes those that do not answer.
    pub(crate) async fn watching_for_silence<T>(
        &self,
        step: impl Future<Output = Result<T, InboxError>>,
    ) -> Result<T, InboxError> {
        let mut step = pin!(self.in_time(step));
        if let Ok(result) = timeout(SUSPICIOUSLY_LONG, &mut step).await {
            return result;
        }
        let whole_pool = 0..2 * self.store.concurrency();
        join(step, join_all(whole_pool.map(|_| self.in_time(self.store.check(None))))).await.0
    }

    /// How long the server keeps the locks of an instance that is frozen or cut off. It is longer
    /// than a handler may take, so that the server never ends a transaction before we do.
    pub(crate) fn idle_timeout(&self) -> Duration {
        self.settings.handler_timeout.saturating_add(Duration::from_secs(3))
    }
}
