//! Removing expired history. No statement here names a table that holds an unsettled event.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use outbox_core::Timestamp;
use outbox_core::store::Sweep;

use super::history::{Entry, Place, Quest};
use super::job::leading;
use super::retention::Retention;
use super::{Configure, Job};
use crate::driver::{DbErrorKind, Row};
use crate::session::{Session, scalar};
use crate::tables::Tables;
use crate::{Error, SqlStore};

/// Each step of an archiving cleanup makes a file.
const ROWS_IN_A_STEP: i64 = 5000;
const BYTES_IN_A_STEP: i64 = 16 << 20;
/// Unless it would fall behind, cleanup rests this many times as long as it works.
const REST: u32 = 10;
const LONGEST_REST: Duration = Duration::from_secs(10);
/// How soon a relay notices new settings.
const LOOK_AGAIN: Duration = Duration::from_secs(60);

/// One sweep over history that removes what is past the stored retention. Run it as a [`Job`].
///
/// [`done`](Job::done) counts the events deleted one by one, and not those in truncated weeks.
#[derive(Debug)]
#[must_use = "nothing is removed until it is run"]
pub struct Cleanup {
    store: SqlStore,
    mode: Mode,
    next: Option<Place>,
    /// A dry run is counting a partition that would be truncated.
    counting_whole: bool,
    done: u64,
    weeks_truncated: u32,
    weeks_busy: u32,
}

#[derive(Debug, PartialEq)]
enum Mode {
    Count { archiving: bool },
    Delete,
    Archive(PathBuf),
}

enum Week {
    Kept,
    Expired,
    Busy,
}

impl SqlStore {
    /// A cleanup that deletes. It fails if the settings call for an archive.
    pub async fn cleanup(&self) -> Result<Cleanup, Error> {
        self.check_schema().await?;
        Ok(Cleanup::new(self, Mode::Delete))
    }

    /// A cleanup that first writes each batch to a gzip JSON Lines file in `directory`, and syncs
    /// it. That blocks the calling thread. An interrupted batch is archived again by the next run.
    ///
    /// It turns the `archive` setting on, so that relays stop deleting what should be archived.
    pub async fn cleanup_to_archive(
        &self,
        directory: impl Into<PathBuf>,
    ) -> Result<Cleanup, Error> {
        self.configure(&Configure { archive: Some(true), ..Configure::default() }).await?;
        Ok(Cleanup::new(self, Mode::Archive(directory.into())))
    }

    /// A cleanup that removes nothing, and counts all that would go, in truncated weeks too.
    pub async fn cleanup_dry_run(&self, archiving: bool) -> Result<Cleanup, Error> {
        self.check_schema().await?;
        Ok(Cleanup::new(self, Mode::Count { archiving }))
    }

    /// One step of a relay's own cleanup.
    pub(crate) async fn sweep_on(&self, sweep: &mut Sweep) -> Result<Duration, Error> {
        let retention = self.retention().await?;
        let since =
            |time: Timestamp| Duration::from_micros(retention.now.abs_diff(time.as_micros()));
        let idle = sweep.finished_at.map_or(Duration::MAX, since);
        if retention.archiving {
            return Ok(LOOK_AGAIN);
        } else if idle < retention.interval() {
            return Ok((retention.interval() - idle).min(LOOK_AGAIN));
        }
        let mut cleanup = Cleanup::new(self, Mode::Delete);
        let from = Place { part: sweep.part, position: sweep.position };
        let rest = cleanup.advance(from, &retention).await?;
        let Place { part, position } = cleanup.next.unwrap_or_default();
        let finished_at = cleanup.next.is_none().then(|| Timestamp::from_micros(retention.now));
        *sweep = Sweep { part, position, finished_at };
        Ok(rest)
    }

    /// Finds out whether all of a partition has expired, and if so may truncate it.
    async fn expire_week(
        &self,
        part: u32,
        retention: &Retention,
        truncate: bool,
    ) -> Result<Week, Error> {
        let Some(cutoff) = retention.truncatable_before(part) else { return Ok(Week::Kept) };
        let Tables { dialect, history, .. } = &*self.tables;
        let partition = self.tables.partition(part);
        let recent = format!(
            "SELECT 1 FROM {history} WHERE week = {part} AND settled_at >= {} LIMIT 1",
            dialect.timestamp(&cutoff.to_string())
        );
        let first = [
            // The index on time is BRIN, which only a bitmap scan can use.
            "SET LOCAL enable_bitmapscan = on".into(),
            format!("SELECT pg_relation_size('{partition}')"),
            recent.clone(),
        ];
        let (mut session, [_, size, found]) = Session::begin_with(&*self.pool, first).await?;
        let mut expired = scalar(&size) > Some(0) && found.is_empty();
        if expired && truncate {
            // Queued behind a long reader, such as a dump, we would hold up every later reader.
            let lock = format!(
                "SET LOCAL lock_timeout = '200ms'; LOCK TABLE {partition} IN ACCESS EXCLUSIVE MODE"
            );
            match session.script(&lock).await {
                Err(Error::Database(error)) if error.kind() == DbErrorKind::Unavailable => {
                    return Ok(Week::Busy);
                }
                locked => locked?,
            }
            // A row may have come in before we had the lock. TRUNCATE would take it unseen.
            expired = session.query(recent, vec![]).await?.is_empty();
            if expired {
                let settings = session.query(self.settings_query(), vec![]).await?;
                retention.confirm(&self.read_settings(&settings)?)?;
                session.script(&format!("TRUNCATE {partition}")).await?;
            }
        }
        session.commit().await?;
        Ok(if expired { Week::Expired } else { Week::Kept })
    }
}

