//! What the commands that act on many events share: choosing them, asking, and reporting.

use std::io;

use anyhow::{Result, ensure};
use outbox_core::Timestamp;
use outbox_sql::{EventFilter, Job};
use serde_json::json;

use crate::settings::values;
use crate::terminal::{Consent, counted, drive, print_json, print_line};

// What can be asked of an event in an outbox, and of a message in an inbox.
#[derive(Clone, clap::Args)]
pub struct Kinds {
    /// Only events of this type
    #[arg(long, visible_alias = "type", value_name = "TYPE")]
    pub event_type: Option<String>,
    /// Only events of this type of aggregate
    #[arg(long, value_name = "TYPE")]
    pub aggregate_type: Option<String>,
    /// Only events of the aggregate with this id
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    pub aggregate_id: Option<String>,
    /// Use no filter
    #[arg(long)]
    all: bool,
}

impl Kinds {
    /// A forgotten filter must not `verb` everything.
    pub fn require_choice(&self, unfiltered: bool, verb: &str) -> Result<()> {
        ensure!(
            self.all || !unfiltered,
            "say what to {verb}: pass --event-id, a filter such as --aggregate-id, or --all"
        );
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Filters {
    /// Short for --event-id
    #[arg(value_name = "EVENT_ID")]
    ids: Vec<String>,
    /// Only the event with this id; may be repeated
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    event_id: Vec<String>,
    /// Only events created at or after this: 2026-03-01, "2026-03-01 14:00" (UTC), RFC 3339, or "2h ago"
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    since: Option<Timestamp>,
    /// Only events created before this
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    until: Option<Timestamp>,
    #[command(flatten)]
    pub kinds: Kinds,
}

impl Filters {
    pub fn events(&self) -> EventFilter {
        let Kinds { event_type, aggregate_type, aggregate_id, .. } = self.kinds.clone();
        let (since, until) = (self.since, self.until);
        let event_ids = [&self.ids[..], &self.event_id].concat();
        EventFilter { event_ids, event_type, aggregate_type, aggregate_id, since, until }
    }
}

/// What is to be done to some events, in an operator's words.
pub struct Action<'a> {
    pub verb: &'a str,
    pub verbed: &'a str,
    /// What follows "3 events" in the question.
    pub whither: &'a str,
    pub consequences: &'a [&'a str],
}

pub const RETRY: Action =
    Action { verb: "retry", verbed: "retried", whither: "", consequences: &[] };
pub const DISCARD: Action = Action { verb: "discard", verbed: "discarded", ..RETRY };

impl Action<'_> {
    /// Asks, runs the job on its `matched` events, and reports.
    pub async fn carry_out(
        &self,
        mut job: impl Job,
        matched: u64,
        consent: &Consent,
        json: bool,
    ) -> Result<()> {
        let action = format!("{} {}{}", self.verb, counted(matched, "event"), self.whither);
        let done = match matched > 0 && consent.allows(&action, self.consequences)? {
            true => Some(drive(&mut job, self.verbed).await?),
            false => None,
        };
        Ok(report(json, self.verbed, matched, done)?)
    }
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
