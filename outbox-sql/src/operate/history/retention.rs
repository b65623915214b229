//! Which rows of history have been kept long enough.

use std::time::Duration;

use super::scan::WEEKS;
use crate::database::Database;
use crate::database::names::Tables;
use crate::database::rows::Rows;
use crate::database::session::read;
use crate::database::sql_file::{SqlFile, sql};
use crate::dialect::span_micros;
use crate::driver::{DbError, DbErrorKind};
use crate::operate::settings::{Settings, StoredSettings};
use crate::{Dialect, Error};

static SQL: SqlFile = SqlFile::new(include_str!("retention.sql"));

/// Times and spans here are in microseconds.
const HOUR: i64 = 3_600_000_000;
const WEEK: i64 = 7 * 24 * HOUR;

/// The stored settings, as they apply at one moment of the database's clock.
pub(super) struct Retention {
    pub settings: Settings,
    /// Whether a partition may go as a whole. An archive needs each row, so it rules that out.
    pub may_truncate: bool,
    pub now: i64,
    is_partitioned: bool,
}

impl Retention {
    pub async fn read(database: &Database) -> Result<Self, Error> {
        let stored = StoredSettings::of(database);
        let queries = [stored.query(), sql!(database.tables, SQL.read_clock)];
        let [settings, now] = read(&*database.pool, queries).await?;
        let settings = stored.decode(settings)?;
        let is_partitioned = database.dialect() == Dialect::Postgres;
        let may_truncate = is_partitioned && !settings.archive;
        Ok(Self { settings, may_truncate, now: now.one()?, is_partitioned })
    }

    /// Checks the settings as read again just before rows go. A process that stalled in between
    /// would otherwise remove what an operator has since chosen to keep.
    pub fn confirm(&self, current: &Settings) -> Result<(), Error> {
        if current.retention == self.settings.retention && current.archive == self.settings.archive
        {
            return Ok(());
        }
        let why = "the retention changed during cleanup; run it again";
        Err(DbError::new(DbErrorKind::Other, why).into())
    }

    fn span(&self) -> i64 {
        span_micros(self.settings.retention)
    }

    /// Whether truncating partitions is all that cleanup needs to do. With a retention under a week,
    /// rows would outstay it many times over. With a long one, relays would be writing to a
    /// partition again before it has expired.
    fn truncating_suffices(&self) -> bool {
        self.may_truncate && (WEEK..=i64::from(WEEKS - 2) * WEEK).contains(&self.span())
    }

    /// Whether a partition's rows lie oldest first. Postgres puts new rows where deleted ones were.
    pub fn rows_lie_in_order(&self) -> bool {
        !self.is_partitioned || self.truncating_suffices()
    }

    /// How long a relay waits between one pass over history and the next.
    pub fn purge_interval(&self) -> Duration {
        // A pass that reads every row comes about 16 times in a row's life, however long that is.
        let micros = span_of_discarded(&self.settings) / 16;
        // One that stops at the first recent rows is cheap enough to come every ten minutes.
        let micros = if self.rows_lie_in_order() { micros.min(HOUR / 6) } else { micros };
        Duration::from_micros(micros.unsigned_abs()).max(Duration::from_secs(1))
    }

    /// A partition may be truncated if it has no row from this time on. Never one that relays are
    /// writing to or are about to, because they would wait for the lock.
    pub fn truncatable_before(&self, partition: u32) -> Option<i64> {
        let in_use = [self.now - HOUR, self.now + HOUR].map(partition_at).contains(&partition);
        let cutoff = self.now - span_of_discarded(&self.settings);
        (self.may_truncate && !in_use).then_some(cutoff.max(0))
    }

    /// A condition that row `o` of the partition is to be deleted.
    pub fn is_expired(&self, tables: &Tables, partition: u32) -> String {
        let cutoff = self.cutoff(partition);
        let discarded_span = span_of_discarded(&self.settings);
        if self.span() < discarded_span {
            let discarded_cutoff = self.now - discarded_span;
            return sql!(tables, SQL.is_expired_unless_discarded_lately, cutoff, discarded_cutoff);
        }
        sql!(tables, SQL.is_expired, cutoff)
    }

    /// A condition that row `o` of the partition is too recent to be deleted.
    pub fn is_recent(&self, tables: &Tables, partition: u32) -> String {
        sql!(tables, SQL.is_recent, cutoff = self.cutoff(partition))
    }

    fn cutoff(&self, partition: u32) -> i64 {
        let cutoff = self.now - self.span();
        if self.truncating_suffices() && partition == partition_at(cutoff) {
            // The week that has partly expired is left to be truncated whole.
            return cutoff - cutoff.rem_euclid(WEEK);
        }
        cutoff
    }
}

/// Whether relays would delete history under the `new` settings that they keep under the `old`.
pub(super) fn keeps_less(new: &Settings, old: &Settings) -> bool {
    let is_shorter =
        new.retention < old.retention || span_of_discarded(new) < span_of_discarded(old);
    !new.archive && (old.archive || is_shorter)
}

/// A retention of zero is for what was delivered. What was discarded is kept for a week.
fn span_of_discarded(settings: &Settings) -> i64 {
    if settings.retention.is_zero() { WEEK } else { span_micros(settings.retention) }
}

fn partition_at(time: i64) -> u32 {
    time.div_euclid(WEEK).rem_euclid(WEEKS.into()) as u32
}
