//! Looking at held aggregates. Nothing here locks a row or reads a payload.

use std::collections::{BTreeMap, HashMap};

use outbox_core::Timestamp;

use super::census::EXACT_ROWS;
use super::{Count, EventFilter, HeldFilter, HeldState};
use crate::database::Database;
use crate::database::names::Tables;
use crate::database::query::{number, text};
use crate::database::selection::Selection;
use crate::database::session::{first_column, snapshot};
use crate::driver::Row;
use crate::migrate::check_schema;
use crate::{Dialect, Error};

/// How many waiting rows one listing counts, shared among its heads.
const ROWS_TO_COUNT: usize = 100_000;

/// An event in the held table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HeldEvent {
    /// Its id.
    pub event_id: String,
    /// Its type.
    pub event_type: String,
    /// Its aggregate's type.
    pub aggregate_type: String,
    /// Its aggregate's id.
    pub aggregate_id: String,
    /// What it waits for.
    pub state: HeldState,
    /// Its bytes of payload and headers.
    pub size: u64,
    /// When it was written.
    pub created_at: Timestamp,
    /// When it is next sent, if that is a matter of time.
    pub due_at: Option<Timestamp>,
    /// The unusable destination that it waits for.
    pub awaits: Option<String>,
    /// How often publishing it has failed.
    pub attempts: u64,
    /// Why it last failed.
    pub last_error: Option<String>,
    /// For a head, the held events behind it. An estimate here is a lower bound.
    pub behind: Count,
}

/// The heads that are held for one reason.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HeldCause {
    /// Their state.
    pub state: HeldState,
    /// The unusable destination that they wait for.
    pub awaits: Option<String>,
    /// The start of one head's last error. The others' differ from it only in their numbers.
    pub error: Option<String>,
    /// How many there are. An estimate here is a lower bound.
    pub heads: Count,
}

/// Each head is on exactly one shelf, which an index finds without passing the rows that wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shelf {
    Dead,
    Awaiting,
    Due,
}

impl Shelf {
    const ALL: [Self; 3] = [Self::Dead, Self::Awaiting, Self::Due];

    /// The rows `o` that the shelf's index finds, as what follows `FROM`.
    pub(super) fn candidates(self, tables: &Tables) -> String {
        let (index, condition) = match (self, tables.dialect) {
            // MySQL has no partial index. This finds the heads that wait for their backoff too.
            (Self::Dead, Dialect::MySql) => {
                ("awaits", "o.awaits IS NULL AND o.changed_at IS NOT NULL")
            }
            (Self::Dead, _) => ("dead", "o.state = 'dead'"),
            (Self::Awaiting, _) => ("awaits", "o.awaits IS NOT NULL"),
            (Self::Due, _) => ("due", "o.due_at IS NOT NULL"),
        };
        format!("{} WHERE {condition}", tables.held_by(index, "o"))
    }

    /// A query for its heads that match, or nothing if none can.
    fn query(self, tables: &Tables, filter: &HeldFilter, columns: &str, limit: u64) -> String {
        if filter.state.is_some_and(|state| (state == HeldState::Dead) != (self == Self::Dead)) {
            return String::new();
        }
        let rest = match self {
            Self::Dead => "AND o.state = 'dead' ORDER BY o.changed_at",
            Self::Awaiting => "ORDER BY o.awaits, o.changed_at",
            Self::Due => "ORDER BY o.due_at",
        };
        let (candidates, matches) = (self.candidates(tables), filter.condition(tables.dialect));
        format!("SELECT {columns} FROM {candidates} AND {matches} {rest} LIMIT {limit}")
    }
}

/// Lists and selects held events.
pub(crate) struct HeldEvents<'a> {
    pub(crate) database: &'a Database,
}

impl<'a> HeldEvents<'a> {
    pub fn of(database: &'a Database) -> Self {
        Self { database }
    }
}

