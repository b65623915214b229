//! The relay's [`Store`] port, over SQL.

use std::sync::PoisonError;
use std::time::Duration;

use outbox_core::store::{Batch, LeaseGrant, LeaseRequest, Step, StepError};
use outbox_core::{Store, StoreError};

use super::SqlStore;
use crate::migrate::check_schema;
use crate::relay::{Lease, RelayStore};
use crate::tables::{Sequence, Setup};

impl Store for SqlStore {
    type Lease = Lease;

    async fn check(&self) -> Result<(), StoreError> {
        check_schema(&self.database).await?;
        let setup = Setup::of(&self.database);
        setup.check_access().await?;
        setup.check_setup().await?;
        Ok(Sequence::of(&self.database).check_sequence().await?)
    }

    async fn lease_lanes(&self, request: &LeaseRequest) -> Result<LeaseGrant<Lease>, StoreError> {
        Ok(RelayStore::of(&self.database).lease_lanes(request).await?)
    }

    async fn step(&self, lease: &mut Lease, step: Step) -> Result<Batch, StepError> {
        RelayStore::of(&self.database).step(lease, step).await
    }

    async fn release(&self, lease: Lease) -> Result<(), StoreError> {
        Ok(RelayStore::of(&self.database).release_lane(&lease).await?)
    }

    async fn leave(&self, relay: &str) -> Result<(), StoreError> {
        Ok(RelayStore::of(&self.database).withdraw(relay).await?)
    }

    async fn purge_history(&self) -> Result<Duration, StoreError> {
        let stored = || self.purge.lock().unwrap_or_else(PoisonError::into_inner);
        let mut progress = *stored();
        let rest = progress.step(&self.database).await;
        *stored() = progress;
        Ok(rest?)
    }
}
