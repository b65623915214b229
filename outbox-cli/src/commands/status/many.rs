//! `outbox status` for many outboxes: a line for each.

use anyhow::Result;

use super::{Args, advice, as_json};
use crate::database::promptly;
use crate::targets::Targets;
use crate::terminal::{Table, print_json, print_note, rough};

pub async fn run(all: Vec<Args>) -> Result<()> {
    let mut targets = Targets::find(all.iter().map(|args| &args.database)).await;
    let statuses = targets.each(async |target| promptly(target.store.status()).await).await;
    if all.iter().any(|args| args.json) {
        print_json(&statuses.iter().map(|(target, it)| target.tag(as_json(it))).collect())?;
        return targets.finish();
    }
    let mut table = Table::with_headings([
        "OUTBOX",
        "PENDING",
        "HELD",
        "DEAD",
        "SCHEDULED",
        "OLDEST",
        "RELAYS",
        "PAUSED",
    ]);
    let mut notes = Vec::new();
    for (target, status) in &statuses {
        table.row([
            target.name.as_str(),
            &status.pending.to_string(),
            &status.held.to_string(),
            &status.dead.to_string(),
            &status.scheduled.to_string(),
            &status.oldest_undelivered.map_or("-".into(), rough),
            &status.relays.len().to_string(),
            if status.settings.paused { "yes" } else { "no" },
        ]);
        notes.extend(advice(status).map(|advice| format!("{}: {advice}", target.name)));
    }
    if !statuses.is_empty() {
        table.print()?;
    }
    notes.iter().try_for_each(print_note)?;
    targets.finish()
}
