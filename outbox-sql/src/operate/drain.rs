//! Judging, from the database alone, whether the relays have delivered all that they can.

use std::collections::BTreeSet;

use super::HeldEvents;
use super::StatusReader;
use crate::Error;
use crate::database::Database;
use crate::database::names::Tables;
use crate::database::session::{scalar, snapshot};
use crate::driver::Row;

/// With this many unusable destinations there may never be a moment when no head is due: some are
/// always being probed, and those that a lane cannot keep track of retry on timers.
const MANY_DESTINATIONS: usize = 100;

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

impl StatusReader<'_> {
    pub(crate) fn watch_drain(&self) -> DrainWatch {
        DrainWatch { database: self.database.clone(), standstill: None }
    }
}

impl DrainWatch {
    /// Counts the pending and held events, which reads them all.
    pub async fn backlog(&self) -> Result<u64, Error> {
        let Tables { pending, held, .. } = &*self.database.tables;
        let counts = [pending, held].map(|table| format!("SELECT count(*) FROM {table}"));
        Ok(snapshot(&*self.database.pool, &[pending, held], counts)
            .await?
            .iter()
            .map(|rows| count(rows))
            .sum())
    }

    /// Looks once. Call it until the state is no longer [`DrainState::Working`].
    pub async fn look(&mut self) -> Result<DrainState, Error> {
        let Database { pool, tables, .. } = &self.database;
        let Tables { dialect, held, lanes, .. } = &**tables;
        // While there is work, this cheap question is the only one asked.
        if let Some(state) = plain_state(&self.database.rows(tables.drain_glance()).await?) {
            return Ok(state);
        }
        // Events move between tables, so the verdict rests on one snapshot, which asks again.
        let queries = [
            tables.drain_glance(),
            format!("SELECT {}", dialect.now()),
            format!("SELECT count(*) FROM {held}"),
            format!("SELECT count(*) FROM {held} WHERE state = 'dead'"),
            // Each lane finds out for itself that a destination works again.
            format!(
                "SELECT o.awaits, {} % (SELECT count(*) FROM {lanes}), max(o.changed_at) \
                 FROM {held} o WHERE o.awaits IS NOT NULL GROUP BY 1, 2",
                dialect.aggregate_hash()
            ),
            // A head that has met nothing but rejections will get through or die.
            format!(
                "SELECT min(CASE WHEN attempts > rejections THEN coalesce(changed_at, 0) ELSE 0 END) \
                 FROM {held} WHERE due_at IS NOT NULL"
            ),
        ];
        let [glance, now, events, dead, waits, retries] =
            snapshot(&**pool, &tables.undelivered(), queries).await?;
        if let Some(state) = plain_state(&glance) {
            return Ok(state);
        }
        // An older failure proves nothing: the destination may have been mended since.
        let since = self.standstill_since(count(&events), scalar(&now).unwrap_or_default());
        let all_failed_again = waits.iter().all(|row| row.int(2) > Some(since))
            && scalar(&retries).is_none_or(|failed_at| failed_at > since);
        // A relay is about to give stranded events a head.
        if !all_failed_again || HeldEvents::of(&self.database).has_stranded_events().await? {
            return Ok(DrainState::Working);
        }
        let unusable: BTreeSet<_> = waits.iter().filter_map(|row| row.text(0)).collect();
        Ok(DrainState::Stuck {
            events: count(&events),
            dead: count(&dead),
            unusable: Vec::from_iter(unusable),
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

impl Tables {
    /// One row: whether publishing is paused, whether anything is due, whether anything is held.
    fn drain_glance(&self) -> String {
        let Self { dialect, pending, held, scheduled, settings, .. } = self;
        let (now, deliver_at) = (dialect.now(), dialect.micros("o.deliver_at"));
        let awaited = self.awaited_query();
        // The pending table is read from its far end, away from the rows that were just deleted.
        format!(
            "SELECT paused, coalesce(\
             (SELECT 1 FROM {pending} o WHERE coalesce({deliver_at}, 0) <= {now} ORDER BY o.id DESC LIMIT 1), \
             CASE WHEN (SELECT 1 FROM {held} o WHERE o.due_at IS NOT NULL ORDER BY o.due_at LIMIT 1) = 1 \
             AND (SELECT count(*) FROM ({awaited}) d) < {MANY_DESTINATIONS} THEN 1 END, \
             (SELECT 1 FROM {scheduled} o WHERE o.due_at <= {now} ORDER BY o.due_at LIMIT 1), 0), \
             coalesce((SELECT 1 FROM {held} o ORDER BY o.id DESC LIMIT 1), 0) FROM {settings}"
        )
    }
}

/// The state, unless it depends on why events are held.
fn plain_state(glance: &[Row]) -> Option<DrainState> {
    let [paused, due, held] =
        [0, 1, 2].map(|column| glance.first().and_then(|row| row.int(column)) != Some(0));
    match (paused, due, held) {
        (_, false, false) => Some(DrainState::Drained),
        (true, _, _) => Some(DrainState::Paused),
        (false, true, _) => Some(DrainState::Working),
        (false, false, true) => None,
    }
}

fn count(rows: &[Row]) -> u64 {
    scalar(rows).unwrap_or_default().unsigned_abs()
}
