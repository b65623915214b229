//! `outbox cleanup` for many outboxes. It says what each would lose, and asks once.

use anyhow::Result;
use outbox_sql::Job;
use serde_json::json;

use super::{Args, action, count_expired, outcome_json, outcome_text, remove};
use crate::commands::bulk::{in_outboxes, print_shares};
use crate::targets::Targets;
use crate::terminal::{counted, print_json, print_line};

pub async fn run(all: Vec<Args>) -> Result<()> {
    let Some(Args { archive, consent, json, .. }) = all.first() else { return Ok(()) };
    let mut targets = Targets::find(all.iter().map(|args| &args.database)).await;
    let mut chosen = targets.found.clone();
    if consent.dry_run || !consent.yes {
        let archiving = archive.is_some();
        let mut counts = Vec::new();
        for target in chosen {
            let count = count_expired(&target.store, archiving).await;
            // Archiving changes an outbox's setting, even if nothing has expired.
            counts.extend(targets.note(target, count).filter(|(_, count)| *count > 0 || archiving));
        }
        let expired = counts.iter().map(|(_, count)| count).sum();
        print_shares(counts.iter().map(|(target, count)| (target, *count)), "expired event")?;
        let (action, consequences) = action(expired, archiving);
        let action = action + &in_outboxes(counts.len());
        if counts.is_empty() || !consent.allows(&action, consequences)? {
            let each = counts.iter().map(|(it, n)| it.tag(json!({ "matched": n, "removed": 0 })));
            match *json {
                true => print_json(&each.collect())?,
                false => print_line(format!(
                    "{} would be removed. Nothing was changed.",
                    counted(expired, "event")
                ))?,
            }
            return targets.finish();
        }
        chosen = counts.into_iter().map(|(target, _)| target).collect();
    }
    let mut outcomes = Vec::new();
    for target in chosen {
        // Apart, because the files of two outboxes could have one name, and tenants share none.
        let directory = archive.as_ref().map(|directory| directory.join(&target.name));
        let cleanup = remove(&target.store, directory).await;
        let Some((target, cleanup)) = targets.note(target, cleanup) else { continue };
        outcomes.push(target.tag(outcome_json(&cleanup)));
        if !json && (cleanup.done() > 0 || cleanup.weeks_truncated() > 0) {
            print_line(format!("{}: {}", target.name, outcome_text(&cleanup)))?;
        }
    }
    match *json {
        true => print_json(&outcomes.into())?,
        false => print_line(format!("Expired history is removed{}.", in_outboxes(outcomes.len())))?,
    }
    targets.finish()
}
