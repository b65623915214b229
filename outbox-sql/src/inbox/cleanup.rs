//! Deleting all that has expired of one consumer, a batch at a time.

use std::fmt;
use std::time::Duration;

use super::expiry;
use super::queue::replace_missing_heads;
use super::tables::ConsumerTables;
use crate::driver::Pool;
use crate::{Error, Job};

/// Between batches, so that writers get a turn on SQLite.
const PAUSE: Duration = Duration::from_millis(10);

/// Deletes one consumer's expired markers and unhandled messages, and counts the markers. See
/// [`InboxAdmin::cleanup`](super::InboxAdmin::cleanup).
#[must_use = "a cleanup does nothing until it is run"]
pub struct MarkerCleanup<'a> {
    tables: ConsumerTables,
    pool: &'a dyn Pool,
    retention: Duration,
    deleted: u64,
}

impl<'a> MarkerCleanup<'a> {
    pub(super) fn new(tables: ConsumerTables, pool: &'a dyn Pool, retention: Duration) -> Self {
        Self { tables, pool, retention, deleted: 0 }
    }

    /// How many markers have expired, up to [`InboxAdmin::MOST_COUNTED`](super::InboxAdmin). `None`
    /// if the consumer has no marker, and has never cleaned any up.
    pub async fn expired(&self) -> Result<Option<u64>, Error> {
        let limit = super::InboxAdmin::MOST_COUNTED;
        expiry::count_expired(&self.tables, self.pool, self.retention, limit).await
    }
}

impl Job for MarkerCleanup<'_> {
    async fn step(&mut self) -> Result<Option<Duration>, Error> {
        let batch = expiry::delete_batch(&self.tables, self.pool, self.retention).await?;
        self.deleted += batch.markers;
        if batch.may_have_left_more {
            return Ok(Some(PAUSE));
        }
        replace_missing_heads(&self.tables, self.pool).await?;
        Ok(None)
    }

    fn done(&self) -> u64 {
        self.deleted
    }
}

impl fmt::Debug for MarkerCleanup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MarkerCleanup").field("deleted", &self.deleted).finish_non_exhaustive()
    }
}
