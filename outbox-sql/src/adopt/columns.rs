//! Which of the old table's columns holds what.

use super::{Adopt, OldOutbox};
use crate::database::names::TableName;
use crate::database::query::{mysql_schema, text};
use crate::driver::Row;
use crate::{Dialect, Error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Integer,
    Text,
    Json,
    /// MySQL's usual way to keep a UUID.
    SixteenBytes,
    Bytes,
    Time,
    Other,
}

#[derive(Clone, Debug)]
pub(super) struct Column {
    pub name: String,
    pub kind: Kind,
    declared: String,
    /// The database numbers it.
    pub counts_up: bool,
    nullable: bool,
}

/// The old table's columns, by their role.
#[derive(Debug)]
pub(super) struct Columns {
    pub id: Column,
    pub event_id: Option<Column>,
    pub aggregate_type: Option<Column>,
    pub aggregate_id: Column,
    pub event_type: Option<Column>,
    pub payload: Column,
    pub correlation_id: Option<Column>,
    pub causation_id: Option<Column>,
    pub headers: Option<Column>,
    pub created_at: Option<Column>,
    pub published_at: Option<Column>,
    pub order: Option<Column>,
    /// The operator named the order column, so it is believed.
    order_is_chosen: bool,
    /// An event id may be a SQLite row number, which is handed out again once its row is deleted.
    pub reuses_ids: bool,
    pub unused: Vec<String>,
}

const NAME: &[Kind] = &[Kind::Text, Kind::Integer, Kind::SixteenBytes];
const BODY: &[Kind] = &[Kind::Json, Kind::Text, Kind::Bytes];
const ROLES: &str = "id, event_id, aggregate_type, aggregate_id, event_type, payload, \
    correlation_id, causation_id, headers, created_at, published_at, order";

/// Each column's name, its type, whether the database numbers it, and whether it may be null.
pub(super) fn catalogue(old: &TableName, dialect: Dialect) -> String {
    let name = old.bare(dialect, "");
    match dialect {
        Dialect::Postgres => format!(
            "SELECT a.attname::text, CASE WHEN t.typcategory IN ('S', 'E') THEN 'text' \
             ELSE format_type(coalesce(nullif(t.typbasetype, 0), t.oid), NULL) END, \
             (pg_get_serial_sequence(c.oid::regclass::text, a.attname) IS NOT NULL)::int, \
             (NOT a.attnotnull)::int \
             FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid JOIN pg_type t ON t.oid = a.atttypid \
             WHERE c.oid = to_regclass('{}') AND c.relkind IN ('r', 'p') AND a.attnum > 0 \
             AND NOT a.attisdropped ORDER BY a.attnum",
            old.table(dialect, "")
        ),
        Dialect::MySql => format!(
            "SELECT column_name, column_type, extra LIKE '%auto_increment%', is_nullable = 'YES' \
             FROM information_schema.columns WHERE table_schema = {} AND table_name = '{name}' \
             ORDER BY ordinal_position",
            mysql_schema(old)
        ),
        // A primary key that needs no index is another name for the `rowid`.
        Dialect::Sqlite => format!(
            "SELECT name, type, \
             pk = 1 AND NOT EXISTS (SELECT 1 FROM pragma_index_list('{name}') WHERE origin = 'pk'), \
             NOT \"notnull\" FROM pragma_table_xinfo('{name}') UNION ALL \
             SELECT 'rowid', 'integer', 1, 0 FROM pragma_table_list('{name}') WHERE type = 'table' AND NOT wr"
        ),
    }
}

/// Whether the rows of [`catalogue`] have an integer column of this name.
pub(super) fn holds_integers(rows: &[Row], name: &str) -> bool {
    rows.iter().map(Column::read).any(|column| column.name == name && column.kind == Kind::Integer)
}

