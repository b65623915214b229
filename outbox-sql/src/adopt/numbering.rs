//! Keeping event ids distinct where they are the old table's row numbers. A consumer takes a second
//! event with the same id for a duplicate, and drops it.

use super::bridge::{Bridge, FORWARD, HIGHEST, LEDGER, REUSE, trigger};
use super::columns::{catalogue, holds_integers};
use super::patience::read;
use super::{Adoption, ExistingRows};
use crate::database::names::{TableName, Tables};
use crate::database::query::text;
use crate::driver::DbErrorKind;
use crate::{Dialect, Error};

/// SQLite numbers a row after the highest that is left, so a table that is emptied starts over. A
/// table of one row remembers the highest number used, and one that is not above it gets a suffix.
impl Bridge {
    /// Until the bridge stands, a new row with a copied number must not pass for copied.
    pub fn watch_numbers(&self) -> Vec<String> {
        if !self.columns.reuses_ids {
            return Vec::new();
        }
        let (highest, ledger) = (self.table(HIGHEST), self.table(LEDGER));
        let new = self.row("NEW.");
        let is_copied = format!("adopted_id = {}", new.old_id());
        vec![
            format!("CREATE TABLE IF NOT EXISTS {highest} AS SELECT NULL AS highest_id"),
            format!(
                "CREATE TRIGGER IF NOT EXISTS {} AFTER INSERT ON {} FOR EACH ROW\n\
                 WHEN EXISTS (SELECT 1 FROM {ledger} WHERE {is_copied})\n\
                 BEGIN {}; DELETE FROM {ledger} WHERE {is_copied}; END",
                self.table(REUSE),
                self.table(""),
                self.note_used(&new.value(&self.columns.id))
            ),
        ]
    }

    /// Notes the numbers of the rows in the table, and of the copied ones that have left it.
    pub fn note_all_used(&self) -> Vec<String> {
        if !self.columns.reuses_ids {
            return Vec::new();
        }
        let id = self.row("").value(&self.columns.id);
        let present = format!("SELECT max({id}) FROM {}", self.table(""));
        let copied = format!(
            "SELECT max(CAST(adopted_id AS INTEGER)) FROM {} WHERE adopted_id NOT GLOB '*[^0-9]*'",
            self.table(LEDGER)
        );
        [present, copied].map(|highest| self.note_used(&format!("({highest})"))).into()
    }

    fn has_plain_numbers(&self) -> bool {
        self.qualifier.is_none() && self.columns.has_numbered_ids()
    }

    /// The ledger's comment, by which an adoption of another table finds this one.
    pub fn ledger_comment(&self) -> String {
        let ids = if self.has_plain_numbers() { "Row numbers" } else { "Event ids" };
        format!("{ids} copied to {}", self.outbox)
    }

    fn other_ledgers(&self) -> String {
        let (note, ours) = (self.ledger_comment(), self.old.bare(self.dialect, LEDGER));
        match self.dialect {
            Dialect::Postgres => format!(
                "SELECT objoid::regclass::text FROM pg_description WHERE classoid = 'pg_class'::regclass \
                 AND description = '{note}' AND objoid IS DISTINCT FROM to_regclass('{}')",
                self.table(LEDGER)
            ),
            Dialect::MySql => format!(
                "SELECT CONCAT(table_schema, '.', table_name) FROM information_schema.tables \
                 WHERE table_name LIKE '%{LEDGER}' AND table_comment = '{note}' \
                 AND NOT (table_schema = {} AND table_name = '{ours}')",
                self.old.mysql_schema()
            ),
            Dialect::Sqlite => format!(
                "SELECT name FROM sqlite_master WHERE instr(lower(sql), lower('{note}')) > 0 \
                 AND name <> '{ours}' COLLATE NOCASE"
            ),
        }
    }

    pub fn note_used(&self, number: &str) -> String {
        format!(
            "UPDATE {} SET highest_id = {number} WHERE highest_id IS NULL OR highest_id < {number}",
            self.table(HIGHEST)
        )
    }
}

/// Every bridge's table, with its schema, and the body of its trigger.
fn bridges(dialect: Dialect) -> String {
    match dialect {
        Dialect::Postgres => format!(
            "SELECT nspname::text, relname::text, prosrc FROM pg_trigger \
             JOIN pg_proc p ON p.oid = tgfoid JOIN pg_class c ON c.oid = tgrelid \
             JOIN pg_namespace n ON n.oid = relnamespace \
             WHERE tgname LIKE '%{FORWARD}' AND tgparentid = 0"
        ),
        Dialect::MySql => format!(
            "SELECT event_object_schema, event_object_table, action_statement \
             FROM information_schema.triggers WHERE trigger_name LIKE '%{FORWARD}'"
        ),
        Dialect::Sqlite => format!(
            "SELECT NULL, tbl_name, sql FROM sqlite_master \
             WHERE type = 'trigger' AND name LIKE '%{FORWARD}'"
        ),
    }
}