impl HeldEvents<'_> {
    pub(crate) async fn held(
        &self,
        filter: &HeldFilter,
        limit: usize,
    ) -> Result<Vec<HeldEvent>, Error> {
        let ids = self.head_ids(filter, limit).await?;
        self.describe_held(&ids, ROWS_TO_COUNT / ids.len().max(1)).await
    }

    pub(crate) async fn held_queue(
        &self,
        event_id: &str,
        limit: usize,
    ) -> Result<Vec<HeldEvent>, Error> {
        let tables = &*self.database.tables;
        let Tables { dialect, held, .. } = tables;
        let mut found = self.head_ids(&HeldFilter::id(event_id), 1).await?;
        if found.is_empty() {
            let matches = EventFilter::id(event_id).condition(*dialect);
            let find = format!("SELECT o.id FROM {held} o WHERE {matches} ORDER BY o.id LIMIT 1");
            found = first_column(&self.database.rows(find).await?);
        }
        let Some(id) = found.first() else { return Ok(Vec::new()) };
        let of_aggregate = |index| {
            let same =
                |column| format!("f.{column} = (SELECT {column} FROM {held} WHERE id = {id})");
            let (rows, kind, key) =
                (tables.held_by(index, "f"), same("aggregate_type"), same("aggregate_id"));
            format!("SELECT f.id FROM {rows} WHERE {kind} AND {key}")
        };
        let head = format!("{} AND f.state <> 'waiting'", of_aggregate("heads"));
        let followers = format!(
            "{} AND f.state = 'waiting' ORDER BY {} LIMIT {}",
            of_aggregate("order"),
            tables.held_order(),
            sql_limit(limit)
        );
        let mut ids = first_column(
            &snapshot(&*self.database.pool, &[held], [head, followers]).await?.concat(),
        );
        ids.truncate(limit);
        self.describe_held(&ids, ROWS_TO_COUNT).await
    }

    pub(crate) async fn held_causes(&self, filter: &HeldFilter) -> Result<Vec<HeldCause>, Error> {
        check_schema(self.database).await?;
        let queries = Shelf::ALL.map(|shelf| {
            let columns = "o.state, o.awaits, substr(o.last_error, 1, 250) AS cause";
            match shelf.query(&self.database.tables, filter, columns, EXACT_ROWS) {
                heads if heads.is_empty() => heads,
                heads => format!(
                    "SELECT count(*), state, awaits, cause FROM ({heads}) s \
                     GROUP BY state, awaits, cause"
                ),
            }
        });
        let mut causes = BTreeMap::new();
        for shelf in snapshot(&*self.database.pool, &[&self.database.tables.held], queries).await? {
            let estimated = shelf.iter().map(|row| number(row, 0)).sum::<u64>() == EXACT_ROWS;
            for row in shelf {
                let (state, awaits, error) =
                    (HeldState::read(row.text(1)), row.text(2), row.text(3));
                let wording = error.as_ref().map(|text| text.replace(char::is_numeric, ""));
                let cause = causes.entry((state, awaits.clone(), wording)).or_insert(HeldCause {
                    state,
                    awaits,
                    error,
                    heads: Count::default(),
                });
                cause.heads = cause.heads.plus(Count { value: number(&row, 0), estimated });
            }
        }
        let mut causes: Vec<_> = causes.into_values().collect();
        causes.sort_by_key(|cause| (cause.state, std::cmp::Reverse(cause.heads.value)));
        Ok(causes)
    }

    /// Whether some of the oldest waiting rows have no head before them.
    pub(crate) async fn has_stranded_events(&self) -> Result<bool, Error> {
        let waiting = format!(
            "SELECT aggregate_type, aggregate_id FROM (SELECT state, aggregate_type, aggregate_id \
             FROM {} ORDER BY id LIMIT {EXACT_ROWS}) p WHERE state = 'waiting'",
            self.database.tables.held
        );
        Ok(!self
            .database
            .rows(self.database.tables.stranded_query(&waiting) + " LIMIT 1")
            .await?
            .is_empty())
    }

    pub(crate) async fn head_ids(
        &self,
        filter: &HeldFilter,
        limit: usize,
    ) -> Result<Vec<i64>, Error> {
        check_schema(self.database).await?;
        let queries = Shelf::ALL
            .map(|shelf| shelf.query(&self.database.tables, filter, "o.id", sql_limit(limit)));
        let shelves =
            snapshot(&*self.database.pool, &[&self.database.tables.held], queries).await?;
        Ok(shelves.iter().flatten().filter_map(|row| row.int(0)).take(limit).collect())
    }

    /// The rows that are still held, in the order of `ids`.
    async fn describe_held(
        &self,
        ids: &[i64],
        most_behind: usize,
    ) -> Result<Vec<HeldEvent>, Error> {
        let Tables { dialect, held, .. } = &*self.database.tables;
        let (rows, order) =
            (self.database.tables.held_rows_of_aggregate(), self.database.tables.held_order());
        let position = self.database.tables.held_position();
        let most_behind = most_behind.max(100) as u64;
        let columns = format!(
            "o.id, o.event_id, o.event_type, o.aggregate_type, o.aggregate_id, o.state, \
             o.size_bytes, {}, o.due_at, o.awaits, o.attempts, o.last_error, \
             CASE WHEN o.state = 'waiting' THEN 0 \
             WHEN (SELECT {position} FROM {rows} ORDER BY {order} LIMIT 1 OFFSET {most_behind}) IS NULL \
             THEN (SELECT count(*) FROM {rows}) - 1 ELSE {most_behind} END",
            dialect.micros("o.created_at")
        );
        let query = Selection::by_id(*dialect, held, ids).select_sql(&columns);
        let mut found = self.database.rows(query).await?;
        let place: HashMap<i64, usize> = ids.iter().copied().zip(0..).collect();
        found.sort_by_cached_key(|row| place.get(&row.int(0)?).copied());
        let describe = |row: &Row| HeldEvent {
            event_id: text(row, 1),
            event_type: text(row, 2),
            aggregate_type: text(row, 3),
            aggregate_id: text(row, 4),
            state: HeldState::read(row.text(5)),
            size: number(row, 6),
            created_at: Timestamp::from_micros(row.int(7).unwrap_or_default()),
            due_at: row.int(8).map(Timestamp::from_micros),
            awaits: row.text(9),
            attempts: number(row, 10),
            last_error: row.text(11),
            behind: Count { value: number(row, 12), estimated: number(row, 12) == most_behind },
        };
        Ok(found.iter().map(describe).collect())
    }
}

fn sql_limit(limit: usize) -> u64 {
    (limit as u64).min(i64::MAX.unsigned_abs())
}