impl Cleanup {
    fn new(store: &SqlStore, mode: Mode) -> Self {
        Self {
            store: store.clone(),
            mode,
            next: Some(Place::default()),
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
        let (started, next_part) = (Instant::now(), self.store.tables.next_part(from));
        if from.position == 0 && self.take_whole(from.part, retention).await? {
            self.next = next_part;
            return Ok(Duration::ZERO);
        }
        let (expired, recent) = retention.conditions(from.part);
        let wanted = if self.counting_whole { "1 = 1" } else { &expired };
        let detail = &self.store.dialect().micros("o.settled_at");
        let quest = Quest { wanted, notable: &recent, detail, rows: ROWS_IN_A_STEP };
        let stretch = self.store.stretch(from, quest, Row::int).await?;
        let (found, mut settled): (Vec<Entry>, Vec<i64>) = stretch.found.into_iter().unzip();
        let (batch, left) =
            found.split_at(leading(found.iter().map(|it| it.size), BYTES_IN_A_STEP));
        self.done += self.remove(batch, &expired, retention).await?;
        let caught_up = found.is_empty() && stretch.has_notable && retention.lies_in_order();
        let onward = left.first().map(|entry| entry.place).or(stretch.next.filter(|_| !caught_up));
        self.next = onward.or(next_part);
        let rests = onward.is_some() && !matches!(self.mode, Mode::Count { .. });
        Ok(if rests {
            rest(started.elapsed(), &mut settled[..batch.len()])
        } else {
            Duration::ZERO
        })
    }

    /// Deals with a part as a whole if it can, and tells whether it did.
    async fn take_whole(&mut self, part: u32, retention: &Retention) -> Result<bool, Error> {
        self.counting_whole = false;
        let truncate = self.mode == Mode::Delete;
        match self.store.expire_week(part, retention, truncate).await? {
            Week::Kept => return Ok(false),
            Week::Busy => self.weeks_busy += 1,
            Week::Expired if truncate => self.weeks_truncated += 1,
            Week::Expired => self.counting_whole = true,
        }
        Ok(truncate)
    }

    async fn remove(
        &self,
        batch: &[Entry],
        expired: &str,
        retention: &Retention,
    ) -> Result<u64, Error> {
        let Tables { dialect, history, .. } = &*self.store.tables;
        let (Some(first), Some(last)) = (batch.first(), batch.last()) else { return Ok(0) };
        let rows = match &self.mode {
            Mode::Count { .. } => return Ok(batch.len() as u64),
            // A range costs the database less than a list, and any expired row in it may go.
            Mode::Delete => {
                let end = Place { position: last.place.position + 1, ..last.place };
                self.store.tables.is_between(first.place, end)
            }
            Mode::Archive(to) => {
                self.store.archive(batch, &retention.settings.source, to).await?;
                self.store.tables.is_among(batch)
            }
        };
        let (mut session, [settings]) =
            Session::begin_with(&*self.store.pool, [self.store.settings_query()]).await?;
        retention.confirm(&self.store.read_settings(&settings)?)?;
        let delete = dialect.pick("DELETE", "DELETE o", "DELETE");
        let delete = format!("{delete} FROM {history} AS o WHERE {rows} AND {expired}");
        let deleted = session.execute(delete, vec![]).await?;
        session.commit().await?;
        Ok(deleted)
    }
}

/// How long to rest after it took `work` to remove events that were settled at these times.
///
/// Cleanup must go through history faster than relays wrote it, or history grows for ever. So it
/// shortens its rest to go twice as fast as they did, but always leaves writers half the time.
fn rest(work: Duration, settled: &mut [i64]) -> Duration {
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
        let mut retention = self.store.retention().await?;
        match self.mode {
            Mode::Archive(_) | Mode::Count { archiving: true } => retention.archiving = true,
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
        Ok(self.next.map(|_| rest))
    }

    fn done(&self) -> u64 {
        self.done
    }
}
