use std::path::PathBuf;

use anyhow::ensure;
use clap::builder::{PathBufValueParser, TypedValueParser};
use outbox_sql::{Cleanup, Job};
use serde_json::json;

use super::bulk::report;
use crate::database::{Database, promptly};
use crate::terminal::{Consent, counted, drive, print_json, print_line, print_note};

const ARCHIVING: &str = "Relays do not remove an archived outbox's history, so run this regularly. \
    `outbox configure --archive false` ends that.";

/// Remove history that is past the retention; relays do this too, unless it is archived
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  outbox cleanup --dry-run
  outbox cleanup --archive /var/lib/outbox/archive --yes")]
pub struct Args {
    #[command(flatten)]
    database: Database,
    /// First write what is removed to gzip JSON Lines files in this directory
    #[arg(long, value_name = "DIRECTORY", value_parser = PathBufValueParser::new().try_map(local_directory))]
    archive: Option<PathBuf>,
    #[command(flatten)]
    consent: Consent,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { database, archive, consent, json } = self;
        let store = database.store()?;
        let archiving = archive.is_some();
        let mut expired = 0;
        // Count only for a dry run or a question: it reads rows that a truncation never has to.
        if consent.dry_run || !consent.yes {
            let mut count = promptly(store.cleanup_dry_run(archiving)).await?;
            expired = drive(&mut count, "expired").await?;
            if expired == 0 && !archiving {
                return Ok(report(json, "removed", 0, None)?);
            }
        }
        let verb = if archiving { "archive and remove" } else { "remove" };
        let action = format!("{verb} {} from history", counted(expired, "expired event"));
        if !consent.allows(&action, archiving.then_some(ARCHIVING).as_slice())? {
            return Ok(report(json, "removed", expired, None)?);
        }
        let mut cleanup = match archive {
            Some(directory) => promptly(store.cleanup_to_archive(directory)).await?,
            None => promptly(store.cleanup()).await?,
        };
        drive(&mut cleanup, "removed").await?;
        Ok(print_outcome(&cleanup, json)?)
    }
}

/// Refuses what would quietly become a directory of that name, where nobody looks for an archive.
fn local_directory(directory: PathBuf) -> anyhow::Result<PathBuf> {
    let text = directory.to_string_lossy();
    ensure!(
        !matches!(&*text, "true" | "false"),
        "name a directory; to change the setting, run `outbox configure --archive {text}`"
    );
    ensure!(
        !text.contains("://") && !text.starts_with('~'),
        "name a directory on this machine by its path, with no URL scheme or `~`"
    );
    Ok(directory)
}

fn print_outcome(cleanup: &Cleanup, json: bool) -> std::io::Result<()> {
    let removed = cleanup.done();
    let weeks = cleanup.weeks_truncated();
    let busy = cleanup.weeks_busy();
    if busy > 0 {
        print_note("An expired week is in use, perhaps by a backup. The next cleanup takes it.")?;
    }
    let events = counted(removed, "event");
    match weeks {
        _ if json => {
            print_json(&json!({ "removed": removed, "weeks_truncated": weeks, "weeks_busy": busy }))
        }
        0 => print_line(format!("{events} removed.")),
        _ if removed == 0 => {
            print_line(format!("{} removed.", counted(weeks.into(), "whole week")))
        }
        _ => print_line(format!("{} and {events} removed.", counted(weeks.into(), "whole week"))),
    }
}
