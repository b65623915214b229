//! Judging, from the database alone, whether the relays have delivered all that they can.

use std::collections::BTreeSet;

use crate::Error;
use crate::database::Database;
use crate::database::rows::{Rows, row};
use crate::database::session::snapshot;
use crate::database::sql_file::{SqlFile, sql};
use crate::driver::Row;
use crate::operate::held::HeldEvents;
use crate::operate::settings::StoredSettings;

static SQL: SqlFile = SqlFile::new(include_str!("drain.sql"));

/// How far a drain has come, over all lanes and relays.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DrainState {
    /// Events are due or being retried, or a destination has yet to be tried again.
    Working,
    /// Nothing is left but events for the future.
    Drained,
    /// Events are due, and publishing is paused.
    Paused,
    /// All that is left waits for a person.
    Stuck {
        /// How many events are left, counting those behind the stuck ones.
        events: u64,
        /// How many of them are dead.
        dead: u64,
        /// The destinations that are unusable, in order.
        unusable: Vec<String>,
    },
}

/// Follows a drain. It only reads: a relay must be running for anything to change.
#[derive(Debug)]
pub struct DrainWatch {
    database: Database,
    standstill: Option<Standstill>,
}

/// A time since which no destination has been seen to let an event through.
#[derive(Debug)]
struct Standstill {
    since: i64,
    /// How many events were held at the last look.
    events: u64,
}

row! {
    struct WorkLeft {
        paused: bool,
        any_due: bool,
        any_held: bool,
    }
}

row! {
    struct DestinationFailure {
        destination: String,
        failed_at: Option<i64>,
    }
}

impl DrainWatch {
    pub(crate) fn new(database: &Database) -> Self {
        Self { database: database.clone(), standstill: None }
    }

    /// Counts the pending and held events, which reads them all.
    pub async fn backlog(&self) -> Result<u64, Error> {
        let Database { pool, tables, .. } = &self.database;
        let queries = [sql!(tables, SQL.count_pending), sql!(tables, SQL.count_held)];
        let [pending, held] = snapshot(&**pool, &[&tables.pending, &tables.held], queries).await?;
        Ok(pending.one::<u64>()? + held.one::<u64>()?)
    }

    /// Looks once. Call it until the state is no longer [`DrainState::Working`].
    pub async fn look(&mut self) -> Result<DrainState, Error> {
        let Database { pool, tables, .. } = &self.database;
        let work_left = sql!(tables, SQL.work_left, awaited_destinations = tables.awaited_query());
        // While there is work, this cheap query is the only one.
        if let Some(state) = self.obvious_state(self.database.rows(&work_left).await?)? {
            return Ok(state);
        }
        // Events move between tables, so the verdict rests on one snapshot, which repeats that query.
        let queries = [
            work_left,
            sql!(tables, SQL.read_clock),
            sql!(tables, SQL.count_held),
            sql!(tables, SQL.count_dead),
            sql!(tables, SQL.last_failure_of_each_destination),
            sql!(tables, SQL.oldest_failure_of_due_heads),
        ];
        let [work_left, now, events, dead, destinations, due_heads] =
            snapshot(&**pool, &tables.undelivered(), queries).await?;
        if let Some(state) = self.obvious_state(work_left)? {
            return Ok(state);
        }
        let events = events.one()?;
        let destinations: Vec<DestinationFailure> = destinations.all()?;
        let due_heads_failed_at: Option<i64> = due_heads.one()?;

        // An older failure proves nothing: the destination may have been mended since.
        let since = self.standstill_since(events, now.one()?);
        let all_failed_again = destinations.iter().all(|it| it.failed_at > Some(since))
            && due_heads_failed_at.is_none_or(|failed_at| failed_at > since);
        // Stranded events are not stuck: a relay is about to give them a head.
        if !all_failed_again || HeldEvents::of(&self.database).has_stranded_events().await? {
            return Ok(DrainState::Working);
        }
        let unusable = BTreeSet::from_iter(destinations.into_iter().map(|it| it.destination));
        Ok(DrainState::Stuck { events, dead: dead.one()?, unusable: Vec::from_iter(unusable) })
    }

    /// The state by the answer to `work_left`, unless it depends on why events are held.
    fn obvious_state(&self, answer: Vec<Row>) -> Result<Option<DrainState>, Error> {
        let no_settings = || StoredSettings::of(&self.database).row_is_missing();
        Ok(match answer.optional()?.ok_or_else(no_settings)? {
            WorkLeft { any_due: false, any_held: false, .. } => Some(DrainState::Drained),
            WorkLeft { paused: true, .. } => Some(DrainState::Paused),
            WorkLeft { any_due: true, .. } => Some(DrainState::Working),
            WorkLeft { any_held: true, .. } => None,
        })
    }

    /// Since when no held event has been seen to get through.
    fn standstill_since(&mut self, events: u64, now: i64) -> i64 {
        let lasting = self.standstill.take().filter(|before| events >= before.events);
        let since = lasting.map_or(now, |before| before.since);
        self.standstill = Some(Standstill { since, events });
        since
    }
}
