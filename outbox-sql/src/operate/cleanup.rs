//! Removing expired history. No statement here names a table that holds an unsettled event.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use outbox_core::Timestamp;

use super::Configure;
use super::History;
use super::StoredSettings;
use super::history::{Entry, Place, Quest, Rewrites};
use super::partitions::Week;
use super::retention::Retention;
use crate::database::Database;
use crate::database::names::Tables;
use crate::database::session::Session;
use crate::job::Job;
use crate::job::leading;
use crate::migrate::check_schema;
use crate::{Dialect, Error};

/// Each step of an archiving cleanup makes a file.
const ROWS_IN_A_STEP: i64 = 5000;
const BYTES_IN_A_STEP: i64 = 16 << 20;
/// Unless it would fall behind, cleanup rests this many times as long as it works.
const REST: u32 = 10;
const LONGEST_REST: Duration = Duration::from_secs(10);
/// Another cleanup or a rewrite can get to a batch first, but hardly this often in a row.
const TRIES_AT_A_BATCH: u32 = 3;
/// How soon a relay notices new settings.
const LOOK_AGAIN: Duration = Duration::from_secs(60);

/// One sweep over history that removes what is past the stored retention. Run it as a [`Job`].
///
/// [`done`](Job::done) counts the events deleted one by one, and not those in truncated weeks.
#[derive(Debug)]
#[must_use = "nothing is removed until it is run"]
pub struct Cleanup {
    database: Database,
    mode: Mode,
    /// A relay is running it, and will sweep again before long.
    in_background: bool,
    next: Option<Place>,
    rewrites: Rewrites,
    /// How often the batch at `next` has failed to go.
    failed_tries: u32,
    /// Expired rows that the database would not delete.
    undeleted: u64,
    /// What a dry run had counted when it began on this part.
    counted_before_part: u64,
    /// A dry run is counting a partition that would be truncated.
    counting_whole: bool,
    done: u64,
    weeks_truncated: u32,
    weeks_busy: u32,
}

#[derive(Debug, PartialEq)]
enum Mode {
    Count {
        archiving: bool,
    },
    /// Counts what is older than a retention that is not stored yet.
    CountPast(Duration),
    Delete,
    Archive(PathBuf),
}

/// How far a relay's own cleanup has got.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PurgeProgress {
    part: u32,
    position: i64,
    /// When the last pass ended, by the database's clock, unless another has begun.
    finished_at: Option<Timestamp>,
}

impl History<'_> {
    pub(crate) async fn cleanup(&self) -> Result<Cleanup, Error> {
        check_schema(self.database).await?;
        Ok(Cleanup::new(self.database, Mode::Delete))
    }

    pub(crate) async fn cleanup_to_archive(
        &self,
        directory: impl Into<PathBuf>,
    ) -> Result<Cleanup, Error> {
        StoredSettings::of(self.database)
            .configure(&Configure { archive: Some(true), ..Configure::default() })
            .await?;
        Ok(Cleanup::new(self.database, Mode::Archive(directory.into())))
    }

    pub(crate) async fn cleanup_dry_run(&self, archiving: bool) -> Result<Cleanup, Error> {
        check_schema(self.database).await?;
        Ok(Cleanup::new(self.database, Mode::Count { archiving }))
    }

    pub(crate) async fn history_lost_by(&self, change: &Configure) -> Result<Cleanup, Error> {
        let old = StoredSettings::of(self.database).settings().await?;
        let new = change.applied_to(&old)?;
        let mut count = Cleanup::new(self.database, Mode::CountPast(new.retention));
        count.next = count.next.filter(|_| new.keeps_less_than(&old));
        Ok(count)
    }

    /// One step of a relay's own cleanup.
    pub(crate) async fn purge(&self, progress: &mut PurgeProgress) -> Result<Duration, Error> {
        let retention = self.retention().await?;
        let since =
            |time: Timestamp| Duration::from_micros(retention.now.abs_diff(time.as_micros()));
        let idle = progress.finished_at.map_or(Duration::MAX, since);
        if retention.archiving {
            return Ok(LOOK_AGAIN);
        } else if idle < retention.interval() {
            return Ok((retention.interval() - idle).min(LOOK_AGAIN));
        }
        let mut cleanup =
            Cleanup { in_background: true, ..Cleanup::new(self.database, Mode::Delete) };
        let from = Place { part: progress.part, position: progress.position };
        let mut rest = cleanup.advance(from, &retention).await?;
        while let Some(again) = cleanup.next.filter(|_| cleanup.failed_tries > 0) {
            rest = cleanup.advance(again, &retention).await?;
        }
        let Place { part, position } = cleanup.next.unwrap_or_default();
        let finished_at = cleanup.next.is_none().then(|| Timestamp::from_micros(retention.now));
        *progress = PurgeProgress { part, position, finished_at };
        cleanup.check_all_went().map(|()| rest)
    }
}

