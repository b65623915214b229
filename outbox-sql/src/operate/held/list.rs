//! Listing held events, and the causes that hold them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use outbox_core::Timestamp;

use super::heads::{find_heads, sql_limit};
use crate::Error;
use crate::database::Database;
use crate::database::rows::{Rows, row};
use crate::database::session::snapshot;
use crate::database::sql_file::{SqlFile, sql};
use crate::dialect::list;
use crate::migrate::check_schema;
use crate::operate::count::{Count, MOST_ROWS_COUNTED};
use crate::operate::filter::{EventFilter, HeldFilter, HeldState};

static SQL: SqlFile = SqlFile::new(include_str!("list.sql"));

/// How many waiting rows one listing counts, shared among its heads.
const FOLLOWERS_COUNTED_IN_ALL: usize = 100_000;
/// However many heads share that, this many are counted behind each.
const FOLLOWERS_COUNTED_AT_LEAST: usize = 100;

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

row! {
    struct EventRow {
        id: i64,
        event_id: String,
        event_type: String,
        aggregate_type: String,
        aggregate_id: String,
        state: HeldState,
        size_bytes: u64,
        /// Null if a writer stored something that is no time. The event is then dead for that
        /// very reason, and must still be listed.
        created_at: Option<Timestamp>,
        due_at: Option<Timestamp>,
        awaits: Option<String>,
        attempts: u64,
        last_error: Option<String>,
        behind: u64,
    }
}

row! {
    struct CauseRow {
        heads: u64,
        state: HeldState,
        awaits: Option<String>,
        cause: Option<String>,
    }
}

/// Reads the held table for an operator.
pub(crate) struct HeldEvents<'a> {
    database: &'a Database,
}

impl<'a> HeldEvents<'a> {
    pub fn of(database: &'a Database) -> Self {
        Self { database }
    }

    pub async fn held(&self, filter: &HeldFilter, limit: usize) -> Result<Vec<HeldEvent>, Error> {
        let ids = find_heads(self.database, filter, limit).await?;
        let share = FOLLOWERS_COUNTED_IN_ALL / ids.len().max(1);
        self.describe(&ids, share.max(FOLLOWERS_COUNTED_AT_LEAST)).await
    }

    pub async fn held_queue(&self, event_id: &str, limit: usize) -> Result<Vec<HeldEvent>, Error> {
        let Some(id) = self.row_id_of(event_id).await? else { return Ok(Vec::new()) };
        let Database { pool, tables, .. } = self.database;
        let queries = [
            sql!(tables, SQL.head_of_aggregate, id),
            sql!(tables, SQL.followers_of_aggregate, id, limit = sql_limit(limit)),
        ];
        let mut ids = snapshot(&**pool, &[&tables.held], queries).await?.concat().all()?;
        ids.truncate(limit);
        self.describe(&ids, FOLLOWERS_COUNTED_IN_ALL).await
    }

    pub async fn held_causes(&self, wanted: &HeldFilter) -> Result<Vec<HeldCause>, Error> {
        check_schema(self.database).await?;
        let Database { pool, tables, .. } = self.database;
        let filter = wanted.condition(tables);
        let limit = MOST_ROWS_COUNTED;
        let queries = wanted.skip_other_states([
            sql!(tables, SQL.causes_of_dead_heads, filter, limit),
            sql!(tables, SQL.causes_of_awaiting_heads, filter, limit),
            sql!(tables, SQL.causes_of_due_heads, filter, limit),
        ]);
        let mut causes = BTreeMap::new();
        for answer in snapshot(&**pool, &[&tables.held], queries).await? {
            let rows: Vec<CauseRow> = answer.all()?;
            let estimated = rows.iter().map(|row| row.heads).sum::<u64>() == limit;
            for CauseRow { heads, state, awaits, cause: error } in rows {
                // Errors that differ only in their numbers, such as a size, are one cause.
                let wording = error.as_ref().map(|text| text.replace(char::is_numeric, ""));
                let cause = causes.entry((state, awaits.clone(), wording)).or_insert(HeldCause {
                    state,
                    awaits,
                    error,
                    heads: Count::default(),
                });
                cause.heads = cause.heads.plus(Count { value: heads, estimated });
            }
        }
        let mut causes = Vec::from_iter(causes.into_values());
        causes.sort_by_key(|cause| (cause.state, Reverse(cause.heads.value)));
        Ok(causes)
    }

    /// Whether some of the oldest waiting rows have no head before them.
    pub async fn has_stranded_events(&self) -> Result<bool, Error> {
        let tables = &self.database.tables;
        let aggregates =
            sql!(tables, SQL.aggregates_of_oldest_waiting_rows, limit = MOST_ROWS_COUNTED);
        let stranded = self.database.rows(tables.stranded_query(&aggregates) + " LIMIT 1").await?;
        Ok(!stranded.is_empty())
    }

    /// Looks among the heads first, because their indexes make that quick.
    async fn row_id_of(&self, event_id: &str) -> Result<Option<i64>, Error> {
        if let Some(id) = find_heads(self.database, &HeldFilter::id(event_id), 1).await?.pop() {
            return Ok(Some(id));
        }
        let tables = &self.database.tables;
        let filter = EventFilter::id(event_id).condition(tables);
        self.database.rows(sql!(tables, SQL.find_any_event, filter)).await?.optional()
    }

    /// The rows that are still held, in the order of `ids`.
    async fn describe(&self, ids: &[i64], most_behind: usize) -> Result<Vec<HeldEvent>, Error> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let query = sql!(self.database.tables, SQL.describe_events, ids = list(ids), most_behind);
        let rows: Vec<EventRow> = self.database.rows(query).await?.all()?;
        let mut by_id: HashMap<_, _> = rows.into_iter().map(|row| (row.id, row)).collect();
        let events = ids.iter().filter_map(|id| by_id.remove(id)).map(|row| HeldEvent {
            event_id: row.event_id,
            event_type: row.event_type,
            aggregate_type: row.aggregate_type,
            aggregate_id: row.aggregate_id,
            state: row.state,
            size: row.size_bytes,
            created_at: row.created_at.unwrap_or(Timestamp::from_micros(0)),
            due_at: row.due_at,
            awaits: row.awaits,
            attempts: row.attempts,
            last_error: row.last_error,
            behind: Count { value: row.behind, estimated: row.behind == most_behind as u64 },
        });
        Ok(events.collect())
    }
}
