//! Statements that stand whole and named in `.sql` files.
//!
//! ```sql
//! -- name: release
//! -- A comment on a line of its own is not sent.
//! UPDATE {outbox_lanes} SET expires_at = {now} WHERE lane = {lane};
//!
//! -- name: release (mysql, sqlite)
//! …
//! ```
//!
//! A version that names dialects is for those, and the one that names none is for the others. An
//! empty version is a query that is skipped. A `?` is a value that the caller binds. What stands in
//! braces is filled in by [`sql!`], as the first of these that fits:
//!
//! | Placeholder | Stands for |
//! |---|---|
//! | `{lane}` | The caller's argument of that name. It is pasted in, so it must never be a user's text. |
//! | `{outbox_lanes}`, `{inbox_parked}` | That table, quoted, under the name that the user gave the set |
//! | `{outbox_lanes.name}` | Its name as the catalogue has it, with no quotes or schema |
//! | `{mysql_schema}` | The tables' database, for a query of MySQL's catalogue |
//! | `{event_columns}` | The columns that describe an event, which every table has: see `names.rs` |
//! | `{now}` | The fragment of that name, from the same file or from `fragments.sql` |
//! | `{micros(o.created_at)}` | Likewise, with what is in brackets as its `{argument}` |

use std::fmt::{Display, Write};
use std::sync::OnceLock;

use super::names::{EVENT_COLUMNS, TableName};
use crate::Dialect;

static FRAGMENTS: SqlFile = SqlFile::new(include_str!("fragments.sql"));

/// Renders a statement, as in `sql!(tables, SQL.release, lane = lease.lane, limit)`. `tables` is
/// anything with the fields `dialect` and `name`.
macro_rules! sql {
    ($tables:expr, $file:ident.$name:ident $(, $key:ident $(= $value:expr)?)* $(,)?) => {{
        let tables = &$tables;
        $file.render(
            tables.dialect,
            &tables.name,
            stringify!($name),
            &[$((stringify!($key), &$crate::database::sql_file::sql!(@value $key $($value)?))),*],
        )
    }};
    (@value $key:ident) => { $key };
    (@value $key:ident $value:expr) => { $value };
}
pub(crate) use sql;

impl TableName {
    /// A query that returns a row if the table with `suffix` exists.
    pub fn exists(&self, dialect: Dialect, suffix: &str) -> String {
        let table = self.table(dialect, suffix);
        let table_name = self.bare(dialect, suffix);
        FRAGMENTS.render(
            dialect,
            self,
            "table_exists",
            &[("table", &table), ("table_name", &table_name)],
        )
    }
}

type Arguments<'a> = [(&'a str, &'a dyn Display)];

/// The text of a `.sql` file, which is read when it is first used.
pub(crate) struct SqlFile {
    text: &'static str,
    versions: OnceLock<Vec<Version>>,
}

struct Version {
    name: &'static str,
    /// Empty if it is for every dialect that has no version of its own.
    dialects: Vec<Dialect>,
    sql: String,
}

impl SqlFile {
    pub const fn new(text: &'static str) -> Self {
        Self { text, versions: OnceLock::new() }
    }

    /// # Panics
    ///
    /// If the file lacks the statement, or the statement an argument. No data can cause that.
    pub fn render(
        &self,
        dialect: Dialect,
        tables: &TableName,
        name: &str,
        arguments: &Arguments<'_>,
    ) -> String {
        let renderer = Renderer { file: self, dialect, tables, arguments };
        let mut sql = String::new();
        renderer.fill(renderer.find(name), None, &mut sql);
        sql
    }

    fn find(&self, name: &str, dialect: Dialect) -> Option<&str> {
        let versions = self.versions.get_or_init(|| parse(self.text));
        let named = || versions.iter().filter(|version| version.name == name);
        let own = named().find(|version| version.dialects.contains(&dialect));
        own.or_else(|| named().find(|version| version.dialects.is_empty())).map(|it| &*it.sql)
    }
}

