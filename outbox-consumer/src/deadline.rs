//! Time limits on the inbox's own steps, which notice a database that has stopped answering.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{join, join_all};
use outbox_core::inbox::{InboxError, InboxStore};
use tokio::time::timeout;

use crate::Consumer;

/// The least time that one of the inbox's own steps is given.
const SHORTEST_DEADLINE: Duration = Duration::from_secs(10);
/// A query that waits for no lock and takes this long is likely on a silent connection.
const SUSPICIOUSLY_LONG: Duration = Duration::from_secs(2);

impl<S: InboxStore> Consumer<S> {
    /// Gives one of the inbox's steps a deadline. One that was only waiting out another instance's
    /// handler is tried again, at no cost to its message.
    pub(crate) async fn with_deadline<T>(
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
        let mut step = pin!(self.with_deadline(step));
        if let Ok(result) = timeout(SUSPICIOUSLY_LONG, &mut step).await {
            return result;
        }
        let whole_pool = 0..2 * self.store.concurrency();
        join(step, join_all(whole_pool.map(|_| self.with_deadline(self.store.check(None))))).await.0
    }

    /// How long the server keeps the locks of an instance that is frozen or cut off. It is longer
    /// than a handler may take, so that the server never ends a transaction before we do.
    pub(crate) fn idle_timeout(&self) -> Duration {
        self.settings.handler_timeout.saturating_add(Duration::from_secs(3))
    }
}