impl Cleanup {
    fn new(database: &Database, mode: Mode) -> Self {
        Self {
            database: database.clone(),
            mode,
            in_background: false,
            next: Some(Place::default()),
            rewrites: Rewrites::default(),
            failed_tries: 0,
            undeleted: 0,
            counted_before_part: 0,
            counting_whole: false,
            done: 0,
            weeks_truncated: 0,
            weeks_busy: 0,
        }
    }

    /// How many weekly partitions it has truncated, on Postgres.
    pub fn weeks_truncated(&self) -> u32 {
        self.weeks_truncated
    }

    /// How many expired partitions it has left for another time, because someone was using them.
    pub fn weeks_busy(&self) -> u32 {
        self.weeks_busy
    }

    /// Works on from `from`, and returns how long to rest.
    async fn advance(&mut self, from: Place, retention: &Retention) -> Result<Duration, Error> {
        let (started, next_part) = (Instant::now(), self.database.tables.next_part(from));
        if from.position == 0 && self.take_whole(from.part, retention).await? {
            self.next = next_part;
            return Ok(Duration::ZERO);
        }
        let (expired, recent) = retention.conditions(from.part);
        let wanted = if self.counting_whole { "1 = 1" } else { &expired };
        let quest = Quest { wanted, notable: &recent, details: &[], rows: ROWS_IN_A_STEP };
        let stretch = History::of(&self.database).stretch(from, quest).await?;
        if let Some(start) = self.rewrites.restart(from, &stretch)? {
            if self.only_counts() {
                self.done = self.counted_before_part;
            }
            self.next = Some(start);
            return Ok(Duration::ZERO);
        }
        let found = Vec::from_iter(stretch.found.iter().map(|(entry, _)| *entry));
        let (batch, left) =
            found.split_at(leading(found.iter().map(|it| it.size), BYTES_IN_A_STEP));
        let removed = self.remove(batch, &expired, retention).await?;
        if self.must_try_again(batch.len() as u64, removed) {
            self.next = Some(from);
            return Ok(Duration::ZERO);
        }
        let caught_up = found.is_empty() && stretch.has_notable && self.trusts_order(retention);
        let onward = left.first().map(|entry| entry.place).or(stretch.next.filter(|_| !caught_up));
        // Each further batch would be written out three times, in vain.
        let gives_up = self.undeleted > 0 && matches!(self.mode, Mode::Archive(_));
        self.next = onward.or(next_part).filter(|_| !gives_up);
        Ok(if onward.is_none() || self.only_counts() {
            Duration::ZERO
        } else if batch.is_empty() && !self.in_background {
            started.elapsed()
        } else {
            rest(started.elapsed(), batch)
        })
    }

    fn only_counts(&self) -> bool {
        matches!(self.mode, Mode::Count { .. } | Mode::CountPast(_))
    }