fn parse(text: &'static str) -> Vec<Version> {
    let version = |section: &'static str| {
        let (heading, body) = section.split_once('\n').unwrap_or((section, ""));
        let mut words = heading.split([' ', '(', ',', ')', '\r']).filter(|word| !word.is_empty());
        let name = words.next().expect("a heading names its statement");
        let dialects = words.map(|word| word.parse().expect("a heading names dialects")).collect();
        let lines = body.lines().filter(|line| !line.trim_start().starts_with("--"));
        let sql = Vec::from_iter(lines).join("\n").trim().trim_end_matches(';').to_owned();
        Version { name, dialects, sql }
    };
    text.split("-- name:").skip(1).map(version).collect()
}

struct Renderer<'a> {
    file: &'a SqlFile,
    dialect: Dialect,
    tables: &'a TableName,
    arguments: &'a Arguments<'a>,
}

impl<'a> Renderer<'a> {
    fn find(&self, name: &str) -> &'a str {
        let found =
            self.file.find(name, self.dialect).or_else(|| FRAGMENTS.find(name, self.dialect));
        found.unwrap_or_else(|| panic!("no SQL or argument is named {name} for {}", self.dialect))
    }

    /// Appends `template` to `sql`. `argument` is what its `{argument}` stands for.
    fn fill(&self, mut template: &str, argument: Option<&str>, sql: &mut String) {
        while let Some((before, placeholder, after)) = next_placeholder(template) {
            sql.push_str(before);
            self.replace(placeholder, argument, sql);
            template = after;
        }
        sql.push_str(template);
    }

    fn replace(&self, placeholder: &str, argument: Option<&str>, sql: &mut String) {
        let Self { dialect, tables, .. } = *self;
        let suffix = placeholder.strip_prefix("outbox").or(placeholder.strip_prefix("inbox"));
        if let Some((_, value)) = self.arguments.iter().find(|(name, _)| *name == placeholder) {
            let _ = write!(sql, "{value}");
        } else if let Some(argument) = argument.filter(|_| placeholder == "argument") {
            sql.push_str(argument);
        } else if let Some(suffix) = suffix {
            sql.push_str(&match suffix.strip_suffix(".name") {
                Some(suffix) => tables.bare(dialect, suffix),
                None => tables.table(dialect, suffix),
            });
        } else if placeholder == "event_columns" {
            sql.push_str(EVENT_COLUMNS);
        } else if placeholder == "mysql_schema" {
            sql.push_str(&tables.mysql_schema());
        } else if let Some((name, inner)) = placeholder.split_once('(') {
            let mut filled = String::new();
            self.fill(inner.strip_suffix(')').unwrap_or(inner), argument, &mut filled);
            self.fill(self.find(name), Some(&filled), sql);
        } else {
            self.fill(self.find(placeholder), argument, sql);
        }
    }
}

/// The text before, inside and after the first placeholder. A brace that no lower-case letter
/// follows is plain text, as in Postgres's `'{1,2}'`.
fn next_placeholder(template: &str) -> Option<(&str, &str, &str)> {
    let opens = |pair: &[u8]| pair[0] == b'{' && pair[1].is_ascii_lowercase();
    let start = template.as_bytes().windows(2).position(opens)?;
    let mut depth = 0;
    let length = template[start..].find(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        depth == 0
    })?;
    let end = start + length;
    Some((&template[..start], &template[start + 1..end], &template[end + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    static SQL: SqlFile = SqlFile::new(
        "-- name: find\n-- Not sent.\nSELECT {twice({column})} FROM {outbox_held}\n\
         WHERE id = ANY('{{ids}}') AND name = '{outbox_held.name}';\n\n\
         -- name: find (mysql)\n\n\
         -- name: twice\n{argument} + {argument}\n",
    );

    fn render(dialect: Dialect, ids: &str) -> String {
        let tables =
            crate::database::names::Tables::new(&TableName::parse("a.b").unwrap(), dialect);
        sql!(tables, SQL.find, column = "n", ids)
    }

    #[test]
    fn a_statement_gets_its_tables_fragments_and_arguments() {
        assert_eq!(
            render(Dialect::Postgres, "1,2"),
            "SELECT n + n FROM \"a\".\"b_held\"\nWHERE id = ANY('{1,2}') AND name = 'b_held'"
        );
    }

    #[test]
    fn a_dialects_own_version_wins() {
        assert_eq!(render(Dialect::MySql, "1"), "");
    }

    #[test]
    fn an_argument_is_never_read_as_a_template() {
        assert!(render(Dialect::Sqlite, "{now}").contains("'{{now}}'"));
    }
}
