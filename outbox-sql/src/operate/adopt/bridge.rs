//! The triggers on the old table: putting them there, finding them, and taking them away.

use outbox_core::limits::MAX_NAME_CHARS;

use super::backlog::LEDGER;
use super::columns::{Column, Columns, Kind};
use super::event::OldRow;
use crate::Dialect;
use crate::operate::query::mysql_schema;
use crate::tables::TableName;

/// Writes each new row to the outbox. It runs after the insert, when the row has its id and is
/// known not to have been skipped as a conflict.
pub(super) const FORWARD: &str = "_outbox_bridge";
/// Sets `published_at` in each new row, so that the old relay leaves it alone.
pub(super) const MARK: &str = "_outbox_mark";
const IS_JSON: &str = "_outbox_is_json";

/// A query for the body of the trigger with `suffix`. It has no row if there is no such trigger.
pub(super) fn trigger(old: &TableName, dialect: Dialect, suffix: &str) -> String {
    let name = old.bare(dialect, suffix);
    match dialect {
        Dialect::Postgres => format!(
            "SELECT prosrc FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid \
             WHERE tgrelid = to_regclass('{}') AND tgname = '{name}'",
            old.table(dialect, "")
        ),
        Dialect::MySql => format!(
            "SELECT action_statement FROM information_schema.triggers WHERE event_object_schema = {} \
             AND event_object_table = '{}' AND trigger_name = '{name}'",
            mysql_schema(old),
            old.name
        ),
        Dialect::Sqlite => format!(
            "SELECT sql FROM sqlite_master WHERE type = 'trigger' AND name = '{name}' COLLATE NOCASE"
        ),
    }
}

/// MySQL commits each of these alone. The mark goes first, or a crash in between would leave rows
/// marked as published that nothing forwards.
pub(super) fn removal(old: &TableName, dialect: Dialect) -> Vec<String> {
    let table = |suffix| old.table(dialect, suffix);
    let mut statements = Vec::new();
    if dialect == Dialect::Postgres {
        statements.extend([MARK, FORWARD].map(|suffix| {
            format!("DROP TRIGGER IF EXISTS \"{}\" ON {}", old.bare(dialect, suffix), table(""))
        }));
        let functions = [MARK, FORWARD, IS_JSON].map(table).join(", ");
        statements.push(format!("DROP FUNCTION IF EXISTS {functions}"));
    } else {
        statements
            .extend([MARK, FORWARD].map(|name| format!("DROP TRIGGER IF EXISTS {}", table(name))));
    }
    statements.push(format!("DROP TABLE IF EXISTS {}", table(LEDGER)));
    statements
}

/// The SQL between one old table and one outbox.
#[derive(Debug)]
pub(super) struct Bridge {
    pub dialect: Dialect,
    pub old: TableName,
    /// The outbox's pending table, quoted, and with its schema where there are schemas.
    pub outbox: String,
    pub columns: Columns,
    is_json: String,
}

impl Bridge {
    pub fn new(dialect: Dialect, old: TableName, outbox: String, columns: Columns) -> Self {
        let is_json =
            dialect.pick(old.table(dialect, IS_JSON), "JSON_VALID".into(), "json_valid".into());
        Self { dialect, old, outbox, columns, is_json }
    }

    pub fn table(&self, suffix: &str) -> String {
        self.old.table(self.dialect, suffix)
    }

