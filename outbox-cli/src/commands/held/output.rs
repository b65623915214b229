//! How `list` and `show` both print a held event.

use outbox_sql::{Count, HeldEvent};
use serde_json::{Value, json};

/// A count that is only a lower bound ends in `+`.
pub fn at_least(count: Count) -> String {
    format!("{}{}", count.value, if count.estimated { "+" } else { "" })
}

pub fn aggregate(event: &HeldEvent) -> String {
    format!("{}/{}", event.aggregate_type, event.aggregate_id)
}

pub fn event_json(event: &HeldEvent) -> Value {
    json!({
        "event_id": event.event_id,
        "event_type": event.event_type,
        "aggregate_type": event.aggregate_type,
        "aggregate_id": event.aggregate_id,
        "state": event.state.as_str(),
        "size_bytes": event.size,
        "created_at": event.created_at.to_string(),
        "due_at": event.due_at.map(|time| time.to_string()),
        "awaits": event.awaits,
        "attempts": event.attempts,
        "last_error": event.last_error,
        "behind": event.behind.value,
        "estimated": Vec::from_iter(event.behind.estimated.then_some("behind")),
    })
}
