//! One stream's life, on a temporary slot that ends with its connection.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use outbox_core::{CommitListener, StoreError};
use outbox_url::PostgresUrl;
use pgwire_replication::{Lsn, ReplicationEvent};

use crate::connection::Connection;
use crate::requirements::Requirements;

/// How often the server is checked, and told that it may drop the log we have read.
const CHECK_EVERY: Duration = Duration::from_secs(2);

/// Tells `listener` of each commit until something fails.
pub(crate) async fn follow(
    url: &PostgresUrl,
    requirements: &Requirements,
    listener: &impl CommitListener,
    on_start: impl FnOnce(),
) -> Result<Infallible, StoreError> {
    // A connection that streams takes no SQL, so a second one keeps watch.
    let mut watch = Connection::open(url, "", "").await?;
    let publication = requirements.check(&mut watch, None).await?;
    let slot = format!("outbox_capture_{:016x}", fastrand::u64(..));
    let mut stream = Connection::open(url, &slot, &publication).await?;
    let create =
        format!("CREATE_REPLICATION_SLOT {slot} TEMPORARY LOGICAL pgoutput NOEXPORT_SNAPSHOT");
    let [] = stream.query(&create).await?;
    stream.start_streaming().await?;
    on_start();
    let _following = Following::start(listener);

    let (read, confirmed) = (AtomicU64::new(0), AtomicU64::new(0));
    let checking = async {
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            // Should the server come to count us as a synchronous standby, it would take our word
            // that a commit is replicated. So we confirm only what we read before a good check.
            let position = read.load(Relaxed);
            requirements.check(&mut watch, Some(&slot)).await?;
            confirmed.store(position, Relaxed);
            // After a failover this server may stay up, with no more commits to tell of.
            watch.check_host(url).await?;
        }
    };
    let reading = async {
        let mut wrote = false;
        loop {
            let event = tokio::time::timeout(CHECK_EVERY, stream.client.recv()).await;
            stream.client.update_applied_lsn(Lsn(confirmed.load(Relaxed)));
            let ended =
                |why: String| StoreError::Unavailable(format!("the stream has ended: {why}"));
            let Ok(event) = event else { continue };
            match event.map_err(|error| ended(error.to_string()))? {
                None => return Err(ended("the server closed it".into())),
                // Before version 15, Postgres also streams the commits that touch other tables.
                Some(ReplicationEvent::XLogData { .. }) => wrote = true,
                Some(ReplicationEvent::Commit { end_lsn, .. }) => {
                    read.fetch_max(end_lsn.0, Relaxed);
                    if std::mem::take(&mut wrote) {
                        listener.committed();
                    }
                }
                // These keep the slot moving while only other tables are busy.
                Some(ReplicationEvent::KeepAlive { wal_end, .. }) => {
                    _ = read.fetch_max(wal_end.0, Relaxed)
                }
                Some(_) => {}
            }
        }
    };
    tokio::select! {
        failed = checking => failed,
        failed = reading => failed,
    }
}

/// Sends the listener back to polling however the stream ends, even by being dropped.
struct Following<'a, L: CommitListener>(&'a L);

impl<'a, L: CommitListener> Following<'a, L> {
    fn start(listener: &'a L) -> Self {
        listener.hears_every_commit(true);
        Self(listener)
    }
}

impl<L: CommitListener> Drop for Following<'_, L> {
    fn drop(&mut self) {
        self.0.hears_every_commit(false);
    }
}
