//! A fetch: one snapshot of the tables, the checks on it, and what follows from it.
//!
//! It is never part of a write's transaction. A relay that froze halfway through receiving it would
//! not be idle to the server, and would keep the lease's lock.

use outbox_core::scan::{Sighting, count_within};
use outbox_core::store::{Batch, Fetch, StepError};

use super::lease::Lease;
use super::misplaced::Misplaced;
use super::pending::Pending;
use super::poll::Polled;
use super::store::{FETCH, RelayStore};
use crate::database::session::Timeouts;
use crate::database::sql_file::sql;
use crate::tables::{HeldTable, Sequence};

impl RelayStore<'_> {
    pub(crate) async fn fetch(&self, lease: &Lease, fetch: &Fetch) -> Result<Batch, StepError> {
        let plan = self.plan(lease, fetch);
        let mut pending = Pending::new(plan.limits);
        let snapshot = match self.poll(lease, fetch, &plan, &mut pending).await? {
            Polled::Not => self.snapshot(lease, fetch, &plan, &mut pending).await?,
            Polled::Nothing => return Ok(Batch::default()),
            Polled::Found(snapshot) => *snapshot,
        };

        let sequence = Sequence::of(self.database);
        let standing =
            snapshot.standing.filter(|standing| standing.lanes_owned == lease.lanes.numbers.len());
        let standing = standing.ok_or(StepError::Fenced)?;
        if standing.is_disordered {
            return Err(sequence.disordered().into());
        }
        if !plan.is_quick {
            // Even during a pause, or the sequence could be set back and catch up again unseen.
            let glance = sequence.check_fetched_ids(snapshot.glance, pending.lowest_id()).await?;
            if !glance.sees_held_rows() {
                lease.memory().holds_when_empty = Some(plan.holds);
            }
        }
        if standing.is_paused {
            lease.memory().scan.pause(lease.age());
            return Ok(Batch { paused: true, ..Batch::default() });
        }
        let look_again = Ok(Batch { more: true, ..Batch::default() });
        if !lease.memory().scan.check_fetch(&plan.lookout, snapshot.newest, snapshot.settling)? {
            return look_again;
        }
        if snapshot.has_stranded {
            // Some of the pending rows would overtake held ones that have lost their head.
            let candidates = self.candidates(lease, fetch, &plan);
            let aggregates = sql!(self.tables, FETCH.candidates_aggregates, candidates);
            let _turn = lease.turn_to_write.lock().await;
            let mut session = self.lock_lanes(&lease.lanes, Timeouts::RELAY, []).await?.0.session;
            HeldTable::of(self.database).promote_stranded(&mut session, &aggregates).await?;
            session.commit().await?;
            return look_again;
        }
        // Before a row moves to another table, a thorough fetch must see that its id is free there.
        if plan.is_quick && pending.has_misplaced_rows() {
            return look_again;
        }
        if !self.read_large_events(&mut pending).await? {
            return look_again;
        }

        let due = snapshot.due_scheduled;
        let fitting = count_within(fetch.room.bytes, due.iter().map(|event| event.size_bytes));
        let now_due = Vec::from_iter(due.iter().take(fitting).map(|event| event.id));
        let sighting = Sighting {
            sequence: standing.sequence.unwrap_or_default(),
            ended: snapshot.ended_writers,
            survey: snapshot.survey,
        };
        let mut more = pending.leaves_more();
        if plan.room.rows > 0 {
            let mut memory = lease.memory();
            more = memory.scan.end_fetch(&plan.lookout, &pending.taken(), sighting, lease.age())?;
            memory.usual_size = pending.mean_size().unwrap_or(memory.usual_size);
        }
        more |= !now_due.is_empty();
        let bytes = due.iter().take(fitting).map(|event| event.size_bytes).sum();
        let mut misplaced = Misplaced { now_due, bytes, ..Misplaced::default() };
        let mut batch = Batch { rows: pending.sort_out(&mut misplaced), more, ..Batch::default() };
        let saw_held_rows = !snapshot.due_heads.is_empty() || !misplaced.behind_head.is_empty();
        self.put_in_place(lease, misplaced, &mut batch).await?;
        lease.memory().holds += u64::from(saw_held_rows || !batch.died.is_empty());
        self.fetch_held_runs(lease, fetch, snapshot.due_heads, &mut batch).await?;
        Ok(batch)
    }
}
