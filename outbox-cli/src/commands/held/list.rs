//! `outbox held list`. Its SQL is in `outbox-sql/src/operate/held/list.sql`.

use std::io;

use anyhow::Result;
use outbox_sql::{HeldCause, HeldEvent, HeldFilter};
use serde_json::{Value, json};

use super::output::{aggregate, at_least, event_json};
use super::selection::Selection;
use crate::database::promptly;
use crate::terminal::{Table, print_json, print_line, print_note};

/// List the head of each held aggregate, the dead first
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  outbox held list --summary
  outbox held list --state dead --aggregate-type order --json")]
pub struct List {
    #[command(flatten)]
    selection: Selection,
    /// Count the heads by cause, instead of listing them
    #[arg(long)]
    summary: bool,
    /// The most heads to list
    #[arg(long, value_name = "N", default_value_t = 100)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=10_000))]
    limit: u32,
}

impl List {
    pub async fn run(self) -> Result<()> {
        let store = self.selection.database.store()?;
        let filter = self.selection.filter();
        let nothing = async || -> Result<&str> {
            if filter != HeldFilter::default() {
                return Ok("No head matches.");
            }
            Ok(match promptly(store.status()).await?.held.value {
                0 => "Nothing is held.",
                _ => {
                    "Events are held behind a head that was deleted. A running relay makes the next \
                     one the head, and sends them in order."
                }
            })
        };
        if self.summary {
            let causes = promptly(store.held_causes(&filter)).await?;
            return Ok(match self.selection.json {
                true => print_json(&causes.iter().map(cause_json).collect()),
                false if causes.is_empty() => print_line(nothing().await?),
                false => print_causes(&causes),
            }?);
        }
        let limit = self.limit as usize;
        let mut heads = promptly(store.held(&filter, limit + 1)).await?;
        let has_more = heads.len() > limit;
        heads.truncate(limit);
        match self.selection.json {
            true => print_json(&heads.iter().map(event_json).collect()),
            false if heads.is_empty() => print_line(nothing().await?),
            false => print_heads(&heads),
        }?;
        if has_more {
            print_note("There are more. Pass --summary, a filter or a higher --limit.")?;
        }
        Ok(())
    }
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

fn print_causes(causes: &[HeldCause]) -> io::Result<()> {
    let mut table = Table::with_headings(["HEADS", "STATE", "WAITS FOR", "CAUSE"]);
    for HeldCause { heads, state, awaits, error, .. } in causes {
        let [awaits, error] = [awaits, error].map(|text| text.as_deref().unwrap_or("-"));
        table.row([&at_least(*heads), state.as_str(), awaits, error]);
    }
    table.print()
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
