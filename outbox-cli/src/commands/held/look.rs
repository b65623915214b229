use std::io;

use anyhow::{Result, bail};
use outbox_sql::{Count, HeldCause, HeldEvent, HeldFilter};
use serde_json::{Value, json};

use super::Choice;
use crate::database::{Database, promptly};
use crate::terminal::{Table, print_json, print_line, print_note, shell_word};

/// How many events `show` lists behind the head.
const FOLLOWERS: usize = 20;

/// List the head of each held aggregate, the dead first
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  outbox held list --summary
  outbox held list --state dead --aggregate-type order --json")]
pub struct List {
    #[command(flatten)]
    choice: Choice,
    /// Count the heads by cause, instead of listing them
    #[arg(long)]
    summary: bool,
    /// The most heads to list
    #[arg(long, value_name = "N", default_value_t = 100)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=10_000))]
    limit: u32,
}

/// Show what holds up an event's aggregate, and what waits behind it
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  outbox held show --event-id evt_7f2c")]
pub struct Show {
    #[command(flatten)]
    database: Database,
    /// Short for --event-id
    #[arg(value_name = "EVENT_ID", conflicts_with = "event_id")]
    id: Option<String>,
    /// Any held event of the aggregate
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    event_id: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl List {
    pub async fn run(self) -> Result<()> {
        let (store, filter) = (self.choice.database.store()?, self.choice.filter());
        let nothing = match filter == HeldFilter::default() {
            true => "Nothing is held.",
            false => "No head matches.",
        };
        if self.summary {
            let causes = promptly(store.held_causes(&filter)).await?;
            return Ok(match self.choice.json {
                true => print_json(&causes.iter().map(cause_json).collect()),
                false if causes.is_empty() => print_line(nothing),
                false => print_causes(&causes),
            }?);
        }
        let limit = self.limit as usize;
        let mut heads = promptly(store.held(&filter, limit + 1)).await?;
        let has_more = heads.len() > limit;
        heads.truncate(limit);
        match self.choice.json {
            true => print_json(&heads.iter().map(event_json).collect()),
            false if heads.is_empty() => print_line(nothing),
            false => print_heads(&heads),
        }?;
        if has_more {
            print_note("There are more. Pass --summary, a filter or a higher --limit.")?;
        }
        Ok(())
    }
}

impl Show {
    pub async fn run(self) -> Result<()> {
        let Some(id) = self.event_id.or(self.id) else {
            bail!("name an event with --event-id; `outbox held list` has the ids");
        };
        let queue = promptly(self.database.store()?.held_queue(&id, 1 + FOLLOWERS)).await?;
        let Some((head, followers)) = queue.split_first() else { return Err(not_held(&id)) };
        if self.json {
            let mut json = event_json(head);
            json["followers"] = followers.iter().map(event_json).collect();
            return Ok(print_json(&json)?);
        }
        if head.event_id != id {
            print_line(format!("{id} waits behind this event:"))?;
        }
        print_head(head)?;
        if !followers.is_empty() {
            print_line("")?;
            let mut table = Table::with_headings(["NEXT", "TYPE", "CREATED"]);
            for event in followers {
                table.row([&event.event_id, &event.event_type, &event.created_at.to_string()]);
            }
            table.print()?;
        }
        let id = shell_word(&head.event_id);
        print_line("")?;
        print_line(format!("Send it again:  outbox held retry --event-id {id}"))?;
        Ok(print_line(format!("Give it up:     outbox held discard --event-id {id} --reason WHY"))?)
    }
}

pub(super) fn not_held(id: &str) -> anyhow::Error {
    anyhow::anyhow!("no event {id:?} is held; `outbox held list` shows those that are")
}

fn at_least(count: Count) -> String {
    format!("{}{}", count.value, if count.estimated { "+" } else { "" })
}

fn aggregate(event: &HeldEvent) -> String {
    format!("{}/{}", event.aggregate_type, event.aggregate_id)
}

fn print_heads(heads: &[HeldEvent]) -> io::Result<()> {
    let mut table = Table::with_headings([
        "EVENT",
        "STATE",
        "AGGREGATE",
        "TYPE",
        "ATTEMPTS",
        "BEHIND",
        "CAUSE",
    ]);
    for head in heads {
        table.row([
            &head.event_id,
            head.state.as_str(),
            &aggregate(head),
            &head.event_type,
            &head.attempts.to_string(),
            &at_least(head.behind),
            head.last_error.as_deref().unwrap_or("-"),
        ]);
    }
    table.print()
}

fn print_head(head: &HeldEvent) -> io::Result<()> {
    let facts = [
        ("event", Some(head.event_id.clone())),
        ("type", Some(head.event_type.clone())),
        ("aggregate", Some(aggregate(head))),
        ("created", Some(head.created_at.to_string())),
        ("size", Some(format!("{} bytes", head.size))),
        ("state", Some(head.state.to_string())),
        ("attempts", Some(head.attempts.to_string())),
        ("next attempt", head.due_at.map(|time| time.to_string())),
        ("waits for", head.awaits.clone()),
        ("cause", head.last_error.clone()),
        ("behind it", Some(at_least(head.behind))),
    ];
    let mut table = Table::default();
    for (name, value) in facts.iter().filter_map(|(name, value)| Some((*name, value.as_deref()?))) {
        table.row([name, value]);
    }
    table.print()
}

fn print_causes(causes: &[HeldCause]) -> io::Result<()> {
    let mut table = Table::with_headings(["HEADS", "STATE", "WAITS FOR", "CAUSE"]);
    for HeldCause { heads, state, awaits, error, .. } in causes {
        let [awaits, error] = [awaits, error].map(|text| text.as_deref().unwrap_or("-"));
        table.row([&at_least(*heads), state.as_str(), awaits, error]);
    }
    table.print()
}

fn event_json(event: &HeldEvent) -> Value {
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

fn cause_json(cause: &HeldCause) -> Value {
    json!({
        "state": cause.state.as_str(),
        "awaits": cause.awaits,
        "error": cause.error,
        "heads": cause.heads.value,
        "estimated": Vec::from_iter(cause.heads.estimated.then_some("heads")),
    })
}
