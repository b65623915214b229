//! `--drain`: watching the outbox until nothing more can be delivered.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use outbox_core::StoreError;
use outbox_sql::{DrainState, SqlStore};
use tokio::time::{sleep, timeout};
use tracing::{debug, error, info};

use crate::database::promptly;
use crate::logging::BARS;

/// The exit code when events are left.
const STUCK: u8 = 3;
const CHECK_EVERY: Duration = Duration::from_millis(50);
const CHECK_DEADLINE: Duration = Duration::from_secs(25);
const DESTINATIONS_NAMED: usize = 5;

/// `progress` tells how many events have been published, or what blocks the relay.
pub async fn watch(
    store: &SqlStore,
    progress: impl Fn() -> Result<u64, StoreError>,
) -> Result<ExitCode> {
    let mut watch = store.watch_drain();
    let bar = BARS.add(ProgressBar::no_length().with_finish(ProgressFinish::AndClear));
    // Counting reads the whole backlog, so it is done once, and only for someone who is watching.
    if !bar.is_hidden() {
        let layout = "{wide_bar} {human_pos}/{human_len} events, {eta} left";
        bar.set_style(ProgressStyle::with_template(layout)?);
        bar.set_length(promptly(watch.backlog()).await.unwrap_or_default());
    }
    loop {
        match timeout(CHECK_DEADLINE, watch.look()).await.map(|look| look.map_err(StoreError::from))
        {
            Ok(Ok(DrainState::Working)) => {}
            Ok(Ok(DrainState::Drained)) => {
                info!("the outbox is drained");
                return Ok(ExitCode::SUCCESS);
            }
            Ok(Ok(DrainState::Paused)) => {
                error!("events are left because the outbox is paused; run `outbox resume`");
                return Ok(STUCK.into());
            }
            Ok(Ok(DrainState::Stuck { events, dead, mut unusable })) => {
                unusable.truncate(DESTINATIONS_NAMED);
                error!(
                    events,
                    dead,
                    ?unusable,
                    "events are left that cannot be delivered; see `outbox held list`"
                );
                return Ok(STUCK.into());
            }
            Ok(Err(error @ StoreError::Misconfigured(_))) => return Err(error.into()),
            // The relay reports the outage, and waits it out.
            Ok(Err(_)) | Err(_) => debug!("cannot tell yet whether the outbox is drained"),
        }
        let published = progress()?;
        bar.set_length(bar.length().unwrap_or_default().max(published));
        bar.set_position(published);
        sleep(CHECK_EVERY).await;
    }
}