/// The column that a trigger takes its event ids from, unless it qualifies them.
fn unqualified_id_column(body: &str) -> Option<&str> {
    let (before, after) = body.split_once("(event_id, ")?.1.split_once("NEW.")?;
    after.split(['"', '`']).nth(1).filter(|_| !before.contains(":'"))
}

impl Adoption {
    fn sends_plain_numbers(&self) -> bool {
        !self.bridged && self.bridge.has_plain_numbers()
    }

    fn clash(&self, with: &str) -> String {
        format!(
            "the event ids of {} are numbers, {with}, so consumers would drop different events as \
             duplicates; pass --qualify-ids to put the table's name before each, or name a column \
             of unique ids with --column event_id=COLUMN",
            self.bridge.old
        )
    }

    /// Refuses if another table's row numbers are being copied to this outbox. `session` must have
    /// its turn, so that of two adoptions that start together, the second finds the first.
    pub(super) async fn check_other_adoptions(
        &self,
        session: &mut crate::database::session::Session,
    ) -> Result<(), Error> {
        if !self.sends_plain_numbers() {
            return Ok(());
        }
        let ledgers = session.query(self.bridge.other_ledgers(), vec![]).await?;
        let Some(ledger) = ledgers.first() else { return Ok(()) };
        let with = format!("as are those of the unfinished adoption that made {}", text(ledger, 0));
        Err(Error::Schema(self.clash(&with)))
    }

    /// Refuses if another table's row numbers are being forwarded to this outbox.
    pub(super) async fn check_other_bridges(&self) -> Result<(), Error> {
        if !self.sends_plain_numbers() {
            return Ok(());
        }
        let Bridge { dialect, old, outbox, .. } = &self.bridge;
        for row in self.database.rows(bridges(*dialect)).await? {
            let (other, body) =
                (TableName { schema: row.text(0), name: text(&row, 1) }, text(&row, 2));
            let is_ours = other.table(*dialect, "").eq_ignore_ascii_case(&old.table(*dialect, ""));
            let is_rival = !is_ours && body.contains(&format!("INTO {outbox} "));
            let Some(column) = unqualified_id_column(&body).filter(|_| is_rival) else { continue };
            // A name that is not safe in SQL cannot be looked up, so assume the worst.
            if TableName::parse(&other.to_string()).is_err()
                || holds_integers(&self.database.rows(catalogue(&other, *dialect)).await?, column)
            {
                let with = format!("as are those of {other}, which is bridged to this outbox too");
                return Err(Error::Schema(self.clash(&with)));
            }
        }
        Ok(())
    }

    /// Refuses if the outbox has an event with a number that this table has yet to send, as from a
    /// bridge that was removed.
    pub(super) async fn check_numbers_unused(&self) -> Result<(), Error> {
        if !self.sends_plain_numbers() {
            return Ok(());
        }
        let Bridge { dialect, old, .. } = &self.bridge;
        let used = match read(&*self.database.pool, self.used_number()).await {
            // The script may be printed before the outbox is made.
            Err(Error::Database(cause)) if cause.kind() == DbErrorKind::MissingTable => Vec::new(),
            used => used?,
        };
        let Some(used) = used.first() else { return Ok(()) };
        // Asked last, and in this order, because another run may be making those very copies.
        for begun in [old.exists(*dialect, LEDGER), trigger(old, *dialect, FORWARD)] {
            if !self.database.rows(begun).await?.is_empty() {
                return Ok(());
            }
        }
        let clash = self.clash(&format!("and this outbox already has an event {}", text(used, 0)));
        Err(Error::Schema(format!("{clash}; if it has this table's rows, pass --existing skip")))
    }

    fn used_number(&self) -> String {
        let Tables { dialect, pending, held, scheduled, history, .. } = &*self.database.tables;
        let id = self.bridge.row("").value(self.bridge.columns.event_id_or_id());
        let is_sent = match self.existing {
            ExistingRows::Skip => "1 = 0".into(),
            ExistingRows::Copy | ExistingRows::GuessOrder => self.bridge.is_unpublished(),
        };
        let first = format!(
            "coalesce((SELECT min({id}) FROM {0} WHERE {is_sent}), (SELECT max({id}) + 1 FROM {0}), 1)",
            self.bridge.table("")
        );
        let number = dialect.pick(
            "CASE WHEN event_id ~ '^[0-9]+$' THEN event_id::numeric END",
            "CASE WHEN event_id REGEXP '^[0-9]+$' THEN CAST(event_id AS DECIMAL(65)) END",
            "CASE WHEN event_id NOT GLOB '*[^0-9]*' THEN CAST(event_id AS INTEGER) END",
        );
        let tables = [pending, held, scheduled, history]
            .map(|table| format!("SELECT event_id FROM {table} WHERE {number} >= {first}"));
        format!("{} LIMIT 1", tables.join(" UNION ALL "))
    }
}
