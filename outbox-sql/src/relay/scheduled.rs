//! Events whose `deliver_at` is ahead wait in a table of their own, out of every fetch's way.

use super::RelayStore;
use super::lanes::Lane;
use crate::Error;
use crate::database::names::Tables;
use crate::database::selection::{Selection, Target, not_moved};
use crate::database::session::Session;
use crate::tables::PendingTable;

impl RelayStore<'_> {
    pub(super) async fn move_to_scheduled(
        &self,
        session: &mut Session,
        ids: &[i64],
    ) -> Result<(), Error> {
        let Tables { dialect, pending, scheduled, .. } = &*self.database.tables;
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
        let Tables { dialect, scheduled, .. } = &*self.database.tables;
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
        let Tables { dialect, scheduled, .. } = &*self.database.tables;
        let due = Selection::by_id(*dialect, scheduled, ids);
        let select = |columns: &str| format!("{} ORDER BY o.due_at, o.id", due.select_sql(columns));
        let copied = PendingTable::of(self.database).copy_to_pending(session, select).await?;
        if due.delete(session).await? == copied { Ok(()) } else { Err(not_moved(scheduled)) }
    }
}
