//! What an operator does with parked messages.

use std::fmt;

use outbox_core::{Incoming, Timestamp};

use super::INBOX_SCHEMA;
use super::hold::{Hold, attempts, message_query, read_message};
use super::name::{Name, readable};
use super::scope::Scope;
use crate::Error;
use crate::driver::{IntoPool, Pool, Row};
use crate::session::{Session, read, scalar};
use crate::tables::TableName;

/// The most that one listing returns.
const PAGE: usize = 1_000;

/// The parked messages of every consumer that shares one inbox's tables.
pub struct InboxAdmin {
    tables: TableName,
    pool: Box<dyn Pool>,
}

/// Picks parked messages. Every field that is set must match, so the default picks all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ParkedFilter {
    /// The number that a listing shows. It is the only handle on a message with no id.
    pub number: Option<i64>,
    /// The consumer's name.
    pub consumer: Option<String>,
    /// The producer.
    pub source: Option<String>,
    /// The event's id.
    pub event_id: Option<String>,
    /// The event's type.
    pub event_type: Option<String>,
    /// The aggregate's type.
    pub aggregate_type: Option<String>,
    /// The aggregate's id.
    pub aggregate_id: Option<String>,
    /// The message's state.
    pub state: Option<ParkedState>,
}

/// Where a parked message stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParkedState {
    /// It is its aggregate's oldest, and waits for an operator.
    Parked,
    /// It is its aggregate's oldest, and a running consumer will try it.
    Retrying,
    /// It waits behind an earlier message.
    Waiting,
}

impl ParkedState {
    const SQL: &str = "CASE WHEN h.head <> p.id THEN 2 WHEN h.due_at IS NOT NULL THEN 1 ELSE 0 END";
}

impl fmt::Display for ParkedState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["parked", "retrying", "waiting"][*self as usize])
    }
}

/// A parked message without its payload. Its text is the producer's: escape it before showing it.
/// A name too long to index shows as its start and a digest.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ParkedMessage {
    /// Rises in the order of parking.
    pub number: i64,
    /// The consumer's name.
    pub consumer: String,
    /// The producer.
    pub source: String,
    /// The event's id, if it has one.
    pub event_id: Option<String>,
    /// The event's type, if it has one.
    pub event_type: Option<String>,
    /// The aggregate's type.
    pub aggregate_type: String,
    /// The aggregate's id.
    pub aggregate_id: String,
    /// Where it stands.
    pub state: ParkedState,
    /// The attempts it has spent.
    pub attempts: u32,
    /// Why it was last not applied. A message that has only waited has none.
    pub reason: Option<String>,
    /// When it was parked.
    pub parked_at: Timestamp,
    /// The size of its body.
    pub body_bytes: u64,
}

/// In the order in which [`describe`] reads them.
const COLUMNS: &str = "p.id, p.consumer, p.aggregate_key, p.source, p.event_id, p.event_type, \
    p.aggregate_type, p.aggregate_id, p.reason, p.parked_at, p.body_bytes, h.attempts";

fn describe(row: &Row) -> ParkedMessage {
    let name = |column| row.text(column).map(|name| readable(&name));
    let state = match row.int(12) {
        Some(2) => ParkedState::Waiting,
        Some(1) => ParkedState::Retrying,
        _ => ParkedState::Parked,
    };
    ParkedMessage {
        number: row.int(0).unwrap_or(0),
        consumer: name(1).unwrap_or_default(),
        source: name(3).unwrap_or_default(),
        event_id: name(4),
        event_type: name(5),
        aggregate_type: name(6).unwrap_or_default(),
        aggregate_id: name(7).unwrap_or_default(),
        reason: row.text(8),
        parked_at: Timestamp::from_micros(row.int(9).unwrap_or(0)),
        body_bytes: row.int(10).unwrap_or(0).unsigned_abs(),
        attempts: attempts(row.int(11).filter(|_| state != ParkedState::Waiting)),
        state,
    }
}

impl InboxAdmin {
    /// For the inbox whose markers are in the table `[SCHEMA.]NAME`, which is `inbox` by default.
    pub fn new<Driver>(table: &str, pool: impl IntoPool<Driver>) -> Result<Self, Error> {
        Ok(Self { tables: TableName::parse(table)?, pool: pool.into_pool() })
    }

    /// Up to `limit` messages, and at most 1,000, oldest first, whose number is above `after`.
    pub async fn list(
        &self,
        filter: &ParkedFilter,
        after: i64,
        limit: usize,
    ) -> Result<Vec<ParkedMessage>, Error> {
        self.check().await?;
        let page = format!("p.id > {after} ORDER BY p.id LIMIT {}", limit.min(PAGE));
        Ok(self.select(filter, &page).await?.iter().map(describe).collect())
    }

