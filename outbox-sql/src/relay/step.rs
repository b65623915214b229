//! A step: its write, its fetch, and when the two may overlap.

use futures_util::future::{OptionFuture, join};
use outbox_core::store::{Batch, Step, StepError};

use super::lanes::Lease;
use super::store::RelayStore;
use super::write::{Plan, Written};
use crate::Dialect;

impl RelayStore<'_> {
    pub(crate) async fn step(&self, lease: &mut Lease, mut step: Step) -> Result<Batch, StepError> {
        // The fetch is never part of the write's transaction. A relay frozen halfway through
        // receiving it is not idle to the server, and would keep the lease's lock.
        let patrol = Some(lease.scan.patrol).filter(|patrol| step.renew && patrol.is_due());
        // A patrol's finding that nothing is held must not race a fetch that holds rows.
        let overlaps = patrol.is_none() && self.can_overlap(lease, &step);
        let Lease { lane, scan, settles_held } = lease;
        step.in_memory.sort_unstable();
        scan.in_memory.update(&step);
        if overlaps {
            step.in_memory.extend(step.settle.iter().map(|key| key.row));
            step.in_memory.sort();
        }
        if !step.writes() {
            return self.fetch(lane, scan, &step).await;
        }

        let heads_were_left = scan.heads_are_left;
        let early = overlaps.then(|| self.fetch(lane, scan, &step));
        // A failed fetch must not cancel the write, or its events would be sent again.
        let write = self.write(lane, &step, Plan { expects_held: *settles_held, patrol });
        let (written, early) = join(write, OptionFuture::from(early)).await;
        let Written { settled, not_skipped, unawaited, patrol } = written?;
        // A fetch writes too, so one that failed cannot just be tried again.
        let early = early.transpose()?;
        if !step.settle.is_empty() {
            *settles_held = settled.held > 0;
        }
        scan.patrol = patrol.unwrap_or(scan.patrol);
        scan.patrol.nothing_is_held &= step.hold.is_empty() && settled.died.is_empty();
        let all_settled = settled.is_all_of(&step.settle);
        if let Some(floor) = &mut scan.floor {
            floor.removed(step.hold.iter().flat_map(|hold| hold.rows.iter().copied()));
            // If some were not there to settle, we cannot tell which are still pending.
            if all_settled {
                floor.removed(step.settle.iter().map(|key| key.row));
            }
        }
        let mut batch = match early {
            // It skipped ids that may now be other events', and has fetched their followers.
            Some(_) if !all_settled && settled.died.is_empty() => return Err(StepError::Fenced),
            Some(early) if heads_were_left => Batch { more: true, ..early },
            Some(early) if settled.held == 0 => early,
            // An early snapshot may be from before a head was promoted, or its aggregate set free.
            Some(early) => {
                let again = self.fetch(lane, scan, &step).await?;
                Batch { died: [early.died, again.died].concat(), ..again }
            }
            None => self.fetch(lane, scan, &step).await?,
        };
        batch.died.extend(settled.died.into_iter().chain(not_skipped));
        Ok(Batch { unawaited, ..batch })
    }

    /// Settling changes nothing for a fetch that skips the settled rows, so the two can run at
    /// once. That fetch may miss the heads that the write makes due, which matters only if it has
    /// room for them. On SQLite a reader can hold up a commit.
    fn can_overlap(&self, lease: &Lease, step: &Step) -> bool {
        let makes_heads_due = lease.settles_held || !step.wake.is_empty();
        !step.settle.is_empty()
            && step.hold.is_empty()
            && step.room.rows > 0
            && (lease.scan.heads_are_left || !makes_heads_due)
            && self.database.dialect() != Dialect::Sqlite
    }
}
