//! Whether the tables and their indexes are there, up to date, and able to hold any event.

use outbox_core::Finding;

use super::findings::{is_denied, or_ok};
use super::grants;
use crate::database::Database;
use crate::database::names::Tables;
use crate::database::rows::{Rows, row};
use crate::database::sql_file::{SqlFile, sql};
use crate::migrate::check_schema;
use crate::tables::Setup;
use crate::{Dialect, Error};

static SQL: SqlFile = SqlFile::new(include_str!("schema.sql"));

pub(super) const CHECK: &str = "schema";

const TABLE_SUFFIXES: [&str; 7] =
    ["", "_held", "_scheduled", "_history", "_settings", "_lanes", "_relays"];
/// Each index, after the suffix of its table.
const INDEXES: [(&str, &str); 6] = [
    ("_held", "held_order"),
    ("_held", "held_heads"),
    ("_held", "held_due"),
    ("_held", "held_awaits"),
    ("_scheduled", "scheduled_due"),
    ("_held", "held_dead"),
];

row! {
    struct NarrowTable {
        quoted_name: String,
        character_set: String,
    }
}

/// A table or an index that should exist.
struct Expected {
    description: String,
    /// It has a row if the table or index exists.
    query: String,
}

pub(super) async fn check(database: &Database) -> Result<Vec<Finding>, Error> {
    let Tables { dialect, name, .. } = &*database.tables;
    match check_schema(database).await {
        Err(Error::Schema(message)) => return Ok(vec![schema_problem(&message)]),
        Err(error) if is_denied(&error) => {
            return Ok(vec![grants::missing_right(database, &error).await?]);
        }
        checked => checked?,
    }
    let mut findings = Vec::new();
    for Expected { description, query } in expected(&database.tables) {
        if database.rows(query).await?.is_empty() {
            findings.push(Finding::problem(
                CHECK,
                format!("{description} is missing, or hidden from this role"),
                format!(
                    "create it as `outbox migrate --print --dialect {dialect} --table {name}` does"
                ),
            ));
        }
    }
    if findings.is_empty() {
        match Setup::of(database).check_setup().await {
            Err(Error::Schema(message)) => findings.push(schema_problem(&message)),
            // The check of the grants reports that.
            Err(error) if is_denied(&error) => {}
            checked => checked?,
        }
        if *dialect == Dialect::MySql {
            findings.extend(check_character_sets(database).await?);
        }
    }
    Ok(or_ok(findings, CHECK, format!("{name} has its tables and indexes, and is up to date")))
}

fn expected(tables: &Tables) -> Vec<Expected> {
    let Tables { dialect, name, .. } = tables;
    let by_suffix = |suffix: &str| Expected {
        description: name.bare(*dialect, suffix),
        query: name.exists(*dialect, suffix),
    };
    let mut expected = Vec::from(TABLE_SUFFIXES.map(by_suffix));
    for (table_suffix, index) in INDEXES {
        match dialect {
            Dialect::Postgres | Dialect::Sqlite => expected.push(by_suffix(&format!("_{index}"))),
            // MySQL has no partial indexes, and finds dead heads through another one.
            Dialect::MySql if index == "held_dead" => {}
            Dialect::MySql => {
                let table = name.bare(*dialect, table_suffix);
                expected.push(Expected {
                    description: format!("the index {index} of {table}"),
                    query: sql!(tables, SQL.find_index, table, index),
                });
            }
        }
    }
    expected
}

async fn check_character_sets(database: &Database) -> Result<Vec<Finding>, Error> {
    let tables = &database.tables;
    let query = sql!(tables, SQL.tables_with_narrow_text, table_names = table_names(tables));
    let finding = |NarrowTable { quoted_name: table, character_set }| {
        Finding::problem(
            CHECK,
            format!("{table} stores text as {character_set}, which cannot hold every character"),
            format!(
                "ALTER TABLE {table} CONVERT TO CHARACTER SET utf8mb4 \
                 /*!80017 COLLATE utf8mb4_0900_bin */ /*M! COLLATE utf8mb4_nopad_bin */"
            ),
        )
    };
    Ok(database.rows(query).await?.all()?.into_iter().map(finding).collect())
}

/// The finding for an [`Error::Schema`], whose text gives the cause and then the way out.
fn schema_problem(message: &str) -> Finding {
    let (seen, fix) = message.split_once("; ").unwrap_or((message, "migrate it"));
    Finding::problem(CHECK, seen, fix)
}

/// The tables' names as the catalogue has them, in a list for `IN`.
pub(super) fn table_names(tables: &Tables) -> String {
    TABLE_SUFFIXES
        .map(|suffix| format!("'{}'", tables.name.bare(tables.dialect, suffix)))
        .join(", ")
}
