//! Refusing a table whose row numbers would repeat the ids of other events. A consumer takes a second
//! event with the same id for a duplicate, and drops it.

use super::bridge::{forwards_to, unqualified_id_column};
use super::catalogue::{Catalogue, Kind};
use super::mapping::Mapping;
use super::request::ExistingRows;
use super::transaction::{Transaction, read};
use crate::Error;
use crate::database::Database;
use crate::database::names::TableName;
use crate::database::rows::{Rows, row};
use crate::driver::DbErrorKind;

row! {
    struct BridgedTable {
        table_schema: Option<String>,
        table_name: String,
        /// Of its forward trigger.
        body: String,
    }
}

/// The checks for a table that is about to send row numbers as event ids.
pub(super) struct NumberChecks<'a> {
    database: &'a Database,
    mapping: &'a Mapping,
}

impl<'a> NumberChecks<'a> {
    /// `None` if the table has other ids, or is bridged already.
    pub fn if_needed(
        database: &'a Database,
        mapping: &'a Mapping,
        is_bridged: bool,
    ) -> Option<Self> {
        (mapping.sends_row_numbers() && !is_bridged).then_some(Self { database, mapping })
    }

    /// Fails if another table's row numbers are being forwarded to this outbox.
    pub async fn check_other_bridges(&self) -> Result<(), Error> {
        let Mapping { dialect, old, outbox, .. } = self.mapping;
        let bridges = self.database.rows(self.mapping.for_table().render("list_bridges")).await?;
        for BridgedTable { table_schema, table_name, body } in bridges.all()? {
            let other = TableName { schema: table_schema, name: table_name };
            let is_ours = other.table(*dialect, "").eq_ignore_ascii_case(&old.table(*dialect, ""));
            if is_ours || !forwards_to(&body, outbox) {
                continue;
            }
            if let Some(column) = unqualified_id_column(&body)
                && self.may_hold_integers(&other, column).await?
            {
                let clash = format!("as are those of {other}, which is bridged to this outbox too");
                return Err(Error::Schema(self.refusal(&clash)));
            }
        }
        Ok(())
    }

    async fn may_hold_integers(&self, table: &TableName, column: &str) -> Result<bool, Error> {
        // A name that is not safe in SQL cannot be looked up, so assume the worst.
        if TableName::parse(&table.to_string()).is_err() {
            return Ok(true);
        }
        let columns = Catalogue::of(self.database, table).columns().await?;
        Ok(columns.iter().any(|it| it.name == column && it.kind() == Kind::Integer))
    }

    /// Fails if another table's row numbers are being copied to this outbox. `transaction` must be
    /// exclusive, so that of two adoptions that start together, the second finds the first.
    pub async fn check_other_adoptions(
        &self,
        transaction: &mut Transaction<'_>,
    ) -> Result<(), Error> {
        let ledgers =
            transaction.query(self.mapping.for_table().render("find_other_ledger")).await?;
        let Some(ledger) = ledgers.optional::<String>()? else { return Ok(()) };
        let clash = format!("as are those of the unfinished adoption that made {ledger}");
        Err(Error::Schema(self.refusal(&clash)))
    }

    /// Fails if the outbox has an event with a number that this table has yet to send, as it may
    /// after another table's bridge was removed.
    pub async fn check_numbers_unused(&self, existing: ExistingRows) -> Result<(), Error> {
        let copies_rows = if existing == ExistingRows::Skip { "1 = 0" } else { "1 = 1" };
        let statements = self.mapping.for_table().with("copies_rows", copies_rows);
        let used = match read(&*self.database.pool, &statements, "find_used_number").await {
            // The script may be printed before the outbox is made.
            Err(Error::Database(cause)) if cause.kind() == DbErrorKind::MissingTable => None,
            rows => rows?.optional::<String>()?,
        };
        let Some(event_id) = used else { return Ok(()) };
        // Another run may be copying this very table. It creates the bridge before it drops the
        // ledger, so asking in this order cannot miss both.
        let catalogue = Catalogue::of(self.database, &self.mapping.old);
        if catalogue.has_ledger().await? || catalogue.forward_trigger().await?.is_some() {
            return Ok(());
        }
        let refusal = self.refusal(&format!("and this outbox already has an event {event_id}"));
        Err(Error::Schema(format!("{refusal}; if it has this table's rows, pass --existing skip")))
    }

    fn refusal(&self, clash: &str) -> String {
        format!(
            "the event ids of {} are numbers, {clash}, so consumers would drop different events as \
             duplicates; pass --qualify-ids to put the table's name before each, or name a column \
             of unique ids with --column event_id=COLUMN",
            self.mapping.old
        )
    }
}
