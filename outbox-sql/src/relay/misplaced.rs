//! Moving the rows that a fetch found in the wrong table.

use outbox_core::store::{Batch, StepError};

use super::copying::with_time_to_copy;
use super::lease::Lease;
use super::refused::{Attempt, MOST_REFUSED, Search, is_refusal};
use super::store::{RelayStore, WRITE};
use crate::Error;
use crate::database::names::Tables;
use crate::database::session::{Session, Timeouts};
use crate::database::sql_file::sql;
use crate::dialect::list;
use crate::tables::HeldTable;
use crate::tables::PendingTable;
use crate::tables::moves::{Target, move_all, not_moved};

#[derive(Default)]
pub(super) struct Misplaced {
    /// Pending rows of held aggregates.
    pub behind_head: Vec<i64>,
    /// Pending rows whose `deliver_at` is ahead.
    pub not_yet: Vec<i64>,
    /// Scheduled rows whose time has come.
    pub now_due: Vec<i64>,
    /// The size of them all.
    pub bytes: usize,
}

impl RelayStore<'_> {
    pub(super) async fn put_in_place(
        &self,
        lease: &Lease,
        rows: Misplaced,
        batch: &mut Batch,
    ) -> Result<(), StepError> {
        if rows.behind_head.is_empty() && rows.not_yet.is_empty() && rows.now_due.is_empty() {
            return Ok(());
        }
        with_time_to_copy(rows.bytes, |timeouts| self.place_within(lease, rows, batch, timeouts))
            .await
    }

    async fn place_within(
        &self,
        lease: &Lease,
        mut rows: Misplaced,
        batch: &mut Batch,
        timeouts: Timeouts,
    ) -> Result<(), StepError> {
        let _turn = lease.turn_to_write.lock().await;
        let (locked, []) = self.lock_lanes(&lease.lanes, timeouts, []).await?;
        let moved = match self.try_to_place(locked.session, &rows, Attempt::First).await {
            Err(error) if is_refusal(&error) => {
                // The next fetch finds the rest again.
                rows.not_yet.truncate(MOST_REFUSED);
                rows.now_due.truncate(MOST_REFUSED);
                batch.more = true;
                let (locked, []) = self.lock_lanes(&lease.lanes, timeouts, []).await?;
                let moved = self.try_to_place(locked.session, &rows, Attempt::Searching).await;
                moved.map_err(|error| self.cannot_hold(&rows.behind_head, error))?
            }
            moved => moved?,
        };
        batch.more |= moved.more;
        batch.died.extend(moved.died);
        Ok(())
    }

    async fn try_to_place(
        &self,
        mut session: Session,
        rows: &Misplaced,
        attempt: Attempt,
    ) -> Result<Batch, Error> {
        let Tables { pending, scheduled, .. } = self.tables;
        // Should an operator have discarded the head since the fetch, these get one of their own.
        let more =
            HeldTable::of(self.database).move_to_held(&mut session, &rows.behind_head).await? > 0;

        let mut refused = Vec::new();
        let mut search = Search::new(self.tables, &rows.not_yet, attempt);
        while let Some(ids) = search.next(&mut session).await? {
            let moved = move_all(&mut session, self.tables, pending, ids, Target::Scheduled).await;
            search.record(&mut session, moved).await?;
        }
        for (id, error) in search.refused {
            refused.push((*id, format!("it cannot be scheduled, because {error}")));
        }

        let mut search = Search::new(self.tables, &rows.now_due, attempt);
        while let Some(ids) = search.next(&mut session).await? {
            let moved = self.release_scheduled(&mut session, ids).await;
            search.record(&mut session, moved).await?;
        }
        for (id, error) in search.refused {
            move_all(&mut session, self.tables, scheduled, &[*id], Target::Held).await?;
            refused.push((*id, format!("it is due, but cannot be enqueued, because {error}")));
        }

        let died = self.hold_as_dead(&mut session, refused).await?;
        session.commit().await?;
        Ok(Batch { more, died, ..Batch::default() })
    }

    /// Moves due events back to the pending table, where they get new row ids.
    async fn release_scheduled(&self, session: &mut Session, ids: &[i64]) -> Result<(), Error> {
        let scheduled = &self.tables.scheduled;
        let select = |columns: &str| sql!(self.tables, WRITE.due_events, columns, ids = list(ids));
        let copied = PendingTable::of(self.database).copy_to_pending(session, select).await?;
        let deleted = move_all(session, self.tables, scheduled, ids, Target::Nowhere).await?;
        if deleted == copied { Ok(()) } else { Err(not_moved(scheduled)) }
    }
}
