//! Deleting expired markers and unhandled messages, and remembering how far that has gone.
//!
//! Two times are stored for each consumer, as versions under reserved keys. A table of their own
//! would need a grant that existing consumers do not have.

use std::time::Duration;

use outbox_core::Timestamp;

use super::name::Name;
use super::tables::{ConsumerTables, consumer_sql, execute, query};
use super::{messages, versions};
use crate::Error;
use crate::database::rows::{Rows, row};
use crate::database::session::{Session, read};
use crate::database::sql_file::SqlFile;
use crate::dialect::span_micros;
use crate::driver::{Executor, Pool};

static SQL: SqlFile = SqlFile::new(include_str!("expiry.sql"));

/// Few enough that a batch never keeps its locks for long.
const MARKER_BATCH: usize = 1_000;
/// Each is deleted by a statement of its own, which waits for no other row's lock on MySQL.
const UNHANDLED_BATCH: usize = 100;

/// The key of the time that no deleted marker was later than.
const DELETED_THROUGH: &str = "markers-deleted-through";
/// The key of the time of the oldest marker that the last cleanup left. Its row is also the lock on
/// cleaning up.
const OLDEST_LEFT: &str = "oldest-marker";
/// Stands for the oldest marker's time if there is no marker.
const NO_MARKER: i64 = i64::MAX;

/// Whether a message with no marker may have had one. A marker is never dated before the broker
/// stored its message, so this is right however far the two clocks are apart.
pub(super) fn is_too_old(stored_at: Option<Timestamp>, deleted_through: Option<Timestamp>) -> bool {
    stored_at.zip(deleted_through).is_some_and(|(stored, deleted)| stored <= deleted)
}

/// No marker that the consumer has deleted was later than this. `None` if it has deleted none.
pub(super) async fn deleted_through(
    tables: &ConsumerTables,
    executor: &mut dyn Executor,
) -> Result<Option<Timestamp>, Error> {
    let rows = query(executor, consumer_sql!(tables, SQL.deleted_through)).await?;
    Ok(rows.optional::<Option<Timestamp>>()?.flatten())
}

row! {
    struct Expired {
        expired: u64,
        is_known: bool,
    }
}

/// Counts up to `limit` markers that are older than `retention`. `None` for an unknown consumer.
pub(super) async fn count_expired(
    tables: &ConsumerTables,
    pool: &dyn Pool,
    retention: Duration,
    limit: u64,
) -> Result<Option<u64>, Error> {
    let count = consumer_sql!(tables, SQL.count_expired, retention = span_micros(retention), limit);
    let [rows] = read(pool, [count]).await?;
    let Expired { expired, is_known } = rows.one()?;
    Ok(is_known.then_some(expired))
}

/// What [`delete_batch`] did.
pub(super) struct Batch {
    pub markers: u64,
    pub may_have_left_more: bool,
}

/// Deletes one batch of what is older than `retention`.
pub(super) async fn delete_batch(
    tables: &ConsumerTables,
    pool: &dyn Pool,
    retention: Duration,
) -> Result<Batch, Error> {
    // These go first. A copy of one may have been applied since, which only its marker shows.
    if delete_unhandled(tables, pool, retention).await? == UNHANDLED_BATCH {
        return Ok(Batch { markers: 0, may_have_left_more: true });
    }
    let markers = delete_markers(tables, pool, retention, MARKER_BATCH).await?;
    Ok(Batch { markers, may_have_left_more: markers == MARKER_BATCH as u64 })
}

/// Deletes nothing, but takes note of markers that something else has deleted.
pub(super) async fn note_unrecorded_deletions(
    tables: &ConsumerTables,
    pool: &dyn Pool,
    retention: Duration,
) -> Result<(), Error> {
    delete_markers(tables, pool, retention, 0).await.map(drop)
}

async fn delete_unhandled(
    tables: &ConsumerTables,
    pool: &dyn Pool,
    retention: Duration,
) -> Result<usize, Error> {
    let retention = span_micros(retention);
    let expired = consumer_sql!(tables, SQL.expired_unhandled, retention, limit = UNHANDLED_BATCH);
    let mut session = Session::begin(pool).await?;
    let ids: Vec<i64> = query(session.executor(), expired).await?.all()?;
    for &id in &ids {
        messages::delete_kept(tables, session.executor(), id).await?;
    }
    session.commit().await?;
    Ok(ids.len())
}

row! {
    struct Clock {
        now: i64,
        tables_created_at: Option<i64>,
    }
}

async fn delete_markers(
    tables: &ConsumerTables,
    pool: &dyn Pool,
    retention: Duration,
    limit: usize,
) -> Result<u64, Error> {
    let oldest_left_key = Name::reserved(OLDEST_LEFT);
    let mut session = Session::begin(pool).await?;
    let executor = session.executor();
    let recorded_oldest = versions::lock(tables, executor, &oldest_left_key).await?;
    let clock: Clock = query(executor, consumer_sql!(tables, SQL.clock)).await?.one()?;
    let tables_created_at = clock.tables_created_at.ok_or_else(|| {
        Error::Schema(format!("{}_migrations has no time in `applied_at`; restore it", tables.name))
    })?;
    let cutoff = clock.now - span_micros(retention);
    // The one beyond the limit is the oldest that will be left.
    let oldest_markers = consumer_sql!(tables, SQL.oldest_markers, limit = limit + 1);
    let times: Vec<i64> = query(executor, oldest_markers).await?.all()?;

    // A consumer that has markers but no record ran a release that kept none, and may have been
    // deleting markers since the tables were made.
    let assumed_oldest = if times.is_empty() { NO_MARKER } else { tables_created_at };
    let oldest_before = recorded_oldest.unwrap_or(assumed_oldest);
    let unrecorded = unrecorded_deletion(oldest_before, times.first().copied(), cutoff);

    let expired_count = times.partition_point(|time| *time < cutoff).min(limit);
    let (expired, staying) = times.split_at(expired_count);
    let newest_expired = expired.last().copied();
    // This commits with the deletion, so whoever finds a marker gone also finds this.
    if let Some(time) = newest_expired.max(unrecorded) {
        let _ = versions::advance(tables, executor, &Name::reserved(DELETED_THROUGH), time).await?;
    }
    let mut deleted = 0;
    if let Some(newest) = newest_expired {
        deleted =
            execute(executor, consumer_sql!(tables, SQL.delete_markers, newest, limit)).await?;
    }
    let oldest_left = staying.first().copied().unwrap_or(NO_MARKER);
    versions::set(tables, executor, &oldest_left_key, oldest_left).await?;
    session.commit().await?;
    Ok(deleted)
}

/// The latest time that a marker can have had which something else deleted as expired.
///
/// That has happened if the marker that was the oldest before has expired and is gone. Those that
/// went with it had expired too, and were older than the one that is the oldest now.
fn unrecorded_deletion(oldest_before: i64, oldest_now: Option<i64>, cutoff: i64) -> Option<i64> {
    let bound = oldest_now.unwrap_or(NO_MARKER).min(cutoff);
    (oldest_before < bound).then(|| bound - 1)
}
