//! What the commands that act on many events share: choosing them, and reporting.

use std::io;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use jiff::tz::Offset;
use outbox_core::Timestamp;
use outbox_sql::EventFilter;
use serde_json::json;

use crate::settings::values;
use crate::terminal::{counted, print_json, print_line};

#[derive(Clone, clap::Args)]
pub struct Filters {
    /// Short for --event-id
    #[arg(value_name = "EVENT_ID")]
    ids: Vec<String>,
    /// Only the event with this id; may be repeated
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    event_id: Vec<String>,
    /// Only events of this type
    #[arg(long, visible_alias = "type", value_name = "TYPE")]
    event_type: Option<String>,
    /// Only events of this type of aggregate
    #[arg(long, value_name = "TYPE")]
    aggregate_type: Option<String>,
    /// Only events of the aggregate with this id
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    aggregate_id: Option<String>,
    /// Only events created at or after this: 2026-03-01, "2026-03-01 14:00" (UTC), RFC 3339, or "2h ago"
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Only events created before this
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
}

impl From<Filters> for EventFilter {
    fn from(filters: Filters) -> Self {
        let Filters { ids, event_id, event_type, aggregate_type, aggregate_id, since, until } =
            filters;
        let event_ids = [ids, event_id].concat();
        Self { event_ids, event_type, aggregate_type, aggregate_id, since, until }
    }
}

/// Reads a time with an offset, a date or time in UTC, or a span before now.
pub fn time(text: &str) -> Result<Timestamp> {
    let text = text.trim();
    let in_utc = || Offset::UTC.to_timestamp(text.trim_end_matches(" UTC").parse().ok()?).ok();
    if let Some(time) = text.parse::<jiff::Timestamp>().ok().or_else(in_utc) {
        return Ok(Timestamp::from_micros(time.as_microsecond()));
    }
    let ago = values::duration(text.trim_end_matches("ago"))
        .ok()
        .context("write a time such as 2026-03-01, 2026-03-01T14:00:00+01:00 or \"2h ago\"")?;
    Ok(SystemTime::now().checked_sub(ago).unwrap_or(UNIX_EPOCH).into())
}

/// Reports that `done` of the `matched` events were `verbed`. In a dry run `done` is `None`.
pub fn report(json: bool, verbed: &str, matched: u64, done: Option<u64>) -> io::Result<()> {
    let events = counted(matched, "event");
    match done {
        _ if json => print_json(&json!({ "matched": matched, verbed: done.unwrap_or(0) })),
        _ if matched == 0 => print_line("No event matches."),
        None => print_line(format!("{events} would be {verbed}. Nothing was changed.")),
        Some(done) if done == matched => print_line(format!("{events} {verbed}.")),
        Some(done) => {
            print_line(format!("{done} of {events} {verbed}; the rest had gone meanwhile."))
        }
    }
}
