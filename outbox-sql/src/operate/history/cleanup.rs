//! One pass over history that deletes, archives or counts what has expired.

use std::time::{Duration, Instant};

#[cfg(feature = "archive")]
use super::archive::StagedFile;
use super::partitions::{Partition, Truncation};
use super::retention::{Retention, keeps_less};
use super::scan::{Address, AddressRange, History, HistoryRow, Page, RewriteWatch};
use crate::database::Database;
use crate::database::rows::Rows;
use crate::database::session::Session;
use crate::database::sql_file::{SqlFile, sql};
use crate::job::{Job, leading};
use crate::migrate::check_schema;
use crate::operate::settings::{Configure, StoredSettings};
use crate::{Dialect, Error};

static SQL: SqlFile = SqlFile::new(include_str!("cleanup.sql"));

/// Each step of an archiving cleanup makes a file.
const ROWS_IN_A_STEP: i64 = 5000;
const BYTES_IN_A_STEP: i64 = 16 << 20;
/// Unless it would fall behind, cleanup rests this many times as long as it works.
const REST_FACTOR: u32 = 10;
const LONGEST_REST: Duration = Duration::from_secs(10);
/// Another cleanup or a rewrite can get to a batch first, but hardly this often in a row.
const TRIES_AT_A_BATCH: u32 = 3;

/// One pass over history that removes what is past the stored retention. Run it as a [`Job`].
///
/// [`done`](Job::done) counts the events deleted one by one, and not those in truncated weeks.
#[derive(Debug)]
#[must_use = "nothing is removed until it is run"]
pub struct Cleanup {
    database: Database,
    mode: Mode,
    /// A relay is running it, and will make another pass before long.
    is_purge: bool,
    /// Where the next page starts, until the pass has ended.
    next: Option<Address>,
    rewrites: RewriteWatch,
    /// How often deleting the batch at `next` has left some of it behind.
    failed_tries: u32,
    /// Expired rows that the database would not delete.
    undeleted: u64,
    /// What a dry run had counted when it began on this partition.
    counted_before_partition: u64,
    /// A dry run is in a partition that would be truncated, so every row counts.
    counts_every_row: bool,
    done: u64,
    weeks_truncated: u32,
    weeks_busy: u32,
}

#[derive(Debug, PartialEq)]
enum Mode {
    Delete,
    #[cfg(feature = "archive")]
    Archive(std::path::PathBuf),
    /// Counts what one of those two would remove.
    DryRun {
        archiving: bool,
    },
    /// Counts what is older than a retention that is not stored yet.
    CountOlderThan(Duration),
}

impl Mode {
    fn archives(&self) -> bool {
        !matches!(self, Self::Delete | Self::DryRun { .. } | Self::CountOlderThan(_))
    }
}

impl Cleanup {
    fn new(database: &Database, mode: Mode) -> Self {
        Self {
            database: database.clone(),
            mode,
            is_purge: false,
            next: Some(Address::default()),
            rewrites: RewriteWatch::default(),
            failed_tries: 0,
            undeleted: 0,
            counted_before_partition: 0,
            counts_every_row: false,
            done: 0,
            weeks_truncated: 0,
            weeks_busy: 0,
        }
    }

    pub(crate) async fn deleting(database: &Database) -> Result<Self, Error> {
        check_schema(database).await?;
        Ok(Self::new(database, Mode::Delete))
    }

    #[cfg(feature = "archive")]
    pub(crate) async fn archiving(
        database: &Database,
        directory: std::path::PathBuf,
    ) -> Result<Self, Error> {
        let archive = Configure { archive: Some(true), ..Configure::default() };
        StoredSettings::of(database).configure(&archive).await?;
        Ok(Self::new(database, Mode::Archive(directory)))
    }

    pub(crate) async fn dry_run(database: &Database, archiving: bool) -> Result<Self, Error> {
        check_schema(database).await?;
        Ok(Self::new(database, Mode::DryRun { archiving }))
    }

    pub(crate) async fn counting_losses(
        database: &Database,
        change: &Configure,
    ) -> Result<Self, Error> {
        let old = StoredSettings::of(database).settings().await?;
        let new = change.applied_to(&old)?;
        let next = keeps_less(&new, &old).then(Address::default);
        Ok(Self { next, ..Self::new(database, Mode::CountOlderThan(new.retention)) })
    }

    pub(super) fn for_purge(database: &Database) -> Self {
        Self { is_purge: true, ..Self::new(database, Mode::Delete) }
    }

    /// How many weekly partitions it has truncated, on Postgres.
    pub fn weeks_truncated(&self) -> u32 {
        self.weeks_truncated
    }

    /// How many expired partitions it has left for another time, because someone was using them.
    pub fn weeks_busy(&self) -> u32 {
        self.weeks_busy
    }

