use std::time::Duration;

use outbox_sql::{Configure, Settings};

use crate::database::{Database, promptly};
use crate::settings::values;
use crate::terminal::Table;

/// Show or change the settings that are stored in the database, for every relay
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  outbox configure --database postgres://app@localhost/shop --retention 30d --lanes 4")]
pub struct Args {
    #[command(flatten)]
    database: Database,
    /// How long to keep published events; 0 deletes each one when it is acknowledged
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
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { database, retention, lanes, source, archive } = self;
        let store = database.store()?;
        let change = Configure { source, retention, lanes, archive };
        let Settings { source, retention, lanes, archive, .. } =
            match change == Configure::default() {
                true => promptly(store.settings()).await?,
                false => promptly(store.configure(&change)).await?,
            };
        let mut table = Table::default();
        table.row(["retention", &values::shown(retention)]);
        table.row(["archive", &archive.to_string()]);
        table.row(["lanes", &lanes.to_string()]);
        table.row(["source", &source]);
        Ok(table.print()?)
    }
}