    pub fn row(&self, prefix: &'static str) -> OldRow<'_> {
        OldRow { dialect: self.dialect, columns: &self.columns, prefix, is_json: &self.is_json }
    }

    /// Postgres before 16 cannot ask whether a text is JSON.
    pub fn helper(&self) -> Option<String> {
        (self.dialect == Dialect::Postgres && self.columns.payload.kind == Kind::Text).then(|| {
            format!(
                "CREATE OR REPLACE FUNCTION {}(text) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS $$\n\
                 BEGIN PERFORM $1::json; RETURN true; EXCEPTION WHEN data_exception THEN RETURN false; END $$",
                self.is_json
            )
        })
    }

    /// Waits for the transactions that have written to the old table, and keeps new ones out.
    /// SQLite's write transaction has done that already.
    pub fn lock(&self) -> Vec<String> {
        let (old, ledger) = (self.table(""), self.table(LEDGER));
        match self.dialect {
            Dialect::Postgres => vec![format!("LOCK TABLE {old} IN SHARE ROW EXCLUSIVE MODE")],
            Dialect::MySql => vec![
                "SET autocommit = 0".into(),
                format!("LOCK TABLES {old} WRITE, {} WRITE, {ledger} WRITE", self.outbox),
            ],
            Dialect::Sqlite => Vec::new(),
        }
    }

    /// The trigger runs with its creator's rights, so writers need no new grant.
    pub fn forward(&self) -> Vec<String> {
        let row = self.row("NEW.");
        let (names, values) = row.event();
        let insert = format!("INSERT INTO {} ({names}) VALUES (\n    {values})", self.outbox);
        let function = self.table(FORWARD);
        match self.dialect {
            Dialect::Postgres => vec![
                format!(
                    "CREATE OR REPLACE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql\n\
                     SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$\n\
                     BEGIN {insert}; RETURN NULL; END $$"
                ),
                // Anyone could otherwise hang it on a table of their own, and forge events.
                format!("REVOKE ALL ON FUNCTION {function}() FROM PUBLIC"),
                self.create(FORWARD, "AFTER", &format!("EXECUTE FUNCTION {function}()")),
            ],
            Dialect::MySql => vec![self.create(FORWARD, "AFTER", &insert)],
            Dialect::Sqlite => {
                // Under a writer's `INSERT OR IGNORE`, the outbox's own checks would drop the event.
                let checks = self.columns.names().map(|column| {
                    format!(
                        "SELECT RAISE(ABORT, '{} is longer than {MAX_NAME_CHARS} characters') \
                         WHERE length({}) > {MAX_NAME_CHARS};\n",
                        column.name,
                        row.value(column)
                    )
                });
                let checks: String = checks.collect();
                vec![self.create(FORWARD, "AFTER", &format!("BEGIN\n{checks}{insert}; END"))]
            }
        }
    }

    pub fn mark(&self) -> Vec<String> {
        let Some(column) = &self.columns.published_at else { return Vec::new() };
        let new = self.row("NEW.");
        let assign = format!("{0} = coalesce({0}, {1})", new.value(column), self.now(column));
        let function = self.table(MARK);
        match self.dialect {
            Dialect::Postgres => vec![
                format!(
                    "CREATE OR REPLACE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql AS $$\n\
                     BEGIN {assign}; RETURN NEW; END $$"
                ),
                self.create(MARK, "BEFORE", &format!("EXECUTE FUNCTION {function}()")),
            ],
            Dialect::MySql => vec![self.create(MARK, "BEFORE", &format!("SET {assign}"))],
            Dialect::Sqlite => {
                let id = &self.columns.id;
                let this = format!("{} = {}", self.row("").value(id), new.value(id));
                let update = self.set_published(column, &this);
                vec![self.create(MARK, "AFTER", &format!("BEGIN {update}; END"))]
            }
        }
    }

    pub fn set_published(&self, column: &Column, which: &str) -> String {
        let (old, name) = (self.table(""), self.row("").value(column));
        format!("UPDATE {old} SET {name} = {} WHERE {name} IS NULL AND {which}", self.now(column))
    }

    fn now(&self, column: &Column) -> &'static str {
        if column.kind == Kind::Integer { "unixepoch()" } else { "CURRENT_TIMESTAMP" }
    }

    fn create(&self, suffix: &str, when: &str, action: &str) -> String {
        let name = match self.dialect {
            Dialect::Postgres => format!("\"{}\"", self.old.bare(self.dialect, suffix)),
            Dialect::MySql | Dialect::Sqlite => self.table(suffix),
        };
        format!("CREATE TRIGGER {name} {when} INSERT ON {} FOR EACH ROW {action}", self.table(""))
    }
}