    /// Works on the page at `from`, with all the tries that it needs. Returns where to go on, and
    /// how long to rest first.
    pub(super) async fn finish_page(
        &mut self,
        from: Address,
        retention: &Retention,
    ) -> Result<(Option<Address>, Duration), Error> {
        let mut rest = self.advance(from, retention).await?;
        while let Some(again) = self.next.filter(|_| self.failed_tries > 0) {
            rest = self.advance(again, retention).await?;
        }
        Ok((self.next, rest))
    }

    pub(super) fn check_all_deleted(&self) -> Result<(), Error> {
        if self.undeleted == 0 {
            return Ok(());
        }
        Err(Error::Schema(format!(
            "{} expired rows stay in {}, because deleting them has no effect; drop the trigger or \
             rule that keeps them, or wait until the table is no longer being rewritten",
            self.undeleted, self.database.tables.history
        )))
    }

    /// Makes one try at the page at `from`, sets `next`, and returns how long to rest.
    async fn advance(&mut self, from: Address, retention: &Retention) -> Result<Duration, Error> {
        let started = Instant::now();
        let next_partition = History::of(&self.database).next_partition(from);
        if from.starts_partition() && !self.enter_partition(from.partition, retention).await? {
            self.next = next_partition;
            return Ok(Duration::ZERO);
        }
        let Page { answers: [expired, recent], next, extent } =
            self.read_page(from, retention).await?;
        if let Some(start) = self.rewrites.restart(from, &extent)? {
            if self.only_counts() {
                self.done = self.counted_before_partition;
            }
            self.next = Some(start);
            return Ok(Duration::ZERO);
        }

        let mut expired: Vec<HistoryRow> = expired.all()?;
        expired.sort_unstable_by_key(|row| row.address);
        let fitting = leading(expired.iter().map(|row| row.size), BYTES_IN_A_STEP);
        let (batch, postponed) = expired.split_at(fitting);
        let removed = self.remove(batch, retention).await?;
        if self.must_try_again(batch.len() as u64, removed) {
            self.next = Some(from);
            return Ok(Duration::ZERO);
        }

        let only_recent_rows_follow =
            expired.is_empty() && !recent.is_empty() && self.trusts_order(retention);
        let next_in_partition = match postponed.first() {
            Some(row) => Some(row.address),
            None if only_recent_rows_follow => None,
            None => next,
        };
        // An archive gives up on rows that will not go. It would write each later batch in vain.
        let gives_up = self.undeleted > 0 && self.mode.archives();
        self.next = if gives_up { None } else { next_in_partition.or(next_partition) };
        Ok(if next_in_partition.is_none() || self.only_counts() {
            Duration::ZERO
        } else if batch.is_empty() && !self.is_purge {
            started.elapsed()
        } else {
            rest_after(started.elapsed(), batch)
        })
    }

    /// Truncates the partition if it can, and returns whether its rows must be read instead.
    async fn enter_partition(&mut self, number: u32, retention: &Retention) -> Result<bool, Error> {
        self.counts_every_row = false;
        self.counted_before_partition = self.done;
        let Some(partition) = Partition::candidate(&self.database, retention, number) else {
            return Ok(true);
        };
        if self.only_counts() {
            self.counts_every_row = partition.has_expired().await?;
            return Ok(true);
        }
        match partition.truncate_if_expired().await? {
            Truncation::NotExpired => return Ok(true),
            Truncation::Busy => self.weeks_busy += 1,
            Truncation::Done => self.weeks_truncated += 1,
        }
        self.failed_tries = 0;
        Ok(false)
    }

    /// Asks for the page's expired rows, and for a recent one.
    async fn read_page(&self, from: Address, retention: &Retention) -> Result<Page, Error> {
        let tables = &self.database.tables;
        let history = History::of(&self.database);
        let page = history.page_at(from, ROWS_IN_A_STEP);
        let row_identity = history.row_identity();
        let in_range = history.in_range(page);
        let find = if self.counts_every_row {
            sql!(tables, SQL.find_all, row_identity, in_range)
        } else {
            let is_expired = retention.is_expired(tables, from.partition);
            sql!(tables, SQL.find_expired, row_identity, in_range, is_expired)
        };
        let is_recent = retention.is_recent(tables, from.partition);
        history.read_page(page, [find, sql!(tables, SQL.any_recent_row, in_range, is_recent)]).await
    }

    fn only_counts(&self) -> bool {
        matches!(self.mode, Mode::DryRun { .. } | Mode::CountOlderThan(_))
    }

    /// Whether a page of recent rows means that no expired one follows. On Postgres, `CLUSTER` can
    /// mix them. A relay need not mind, because it will truncate that week in the end.
    fn trusts_order(&self, retention: &Retention) -> bool {
        retention.rows_lie_in_order()
            && (self.is_purge || self.database.dialect() != Dialect::Postgres)
    }

    /// Accounts for a batch of `rows`, of which `removed` went.
    fn must_try_again(&mut self, rows: u64, removed: u64) -> bool {
        self.done += removed;
        if removed > 0 && !self.only_counts() {
            self.rewrites.note_progress();
        }
        if removed < rows && self.failed_tries + 1 < TRIES_AT_A_BATCH {
            self.failed_tries += 1;
            return true;
        }
        self.undeleted += rows.saturating_sub(removed);
        self.failed_tries = 0;
        false
    }

