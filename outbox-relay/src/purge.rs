//! Removes expired history in the background.

use std::sync::Arc;
use std::time::Duration;

use outbox_core::Store;
use tokio::time::sleep;
use tracing::warn;

use crate::deadline;
use crate::shared::Shared;

/// A new owner's first work is the backlog, and a lane that keeps changing hands starts no sweep.
const SETTLING_IN: Duration = Duration::from_secs(2);
/// Nothing waits for a step, so it may take as long as the database allows its statements.
const STEP: Duration = Duration::from_secs(60);
const AFTER_A_FAILURE: Duration = Duration::from_secs(60);

/// Runs until it is dropped, which is safe at any point.
pub(crate) async fn run<S: Store, B>(shared: Arc<Shared<S, B>>) {
    let mut rest = SETTLING_IN;
    loop {
        sleep(rest).await;
        rest = deadline::store(STEP, shared.store.purge_history()).await.unwrap_or_else(|error| {
            warn!(%error, "expired history cannot be removed for now; delivery is not affected");
            AFTER_A_FAILURE
        });
    }
}
