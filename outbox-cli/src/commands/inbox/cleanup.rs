//! `outbox inbox cleanup`.

use std::time::Duration;

use anyhow::Result;
use outbox_sql::Checkup;
use outbox_sql::inbox::InboxAdmin;
use serde_json::json;

use crate::database::{InboxTable, Server, promptly};
use crate::settings::values::{self, shown};
use crate::terminal::{Consent, counted, drive, print_json, print_line};

const CONSEQUENCE: &str = "A copy of an event that arrives after its marker has gone can have its \
    effect again. Messages that were kept for that long, for want of a handler, go too.";

/// Delete a consumer's expired markers; the Rust consumer loop does this by itself
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  outbox inbox cleanup --consumer billing --dry-run
  outbox inbox cleanup --consumer billing --marker-retention 90d --yes")]
pub struct Cleanup {
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    table: InboxTable,
    /// Whose markers
    #[arg(long, value_name = "NAME")]
    consumer: String,
    /// Keep the markers that are younger than this
    #[arg(long, env = "OUTBOX_MARKER_RETENTION", value_name = "DURATION")]
    #[arg(default_value = shown(Checkup::default().marker_retention), value_parser = values::duration)]
    marker_retention: Duration,
    #[command(flatten)]
    consent: Consent,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Cleanup {
    pub async fn run(self) -> Result<()> {
        let Self { server, table, consumer, marker_retention, consent, json } = self;
        let admin = InboxAdmin::new(&table.inbox_table, server.pool()?)?;
        let mut cleanup = promptly(admin.cleanup(&consumer, marker_retention)).await?;
        let expired = promptly(cleanup.expired()).await?;
        // A cron job with a misspelt name would otherwise succeed for ever.
        let Some(expired) = expired else {
            anyhow::bail!(
                "the inbox knows no consumer {consumer:?}; check --consumer and --inbox-table"
            );
        };
        let at_least = if expired == InboxAdmin::MOST_COUNTED { "at least " } else { "" };
        let markers = counted(expired, "marker");
        let markers = format!("{at_least}{markers} older than {}", shown(marker_retention));
        let is_allowed = match expired {
            0 => false,
            _ => consent.allows(&format!("delete {markers}"), &[CONSEQUENCE])?,
        };
        let deleted = if is_allowed { drive(&mut cleanup, "deleted").await? } else { 0 };
        Ok(match consent.dry_run {
            _ if json => print_json(&json!({ "expired": expired, "deleted": deleted })),
            true => print_line(format!("This would delete {markers}. Nothing was changed.")),
            false => print_line(format!("{} deleted.", counted(deleted, "marker"))),
        }?)
    }
}
