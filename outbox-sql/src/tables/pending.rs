//! Enqueueing events that are already in another of the outbox's tables.

use crate::database::Database;
use crate::database::names::{EVENT_COLUMNS, Tables};
use crate::database::session::{Session, scalar};
use crate::driver::{Param, Row, Value};
use crate::enqueue::statement_chunks;
use crate::{Dialect, Error};

/// Adds to the pending table.
pub(crate) struct PendingTable<'a> {
    pub(crate) database: &'a Database,
}

impl<'a> PendingTable<'a> {
    pub fn of(database: &'a Database) -> Self {
        Self { database }
    }
}

impl PendingTable<'_> {
    /// Enqueues the rows that `select` reads the given columns of, in its order, and counts them.
    pub(crate) async fn copy_to_pending(
        &self,
        session: &mut Session,
        select: impl Fn(&str) -> String,
    ) -> Result<u64, Error> {
        let Tables { dialect, pending, .. } = &*self.database.tables;
        let insert = format!("INSERT INTO {pending} ({EVENT_COLUMNS})");
        let copy = format!("{insert} {}", select(EVENT_COLUMNS));
        if *dialect != Dialect::MySql {
            return session.execute(copy, vec![]).await;
        }
        // MariaDB locks writers out for as long as an `INSERT … SELECT` runs, so the rows are read
        // and written back.
        let is_time = |column: &str| column.ends_with("_at");
        let each = |render: &dyn Fn(&str) -> String| {
            EVENT_COLUMNS.split(", ").map(render).collect::<Vec<_>>().join(", ")
        };
        let read = each(&|name| if is_time(name) { dialect.micros(name) } else { name.into() });
        let write = each(&|name| if is_time(name) { dialect.timestamp("?") } else { "?".into() });
        let found = session.query(select(&read), vec![]).await?;
        let chunks = statement_chunks(&found, size);
        let largest = chunks.iter().map(|rows| rows.iter().map(size).sum::<usize>()).max();
        let packet = session.query("SELECT CAST(@@max_allowed_packet AS SIGNED)".into(), vec![]);
        // The server hangs up on a statement over that size, however often it is tried.
        if largest.map(|bytes| 2 * bytes as i64) > scalar(&packet.await?) {
            return session.execute(copy, vec![]).await;
        }
        for rows in chunks {
            let values = vec![format!("({write})"); rows.len()].join(", ");
            let params = rows.iter().flat_map(|row| &row.values).map(|value| match value {
                Value::Null => Param::Int(None),
                Value::Int(value) => Param::Int(Some(*value)),
                Value::Bytes(bytes) => Param::Bytes(Some(bytes)),
            });
            session.execute(format!("{insert} VALUES {values}"), params.collect()).await?;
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
