//! Enqueueing events that are already in another of the outbox's tables.

use crate::database::Database;
use crate::database::names::{EVENT_COLUMNS, Tables};
use crate::database::rows::Rows;
use crate::database::session::Session;
use crate::database::sql_file::{SqlFile, sql};
use crate::driver::{Param, Row, Value};
use crate::enqueue::statement_chunks;
use crate::{Dialect, Error};

static SQL: SqlFile = SqlFile::new(include_str!("pending.sql"));

/// Adds to the pending table.
pub(crate) struct PendingTable<'a> {
    tables: &'a Tables,
}

impl<'a> PendingTable<'a> {
    pub fn of(database: &'a Database) -> Self {
        Self { tables: &database.tables }
    }

    /// Enqueues the rows that `select` reads the given columns of, in its order, and counts them.
    pub async fn copy_to_pending(
        &self,
        session: &mut Session,
        select: impl Fn(&str) -> String,
    ) -> Result<u64, Error> {
        let tables = self.tables;
        let copy = sql!(tables, SQL.copy, rows = select(EVENT_COLUMNS));
        if tables.dialect != Dialect::MySql {
            return session.execute(copy, vec![]).await;
        }
        // Times make the trip as numbers.
        let (mut columns, mut placeholders) = (Vec::new(), Vec::new());
        for column in EVENT_COLUMNS.split(", ") {
            if column.ends_with("_at") {
                columns.push(sql!(tables, SQL.micros, argument = column));
                placeholders.push(sql!(tables, SQL.timestamp, argument = "?"));
            } else {
                columns.push(column.into());
                placeholders.push("?".into());
            }
        }
        let found = session.query(select(&columns.join(", ")), vec![]).await?;
        let chunks = statement_chunks(&found, size);
        let packet: usize = session.query(sql!(tables, SQL.largest_packet), vec![]).await?.one()?;
        // The server hangs up on a statement over that size, however often it is tried.
        if chunks.iter().any(|rows| rows.iter().map(size).sum::<usize>() > packet / 2) {
            return session.execute(copy, vec![]).await;
        }
        for rows in chunks {
            let values = vec![format!("({})", placeholders.join(", ")); rows.len()].join(", ");
            let params = rows.iter().flat_map(|row| &row.values).map(|value| match value {
                Value::Null => Param::Int(None),
                Value::Int(value) => Param::Int(Some(*value)),
                Value::Bytes(bytes) => Param::Bytes(Some(bytes)),
            });
            session.execute(sql!(tables, SQL.insert, values), params.collect()).await?;
        }
        Ok(found.len() as u64)
    }
}

fn size(row: &Row) -> usize {
    row.values
        .iter()
        .map(|value| if let Value::Bytes(bytes) = value { bytes.len() } else { 0 })
        .sum()
}
