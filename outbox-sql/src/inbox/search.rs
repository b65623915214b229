//! Finding the parked messages that match a filter.

use std::fmt::Write;

use outbox_core::Timestamp;

use super::listing::{ParkedFilter, ParkedMessage, ParkedState, ParkedType};
use super::name::{Name, readable};
use crate::database::names::TableName;
use crate::database::rows::{FromRow, FromValue, Rows, row};
use crate::database::session::read;
use crate::database::sql_file::{SqlFile, sql};
use crate::dialect::list;
use crate::driver::{Pool, Value};
use crate::{Dialect, Error};

static SQL: SqlFile = SqlFile::new(include_str!("search.sql"));

/// In the order of the numbers that the SQL gives them.
const STATES: [ParkedState; 5] = [
    ParkedState::Parked,
    ParkedState::Retrying,
    ParkedState::Waiting,
    ParkedState::Unhandled,
    ParkedState::TooOld,
];

impl FromValue for ParkedState {
    fn from_value(value: Value) -> Option<Self> {
        STATES.get(usize::from_value(value)?).copied()
    }
}

row! {
    /// A message that was found, with its names as they are stored.
    pub(super) struct Found {
        pub id: i64,
        pub consumer: String,
        pub aggregate_key: String,
        pub source: String,
        pub event_id: Option<String>,
        event_type: Option<String>,
        aggregate_type: String,
        aggregate_id: String,
        reason: Option<String>,
        parked_at: Timestamp,
        body_bytes: u64,
        /// Those of its queue's head. A kept message is in no queue.
        attempts: Option<u32>,
        pub state: ParkedState,
    }
}

impl From<Found> for ParkedMessage {
    fn from(found: Found) -> Self {
        let is_head = found.state != ParkedState::Waiting;
        Self {
            number: found.id,
            consumer: readable(&found.consumer),
            source: readable(&found.source),
            event_id: found.event_id.as_deref().map(readable),
            event_type: found.event_type.as_deref().map(readable),
            aggregate_type: readable(&found.aggregate_type),
            aggregate_id: readable(&found.aggregate_id),
            state: found.state,
            attempts: found.attempts.filter(|_| is_head).unwrap_or(0),
            reason: found.reason,
            parked_at: found.parked_at,
            body_bytes: found.body_bytes,
        }
    }
}

row! {
    struct TypeCount {
        consumer: String,
        state: ParkedState,
        event_type: Option<String>,
        count: u64,
    }
}

/// The messages that match one filter.
pub(super) struct Search<'a> {
    pool: &'a dyn Pool,
    dialect: Dialect,
    name: &'a TableName,
    /// The filter as SQL.
    filter: String,
}

impl<'a> Search<'a> {
    pub fn new(pool: &'a dyn Pool, name: &'a TableName, filter: &ParkedFilter) -> Self {
        let mut search = Self { pool, dialect: pool.dialect(), name, filter: String::new() };
        let texts = [
            ("p.consumer", &filter.consumer),
            ("p.source", &filter.source),
            ("p.event_id", &filter.event_id),
            ("p.event_type", &filter.event_type),
            ("p.aggregate_type", &filter.aggregate_type),
            ("p.aggregate_id", &filter.aggregate_id),
        ];
        for (column, text) in texts {
            search.require(column, text.as_deref().map(Name::of));
        }
        search.require("p.id", filter.number);
        let state = STATES.iter().position(|state| Some(*state) == filter.state);
        search.require(&sql!(search, SQL.state), state);
        search
    }

    fn require(&mut self, expression: &str, value: Option<impl std::fmt::Display>) {
        if let Some(value) = value {
            let _ = write!(self.filter, " AND {expression} = {value}");
        }
    }

    /// Those whose number is above `after`, oldest first.
    pub async fn oldest_after(&self, after: i64, limit: usize) -> Result<Vec<Found>, Error> {
        self.query(sql!(self, SQL.oldest_after, filter = self.filter, after, limit)).await
    }

    /// Those whose number is below `before`, newest first.
    pub async fn newest_before(&self, before: i64, limit: usize) -> Result<Vec<Found>, Error> {
        self.query(sql!(self, SQL.newest_before, filter = self.filter, before, limit)).await
    }

    /// Those that have one of `numbers`, newest first.
    pub async fn newest_among(&self, numbers: &[i64]) -> Result<Vec<Found>, Error> {
        if numbers.is_empty() {
            return Ok(Vec::new());
        }
        let select = sql!(self, SQL.newest_among, filter = self.filter, numbers = list(numbers));
        self.query(select).await
    }

    pub async fn count(&self) -> Result<u64, Error> {
        let [rows] = read(self.pool, [sql!(self, SQL.count, filter = self.filter)]).await?;
        rows.one()
    }

    /// Counts the newest `limit` by consumer, state and type.
    pub async fn count_types(&self, limit: u64) -> Result<Vec<ParkedType>, Error> {
        let counts = self.query(sql!(self, SQL.count_types, filter = self.filter, limit)).await?;
        let decode = |TypeCount { consumer, state, event_type, count }| ParkedType {
            consumer: readable(&consumer),
            state,
            event_type: event_type.as_deref().map(readable),
            count,
        };
        Ok(counts.into_iter().map(decode).collect())
    }

    async fn query<T: FromRow>(&self, select: String) -> Result<Vec<T>, Error> {
        let [rows] = read(self.pool, [select]).await?;
        rows.all()
    }
}
