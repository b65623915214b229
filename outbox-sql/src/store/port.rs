//! The relay's [`Store`] port, over SQL.

use std::sync::PoisonError;
use std::time::Duration;

use outbox_core::store::{Batch, Fetch, LeaseGrant, LeaseRequest, StepError, Write, Written};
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

    async fn fetch(&self, lease: &Lease, fetch: &Fetch) -> Result<Batch, StepError> {
        RelayStore::of(&self.database).fetch(lease, fetch).await
    }

    async fn write(&self, lease: &Lease, write: &Write) -> Result<Written, StepError> {
        RelayStore::of(&self.database).write(lease, write).await
    }

    async fn release(&self, lease: &Lease) -> Result<(), StoreError> {
        Ok(RelayStore::of(&self.database).release_lanes(lease).await?)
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
