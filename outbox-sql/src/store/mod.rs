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
        let mut batch = Batch::default();
        // The write commits before the fetch begins. A relay frozen halfway through receiving a
        // large fetch is not idle to the server, and would otherwise keep the lease's lock.
        if step.writes() {
            batch.unawaited = self.write(lease, &step).await?;
        }
        if step.room.rows > 0 {
            step.in_memory.sort_unstable();
            self.fetch(lease, &step, &mut batch).await?;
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
