//! Which rows of history have been kept long enough.

use std::time::Duration;

use super::History;
use super::Settings;
use super::StoredSettings;
use super::history::WEEKS;
use crate::database::session::{read, scalar};
use crate::dialect::span_micros;
use crate::driver::{DbError, DbErrorKind};
use crate::{Dialect, Error};

const HOUR: i64 = 3_600_000_000;
const WEEK: i64 = 7 * 24 * HOUR;

/// The stored settings, as they apply at one moment of the database's clock.
pub(super) struct Retention {
    pub settings: Settings,
    /// Rows must pass through an archive, so no partition may be truncated.
    pub archiving: bool,
    pub now: i64,
    dialect: Dialect,
}

impl History<'_> {
    pub(super) async fn retention(&self) -> Result<Retention, Error> {
        let dialect = self.database.dialect();
        let queries = [
            StoredSettings::of(self.database).settings_query(),
            format!("SELECT {}", dialect.now()),
        ];
        let [settings, now] = read(&*self.database.pool, queries).await?;
        let settings = StoredSettings::of(self.database).read_settings(&settings)?;
        Ok(Retention {
            archiving: settings.archive,
            settings,
            now: scalar(&now).unwrap_or_default(),
            dialect,
        })
    }
}

fn part_at(time: i64) -> u32 {
    time.div_euclid(WEEK).rem_euclid(WEEKS.into()) as u32
}

impl Settings {
    /// A retention of zero is for what was delivered. What was discarded is kept for a week.
    fn span_of_discarded(&self) -> i64 {
        if self.retention.is_zero() { WEEK } else { span_micros(self.retention) }
    }

    /// Whether relays would delete history under these settings that they keep under `old`.
    pub(super) fn keeps_less_than(&self, old: &Self) -> bool {
        let is_shorter =
            self.retention < old.retention || self.span_of_discarded() < old.span_of_discarded();
        !self.archive && (old.archive || is_shorter)
    }
}

impl Retention {
    /// Checks the settings as read again just before rows go. A process that stalled in between
    /// would otherwise remove what an operator has since chosen to keep.
    pub fn confirm(&self, settings: &Settings) -> Result<(), Error> {
        let rule = |settings: &Settings| (settings.retention, settings.archive);
        if rule(settings) == rule(&self.settings) {
            return Ok(());
        }
        let why = "the retention changed during cleanup; run it again";
        Err(DbError::new(DbErrorKind::Other, why).into())
    }

    fn span(&self) -> i64 {
        span_micros(self.settings.retention)
    }

    /// Whether whole partitions do the job. With a shorter retention rows would outstay it many
    /// times over, and with a longer one the ring comes round before a partition has expired.
    fn fits_ring(&self) -> bool {
        self.dialect == Dialect::Postgres
            && !self.archiving
            && (WEEK..=i64::from(WEEKS - 2) * WEEK).contains(&self.span())
    }

    /// Whether a part's rows lie oldest first. Postgres puts new rows where deleted ones were.
    pub fn lies_in_order(&self) -> bool {
        self.dialect != Dialect::Postgres || self.fits_ring()
    }

    /// How long a relay lets pass between sweeps.
    pub fn interval(&self) -> Duration {
        // A sweep that reads every row comes about 16 times in a row's life, however long that is.
        let micros = self.settings.span_of_discarded() / 16;
        let micros = if self.lies_in_order() { micros.min(HOUR / 6) } else { micros };
        Duration::from_micros(micros.unsigned_abs()).max(Duration::from_secs(1))
    }

    /// A partition may be truncated if it has no row from this time on. Never one that relays are
    /// writing to or are about to, because they would wait for the lock.
    pub fn truncatable_before(&self, part: u32) -> Option<i64> {
        let in_use = [self.now - HOUR, self.now + HOUR].map(part_at).contains(&part);
        (self.dialect == Dialect::Postgres && !self.archiving && !in_use)
            .then(|| (self.now - self.settings.span_of_discarded()).max(0))
    }

    /// Conditions that row `o` of `part` is to be deleted, and that it is too recent for that.
    pub fn conditions(&self, part: u32) -> (String, String) {
        let mut cutoff = self.now - self.span();
        if self.fits_ring() && part == part_at(cutoff) {
            // The week that has partly expired is left to be truncated whole.
            cutoff -= cutoff.rem_euclid(WEEK);
        }
        let settled = self.dialect.micros("o.settled_at");
        let mut expired = format!("{settled} < {cutoff}");
        if self.span() < self.settings.span_of_discarded() {
            let cutoff = self.now - self.settings.span_of_discarded();
            expired += &format!(" AND (o.state <> 'discarded' OR {settled} < {cutoff})");
        }
        (expired, format!("{settled} >= {cutoff}"))
    }
}
