//! Log-based capture for the outbox on Postgres.
//!
//! It follows the write-ahead log over logical replication, and wakes a relay at each commit that
//! wrote to the outbox. The events themselves still come from the table, so a lost stream or slot
//! loses nothing: the relay polls until the stream is back.
//!
//! ```no_run
//! # async fn serve(url: &str, relay: outbox_relay::Relay) -> Result<(), outbox_core::StoreError> {
//! let capture = outbox_capture_postgres::Capture::start(url, "outbox", relay.nudger()).await?;
//! # Ok(()) }
//! ```

mod connection;
mod requirements;
mod stream;

use std::time::Duration;

use outbox_core::{CommitListener, StoreError};
pub use outbox_url::DatabaseUrl;
use outbox_url::PostgresUrl;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use crate::connection::Connection;
use crate::requirements::Requirements;

const RECONNECT_AFTER: Duration = Duration::from_secs(1);

/// A running capture. Dropping it ends the stream and its slot, and the relay polls again.
#[must_use = "dropping a capture stops it"]
#[derive(Debug)]
pub struct Capture {
    _task: AbortOnDropHandle<()>,
}

impl Capture {
    /// Follows the commits to `table`, given as `[SCHEMA.]NAME`, in the database at `url`. The URL
    /// must lead to Postgres itself, not to a pooler.
    ///
    /// If a server setting, the publication or a privilege is missing, the error says what to run.
    /// During an outage it starts, and waits for the database.
    pub async fn start(
        url: &str,
        table: &str,
        listener: impl CommitListener,
    ) -> Result<Self, StoreError> {
        let url = url.parse::<DatabaseUrl>();
        let url = url.map_err(|error| StoreError::Misconfigured(error.to_string()))?;
        Self::from_url(url, table, listener).await
    }

    /// Like [`start`](Self::start), for a URL that has been read already. That is also how to give
    /// it a [password that changes](DatabaseUrl::password_from).
    pub async fn from_url(
        url: DatabaseUrl,
        table: &str,
        listener: impl CommitListener,
    ) -> Result<Self, StoreError> {
        let DatabaseUrl::Postgres(url) = url else {
            let why = "log capture cannot use this database: only Postgres has a log to follow";
            return Err(StoreError::Misconfigured(why.into()));
        };
        let requirements = Requirements::new(table, &url);
        let checked =
            async { requirements.check(&mut Connection::open(&url, "", "").await?, None).await };
        if let Err(error @ StoreError::Misconfigured(_)) = checked.await {
            return Err(error);
        }
        Ok(Self { _task: AbortOnDropHandle::new(tokio::spawn(run(url, requirements, listener))) })
    }
}

async fn run(url: PostgresUrl, requirements: Requirements, listener: impl CommitListener) {
    let mut last_error = None;
    loop {
        let on_start = || {
            info!("following the write-ahead log");
            last_error = None;
        };
        let Err(error) = stream::follow(&url, &requirements, &listener, on_start).await;
        if last_error.as_ref() != Some(&error) {
            warn!(%error, "log capture is interrupted; the relay polls until it is back");
        }
        last_error = Some(error);
        tokio::time::sleep(RECONNECT_AFTER).await;
    }
}
