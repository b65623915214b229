use std::fmt;

use crate::{Dialect, Error};

/// Leaves room for our suffixes within Postgres's 63 bytes.
const LONGEST_NAME: usize = 40;
const LONGEST_SCHEMA: usize = 63;

/// The name of a set of tables, `[SCHEMA.]NAME`, checked so that it is safe inside SQL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TableName {
    pub schema: Option<String>,
    pub name: String,
}

impl TableName {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let part = |part: &str, longest: usize| {
            let part = part.trim_matches(['"', '`']);
            let plain = part.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_' || b == b'-');
            if plain && (1..=longest).contains(&part.len()) {
                return Ok(part.to_owned());
            }
            Err(Error::InvalidSetting(format!(
                "{text:?} cannot name a table; use [SCHEMA.]NAME, of letters, digits, `_` and `-`, \
                 with at most {LONGEST_NAME} in NAME"
            )))
        };
        Ok(match text.trim().split_once('.') {
            Some((schema, name)) => Self {
                schema: Some(part(schema, LONGEST_SCHEMA)?),
                name: part(name, LONGEST_NAME)?,
            },
            None => Self { schema: None, name: part(text.trim(), LONGEST_NAME)? },
        })
    }

    /// The name with `suffix`, as the catalogue has it. SQLite has no schemas, so there the schema
    /// becomes a prefix.
    pub fn bare(&self, dialect: Dialect, suffix: &str) -> String {
        match (&self.schema, dialect) {
            (Some(schema), Dialect::Sqlite) => format!("{schema}_{}{suffix}", self.name),
            _ => format!("{}{suffix}", self.name),
        }
    }

    /// The name with `suffix`, quoted and qualified for a statement.
    pub fn table(&self, dialect: Dialect, suffix: &str) -> String {
        let quote = quote(dialect);
        let name = self.bare(dialect, suffix);
        match self.schema.as_ref().filter(|_| dialect != Dialect::Sqlite) {
            Some(schema) => format!("{quote}{schema}{quote}.{quote}{name}{quote}"),
            None => format!("{quote}{name}{quote}"),
        }
    }

    /// The tables' database, for a query of MySQL's catalogue.
    pub fn mysql_schema(&self) -> String {
        self.schema.as_ref().map_or("DATABASE()".into(), |schema| format!("'{schema}'"))
    }

    /// Fills in a migration's `{{table:SUFFIX}}`, and its `{{name:SUFFIX}}` for indexes.
    pub fn expand(&self, dialect: Dialect, template: &str) -> String {
        let quote = quote(dialect);
        let pieces = template.split("{{").map(|piece| match piece.split_once("}}") {
            Some((placeholder, rest)) => match placeholder.split_once(':') {
                Some(("table", suffix)) => self.table(dialect, suffix) + rest,
                Some((_, suffix)) => format!("{quote}{}{quote}{rest}", self.bare(dialect, suffix)),
                None => piece.to_owned(),
            },
            None => piece.to_owned(),
        });
        pieces.collect()
    }
}

fn quote(dialect: Dialect) -> char {
    if dialect == Dialect::MySql { '`' } else { '"' }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.schema {
            Some(schema) => write!(f, "{schema}.{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// An outbox's tables, ready for one dialect's statements.
#[derive(Debug)]
pub(crate) struct Tables {
    pub dialect: Dialect,
    pub name: TableName,
    pub pending: String,
    pub held: String,
    pub scheduled: String,
    pub history: String,
    pub settings: String,
    pub lanes: String,
}

impl Tables {
    pub fn new(name: &TableName, dialect: Dialect) -> Self {
        Self {
            dialect,
            name: name.clone(),
            pending: name.table(dialect, ""),
            held: name.table(dialect, "_held"),
            scheduled: name.table(dialect, "_scheduled"),
            history: name.table(dialect, "_history"),
            settings: name.table(dialect, "_settings"),
            lanes: name.table(dialect, "_lanes"),
        }
    }

    /// The tables that say what is still to be delivered, and by whom.
    pub fn undelivered(&self) -> [&str; 5] {
        [&self.pending, &self.held, &self.scheduled, &self.settings, &self.lanes]
    }
}

/// The columns that describe an event, which every table has and every move copies.
pub(crate) const EVENT_COLUMNS: &str = "event_id, aggregate_type, aggregate_id, event_type, payload, \
    payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, \
    headers, destination, message_key, deliver_at, created_at";
