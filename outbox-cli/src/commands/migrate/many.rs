//! `outbox migrate` for many outboxes: one in each schema that matches, and an inbox in each database.

use anyhow::{Result, ensure};

use super::{Args, Tables, report};
use crate::database::{open_or_create, promptly};
use crate::targets::Targets;
use crate::terminal::print_note;

pub async fn run(all: Vec<Args>) -> Result<()> {
    ensure!(
        !all.iter().any(|args| args.print),
        "--print is for one outbox; name it with --table SCHEMA.NAME, and its database with --only \
         if the settings file lists several"
    );
    let with_outboxes = all.iter().filter(|args| args.tables != Tables::Inbox);
    let mut targets = Targets::list(with_outboxes.map(|args| &args.database), async |database| {
        let pool = open_or_create(database.url()?).await?;
        let found = promptly(database.outboxes()?.stores(pool).find_schemas()).await?;
        // No failure, or a new service could not be deployed before its first tenant.
        if found.is_empty() {
            print_note(format!("No schema matches {} yet.", database.title()))?;
        }
        Ok(found)
    })
    .await;
    // One at a time, since migrations take turns in a database anyway.
    for target in std::mem::take(&mut targets.found) {
        let migrated = target.store.migrate().await.map_err(Into::into);
        if let Some((target, migrated)) = targets.note(target, migrated) {
            report(&format!("outbox {}", target.name), migrated)?;
        }
    }
    for Args { database, inbox, .. } in all.iter().filter(|args| args.tables != Tables::Outbox) {
        let name = database.name().map_or("inbox".into(), |name| format!("inbox of {name}"));
        let migrate = async {
            anyhow::Ok(inbox.inbox()?.migrate(open_or_create(database.url()?).await?).await?)
        };
        match migrate.await {
            Ok(migrated) => report(&name, migrated)?,
            Err(error) => targets.failed.push((name, error)),
        }
    }
    targets.finish()
}