    /// Whether a stretch of recent rows means that no expired one follows. `CLUSTER` can mix them.
    /// A relay need not mind, because it will truncate that week in the end.
    fn trusts_order(&self, retention: &Retention) -> bool {
        retention.lies_in_order()
            && (self.in_background || self.database.dialect() != Dialect::Postgres)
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

    fn check_all_went(&self) -> Result<(), Error> {
        if self.undeleted == 0 {
            return Ok(());
        }
        Err(Error::Schema(format!(
            "{} expired rows stay in {}, because deleting them has no effect; drop the trigger or \
             rule that keeps them, or wait until the table is no longer being rewritten",
            self.undeleted, self.database.tables.history
        )))
    }

    /// Deals with a part as a whole if it can, and tells whether it did.
    async fn take_whole(&mut self, part: u32, retention: &Retention) -> Result<bool, Error> {
        self.counting_whole = false;
        self.counted_before_part = self.done;
        let truncate = self.mode == Mode::Delete;
        match History::of(&self.database).expire_week(part, retention, truncate).await? {
            Week::Kept => return Ok(false),
            Week::Busy => self.weeks_busy += 1,
            Week::Expired if truncate => self.weeks_truncated += 1,
            Week::Expired => self.counting_whole = true,
        }
        self.failed_tries = 0;
        Ok(truncate)
    }

    /// Returns how many rows went.
    async fn remove(
        &self,
        batch: &[Entry],
        expired: &str,
        retention: &Retention,
    ) -> Result<u64, Error> {
        let (Some(first), Some(last)) = (batch.first(), batch.last()) else { return Ok(0) };
        match &self.mode {
            Mode::Count { .. } | Mode::CountPast(_) => Ok(batch.len() as u64),
            Mode::Archive(directory) => self.archive(batch, directory, retention).await,
            Mode::Delete => {
                // A range costs the database less than a list, and any expired row in it may go.
                let end = Place { position: last.place.position + 1, ..last.place };
                let range = self.database.tables.is_between(first.place, end);
                let mut session = self.begin(retention).await?;
                let deleted = self.delete(&mut session, &format!("{range} AND {expired}")).await?;
                session.commit().await.map(|()| deleted)
            }
        }
    }

    /// Moves all of the batch to a file, or none of it.
    ///
    /// The file gets its name between the delete and the commit. Any later, and a crash would lose
    /// the rows. Any earlier, and rows that turn out not to go would be archived again.
    async fn archive(
        &self,
        batch: &[Entry],
        directory: &Path,
        retention: &Retention,
    ) -> Result<u64, Error> {
        let (database, rows) = (&self.database, batch.len() as u64);
        let Some(file) = History::of(database)
            .stage_archive(batch, &retention.settings.source, directory)
            .await?
        else {
            return Ok(0);
        };
        let mut session = self.begin(retention).await?;
        if History::of(database).still_there(&mut session, batch).await? != batch
            || self.delete(&mut session, &database.tables.is_among(batch)).await? != rows
        {
            // Dropping the session rolls it back.
            return Ok(0);
        }
        file.publish()?;
        session.commit().await.map(|()| rows)
    }

    async fn begin(&self, retention: &Retention) -> Result<Session, Error> {
        let (session, [settings]) = Session::begin_with(
            &*self.database.pool,
            [StoredSettings::of(&self.database).settings_query()],
        )
        .await?;
        retention.confirm(&StoredSettings::of(&self.database).read_settings(&settings)?)?;
        Ok(session)
    }

    async fn delete(&self, session: &mut Session, rows: &str) -> Result<u64, Error> {
        let Tables { dialect, history, .. } = &*self.database.tables;
        let delete = dialect.pick("DELETE", "DELETE o", "DELETE");
        session.execute(format!("{delete} FROM {history} AS o WHERE {rows}"), vec![]).await
    }
}

/// How long to rest after it took `work` to remove `batch`.
///
/// Cleanup must go through history faster than relays wrote it, or history grows for ever. So it
/// shortens its rest to go twice as fast as they did, but always leaves writers half the time.
fn rest(work: Duration, batch: &[Entry]) -> Duration {
    let mut settled = Vec::from_iter(batch.iter().map(|entry| entry.settled_at));
    // The middle half, because Postgres fills gaps, and so mixes in rows of quite another time.
    settled.sort_unstable();
    let allowed = match settled.len() / 4 {
        0 => Duration::MAX,
        quarter => Duration::from_micros(settled[3 * quarter].abs_diff(settled[quarter])),
    };
    allowed.saturating_sub(work).clamp(work, REST * work).min(LONGEST_REST)
}

impl Job for Cleanup {
    async fn step(&mut self) -> Result<Option<Duration>, Error> {
        let Some(from) = self.next else { return Ok(None) };
        let mut retention = History::of(&self.database).retention().await?;
        match self.mode {
            Mode::Archive(_) | Mode::Count { archiving: true } => retention.archiving = true,
            // Counted row by row, as for an archive: a week that has partly expired goes soon too.
            Mode::CountPast(span) => {
                retention.settings.retention = span;
                retention.archiving = true;
            }
            Mode::Delete | Mode::Count { archiving: false } if retention.archiving => {
                return Err(Error::InvalidSetting(
                    "this outbox's history must be archived; run `outbox cleanup --archive DIRECTORY`, \
                     or give that up with `outbox configure --archive false`"
                        .into(),
                ));
            }
            Mode::Delete | Mode::Count { archiving: false } => {}
        }
        let rest = self.advance(from, &retention).await?;
        match self.next {
            Some(_) => Ok(Some(rest)),
            None => self.check_all_went().map(|()| None),
        }
    }

    fn done(&self) -> u64 {
        self.done
    }
}
