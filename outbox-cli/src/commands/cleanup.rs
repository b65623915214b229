pub mod many;

use std::path::PathBuf;

use anyhow::ensure;
use clap::builder::{PathBufValueParser, TypedValueParser};
use outbox_sql::{Cleanup, Job, SqlStore};
use serde_json::{Value, json};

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
    pub(super) database: Database,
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
            expired = count_expired(&store, archiving).await?;
            if expired == 0 && !archiving {
                return Ok(report(json, "removed", 0, None)?);
            }
        }
        let (action, consequences) = action(expired, archiving);
        if !consent.allows(&action, consequences)? {
            return Ok(report(json, "removed", expired, None)?);
        }
        let cleanup = remove(&store, archive).await?;
        Ok(match json {
            true => print_json(&outcome_json(&cleanup)),
            false => print_line(outcome_text(&cleanup)),
        }?)
    }
}

async fn count_expired(store: &SqlStore, archiving: bool) -> anyhow::Result<u64> {
    drive(&mut promptly(store.cleanup_dry_run(archiving)).await?, "expired").await
}

/// What to ask, and its consequences.
fn action(expired: u64, archiving: bool) -> (String, &'static [&'static str]) {
    let verb = if archiving { "archive and remove" } else { "remove" };
    let action = format!("{verb} {} from history", counted(expired, "expired event"));
    (action, if archiving { &[ARCHIVING] } else { &[] })
}

async fn remove(store: &SqlStore, archive: Option<PathBuf>) -> anyhow::Result<Cleanup> {
    let mut cleanup = match archive {
        Some(directory) => promptly(store.cleanup_to_archive(directory)).await?,
        None => promptly(store.cleanup()).await?,
    };
    drive(&mut cleanup, "removed").await?;
    if cleanup.weeks_busy() > 0 {
        print_note("An expired week is in use, perhaps by a backup. The next cleanup takes it.")?;
    }
    Ok(cleanup)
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

fn outcome_json(cleanup: &Cleanup) -> Value {
    let (weeks, busy) = (cleanup.weeks_truncated(), cleanup.weeks_busy());
    json!({ "removed": cleanup.done(), "weeks_truncated": weeks, "weeks_busy": busy })
}

fn outcome_text(cleanup: &Cleanup) -> String {
    let events = counted(cleanup.done(), "event");
    let weeks = counted(cleanup.weeks_truncated().into(), "whole week");
    match (cleanup.weeks_truncated(), cleanup.done()) {
        (0, _) => format!("{events} removed."),
        (_, 0) => format!("{weeks} removed."),
        _ => format!("{weeks} and {events} removed."),
    }
}
