//! What the commands that act on many events share: choosing them, asking, and reporting.

use std::io;

use anyhow::{Result, ensure};
use outbox_core::Timestamp;
use outbox_sql::{EventFilter, Job};
use serde_json::json;

use crate::settings::values;
use crate::targets::Target;
use crate::terminal::{Consent, counted, drive, print_json, print_line, print_note};

// The filters that fit both an outbox's events and an inbox's messages.
#[derive(Clone, clap::Args)]
pub struct CommonFilters {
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

impl CommonFilters {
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
    pub common: CommonFilters,
}

impl Filters {
    pub fn events(&self) -> EventFilter {
        let CommonFilters { event_type, aggregate_type, aggregate_id, .. } = self.common.clone();
        let Self { since, until, .. } = *self;
        let event_ids = [&self.ids[..], &self.event_id].concat();
        EventFilter { event_ids, event_type, aggregate_type, aggregate_id, since, until }
    }
}

/// What is to be done to some events, in an operator's words.
pub struct Action<'a> {
    /// As in "retry 3 events".
    pub verb: &'a str,
    /// As in "3 events retried". It is also the count's key in JSON.
    pub participle: &'a str,
    /// What follows "3 events" in the question, such as " to orders".
    pub suffix: &'a str,
    pub consequences: &'a [&'a str],
}

pub const RETRY: Action =
    Action { verb: "retry", participle: "retried", suffix: "", consequences: &[] };
pub const DISCARD: Action = Action { verb: "discard", participle: "discarded", ..RETRY };

impl Action<'_> {
    /// Asks, runs the job on its `matched` events, and reports.
    pub async fn ask_and_run(
        &self,
        mut job: impl Job,
        matched: u64,
        consent: &Consent,
        json: bool,
    ) -> Result<()> {
        let action = format!("{} {}{}", self.verb, counted(matched, "event"), self.suffix);
        let done = match matched > 0 && consent.allows(&action, self.consequences)? {
            true => Some(drive(&mut job, self.participle).await?),
            false => None,
        };
        Ok(report(json, self.participle, matched, done)?)
    }
}

/// Reports that `done` of the `matched` events were dealt with. In a dry run `done` is `None`.
pub fn report(json: bool, participle: &str, matched: u64, done: Option<u64>) -> io::Result<()> {
    let events = counted(matched, "event");
    match done {
        _ if json => print_json(&json!({ "matched": matched, participle: done.unwrap_or(0) })),
        _ if matched == 0 => print_line("No event matches."),
        None => print_line(format!("{events} would be {participle}. Nothing was changed.")),
        Some(done) if done == matched => print_line(format!("{events} {participle}.")),
        Some(done) => {
            print_line(format!("{done} of {events} {participle}; the rest had gone meanwhile."))
        }
    }
}

/// Says which outboxes an action would change, and how many of `noun` in each, before it asks.
pub fn print_shares<'a>(
    mut shares: impl Iterator<Item = (&'a Target, u64)>,
    noun: &str,
) -> io::Result<()> {
    shares.try_for_each(|(it, count)| print_note(format!("{}: {}", it.name, counted(count, noun))))
}

/// ` in 1 outbox`, or ` in 3 outboxes`.
pub fn in_outboxes(count: usize) -> String {
    format!(" in {count} outbox{}", if count == 1 { "" } else { "es" })
}
