//! Looking at an old table, and refusing it before anything changes if it cannot be adopted safely.

use super::adoption::Adoption;
use super::bridge::forwards_to;
use super::catalogue::{Catalogue, Trigger};
use super::columns::Columns;
use super::copy::{Copier, Survey};
use super::mapping::Mapping;
use super::numbering::NumberChecks;
use super::removal::BridgeRemoval;
use super::request::{Adopt, ExistingRows};
use super::zone::Zone;
use crate::database::Database;
use crate::database::names::TableName;
use crate::{Dialect, Error};

/// Plans the adoption of an old table, and its undoing.
pub(crate) struct Adopter<'a> {
    database: &'a Database,
}

impl<'a> Adopter<'a> {
    pub fn of(database: &'a Database) -> Self {
        Self { database }
    }

    pub async fn adoption(&self, adopt: &Adopt) -> Result<Adoption, Error> {
        let database = self.database;
        let dialect = database.dialect();
        let catalogue = Catalogue::find(database, &adopt.table).await?;
        let old = catalogue.table.clone();
        let outbox = Catalogue::of(database, &database.tables.name).name_with_schema().await?;
        if old.table(dialect, "") == outbox.table(dialect, "") {
            return Err(Error::InvalidSetting(format!(
                "the old table and the new outbox are both named {old}; give the new one another \
                 name with --table, here and in `outbox migrate`"
            )));
        }
        let trigger = catalogue.forward_trigger().await?;
        if let Some(trigger) = &trigger {
            check_existing_bridge(trigger, dialect, &old, &outbox)?;
        }

        let columns = Columns::find(catalogue.columns().await?, &old, dialect, adopt)?;
        let zone =
            Zone::choose(adopt.time_zone.as_deref(), &columns, database, &catalogue.statements())
                .await?;
        let mapping = Mapping::new(dialect, old, &outbox, columns, zone, adopt.qualify_ids);
        let survey = match adopt.existing {
            ExistingRows::Skip => Survey::default(),
            existing => {
                let copier = Copier::new(&*database.pool, &mapping, existing);
                if trigger.is_none() {
                    copier.check_unsent_rows_are_null().await?;
                }
                copier.survey().await?
            }
        };
        if let Some(numbers) = NumberChecks::if_needed(database, &mapping, trigger.is_some()) {
            numbers.check_other_bridges().await?;
            numbers.check_numbers_unused(adopt.existing).await?;
        }
        Ok(Adoption::new(database, mapping, adopt.existing, &survey, trigger))
    }

    pub async fn bridge_removal(&self, table: &str) -> Result<BridgeRemoval, Error> {
        BridgeRemoval::plan(self.database, table).await
    }
}

fn check_existing_bridge(
    trigger: &Trigger,
    dialect: Dialect,
    old: &TableName,
    outbox: &TableName,
) -> Result<(), Error> {
    if trigger.is_disabled {
        let name = old.bare(dialect, "_outbox_bridge");
        return Err(Error::Schema(format!(
            "the trigger {name} on {old} is disabled, so new rows are not forwarded; run ALTER \
             TABLE {} ENABLE ALWAYS TRIGGER \"{name}\", and send those that it missed",
            old.table(dialect, "")
        )));
    }
    if !forwards_to(&trigger.body, &outbox.table(dialect, "")) {
        return Err(Error::Schema(format!(
            "{old} is bridged to another outbox; name that one with --table, or first run \
             `outbox adopt --remove`"
        )));
    }
    Ok(())
}
