use std::time::Duration;

use anyhow::Result;
use outbox_sql::{Configure, Settings, SqlStore};

use crate::database::{Database, promptly};
use crate::settings::values;
use crate::terminal::{Consent, Table, counted, drive, print_line, print_note, spelled};

/// Show or change the settings that are stored in the database, for every relay
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  outbox configure --database postgres://app@localhost/shop --retention 30d --lanes 4")]
pub struct Args {
    #[command(flatten)]
    database: Database,
    /// How long to keep published events, such as 30d or 6months (6m is minutes); 0 deletes each one when it is acknowledged
    #[arg(long, env = "OUTBOX_RETENTION", value_name = "DURATION", value_parser = values::duration)]
    retention: Option<Duration>,
    /// How many lanes to spread aggregates over; each lane has one relay at a time
    #[arg(long, env = "OUTBOX_LANES", value_name = "N")]
    lanes: Option<u32>,
    /// The CloudEvents source of every event; consumers deduplicate by source and id
    #[arg(long, env = "OUTBOX_SOURCE", value_name = "URI")]
    source: Option<String>,
    /// Whether only `outbox cleanup --archive` may remove history, and relays may not
    #[arg(long, value_name = "BOOL", value_parser = clap::builder::BoolishValueParser::new())]
    archive: Option<bool>,
    #[command(flatten)]
    consent: Consent,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let Self { database, retention, lanes, source, archive, consent } = self;
        let store = database.store()?;
        let change = Configure { source, retention, lanes, archive };
        let old = promptly(store.settings()).await?;
        if change == Configure::default() {
            return show(&old);
        }
        // Finding the harms may read all of history, so it is skipped if --yes has agreed to them.
        if consent.dry_run || !consent.yes {
            let harms = harms(&store, &old, &change).await?;
            let action =
                if harms.is_empty() { "store these settings" } else { &harms.join(", and ") };
            if consent.dry_run {
                return Ok(print_line(format!("This would {action}. Nothing was changed."))?);
            } else if !harms.is_empty() {
                consent.allows(action, &[])?;
            }
        }
        let new = promptly(store.configure(&change)).await?;
        if new.retention != old.retention && !new.retention.is_zero() {
            print_note(format!("Published events are now kept for {}.", spelled(new.retention)))?;
        }
        show(&new)
    }
}

/// What `change` would do that cannot be undone.
async fn harms(store: &SqlStore, old: &Settings, change: &Configure) -> Result<Vec<String>> {
    let mut harms = Vec::new();
    let lost = drive(&mut promptly(store.history_lost_by(change)).await?, "counted").await?;
    if lost > 0 {
        harms.push(format!(
            "have relays delete {} from history, under a retention of {}",
            counted(lost, "event"),
            spelled(change.retention.unwrap_or(old.retention))
        ));
    }
    let new_source = change.source.as_deref().map(str::trim).filter(|new| *new != old.source);
    if let Some(new) = new_source
        && promptly(store.has_published()).await?
    {
        harms.push(format!(
            "change the source from {} to {new}, so that consumers apply an event a second time \
             if it is resent or replayed",
            old.source
        ));
    }
    Ok(harms)
}

fn show(Settings { source, retention, lanes, archive, .. }: &Settings) -> Result<()> {
    let mut table = Table::default();
    table.row(["retention", &values::shown(*retention)]);
    table.row(["archive", &archive.to_string()]);
    table.row(["lanes", &lanes.to_string()]);
    table.row(["source", source]);
    Ok(table.print()?)
}
