//! Finding the heads of held aggregates, and retrying or discarding them.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use crate::Error;
use crate::database::Database;
use crate::database::rows::{Rows, row};
use crate::database::session::{Session, snapshot};
use crate::database::sql_file::{SqlFile, sql};
use crate::dialect::list;
use crate::job::{Job, leading};
use crate::migrate::check_schema;
use crate::operate::filter::HeldFilter;
use crate::operate::settings::StoredSettings;
use crate::tables::HeldTable;

static SQL: SqlFile = SqlFile::new(include_str!("heads.sql"));

/// Every lane waits while an operator's transaction lasts, so each does only this much.
const HEADS_IN_A_BATCH: usize = 200;
const BYTES_IN_A_BATCH: i64 = 4 << 20;

/// The row ids of up to `limit` heads that match: the dead first, then those that wait for a
/// destination, then the rest.
pub(super) async fn find_heads(
    database: &Database,
    wanted: &HeldFilter,
    limit: usize,
) -> Result<Vec<i64>, Error> {
    check_schema(database).await?;
    let tables = &database.tables;
    let filter = wanted.condition(tables);
    let queries = wanted.skip_other_states([
        sql!(tables, SQL.find_dead_heads, filter, limit = sql_limit(limit)),
        sql!(tables, SQL.find_awaiting_heads, filter, limit = sql_limit(limit)),
        sql!(tables, SQL.find_due_heads, filter, limit = sql_limit(limit)),
    ]);
    let found = snapshot(&*database.pool, &[&tables.held], queries).await?;
    Vec::from_iter(found.into_iter().flatten().take(limit)).all()
}

/// `limit`, or the highest `LIMIT` that every database accepts.
pub(super) fn sql_limit(limit: usize) -> i64 {
    i64::try_from(limit).unwrap_or(i64::MAX)
}

/// The heads that matched a filter at one moment, to be counted and then acted on.
///
/// An event that becomes a head later is never among them, so discarding cannot run on down an
/// aggregate. A head that has stopped matching by the time of the action is left alone.
#[derive(Debug)]
#[must_use = "selecting heads changes nothing"]
pub struct Heads {
    database: Database,
    /// The filter, as SQL.
    filter: String,
    ids: Vec<i64>,
}

impl Heads {
    pub(crate) async fn select(database: &Database, filter: &HeldFilter) -> Result<Self, Error> {
        let ids = find_heads(database, filter, usize::MAX).await?;
        Ok(Self { database: database.clone(), filter: filter.condition(&database.tables), ids })
    }

    /// How many were selected.
    pub fn count(&self) -> u64 {
        self.ids.len() as u64
    }

    /// The job of making each due at once, with a fresh allowance of attempts.
    #[must_use = "nothing is retried until the job is run"]
    pub fn retry(self) -> impl Job + Debug {
        HeadsJob { heads: self, action: Action::Retry, done: 0 }
    }

    /// The job of moving each to history unsent, with the reason. Its aggregate goes on without
    /// it, so consumers see a gap. A head that is not dead may already be on its way to the broker.
    pub fn discard(self, reason: &str) -> Result<impl Job + Debug + use<>, Error> {
        if reason.trim().is_empty() {
            return Err(Error::InvalidSetting(
                "discarding needs a reason; say why, for whoever reads the history".into(),
            ));
        }
        Ok(HeadsJob { heads: self, action: Action::Discard { reason: reason.into() }, done: 0 })
    }
}

#[derive(Debug)]
struct HeadsJob {
    /// Those that are still to be done.
    heads: Heads,
    action: Action,
    done: u64,
}

#[derive(Debug)]
enum Action {
    Retry,
    Discard { reason: String },
}

row! {
    struct Head {
        id: i64,
        size_bytes: i64,
    }
}

impl Job for HeadsJob {
    async fn step(&mut self) -> Result<Option<Duration>, Error> {
        let Heads { database, filter, ids } = &self.heads;
        if ids.is_empty() {
            return Ok(None);
        }
        let (mut session, _) = StoredSettings::of(database).lock_all_lanes().await?;
        let locked_at = Instant::now();

        // Batches are taken from the end of the list.
        let start = ids.len().saturating_sub(HEADS_IN_A_BATCH);
        let recheck = sql!(database.tables, SQL.recheck_heads, ids = list(&ids[start..]), filter);
        let heads: Vec<Head> = session.query(recheck, vec![]).await?.all()?;
        let fitting = leading(heads.iter().map(|head| head.size_bytes), BYTES_IN_A_BATCH);
        let matching = Vec::from_iter(heads.iter().map(|head| head.id));
        let (batch, postponed) = matching.split_at(fitting);
        if !batch.is_empty() {
            self.apply(&mut session, batch).await?;
        }
        session.commit().await?;

        self.done += batch.len() as u64;
        self.heads.ids.truncate(start);
        self.heads.ids.extend(postponed);
        // SQLite's lock has no queue: taken again at once, it would starve relays and writers.
        Ok((!self.heads.ids.is_empty()).then(|| 2 * locked_at.elapsed()))
    }

    fn done(&self) -> u64 {
        self.done
    }
}

impl HeadsJob {
    /// Retries or discards every one of these heads, or fails.
    async fn apply(&self, session: &mut Session, ids: &[i64]) -> Result<(), Error> {
        let database = &self.heads.database;
        let held = HeldTable::of(database);
        let changed = match &self.action {
            Action::Retry => held.retry_heads(session, ids).await?,
            Action::Discard { reason } => held.discard_heads(session, ids, Some(reason)).await?,
        };
        if changed < ids.len() as u64 {
            return Err(Error::Schema(format!(
                "the database left some heads unchanged, with no error; drop the trigger or rule \
                 on {} that prevents the change",
                database.tables.held
            )));
        }
        Ok(())
    }
}
