pub mod many;

use outbox_sql::{Count, Status};
use serde_json::{Value, json};

use crate::database::{Database, promptly};
use crate::terminal::{Table, print_json, print_note, rough};

/// Show how many events are undelivered, for how long, and which relays are at work
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  outbox status --database postgres://app@localhost/shop --json")]
pub struct Args {
    #[command(flatten)]
    pub(super) database: Database,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        let status = promptly(self.database.store()?.status()).await?;
        if self.json {
            return Ok(print_json(&as_json(&status))?);
        }
        as_table(&status).print()?;
        Ok(advice(&status).try_for_each(print_note)?)
    }
}

fn counts(status: &Status) -> [(&'static str, Count); 4] {
    let Status { pending, held, dead, scheduled, .. } = *status;
    [("pending", pending), ("held", held), ("dead", dead), ("scheduled", scheduled)]
}

fn as_json(status: &Status) -> Value {
    let estimated = counts(status).into_iter().filter(|(_, count)| count.estimated);
    let mut json = json!({
        "estimated": estimated.map(|(name, _)| name).collect::<Vec<_>>(),
        "oldest_undelivered_seconds":
            status.oldest_undelivered.unwrap_or_default().as_millis() as f64 / 1000.0,
        "paused": status.settings.paused,
        "relays": status.relays,
        "lanes": status.settings.lanes,
        "owners": status.owners,
    });
    for (name, count) in counts(status) {
        json[name] = count.value.into();
    }
    json
}

fn as_table(status: &Status) -> Table {
    let mut table = Table::default();
    for (name, count) in counts(status) {
        table.row([name, &format!("{count}{}", if count.estimated { " (estimate)" } else { "" })]);
    }
    table.row(["oldest undelivered", &status.oldest_undelivered.map_or("none".into(), rough)]);
    table.row(["paused", if status.settings.paused { "yes" } else { "no" }]);
    let owned = status.owners.iter().flatten().count();
    table.row(["lanes", &format!("{} ({owned} owned)", status.settings.lanes)]);
    table.row(["relays", &status.relays.len().to_string()]);
    for relay in &status.relays {
        let lanes = status.owners.iter().enumerate();
        let lanes = lanes.filter(|(_, owner)| owner.as_ref() == Some(relay));
        let work = match lanes.map(|(lane, _)| lane.to_string()).collect::<Vec<_>>() {
            lanes if lanes.is_empty() => "standing by".into(),
            lanes => format!("lane {}", lanes.join(", ")),
        };
        table.row(["", &format!("{relay}: {work}")]);
    }
    table
}

fn advice(status: &Status) -> impl Iterator<Item = &'static str> {
    let advice = [
        (status.settings.paused, "Publishing is paused. `outbox resume` starts it again."),
        (
            status.relays.is_empty() && status.oldest_undelivered.is_some(),
            "No relay is at work. Start one, or see in its log whether it can reach the broker.",
        ),
        (status.dead.value > 0, "Dead events hold up their aggregates. See `outbox held list`."),
    ];
    advice.into_iter().filter_map(|(applies, advice)| applies.then_some(advice))
}
