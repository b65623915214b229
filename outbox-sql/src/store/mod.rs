//! The [`Store`] port over SQL.

mod access;
mod decode;
mod fetch;
mod floor;
pub(crate) mod held;
mod in_memory;
mod lanes;
mod misplaced;
mod refused;
mod runs;
mod scheduled;
mod sequence;
mod settle;
mod stranded;
mod write;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{OptionFuture, join};
use outbox_core::store::{Batch, Claim, Claimed, Step, StepError, Sweep};
use outbox_core::{Store, StoreError};

pub use self::lanes::Lease;
use self::write::{Plan, Written};
use crate::driver::Pool;
use crate::migrate::OUTBOX_SCHEMA;
use crate::sqlite_file::{SqliteFile, WatchedPool};
use crate::tables::{TableName, Tables};
use crate::{Dialect, Error, Migrated};

/// An outbox in a database: what a relay drains, and what an operator inspects and configures.
///
/// Make one with [`Outbox::store`](crate::Outbox::store). It is cheap to clone.
#[derive(Clone)]
pub struct SqlStore {
    pub(crate) pool: Arc<dyn Pool>,
    pub(crate) tables: Arc<Tables>,
    file: Arc<SqliteFile>,
}

impl SqlStore {
    pub(crate) fn new(name: &TableName, pool: Arc<dyn Pool>) -> Self {
        let tables = Arc::new(Tables::new(name, pool.dialect()));
        let file = Arc::<SqliteFile>::default();
        Self { tables, pool: Arc::new(WatchedPool { pool, file: file.clone() }), file }
    }

    /// Fails if this store's SQLite file has been replaced or removed. Every other call then fails
    /// too, and only a new pool helps. It asks no database.
    pub fn check_file(&self) -> Result<(), Error> {
        Ok(self.file.check()?)
    }

    /// The kind of database it is in.
    pub fn dialect(&self) -> Dialect {
        self.tables.dialect
    }

    /// Creates the tables, or brings them up to date. Any number of instances may do so at once.
    pub async fn migrate(&self) -> Result<Migrated, Error> {
        OUTBOX_SCHEMA.migrate(&*self.pool, &self.tables.name).await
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
            && self.dialect() != Dialect::Sqlite
    }

    pub(crate) async fn check_schema(&self) -> Result<(), Error> {
        OUTBOX_SCHEMA.check(&*self.pool, &self.tables.name).await
    }
}

impl fmt::Debug for SqlStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SqlStore({} on {})", self.tables.name, self.dialect())
    }
}

impl Store for SqlStore {
    type Lease = Lease;

    async fn check(&self) -> Result<(), StoreError> {
        self.check_schema().await?;
        self.check_access().await?;
        self.check_setup().await?;
        Ok(self.check_sequence().await?)
    }

    async fn claim(&self, claim: &Claim) -> Result<Claimed<Lease>, StoreError> {
        Ok(self.claim_lanes(claim).await?)
    }

    async fn step(&self, lease: &mut Lease, mut step: Step) -> Result<Batch, StepError> {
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

    async fn release(&self, lease: Lease) -> Result<(), StoreError> {
        Ok(self.release_lane(&lease).await?)
    }

    async fn leave(&self, relay: &str) -> Result<(), StoreError> {
        Ok(self.withdraw(relay).await?)
    }

    async fn tidy(&self, sweep: &mut Sweep) -> Result<Duration, StoreError> {
        Ok(self.sweep_on(sweep).await?)
    }
}