impl Column {
    fn read(row: &Row) -> Self {
        let declared = text(row, 1).to_ascii_lowercase();
        let kind = match declared.split(['(', ' ']).next().unwrap_or_default() {
            _ if declared.ends_with("[]") => Kind::Other,
            _ if declared.ends_with("binary(16)") => Kind::SixteenBytes,
            "smallint" | "mediumint" | "int" | "integer" | "bigint" | "numeric" | "decimal" => {
                Kind::Integer
            }
            "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" | "enum"
            | "uuid" => Kind::Text,
            "json" | "jsonb" => Kind::Json,
            "bytea" | "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => {
                Kind::Bytes
            }
            "timestamp" | "datetime" => Kind::Time,
            _ => Kind::Other,
        };
        let [counts_up, nullable] = [2, 3].map(|column| row.int(column) == Some(1));
        Self { name: text(row, 0), kind, declared, counts_up, nullable }
    }

    /// Whether its times are instants: Postgres's `timestamptz`, or MySQL's `TIMESTAMP`.
    pub fn has_zone(&self, dialect: Dialect) -> bool {
        match dialect {
            Dialect::Postgres => self.declared.ends_with("with time zone"),
            Dialect::MySql => self.declared.starts_with("timestamp"),
            Dialect::Sqlite => false,
        }
    }

    /// Only such names go into SQL.
    fn has_plain_name(&self) -> bool {
        self.name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-' | ' '))
    }
}

struct Finder<'a> {
    old: &'a TableName,
    dialect: Dialect,
    chosen: &'a [(String, String)],
    all: Vec<Column>,
    unused: Vec<String>,
}

impl Finder<'_> {
    /// `aggregate_id`, `aggregateid` and `"aggregateId"` are all in use.
    fn named(&self, name: &str) -> Option<&Column> {
        let folded = |name: &str| name.replace('_', "").to_lowercase();
        let usable = || self.all.iter().filter(|column| column.has_plain_name());
        let exact = usable().find(|column| column.name == name);
        exact.or_else(|| usable().find(|column| folded(&column.name) == folded(name)))
    }

    fn optional(
        &mut self,
        role: &str,
        usual: &[&str],
        kinds: &[Kind],
    ) -> Result<Option<Column>, Error> {
        let old = self.old;
        let found = match self.chosen.iter().rfind(|(chosen, _)| chosen == role) {
            Some((_, name)) if name.is_empty() => None,
            Some((_, name)) => Some(self.named(name).ok_or_else(|| {
                Error::Schema(format!("{old} has no column {name:?}; check --column {role}=…"))
            })?),
            None => usual.iter().find_map(|name| self.named(name)),
        };
        let Some(column) = found.cloned() else { return Ok(None) };
        // A SQLite column holds any type, whatever it declares.
        if self.dialect != Dialect::Sqlite && !kinds.contains(&column.kind) {
            return Err(Error::Schema(format!(
                "the column {:?} of {old} has the type {:?}, which cannot be read as {role}; \
                 name another with --column {role}=COLUMN, or none with --column {role}=",
                column.name, column.declared
            )));
        }
        self.unused.retain(|name| *name != column.name);
        Ok(Some(column))
    }

    fn required(&mut self, role: &str, usual: &[&str], kinds: &[Kind]) -> Result<Column, Error> {
        self.optional(role, usual, kinds)?.ok_or_else(|| {
            Error::Schema(format!(
                "{} has no column {}; name the one that holds it with --column {role}=COLUMN",
                self.old, usual[0]
            ))
        })
    }
}