    /// Returns how many rows went. `batch` is in the order of addresses.
    async fn remove(&self, batch: &[HistoryRow], retention: &Retention) -> Result<u64, Error> {
        let (Some(first), Some(last)) = (batch.first(), batch.last()) else { return Ok(0) };
        match &self.mode {
            Mode::DryRun { .. } | Mode::CountOlderThan(_) => Ok(batch.len() as u64),
            #[cfg(feature = "archive")]
            Mode::Archive(directory) => self.archive(batch, directory, retention).await,
            Mode::Delete => {
                let range = AddressRange { start: first.address, end: last.address.position + 1 };
                self.delete(range, retention).await
            }
        }
    }

    async fn delete(&self, range: AddressRange, retention: &Retention) -> Result<u64, Error> {
        let tables = &self.database.tables;
        let in_range = History::of(&self.database).in_range(range);
        let is_expired = retention.is_expired(tables, range.start.partition);
        let delete = sql!(tables, SQL.delete_expired, in_range, is_expired);
        let mut session = self.begin(retention).await?;
        let deleted = session.execute(delete, vec![]).await?;
        session.commit().await.map(|()| deleted)
    }

    /// Moves all of the batch to a file, or none of it.
    ///
    /// The file gets its name between the delete and the commit. Any later, and a crash would lose
    /// the rows. Any earlier, and rows that turn out not to go would be archived again.
    #[cfg(feature = "archive")]
    async fn archive(
        &self,
        batch: &[HistoryRow],
        directory: &std::path::Path,
        retention: &Retention,
    ) -> Result<u64, Error> {
        let source = &retention.settings.source;
        let Some(file) = StagedFile::write(&self.database, batch, source, directory).await? else {
            return Ok(0);
        };
        let history = History::of(&self.database);
        let in_batch = history.in_batch(batch);
        let delete = sql!(self.database.tables, SQL.delete_archived, in_batch);
        let rows = batch.len() as u64;
        let mut session = self.begin(retention).await?;
        if history.still_there(&mut session, batch).await? != batch
            || session.execute(delete, vec![]).await? != rows
        {
            // Dropping the session rolls it back, and dropping the file removes it.
            return Ok(0);
        }
        file.publish()?;
        session.commit().await.map(|()| rows)
    }

    /// Begins a transaction in which the stored retention is still the one that chose the rows.
    async fn begin(&self, retention: &Retention) -> Result<Session, Error> {
        let stored = StoredSettings::of(&self.database);
        let (session, [settings]) =
            Session::begin_with(&*self.database.pool, [stored.query()]).await?;
        retention.confirm(&stored.decode(settings)?)?;
        Ok(session)
    }
}

/// How long to rest after it took `work` to remove `batch`.
///
/// Cleanup must go through history faster than relays wrote it, or history grows for ever. So it
/// shortens its rest to go twice as fast as they did, but always leaves writers half the time.
fn rest_after(work: Duration, batch: &[HistoryRow]) -> Duration {
    let mut settled = Vec::from_iter(batch.iter().map(|row| row.settled_at));
    settled.sort_unstable();
    // Work and rest together may take as long as relays took to write half of the batch. We time
    // the middle half, because Postgres fills gaps, and so mixes in rows of quite another time.
    let allowed = match settled.len() / 4 {
        0 => Duration::MAX,
        quarter => Duration::from_micros(settled[3 * quarter].abs_diff(settled[quarter])),
    };
    allowed.saturating_sub(work).clamp(work, REST_FACTOR * work).min(LONGEST_REST)
}

impl Job for Cleanup {
    async fn step(&mut self) -> Result<Option<Duration>, Error> {
        let Some(from) = self.next else { return Ok(None) };
        let mut retention = Retention::read(&self.database).await?;
        match self.mode {
            #[cfg(feature = "archive")]
            Mode::Archive(_) => retention.may_truncate = false,
            Mode::DryRun { archiving: true } => retention.may_truncate = false,
            // Counted row by row, because a week that has partly expired would soon go too.
            Mode::CountOlderThan(span) => {
                retention.settings.retention = span;
                retention.may_truncate = false;
            }
            Mode::Delete | Mode::DryRun { archiving: false } if retention.settings.archive => {
                return Err(Error::InvalidSetting(
                    "this outbox's history must be archived; run `outbox cleanup --archive DIRECTORY`, \
                     or give that up with `outbox configure --archive false`"
                        .into(),
                ));
            }
            Mode::Delete | Mode::DryRun { archiving: false } => {}
        }
        let rest = self.advance(from, &retention).await?;
        match self.next {
            Some(_) => Ok(Some(rest)),
            None => self.check_all_deleted().map(|()| None),
        }
    }

    fn done(&self) -> u64 {
        self.done
    }
}
