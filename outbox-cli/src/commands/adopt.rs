use std::io::{Write, stdout};

use anyhow::{Context, Result};
use outbox_sql::{Adopt, Adoption, ExistingRows, OldOutbox, SqlStore};

use crate::database::{Database, promptly};
use crate::settings::values;
use crate::terminal::{Consent, counted, drive, print_line, print_note};

/// Take over from another outbox, whose writers go on writing to its table
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  outbox adopt --from textbook --old-table outbox_messages
  outbox adopt --from debezium --old-table outboxevent --existing skip --yes
  outbox adopt --remove --old-table outbox_messages")]
pub struct Args {
    #[command(flatten)]
    database: Database,
    /// The kind of outbox that the old table belongs to
    #[arg(long, value_enum, ignore_case = true, required_unless_present = "remove")]
    from: Option<Kind>,
    /// The table that writers insert into today
    #[arg(long, value_name = "[SCHEMA.]NAME")]
    old_table: String,
    /// A column with an unusual name, such as published_at=sent_at; may be repeated
    #[arg(long, value_name = "ROLE=COLUMN", value_parser = values::pair)]
    column: Vec<(String, String)>,
    /// What becomes of the unpublished rows that the old table already has
    #[arg(long, value_enum, default_value_t = Existing::Copy)]
    existing: Existing,
    /// The zone of the old table's times that have none, such as Europe/Berlin or +02:00 [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    time_zone: Option<String>,
    /// Put the old table's name before each event id, to keep its numbers apart from another table's
    #[arg(long)]
    qualify_ids: bool,
    /// Print the SQL for your own migration tool, and change nothing
    #[arg(long)]
    print: bool,
    /// Take the bridge off the old table
    #[arg(long, conflicts_with = "print")]
    remove: bool,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    /// A relay polls for rows whose published_at is null
    Textbook,
    /// Debezium's outbox event router
    Debezium,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Existing {
    /// Copy them in order, and stop if the table does not tell their order
    Copy,
    /// Copy them, in the likeliest order where the table does not tell it
    GuessOrder,
    /// Leave them to the old relay
    Skip,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let store = self.database.store()?;
        if self.remove {
            return self.remove(&store).await;
        }
        let mut adoption = promptly(store.adoption(&self.request()?)).await?;
        if self.print {
            reading_rules(&adoption)
                .iter()
                .try_for_each(|rule| print_line(format!("-- {rule}")))?;
            return Ok(write!(stdout(), "\n{}", adoption.sql())?);
        }
        let old = &self.old_table;
        let new = self.database.outbox()?;
        if adoption.bridged {
            if !self.consent.dry_run {
                // An earlier run may have ended just after it built the bridge.
                drive(&mut adoption, "copied").await?;
            }
            if adoption.bridge_differs {
                print_note(
                    "Its bridge was built with other options or by another version, and stays as it \
                     is. To change it, run `outbox adopt --remove`, and then this again.",
                )?;
            } else {
                reading_rules(&adoption).iter().try_for_each(print_note)?;
            }
            return Ok(print_line(format!("{old} is bridged to {new} already."))?);
        }
        let rows = counted(adoption.unpublished, "unpublished row");
        let action = format!(
            "copy {rows} from {old} to {new} {}, and forward each new one",
            order_phrase(&adoption)
        );
        let notes = self.consequences(&adoption);
        if !self.consent.allows(&action, &Vec::from_iter(notes.iter().map(String::as_str)))? {
            return Ok(print_line(format!("This would {action}. Nothing was changed."))?);
        }
        let copied = counted(drive(&mut adoption, "copied").await?, "row");
        let waited = adoption.writers_waited().as_millis();
        Ok(print_line(format!(
            "{old} is bridged to {new}, and {copied} copied {}. The table was locked for {waited} ms.",
            order_phrase(&adoption)
        ))?)
    }

    fn request(&self) -> Result<Adopt> {
        let from = match self.from.context("pass --from textbook or --from debezium")? {
            Kind::Textbook => OldOutbox::Textbook,
            Kind::Debezium => OldOutbox::Debezium,
        };
        let mut adopt = Adopt::new(from, &self.old_table);
        adopt.columns.clone_from(&self.column);
        adopt.time_zone.clone_from(&self.time_zone);
        adopt.qualify_ids = self.qualify_ids;
        adopt.existing = match self.existing {
            Existing::Copy => ExistingRows::Copy,
            Existing::GuessOrder => ExistingRows::GuessOrder,
            Existing::Skip => ExistingRows::Skip,
        };
        Ok(adopt)
    }

    fn consequences(&self, adoption: &Adoption) -> Vec<String> {
        let mut notes = reading_rules(adoption);
        notes.push(format!(
            "Writers may wait up to {} ms for each attempt to lock the table, and then once for \
             about {} ms of reading and one last batch.",
            adoption.lock_wait.as_millis(),
            adoption.scan.as_millis()
        ));
        if !adoption.tells_published && adoption.unpublished > 0 {
            let all = "No column tells which rows are published, so all are copied and sent. \
                `--existing skip` leaves them out.";
            notes.push(all.into());
        }
        if self.existing == Existing::Skip || matches!(self.from, Some(Kind::Debezium)) {
            let order = "The old relay must send all that was written before the bridge, before \
                `outbox relay` starts.";
            notes.push(order.into());
        }
        if self.qualify_ids {
            let twice = "The old relay sends other ids, so an event that both send counts as two. \
                Stop it first.";
            notes.push(twice.into());
        }
        if !adoption.unused_columns.is_empty() {
            notes.push(format!("Not carried over: {}.", adoption.unused_columns.join(", ")));
        }
        notes
    }

    async fn remove(&self, store: &SqlStore) -> Result<()> {
        let old = &self.old_table;
        let mut removal = promptly(store.bridge_removal(old)).await?;
        let effect = "Its new rows will wait for the old relay. To keep their order, drain this \
            outbox before that relay starts.";
        let bridged = removal.bridged;
        let action = format!("take the bridge off {old}");
        if bridged && !self.consent.allows(&action, &[effect])? {
            return Ok(print_line(format!("This would {action}. Nothing was changed."))?);
        }
        // Even with no bridge, an interrupted adoption may have left its ledger.
        if !self.consent.dry_run {
            drive(&mut removal, "removed").await?;
        }
        Ok(print_line(format!("{old} has no bridge{}.", if bridged { " now" } else { "" }))?)
    }
}

fn order_phrase(adoption: &Adoption) -> String {
    match adoption.order_column() {
        Some(column) => format!("in the order of {column}"),
        None => "with no order column".into(),
    }
}

/// The assumptions under which the old table is read, for the operator to check.
fn reading_rules(adoption: &Adoption) -> Vec<String> {
    let mut rules = vec![format!("Existing rows are taken {}.", order_phrase(adoption))];
    let columns = adoption.columns_without_zone();
    if !columns.is_empty() {
        rules.push(format!(
            "Times with no zone, in {}, are taken as {}, in copied and forwarded rows alike.",
            columns.join(" and "),
            adoption.time_zone()
        ));
    }
    if adoption.reuses_ids() {
        let suffix = "SQLite can use a row's number again. If that would repeat an event id, the \
            id gets a random suffix.";
        rules.push(suffix.into());
    }
    rules
}
