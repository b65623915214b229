//! Which events an operator means.

use std::fmt;

use outbox_core::Timestamp;

use crate::database::literal::text_literal;
use crate::database::names::Tables;
use crate::database::rows::FromValue;
use crate::database::sql_file::{SqlFile, sql};
use crate::driver::Value;

static SQL: SqlFile = SqlFile::new(include_str!("filter.sql"));

/// Picks events by their envelope. Every field that is set must match, byte for byte.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EventFilter {
    /// Any of these event ids; with none, any id.
    pub event_ids: Vec<String>,
    /// The event type.
    pub event_type: Option<String>,
    /// The aggregate type.
    pub aggregate_type: Option<String>,
    /// The aggregate id.
    pub aggregate_id: Option<String>,
    /// Created at or after this time.
    pub since: Option<Timestamp>,
    /// Created before this time.
    pub until: Option<Timestamp>,
}

/// Picks the heads of held aggregates. The default picks them all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HeldFilter {
    /// The head's envelope.
    pub events: EventFilter,
    /// The head's state.
    pub state: Option<HeldState>,
    /// Text that its last error contains.
    pub cause: Option<String>,
}

/// What a held event is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum HeldState {
    /// A head that waits for an operator.
    Dead,
    /// A head that has failed, and will be sent again unaided.
    Retrying,
    /// A head that has not failed: its aggregate is busy, or has just been freed.
    Ready,
    /// An event behind its aggregate's head.
    Waiting,
}

impl HeldState {
    /// Its name, in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Dead => "dead",
            Self::Retrying => "retrying",
            Self::Ready => "ready",
            Self::Waiting => "waiting",
        }
    }
}

impl FromValue for HeldState {
    fn from_value(value: Value) -> Option<Self> {
        let name = String::from_value(value)?;
        let states = [Self::Dead, Self::Retrying, Self::Ready, Self::Waiting];
        states.into_iter().find(|state| state.as_str() == name)
    }
}

impl fmt::Display for HeldState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl EventFilter {
    /// Picks the event with this id.
    pub fn id(event_id: &str) -> Self {
        Self { event_ids: vec![event_id.to_owned()], ..Self::default() }
    }

    /// A condition on row `o`.
    pub(super) fn condition(&self, tables: &Tables) -> String {
        let literal = |text: &String| text_literal(tables.dialect, text);
        let mut all = vec!["1 = 1".to_owned()];
        if !self.event_ids.is_empty() {
            let texts = Vec::from_iter(self.event_ids.iter().map(literal)).join(", ");
            all.push(sql!(tables, SQL.event_id_is_among, texts));
        }
        for (column, wanted) in [
            ("event_type", &self.event_type),
            ("aggregate_type", &self.aggregate_type),
            ("aggregate_id", &self.aggregate_id),
        ] {
            if let Some(wanted) = wanted {
                all.push(sql!(tables, SQL.column_equals, column, text = literal(wanted)));
            }
        }
        if let Some(since) = self.since {
            all.push(sql!(tables, SQL.created_since, time = since.as_micros()));
        }
        if let Some(until) = self.until {
            all.push(sql!(tables, SQL.created_before, time = until.as_micros()));
        }
        all.join(" AND ")
    }
}

impl HeldFilter {
    /// Picks the head with this event id.
    pub fn id(event_id: &str) -> Self {
        Self { events: EventFilter::id(event_id), ..Self::default() }
    }

    /// A condition on row `o`.
    pub(super) fn condition(&self, tables: &Tables) -> String {
        let mut all = vec![self.events.condition(tables)];
        if let Some(state) = self.state {
            all.push(sql!(tables, SQL.state_is, state));
        }
        if let Some(cause) = &self.cause {
            let text = text_literal(tables.dialect, cause);
            all.push(sql!(tables, SQL.last_error_contains, text));
        }
        all.join(" AND ")
    }

    /// Given a query for each of the three kinds of head, empties those that this filter's state
    /// rules out, so that they are not sent.
    pub(super) fn skip_other_states(&self, [dead, awaiting, due]: [String; 3]) -> [String; 3] {
        match self.state {
            None => [dead, awaiting, due],
            Some(HeldState::Dead) => [dead, String::new(), String::new()],
            Some(_) => [String::new(), awaiting, due],
        }
    }
}