impl Columns {
    /// Gives roles to the rows of [`catalogue`].
    pub fn find(
        rows: &[Row],
        old: &TableName,
        dialect: Dialect,
        adopt: &Adopt,
    ) -> Result<Self, Error> {
        let chosen = &adopt.columns;
        if let Some((role, _)) = chosen.iter().find(|(r, _)| !ROLES.split(", ").any(|k| k == r)) {
            return Err(Error::InvalidSetting(format!(
                "{role:?} is not a role that a column can have; use one of {ROLES}"
            )));
        }
        let all: Vec<Column> = rows.iter().map(Column::read).collect();
        let unused = all.iter().filter(|c| !c.counts_up).map(|c| c.name.clone()).collect();
        let mut table = Finder { old, dialect, chosen, all, unused };
        // Debezium's router reads none of the textbook's further columns.
        let textbook = |name| if adopt.from == OldOutbox::Textbook { vec![name] } else { vec![] };

        let id = table.required("id", &["id", "event_id"], NAME)?;
        let created_at = match adopt.from {
            OldOutbox::Textbook => Some("created_at"),
            OldOutbox::Debezium => ["created_at", "timestamp"]
                .into_iter()
                .find(|name| table.named(name).is_some_and(|column| column.kind == Kind::Time)),
        };
        let created_at = table.optional("created_at", created_at.as_slice(), &[Kind::Time])?;
        let counter = table.all.iter().find(|column| column.counts_up && column.has_plain_name());
        let order = counter.or(Some(&id).filter(|id| id.kind == Kind::Integer));
        let order = order.or(created_at.as_ref()).map(|column| column.name.clone());
        let event_id = table.optional("event_id", &textbook("event_id"), NAME)?;
        let sends_id = event_id.as_ref().is_none_or(|it| it.nullable || it.name == id.name);
        let published_at =
            table.optional("published_at", &textbook("published_at"), &[Kind::Time])?;
        if let Some(column) = published_at.as_ref().filter(|column| !column.nullable) {
            return Err(Error::Schema(format!(
                "the column {:?} of {old} cannot be null, so every row would count as published; \
                 name another with --column published_at=COLUMN, or none with --column published_at=",
                column.name
            )));
        }
        Ok(Self {
            reuses_ids: dialect == Dialect::Sqlite && id.counts_up && sends_id,
            order_is_chosen: chosen.iter().any(|(role, _)| role == "order"),
            event_id: event_id.filter(|column| column.name != id.name),
            aggregate_type: table.optional("aggregate_type", &["aggregate_type"], NAME)?,
            aggregate_id: table.required("aggregate_id", &["aggregate_id"], NAME)?,
            event_type: table.optional("event_type", &["event_type", "type"], NAME)?,
            payload: table.required("payload", &["payload"], BODY)?,
            correlation_id: table.optional("correlation_id", &textbook("correlation_id"), NAME)?,
            causation_id: table.optional("causation_id", &textbook("causation_id"), NAME)?,
            headers: table.optional("headers", &textbook("headers"), &[Kind::Json, Kind::Text])?,
            published_at,
            order: table.optional(
                "order",
                order.as_deref().as_slice(),
                &[Kind::Integer, Kind::Time, Kind::Text, Kind::SixteenBytes],
            )?,
            id,
            created_at,
            unused: table.unused,
        })
    }

    pub fn event_id_or_id(&self) -> &Column {
        self.event_id.as_ref().unwrap_or(&self.id)
    }

    pub fn has_numbered_ids(&self) -> bool {
        self.event_id_or_id().kind == Kind::Integer
    }

    /// The order column that we picked, and the time that must bear it out.
    pub fn rival_orders(&self) -> Option<(&Column, &Column)> {
        let both = self.order.as_ref().zip(self.created_at.as_ref());
        both.filter(|(order, time)| !self.order_is_chosen && order.name != time.name)
    }

    /// The columns whose times do not say what zone they are in.
    pub fn without_zone(&self, dialect: Dialect) -> impl Iterator<Item = &Column> {
        let times = [&self.created_at, &self.published_at].into_iter().flatten();
        times.filter(move |column| !column.has_zone(dialect))
    }

    /// The columns whose values the outbox limits in length.
    pub fn names(&self) -> impl Iterator<Item = &Column> {
        let optional =
            [&self.aggregate_type, &self.event_type, &self.correlation_id, &self.causation_id];
        let required = [self.event_id_or_id(), &self.aggregate_id];
        required.into_iter().chain(optional.into_iter().flatten())
    }
}
