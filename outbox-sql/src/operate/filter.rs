//! Which events an operator means.

use std::fmt;

use outbox_core::Timestamp;

use crate::Dialect;
use crate::database::query::text_literal;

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

    pub(super) fn read(text: Option<String>) -> Self {
        let is_named = |state: &Self| Some(state.as_str()) == text.as_deref();
        [Self::Dead, Self::Retrying, Self::Ready]
            .into_iter()
            .find(is_named)
            .unwrap_or(Self::Waiting)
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
    pub(super) fn condition(&self, dialect: Dialect) -> String {
        let mut all = vec!["1 = 1".to_owned()];
        if !self.event_ids.is_empty() {
            let ids: Vec<_> = self.event_ids.iter().map(|id| text_literal(dialect, id)).collect();
            all.push(format!("o.event_id IN ({})", ids.join(", ")));
        }
        for (column, text) in [
            ("event_type", &self.event_type),
            ("aggregate_type", &self.aggregate_type),
            ("aggregate_id", &self.aggregate_id),
        ] {
            all.extend(
                text.as_ref().map(|it| format!("o.{column} = {}", text_literal(dialect, it))),
            );
        }
        let created = dialect.micros("o.created_at");
        all.extend(self.since.map(|since| format!("{created} >= {}", since.as_micros())));
        all.extend(self.until.map(|until| format!("{created} < {}", until.as_micros())));
        all.join(" AND ")
    }
}

impl HeldFilter {
    /// Picks the head with this event id.
    pub fn id(event_id: &str) -> Self {
        Self { events: EventFilter::id(event_id), ..Self::default() }
    }

    /// A condition on row `o`.
    pub(super) fn condition(&self, dialect: Dialect) -> String {
        let mut all = vec![self.events.condition(dialect)];
        all.extend(self.state.map(|state| format!("o.state = '{state}'")));
        let find = dialect.pick("strpos", "instr", "instr");
        let contains = |text| format!("{find}(o.last_error, {}) > 0", text_literal(dialect, text));
        all.extend(self.cause.as_deref().map(contains));
        all.join(" AND ")
    }
}
