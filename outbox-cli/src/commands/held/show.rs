//! `outbox held show`. Its SQL is in `outbox-sql/src/operate/held/list.sql`.

use std::io;

use anyhow::{Context, Result};
use outbox_sql::{HeldEvent, SqlStore};

use super::many::holder_of;
use super::output::{aggregate, at_least, event_json};
use super::selection::not_held;
use crate::database::{Database, promptly};
use crate::targets::{Target, Targets};
use crate::terminal::{Table, print_json, print_line, shell_word};

/// How many events `show` lists behind the head.
const FOLLOWERS: usize = 20;

/// Show what holds up an event's aggregate, and what waits behind it
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  outbox held show --event-id evt_7f2c")]
pub struct Show {
    #[command(flatten)]
    pub database: Database,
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

impl Show {
    pub async fn run(self) -> Result<()> {
        self.show(self.id()?, &self.database.store()?, None).await
    }

    pub async fn run_on_many(&self, mut targets: Targets) -> Result<()> {
        let holder = holder_of(self.id()?, &mut targets).await?;
        self.show(self.id()?, &holder.store, Some(&holder)).await
    }

    fn id(&self) -> Result<&str> {
        let id = self.event_id.as_deref().or(self.id.as_deref());
        id.context("name an event with --event-id; `outbox held list` has the ids")
    }

    /// `holder` is the store's outbox, if that is one of many.
    async fn show(&self, id: &str, store: &SqlStore, holder: Option<&Target>) -> Result<()> {
        let queue = promptly(store.held_queue(id, 1 + FOLLOWERS)).await?;
        let Some((head, followers)) = queue.split_first() else { return Err(not_held(id)) };
        if self.json {
            let mut json = holder.map_or(event_json(head), |holder| holder.tag(event_json(head)));
            json["followers"] = followers.iter().map(event_json).collect();
            return Ok(print_json(&json)?);
        }
        if head.event_id != id {
            print_line(format!("{id} waits behind this event:"))?;
        }
        print_head(head, holder)?;
        if !followers.is_empty() {
            print_line("")?;
            let mut table = Table::with_headings(["NEXT", "TYPE", "CREATED"]);
            for event in followers {
                table.row([&event.event_id, &event.event_type, &event.created_at.to_string()]);
            }
            table.print()?;
        }
        let flags = holder.map(|holder| format!(" {}", holder.flags)).unwrap_or_default();
        let id = shell_word(&head.event_id) + &flags;
        print_line("")?;
        print_line(format!("Send it again:  outbox held retry --event-id {id}"))?;
        Ok(print_line(format!("Give it up:     outbox held discard --event-id {id} --reason WHY"))?)
    }
}

fn print_head(head: &HeldEvent, holder: Option<&Target>) -> io::Result<()> {
    let facts = [
        ("outbox", holder.map(|holder| holder.name.clone())),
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
