//! `outbox inbox list` and `show`.

use anyhow::{Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use outbox_sql::inbox::{InboxAdmin, ParkedMessage, ParkedType};
use serde_json::{Value, json};

use super::selection::Selection;
use crate::database::promptly;
use crate::terminal::{Table, print_json, print_line, print_note};

/// List parked messages, oldest first
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  outbox inbox list --consumer billing --state parked")]
pub struct List {
    #[command(flatten)]
    selection: Selection,
    /// Start after the message with this number
    #[arg(long, value_name = "N", default_value_t = 0)]
    after: i64,
    /// The most messages to list
    #[arg(long, value_name = "N", default_value_t = 100)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1_000))]
    limit: u16,
}

/// Show one parked message
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  outbox inbox show --number 17 --payload")]
pub struct Show {
    #[command(flatten)]
    selection: Selection,
    /// Also show its headers and its body
    #[arg(long)]
    payload: bool,
}

impl List {
    pub async fn run(self) -> Result<()> {
        let Self { selection, after, limit } = self;
        let (admin, filter) = (selection.admin()?, selection.filter());
        let messages = promptly(admin.list(&filter, after, limit.into())).await?;
        if selection.json {
            print_json(&messages.iter().map(describe).collect())?;
        } else if messages.is_empty() {
            print_line("No parked message matches.")?;
        } else {
            let headings = ["NUMBER", "CONSUMER", "STATE", "EVENT", "AGGREGATE", "TYPE", "CAUSE"];
            let mut table = Table::with_headings(headings);
            for message in &messages {
                table.row([
                    &message.number.to_string(),
                    &message.consumer,
                    &message.state.to_string(),
                    message.event_id.as_deref().unwrap_or("-"),
                    &format!("{}/{}", message.aggregate_type, message.aggregate_id),
                    message.event_type.as_deref().unwrap_or("-"),
                    message.reason.as_deref().unwrap_or("-"),
                ]);
            }
            table.print()?;
        }
        if let Some(last) = messages.get(usize::from(limit) - 1) {
            print_note(format!("There may be more. Pass --after {}.", last.number))?;
            // One busy type with no handler would hide all else for many pages.
            if !selection.json && after == 0 {
                print_types(&promptly(admin.types(&filter)).await?)?;
            }
        }
        Ok(())
    }
}

fn print_types(types: &[ParkedType]) -> Result<()> {
    print_line("")?;
    let total: u64 = types.iter().map(|counted| counted.count).sum();
    match total < InboxAdmin::MOST_COUNTED {
        true => print_line("In all:")?,
        false => print_line(format!("Among the newest {total}:"))?,
    }
    let mut table = Table::with_headings(["COUNT", "CONSUMER", "STATE", "TYPE"]);
    for ParkedType { count, consumer, state, event_type, .. } in types {
        let event_type = event_type.as_deref().unwrap_or("-");
        table.row([&count.to_string(), consumer, &state.to_string(), event_type]);
    }
    Ok(table.print()?)
}

impl Show {
    pub async fn run(self) -> Result<()> {
        let admin = self.selection.admin()?;
        let message = match &promptly(admin.list(&self.selection.filter(), 0, 2)).await?[..] {
            [message] => message.clone(),
            [] => bail!("no parked message matches; `outbox inbox list` shows those there are"),
            _ => bail!("several messages match; pass --number, from `outbox inbox list`"),
        };
        let mut facts = describe(&message);
        if self.payload
            && let Some(content) = promptly(admin.message(message.number)).await?
        {
            facts["attributes"] = content.attributes.into_iter().collect();
            facts["headers"] = content.headers.into_iter().collect();
            match str::from_utf8(content.body.as_bytes()) {
                Ok(text) => facts["body"] = text.into(),
                Err(_) => {
                    facts["body_base64"] = BASE64_STANDARD.encode(content.body.as_bytes()).into()
                }
            }
        }
        if self.selection.json {
            return Ok(print_json(&facts)?);
        }
        let mut table = Table::default();
        for (name, value) in facts.as_object().into_iter().flatten().filter(|it| !it.1.is_null()) {
            table.row([name, &value.as_str().map_or(value.to_string(), str::to_owned)]);
        }
        Ok(table.print()?)
    }
}

fn describe(message: &ParkedMessage) -> Value {
    json!({
        "number": message.number,
        "consumer": message.consumer,
        "source": message.source,
        "event_id": message.event_id,
        "event_type": message.event_type,
        "aggregate_type": message.aggregate_type,
        "aggregate_id": message.aggregate_id,
        "state": message.state.to_string(),
        "attempts": message.attempts,
        "reason": message.reason,
        "parked_at": message.parked_at.to_string(),
        "size_bytes": message.body_bytes,
    })
}
