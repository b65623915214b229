//! `outbox held list`. Its SQL is in `outbox-sql/src/operate/held/list.sql`.

use std::io;

use anyhow::Result;
use outbox_sql::{HeldCause, HeldEvent, HeldFilter, HeldState};
use serde_json::{Value, json};

use super::output::{aggregate, at_least, event_json};
use super::selection::Selection;
use crate::database::promptly;
use crate::targets::{Target, Targets};
use crate::terminal::{Table, print_json, print_line, print_note};

const MORE: &str = "There are more. Pass --summary, a filter or a higher --limit.";

/// List the head of each held aggregate, the dead first
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  outbox held list --summary
  outbox held list --state dead --aggregate-type order --json")]
pub struct List {
    #[command(flatten)]
    pub selection: Selection,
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
                false => CAUSES.table(&causes).print(),
            }?);
        }
        let limit = self.limit as usize;
        let mut heads = promptly(store.held(&filter, limit + 1)).await?;
        let has_more = heads.len() > limit;
        heads.truncate(limit);
        match self.selection.json {
            true => print_json(&heads.iter().map(event_json).collect()),
            false if heads.is_empty() => print_line(nothing().await?),
            false => HEADS.table(&heads).print(),
        }?;
        if has_more {
            print_note(MORE)?;
        }
        Ok(())
    }

    pub async fn run_on_many(&self, mut targets: Targets) -> Result<()> {
        let (filter, limit) = (self.selection.filter(), self.limit as usize);
        if self.summary {
            let causes =
                targets.each(async |it| promptly(it.store.held_causes(&filter)).await).await;
            self.print_of_many(&CAUSES, cause_json, &with_outboxes(&causes))?;
            return targets.finish();
        }
        let heads =
            targets.each(async |it| promptly(it.store.held(&filter, limit + 1)).await).await;
        let mut heads = with_outboxes(&heads);
        heads.sort_by_key(|(_, head)| head.state != HeldState::Dead);
        self.print_of_many(&HEADS, event_json, &heads[..limit.min(heads.len())])?;
        if heads.len() > limit {
            print_note(MORE)?;
        }
        targets.finish()
    }

    fn print_of_many<T, const N: usize>(
        &self,
        columns: &Columns<T, N>,
        as_json: fn(&T) -> Value,
        rows: &[(&Target, &T)],
    ) -> io::Result<()> {
        if self.selection.json {
            return print_json(
                &rows.iter().map(|(target, row)| target.tag(as_json(row))).collect(),
            );
        }
        if rows.is_empty() {
            return print_line("No head matches.");
        }
        let table = columns.table(rows.iter().map(|(_, row)| *row));
        table.after_column("OUTBOX", rows.iter().map(|(target, _)| &*target.name)).print()
    }
}

fn with_outboxes<T>(found: &[(Target, Vec<T>)]) -> Vec<(&Target, &T)> {
    found.iter().flat_map(|(target, rows)| rows.iter().map(move |row| (target, row))).collect()
}

struct Columns<T, const N: usize> {
    headings: [&'static str; N],
    cells: fn(&T) -> [String; N],
}

impl<T, const N: usize> Columns<T, N> {
    fn table<'a>(&'a self, rows: impl IntoIterator<Item = &'a T>) -> Table {
        let mut table = Table::with_headings(self.headings);
        rows.into_iter().for_each(|row| table.row((self.cells)(row)));
        table
    }
}

const HEADS: Columns<HeldEvent, 7> = Columns {
    headings: ["EVENT", "STATE", "AGGREGATE", "TYPE", "ATTEMPTS", "BEHIND", "CAUSE"],
    cells: |head| {
        [
            head.event_id.clone(),
            head.state.to_string(),
            aggregate(head),
            head.event_type.clone(),
            head.attempts.to_string(),
            at_least(head.behind),
            head.last_error.as_deref().unwrap_or("-").into(),
        ]
    },
};

const CAUSES: Columns<HeldCause, 4> = Columns {
    headings: ["HEADS", "STATE", "WAITS FOR", "CAUSE"],
    cells: |HeldCause { heads, state, awaits, error, .. }| {
        let [awaits, error] = [awaits, error].map(|text| text.as_deref().unwrap_or("-").into());
        [at_least(*heads), state.to_string(), awaits, error]
    },
};

fn cause_json(cause: &HeldCause) -> Value {
    json!({
        "state": cause.state.as_str(),
        "awaits": cause.awaits,
        "error": cause.error,
        "heads": cause.heads.value,
        "estimated": Vec::from_iter(cause.heads.estimated.then_some("heads")),
    })
}
