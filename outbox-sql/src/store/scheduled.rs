//! Events whose `deliver_at` is ahead wait in a table of their own, out of every fetch's way.

use super::lanes::Lane;
use crate::driver::{Param, Row, Value};
use crate::enqueue::statement_chunks;
use crate::selection::{Selection, Target, not_moved};
use crate::session::{Session, scalar};
use crate::tables::{EVENT_COLUMNS, Tables};
use crate::{Dialect, Error, SqlStore};

impl SqlStore {
    pub(super) async fn move_to_scheduled(
        &self,
        session: &mut Session,
        ids: &[i64],
    ) -> Result<(), Error> {
        let Tables { dialect, pending, scheduled, .. } = &*self.tables;
        let values = dialect.micros("o.deliver_at");
        let target = Target { table: scheduled, columns: "due_at", values, params: Vec::new() };
        let rows = || Selection::by_id(*dialect, pending, ids);
        match rows().move_to(session, target).await? < ids.len() as u64 {
            true => rows().check_gone(session).await,
            false => Ok(()),
        }
    }

    /// A query for the id and size of the lane's due events, earliest first.
    pub(super) fn due_scheduled(&self, lane: &Lane, limit: usize) -> String {
        let Tables { dialect, scheduled, .. } = &*self.tables;
        format!(
            "SELECT o.id, o.size_bytes FROM {scheduled} o WHERE o.due_at <= {} AND {} \
             ORDER BY o.due_at, o.id LIMIT {limit}",
            dialect.now(),
            lane.has_row
        )
    }

    /// Moves due events back to the pending table, where they get new row ids.
    pub(super) async fn release_scheduled(
        &self,
        session: &mut Session,
        ids: &[i64],
    ) -> Result<(), Error> {
        let Tables { dialect, scheduled, .. } = &*self.tables;
        let due = Selection::by_id(*dialect, scheduled, ids);
        let select = |columns: &str| format!("{} ORDER BY o.due_at, o.id", due.select_sql(columns));
        let copied = self.copy_to_pending(session, select).await?;
        if due.delete(session).await? == copied { Ok(()) } else { Err(not_moved(scheduled)) }
    }

    /// Enqueues the rows that `select` reads the given columns of, in its order, and counts them.
    pub(crate) async fn copy_to_pending(
        &self,
        session: &mut Session,
        select: impl Fn(&str) -> String,
    ) -> Result<u64, Error> {
        let Tables { dialect, pending, .. } = &*self.tables;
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
            let params = rows.iter().flat_map(|row| &row.0).map(|value| match value {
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
    row.0.iter().map(|value| if let Value::Bytes(bytes) = value { bytes.len() } else { 0 }).sum()
}
