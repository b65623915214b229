//! The [`Store`] port over SQL.

mod access;
mod decode;
mod fetch;
mod floor;
pub(crate) mod held;
mod lanes;
mod runs;
mod scheduled;
mod write;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use outbox_core::store::{Batch, Claim, Claimed, Step, StepError, Sweep};
use outbox_core::{Store, StoreError};

pub use self::lanes::Lease;
use crate::driver::Pool;
use crate::migrate::OUTBOX_SCHEMA;
use crate::tables::{TableName, Tables};
use crate::{Dialect, Error, Migrated};

/// An outbox in a database: what a relay drains, and what an operator inspects and configures.
///
/// Make one with [`Outbox::store`](crate::Outbox::store). It is cheap to clone.
#[derive(Clone)]
pub struct SqlStore {
    pub(crate) pool: Arc<dyn Pool>,
    pub(crate) tables: Arc<Tables>,
}

impl SqlStore {
    pub(crate) fn new(name: &TableName, pool: Arc<dyn Pool>) -> Self {
        Self { tables: Arc::new(Tables::new(name, pool.dialect())), pool }
    }

    /// The kind of database it is in.
    pub fn dialect(&self) -> Dialect {
        self.tables.dialect
    }

    /// Creates the tables, or brings them up to date. Any number of instances may do so at once.
    pub async fn migrate(&self) -> Result<Migrated, Error> {
        OUTBOX_SCHEMA.migrate(&*self.pool, &self.tables.name).await
    }

    /// A write that only settles pending rows changes nothing for a fetch that skips them, so the
    /// two can run at once. On SQLite a reader can hold up a commit.
    fn can_overlap(&self, lease: &Lease, step: &Step) -> bool {
        let only_settles = !step.settle.is_empty() && step.hold.is_empty() && step.wake.is_empty();
        only_settles
            && step.room.rows > 0
            && !lease.settles_held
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
        Ok(self.check_access().await?)
    }

    async fn claim(&self, claim: &Claim) -> Result<Claimed<Lease>, StoreError> {
        Ok(self.claim_lanes(claim).await?)
    }

    async fn step(&self, lease: &mut Lease, mut step: Step) -> Result<Batch, StepError> {
        // The fetch is never part of the write's transaction. A relay frozen halfway through
        // receiving it is not idle to the server, and would keep the lease's lock.
        let (mut batch, mut seen) = (Batch::default(), None);
        if step.writes() {
            let written = if self.can_overlap(lease, &step) {
                step.in_memory.extend(step.settle.iter().map(|key| key.row));
                step.in_memory.sort_unstable();
                let look = self.look(lease, &step);
                // A failed fetch must not cancel the write, or its events would be sent again.
                let (written, looked) = join(self.write(lease, &step), look).await;
                seen = Some(looked);
                written?
            } else {
                self.write(lease, &step).await?
            };
            if !step.settle.is_empty() {
                lease.settles_held = written.settled_held;
            }
            if let Some(floor) = &mut lease.floor {
                floor.removed(step.hold.iter().flat_map(|hold| hold.rows.iter().copied()));
                // If some were not there to settle, we cannot tell which are still pending.
                let settled = step.settle.iter().filter(|_| !written.settled_held);
                floor.removed(settled.map(|key| key.row));
            }
            // The snapshot may be from before a head was promoted, or its aggregate set free.
            seen.take_if(|_| written.settled_held);
            batch.unawaited = written.unawaited;
        }
        if step.room.rows > 0 {
            step.in_memory.sort_unstable();
            let seen = match seen {
                Some(seen) => seen?,
                None => self.look(lease, &step).await?,
            };
            self.fetch(lease, &step, seen, &mut batch).await?;
        }
        Ok(batch)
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
