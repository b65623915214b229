//! Deleting expired markers, and remembering how far that has gone.
//!
//! Two times are kept for each consumer, as versions under reserved keys. A table of their own
//! would need a grant that existing consumers do not have.

use std::time::Duration;

use outbox_core::Timestamp;

use super::name::Name;
use super::scope::{Scope, query};
use crate::database::session::{Session, scalar};
use crate::dialect::span_micros;
use crate::driver::Pool;
use crate::{Dialect, Error};

/// Few enough that a batch never holds its locks for long.
pub(super) const MARKER_BATCH: usize = 1_000;

/// No deleted marker was later than this.
const DELETED_THROUGH: &str = "markers-deleted-through";
/// The oldest marker that the last cleanup left. Its row is also the lock on cleaning up.
const OLDEST_LEFT: &str = "oldest-marker";
const NO_MARKER: i64 = i64::MAX;

/// Whether a message with no marker may have had one. A marker is never dated before the broker
/// stored its message, so this holds however far the two clocks are apart.
pub(super) fn is_too_old(stored_at: Option<Timestamp>, deleted_through: Option<i64>) -> bool {
    stored_at.zip(deleted_through).is_some_and(|(stored, deleted)| stored.as_micros() <= deleted)
}

impl Scope {
    /// The query whose result [`is_too_old`] takes.
    pub fn deleted_through(&self, dialect: Dialect) -> String {
        let versions = self.tables.table(dialect, "_versions");
        let row = self.rows_of(&Name::reserved(DELETED_THROUGH));
        format!("SELECT version FROM {versions} WHERE {row}")
    }

    /// Deletes up to `limit` markers older than `retention`, and counts them. Even with a limit of
    /// zero, it takes note of markers that something else has deleted.
    pub async fn delete_expired_markers(
        &self,
        pool: &dyn Pool,
        retention: Duration,
        limit: usize,
    ) -> Result<usize, Error> {
        let (dialect, oldest_left) = (pool.dialect(), Name::reserved(OLDEST_LEFT));
        let mut session = Session::begin(pool).await?;
        let left = self.lock_row(session.executor(), "_versions", &oldest_left, "version").await?;
        let (now, inbox_created) = self.now_and_creation(&mut session).await?;
        let cutoff = now - span_micros(retention);
        let oldest = format!(
            "SELECT handled_at FROM {} WHERE consumer = {} ORDER BY handled_at LIMIT {}",
            self.tables.table(dialect, ""),
            self.consumer,
            limit + 1
        );
        let times = session.ids(oldest, vec![]).await?;

        // A consumer that has markers but no record ran a release that kept none, and may have
        // done so since the tables were made.
        let left = left.int(0).unwrap_or(if times.is_empty() { NO_MARKER } else { inbox_created });
        let unrecorded = unrecorded_deletion(left, times.first().copied(), cutoff);
        let (expired, staying) =
            times.split_at(times.partition_point(|time| *time < cutoff).min(limit));
        // This commits with the deletion, so whoever finds a marker gone also finds this.
        if let Some(time) = expired.last().copied().max(unrecorded) {
            let _ =
                self.advance(session.executor(), &Name::reserved(DELETED_THROUGH), time).await?;
        }
        let deleted = match expired.last() {
            Some(&newest) => {
                session.execute(self.marker_deletion(dialect, newest, limit), vec![]).await?
            }
            None => 0,
        };
        let left = staying.first().copied().unwrap_or(NO_MARKER);
        self.set_version(session.executor(), &oldest_left, left).await?;
        session.commit().await?;
        Ok(deleted as usize)
    }

    async fn now_and_creation(&self, session: &mut Session) -> Result<(i64, i64), Error> {
        let dialect = session.dialect;
        let select = format!(
            "SELECT {}, min({}) FROM {}",
            dialect.now(),
            dialect.micros("applied_at"),
            self.tables.table(dialect, "_migrations")
        );
        let rows = query(session.executor(), select).await?;
        scalar(&rows).zip(rows.first().and_then(|row| row.int(1))).ok_or_else(|| {
            let tables = &self.tables;
            Error::Schema(format!("{tables}_migrations has no time in `applied_at`; restore it"))
        })
    }

    fn marker_deletion(&self, dialect: Dialect, newest: i64, limit: usize) -> String {
        let markers = self.tables.table(dialect, "");
        let oldest = format!(
            "FROM {markers} WHERE consumer = {} AND handled_at <= {newest} \
             ORDER BY handled_at LIMIT {limit}",
            self.consumer
        );
        match dialect {
            Dialect::Postgres => format!(
                "DELETE FROM {markers} WHERE ctid = ANY(ARRAY(SELECT ctid {oldest} FOR UPDATE SKIP LOCKED))"
            ),
            Dialect::MySql => format!("DELETE {oldest}"),
            Dialect::Sqlite => {
                format!("DELETE FROM {markers} WHERE rowid IN (SELECT rowid {oldest})")
            }
        }
    }
}

/// If the oldest marker that was `left` has expired and gone, how late the markers that went with
/// it can have been: before the `oldest` that is there now, and expired too.
fn unrecorded_deletion(left: i64, oldest: Option<i64>, cutoff: i64) -> Option<i64> {
    let bound = oldest.unwrap_or(NO_MARKER).min(cutoff);
    (left < bound).then(|| bound - 1)
}
