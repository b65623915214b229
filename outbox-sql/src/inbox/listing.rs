//! What an operator sees of parked messages, and how they are picked.

use std::fmt;

use outbox_core::Timestamp;

use super::hold::attempts;
use super::kept::Kept;
use super::name::{Name, readable};
use super::stored::PIECE_OF;
use crate::Dialect;
use crate::database::names::TableName;
use crate::driver::Row;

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

impl ParkedFilter {
    /// Whether it picks a message by its number or its id.
    pub fn names_a_message(&self) -> bool {
        self.number.is_some() || self.event_id.is_some()
    }

    /// Whether a retry with this filter takes a matching message in `state`. One that is too old
    /// may have had its effect, so the filter must name it or its state.
    pub fn retries(&self, state: ParkedState) -> bool {
        match state {
            ParkedState::Parked | ParkedState::Unhandled => true,
            ParkedState::TooOld => self.state.is_some() || self.names_a_message(),
            ParkedState::Retrying | ParkedState::Waiting => false,
        }
    }

    /// The `FROM` and `WHERE` that pick the messages `p`, each with its aggregate's hold `h`.
    pub(super) fn sql(&self, tables: &TableName, dialect: Dialect) -> String {
        let names = [
            ("consumer", &self.consumer),
            ("source", &self.source),
            ("event_id", &self.event_id),
            ("event_type", &self.event_type),
            ("aggregate_type", &self.aggregate_type),
            ("aggregate_id", &self.aggregate_id),
        ];
        let conditions: String = names
            .into_iter()
            .filter_map(|(column, text)| {
                Some(format!(" AND p.{column} = {}", Name::of(text.as_ref()?)))
            })
            .chain(self.number.map(|number| format!(" AND p.id = {number}")))
            .chain(self.state.map(|state| format!(" AND {} = {}", state_sql(), state as u8)))
            .collect();
        format!(
            "FROM {} p LEFT JOIN {} h ON h.consumer = p.consumer AND h.aggregate_key = p.aggregate_key \
             WHERE p.aggregate_key NOT LIKE {}{conditions}",
            tables.table(dialect, "_parked"),
            tables.table(dialect, "_holds"),
            Name::reserved(&format!("{PIECE_OF}%"))
        )
    }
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
    /// Its type had no handler. Its aggregate has gone on, and it expires with the markers.
    Unhandled,
    /// It is older than the markers, so it may have had its effect. Its aggregate has gone on, and
    /// it waits for an operator.
    TooOld,
}

impl ParkedState {
    /// Whether such a message is outside its aggregate's line, and holds nothing up.
    pub fn is_kept(self) -> bool {
        matches!(self, Self::Unhandled | Self::TooOld)
    }

    /// Reads a value of [`state_sql`].
    fn read(number: Option<i64>) -> Self {
        match number {
            Some(1) => Self::Retrying,
            Some(2) => Self::Waiting,
            Some(3) => Self::Unhandled,
            Some(4) => Self::TooOld,
            _ => Self::Parked,
        }
    }
}

/// A message's [`ParkedState`], as its number.
pub(super) fn state_sql() -> String {
    format!(
        "CASE WHEN p.aggregate_key = {} THEN 4 WHEN p.aggregate_key = {} THEN 3 \
         WHEN h.head <> p.id THEN 2 WHEN h.due_at IS NOT NULL THEN 1 ELSE 0 END",
        Kept::TooOld.key(),
        Kept::Unhandled.key()
    )
}

impl fmt::Display for ParkedState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["parked", "retrying", "waiting", "unhandled", "too-old"][*self as usize])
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

/// A message, and the names under which it is stored.
pub(super) struct Listed {
    pub message: ParkedMessage,
    pub consumer: Name,
    pub aggregate: Name,
    pub source: Name,
    pub id: Option<Name>,
}

impl Listed {
    /// In the order in which [`read`](Self::read) takes them.
    pub fn columns() -> String {
        format!(
            "p.id, p.consumer, coalesce(p.kept_from, p.aggregate_key), p.source, p.event_id, \
             p.event_type, p.aggregate_type, p.aggregate_id, p.reason, p.parked_at, p.body_bytes, \
             h.attempts, {}",
            state_sql()
        )
    }

    pub fn read(row: &Row) -> Self {
        let text = |column| row.text(column).map(|name| readable(&name));
        let name = |column| Name::stored(&row.text(column).unwrap_or_default());
        let state = ParkedState::read(row.int(12));
        let message = ParkedMessage {
            number: row.int(0).unwrap_or(0),
            consumer: text(1).unwrap_or_default(),
            source: text(3).unwrap_or_default(),
            event_id: text(4),
            event_type: text(5),
            aggregate_type: text(6).unwrap_or_default(),
            aggregate_id: text(7).unwrap_or_default(),
            reason: row.text(8),
            parked_at: Timestamp::from_micros(row.int(9).unwrap_or(0)),
            body_bytes: row.int(10).unwrap_or(0).unsigned_abs(),
            attempts: attempts(row.int(11).filter(|_| state != ParkedState::Waiting)),
            state,
        };
        let id = message.event_id.is_some().then(|| name(4));
        Self { message, consumer: name(1), aggregate: name(2), source: name(3), id }
    }
}

/// How many messages of one type a consumer has in one state.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ParkedType {
    /// The consumer's name.
    pub consumer: String,
    /// Where they stand.
    pub state: ParkedState,
    /// Their type, if they have one. It is the producer's text.
    pub event_type: Option<String>,
    /// How many there are.
    pub count: u64,
}

impl ParkedType {
    pub(super) fn read(row: &Row) -> Self {
        let text = |column| row.text(column).map(|name| readable(&name));
        Self {
            consumer: text(0).unwrap_or_default(),
            state: ParkedState::read(row.int(1)),
            event_type: text(2),
            count: row.int(3).unwrap_or(0).unsigned_abs(),
        }
    }
}