    /// How many messages match.
    pub async fn count(&self, filter: &ParkedFilter) -> Result<u64, Error> {
        self.check().await?;
        let count = format!("SELECT count(*) {}", self.matching(filter));
        let [count] = read(&*self.pool, [count]).await?;
        Ok(scalar(&count).unwrap_or(0).unsigned_abs())
    }

    /// The message with this number as it arrived, with its headers and its body.
    pub async fn message(&self, number: i64) -> Result<Option<Incoming>, Error> {
        self.check().await?;
        let parked = self.tables.table(self.pool.dialect(), "_parked");
        let [mut rows] = read(&*self.pool, [message_query(&parked, number)]).await?;
        rows.pop().map(read_message).transpose()
    }

    /// Makes the matching messages that wait for an operator due, and counts them. A running
    /// consumer applies each within about a second, and then those behind it, in order.
    pub async fn retry(&self, filter: &ParkedFilter) -> Result<u64, Error> {
        if filter.state.is_some_and(|state| state != ParkedState::Parked) {
            return Ok(0);
        }
        let stuck = ParkedFilter { state: Some(ParkedState::Parked), ..filter.clone() };
        self.change_each(&stuck, Change::Retry).await
    }

    /// Deletes the matching messages for good, and counts them. Each gets a marker, so that another
    /// copy is dropped too. Messages that waited only for these go ahead.
    pub async fn discard(&self, filter: &ParkedFilter) -> Result<u64, Error> {
        self.change_each(filter, Change::Discard).await
    }

    async fn check(&self) -> Result<(), Error> {
        INBOX_SCHEMA.check(&*self.pool, &self.tables).await
    }

    /// Goes from newest to oldest. Discarding a head releases the next message, which a running
    /// consumer could apply before we had come to it.
    async fn change_each(&self, filter: &ParkedFilter, change: Change) -> Result<u64, Error> {
        self.check().await?;
        let (mut changed, mut before) = (0, i64::MAX);
        loop {
            let page = format!("p.id < {before} ORDER BY p.id DESC LIMIT {PAGE}");
            let rows = self.select(filter, &page).await?;
            for row in &rows {
                before = row.int(0).unwrap_or(0);
                changed += u64::from(self.change(before, row, change).await?);
            }
            if rows.len() < PAGE {
                return Ok(changed);
            }
        }
    }

    async fn change(&self, number: i64, row: &Row, change: Change) -> Result<bool, Error> {
        let name = |column| Name::stored(&row.text(column).unwrap_or_default());
        let (scope, aggregate) =
            (Scope { tables: self.tables.clone(), consumer: name(1) }, name(2));
        let mut session = Session::begin(&*self.pool).await?;
        let mut hold = Hold::lock(session.executor(), &scope, &aggregate).await?;
        let changed = match change {
            Change::Retry => {
                let is_head = hold.head == Some(number);
                if is_head || hold.head.is_none() {
                    hold.promote().await?;
                }
                is_head
            }
            Change::Discard => {
                let removed = hold.remove(number).await?;
                if removed && row.text(4).is_some() {
                    scope.claim(hold.sql, &(name(3), name(4))).await?;
                }
                removed
            }
        };
        session.commit().await?;
        Ok(changed)
    }

    async fn select(&self, filter: &ParkedFilter, page: &str) -> Result<Vec<Row>, Error> {
        let select =
            format!("SELECT {COLUMNS}, {} {} AND {page}", ParkedState::SQL, self.matching(filter));
        let [rows] = read(&*self.pool, [select]).await?;
        Ok(rows)
    }

    fn matching(&self, filter: &ParkedFilter) -> String {
        let table = |suffix| self.tables.table(self.pool.dialect(), suffix);
        let names = [
            ("consumer", &filter.consumer),
            ("source", &filter.source),
            ("event_id", &filter.event_id),
            ("event_type", &filter.event_type),
            ("aggregate_type", &filter.aggregate_type),
            ("aggregate_id", &filter.aggregate_id),
        ];
        let conditions: String = names
            .into_iter()
            .filter_map(|(column, text)| {
                Some(format!(" AND p.{column} = {}", Name::of(text.as_ref()?)))
            })
            .chain(filter.number.map(|number| format!(" AND p.id = {number}")))
            .chain(filter.state.map(|state| format!(" AND {} = {}", ParkedState::SQL, state as u8)))
            .collect();
        format!(
            "FROM {} p LEFT JOIN {} h ON h.consumer = p.consumer AND h.aggregate_key = p.aggregate_key \
             WHERE 1 = 1{conditions}",
            table("_parked"),
            table("_holds")
        )
    }
}

#[derive(Clone, Copy)]
enum Change {
    Retry,
    Discard,
}

impl fmt::Debug for InboxAdmin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InboxAdmin").field("tables", &self.tables).finish_non_exhaustive()
    }
}
