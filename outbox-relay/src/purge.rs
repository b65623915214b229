//! Removes expired history in the background.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use outbox_core::Store;
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::warn;

use crate::deadline;
use crate::shared::Shared;

/// The wait before the first purge. It lets a new owner start on the backlog, and keeps a lane
/// that changes hands all the time from starting a purge each time.
pub(crate) const FIRST_DELAY: Duration = Duration::from_secs(2);
/// Nothing waits for a step, so it may take as long as the database allows its statements.
const STEP: Duration = Duration::from_secs(60);
const AFTER_A_FAILURE: Duration = Duration::from_secs(60);

/// Works while this relay owns lane 0, and runs until it is dropped.
///
/// A step is never cut short when the lane is lost. One that waits for a lock would keep its session
/// on the server, and each new lease of the lane would add another.
pub(crate) async fn run<S: Store, B>(
    shared: Arc<Shared<S, B>>,
    mut is_ours: watch::Receiver<bool>,
) {
    while is_ours.wait_for(|ours| *ours).await.is_ok() {
        let mut rest = FIRST_DELAY;
        // The rest ends early only if the lane is lost.
        while timeout(rest, is_ours.wait_for(|ours| !ours).map(drop)).await.is_err() {
            rest = step(&shared.store).await;
        }
    }
}

/// Removes a little, and returns how long to rest.
pub(crate) async fn step(store: &impl Store) -> Duration {
    deadline::store(STEP, store.purge_history()).await.unwrap_or_else(|error| {
        warn!(%error, "expired history cannot be removed for now; delivery is not affected");
        AFTER_A_FAILURE
    })
}
