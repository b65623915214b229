//! The triggers on the old table: putting them there, finding them, and taking them away.

use outbox_core::limits::MAX_NAME_CHARS;

use super::columns::{Column, Columns, Kind};
use super::event::OldRow;
use super::zone::Zone;
use crate::Dialect;
use crate::database::names::TableName;
use crate::database::query::mysql_schema;

/// Writes each new row to the outbox. It runs after the insert, when the row has its id and is
/// known not to have been skipped as a conflict.
pub(super) const FORWARD: &str = "_outbox_bridge";
/// Sets `published_at` in each new row, so that the old relay leaves it alone.
pub(super) const MARK: &str = "_outbox_mark";
const IS_JSON: &str = "_outbox_is_json";
/// The ids of the events copied so far. Marking the rows themselves would hide them from an old
/// relay that is still running, which would then publish their successors first.
pub(super) const LEDGER: &str = "_outbox_adopted";
/// On SQLite, the table with the highest row number used, and the trigger that keeps the ledger
/// true when a number is used again.
pub(super) const HIGHEST: &str = "_outbox_highest";
pub(super) const REUSE: &str = "_outbox_reuse";

/// A query for the body of the trigger with `suffix`, and on Postgres for whether it is disabled.
/// It has no row if there is no such trigger.
pub(super) fn trigger(old: &TableName, dialect: Dialect, suffix: &str) -> String {
    let name = old.bare(dialect, suffix);
    match dialect {
        Dialect::Postgres => format!(
            "SELECT prosrc, (tgenabled IN ('D', 'R'))::int \
             FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid \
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
    statements.extend(drop_ledger(old, dialect));
    if dialect == Dialect::Sqlite {
        statements.push(format!("DROP TABLE IF EXISTS {}", table(HIGHEST)));
    }
    statements
}

pub(super) fn drop_ledger(old: &TableName, dialect: Dialect) -> Vec<String> {
    let trigger = format!("DROP TRIGGER IF EXISTS {}", old.table(dialect, REUSE));
    let table = format!("DROP TABLE IF EXISTS {}", old.table(dialect, LEDGER));
    if dialect == Dialect::Sqlite { vec![trigger, table] } else { vec![table] }
}

/// The SQL between one old table and one outbox.
#[derive(Debug)]
pub(super) struct Bridge {
    pub dialect: Dialect,
    pub old: TableName,
    /// The outbox's pending table, quoted, and with its schema where there are schemas.
    pub outbox: String,
    pub columns: Columns,
    pub zone: Zone,
    /// What goes before each event id.
    pub qualifier: Option<String>,
}

impl Bridge {
    pub fn table(&self, suffix: &str) -> String {
        self.old.table(self.dialect, suffix)
    }

    pub fn row(&self, prefix: &'static str) -> OldRow<'_> {
        OldRow {
            dialect: self.dialect,
            columns: &self.columns,
            prefix,
            is_json: self.dialect.pick(
                self.table(IS_JSON),
                "JSON_VALID".into(),
                "json_valid".into(),
            ),
            highest: self.table(HIGHEST),
            qualifier: self.qualifier.as_deref(),
            zone: &self.zone,
        }
    }

    /// Postgres before 16 cannot ask whether a text is JSON.
    pub fn helper(&self) -> Option<String> {
        (self.dialect == Dialect::Postgres && self.columns.payload.kind == Kind::Text).then(|| {
            format!(
                "CREATE OR REPLACE FUNCTION {}(text) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS $$\n\
                 BEGIN PERFORM $1::json; RETURN true; EXCEPTION WHEN data_exception THEN RETURN false; END $$",
                self.table(IS_JSON)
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
        let (function, body) = (self.table(FORWARD), self.forwarding());
        if self.dialect != Dialect::Postgres {
            return [self.note_all_used(), vec![self.create(FORWARD, "AFTER", &body)]].concat();
        }
        let name = self.old.bare(self.dialect, FORWARD);
        vec![
            format!(
                "CREATE OR REPLACE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql\n\
                 SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$\n{body} $$"
            ),
            // Anyone could otherwise hang it on a table of their own, and forge events.
            format!("REVOKE ALL ON FUNCTION {function}() FROM PUBLIC"),
            self.create(
                FORWARD,
                "AFTER",
                &format!("{}EXECUTE FUNCTION {function}()", self.when_due()),
            ),
            format!("ALTER TABLE {} ENABLE ALWAYS TRIGGER \"{name}\"", self.table("")),
        ]
    }

    /// Whether the new row came unpublished. The mark has filled in `published_at` by now, except
    /// on SQLite, so it notes in a variable when the writer had.
    fn came_unpublished(&self) -> Option<String> {
        let (value, old) = (self.row("NEW.").value(self.columns.published_at.as_ref()?), &self.old);
        Some(match self.dialect {
            Dialect::Postgres => format!(
                "{value} IS NULL OR current_setting('outbox.came_published', true) IS DISTINCT FROM '{old}'"
            ),
            Dialect::MySql => {
                format!("{value} IS NULL OR NOT (@outbox_came_published <=> '{old}')")
            }
            Dialect::Sqlite => format!("{value} IS NULL"),
        })
    }

    fn when_due(&self) -> String {
        self.came_unpublished().map_or(String::new(), |condition| format!("WHEN ({condition}) "))
    }

    /// The body of the trigger [`FORWARD`].
    pub fn forwarding(&self) -> String {
        let row = self.row("NEW.");
        let (names, values) = row.event();
        let insert = format!("INSERT INTO {} ({names}) VALUES (\n    {values})", self.outbox);
        match self.dialect {
            Dialect::Postgres => {
                format!("BEGIN\n{}\n{insert}; RETURN NULL; END", self.as_replica())
            }
            Dialect::MySql => match self.came_unpublished() {
                Some(condition) => format!(
                    "INSERT INTO {} ({names}) SELECT\n    {values}\nFROM DUAL WHERE {condition}",
                    self.outbox
                ),
                None => insert,
            },
            Dialect::Sqlite => {
                // Under a writer's `INSERT OR IGNORE`, the outbox's own checks would drop the event.
                let check = |name: &str, value: String| {
                    format!(
                        "SELECT RAISE(ABORT, '{name} is longer than {MAX_NAME_CHARS} characters') \
                         WHERE length({value}) > {MAX_NAME_CHARS}"
                    )
                };
                let mut body =
                    Vec::from_iter(self.columns.names().map(|it| check(&it.name, row.value(it))));
                body.push(check("the event id", row.event_id()));
                body.push(format!(
                    "SELECT RAISE(ABORT, 'the event id is null') WHERE {} IS NULL",
                    row.old_id()
                ));
                let condition = self.came_unpublished().unwrap_or("1 = 1".into());
                body.push(format!(
                    "INSERT INTO {} ({names}) SELECT\n    {values}\nWHERE {condition}",
                    self.outbox
                ));
                if self.columns.reuses_ids {
                    body.push(self.note_used(&row.value(&self.columns.id)));
                }
                format!("BEGIN\n{}; END", body.join(";\n"))
            }
        }
    }

    /// With `session_replication_role = replica` the mark does not fire. A writer sets that to skip
    /// foreign keys, and its row is an event like any other. But a row that a subscription brings,
    /// with no query, or that a restore brings marked already, was forwarded where it came from.
    fn as_replica(&self) -> String {
        let (mut is_forwarded, mut mark) = ("current_query() IS NULL".to_owned(), String::new());
        if let Some(column) = &self.columns.published_at {
            is_forwarded += &format!(" OR {} IS NOT NULL", self.row("NEW.").value(column));
            mark = format!("    {};\n", self.mark_new_row(column));
        }
        format!(
            "IF current_setting('session_replication_role') = 'replica' THEN\n    \
             IF {is_forwarded} THEN RETURN NULL; END IF;\n{mark}END IF;"
        )
    }

    pub fn mark(&self) -> Vec<String> {
        let Some(column) = &self.columns.published_at else { return Vec::new() };
        let new = self.row("NEW.");
        let assign = format!("{0} = coalesce({0}, {1})", new.value(column), self.now(column));
        let note =
            format!("CASE WHEN {} IS NULL THEN '' ELSE '{}' END", new.value(column), self.old);
        let function = self.table(MARK);
        match self.dialect {
            Dialect::Postgres => vec![
                format!(
                    "CREATE OR REPLACE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql AS $$\n\
                     BEGIN PERFORM set_config('outbox.came_published', {note}, true); \
                     {assign}; RETURN NEW; END $$"
                ),
                self.create(MARK, "BEFORE", &format!("EXECUTE FUNCTION {function}()")),
            ],
            Dialect::MySql => vec![self.create(
                MARK,
                "BEFORE",
                &format!("SET @outbox_came_published = {note}, {assign}"),
            )],
            Dialect::Sqlite => {
                vec![self.create(
                    MARK,
                    "AFTER",
                    &format!("BEGIN {}; END", self.mark_new_row(column)),
                )]
            }
        }
    }

    fn mark_new_row(&self, column: &Column) -> String {
        let [id, new_id] = ["", "NEW."].map(|prefix| self.row(prefix).value(&self.columns.id));
        self.set_published(column, &format!("{id} = {new_id}"))
    }

    pub fn set_published(&self, column: &Column, which: &str) -> String {
        let (old, name) = (self.table(""), self.row("").value(column));
        format!("UPDATE {old} SET {name} = {} WHERE {name} IS NULL AND {which}", self.now(column))
    }

    fn now(&self, column: &Column) -> String {
        if column.kind == Kind::Integer {
            "unixepoch()".into()
        } else if column.has_zone(self.dialect) {
            "CURRENT_TIMESTAMP".into()
        } else {
            self.zone.now(self.dialect)
        }
    }

    fn create(&self, suffix: &str, when: &str, action: &str) -> String {
        let name = match self.dialect {
            Dialect::Postgres => format!("\"{}\"", self.old.bare(self.dialect, suffix)),
            Dialect::MySql | Dialect::Sqlite => self.table(suffix),
        };
        format!("CREATE TRIGGER {name} {when} INSERT ON {} FOR EACH ROW {action}", self.table(""))
    }
}
