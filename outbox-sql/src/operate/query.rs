//! Writing and reading the small queries that an operator's calls are made of.

use std::fmt::Write;

use crate::driver::Row;
use crate::session::read;
use crate::tables::TableName;
use crate::{Dialect, Error, SqlStore};

impl SqlStore {
    /// Runs one query, and takes no lock.
    pub(super) async fn rows(&self, query: impl Into<String>) -> Result<Vec<Row>, Error> {
        let [rows] = read(&*self.pool, [query.into()]).await?;
        Ok(rows)
    }

    /// The same for a query of one row. If there is none, every column reads as null.
    pub(super) async fn row(&self, query: impl Into<String>) -> Result<Row, Error> {
        Ok(self.rows(query).await?.pop().unwrap_or_default())
    }
}

pub(super) fn number(row: &Row, column: usize) -> u64 {
    row.int(column).unwrap_or_default().unsigned_abs()
}

pub(super) fn text(row: &Row, column: usize) -> String {
    row.text(column).unwrap_or_default()
}

/// The table's schema, for a query of MySQL's catalogue.
pub(super) fn mysql_schema(table: &TableName) -> String {
    table.schema.as_ref().map_or("DATABASE()".into(), |schema| format!("'{schema}'"))
}

/// Text for a statement that takes no parameters, as a snapshot's do not. It is spelled in hex, so
/// nothing in it can be read as SQL under any server setting.
pub(super) fn text_literal(dialect: Dialect, text: &str) -> String {
    let mut hex = String::with_capacity(2 * text.len());
    for byte in text.bytes() {
        let _ = write!(hex, "{byte:02x}");
    }
    match dialect {
        // As a subquery it is decoded once, and not for each row.
        Dialect::Postgres => format!("(SELECT convert_from(decode('{hex}', 'hex'), 'UTF8'))"),
        Dialect::MySql => format!("_utf8mb4 x'{hex}'"),
        Dialect::Sqlite => format!("CAST(x'{hex}' AS TEXT)"),
    }
}
