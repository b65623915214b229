//! A store that serves events but cannot settle them, as when its disk is full.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use outbox_core::store::{Batch, LeaseGrant, LeaseRequest, Step, StepError};
use outbox_core::{Store, StoreError};
use outbox_relay::Relay;
use outbox_testkit::{MemoryLease, MemoryStore};

use crate::{World, until};

/// It refuses this many more settles.
struct Full(MemoryStore, Arc<AtomicUsize>);

impl Store for Full {
    type Lease = MemoryLease;

    async fn check(&self) -> Result<(), StoreError> {
        self.0.check().await
    }

    async fn lease_lanes(
        &self,
        request: &LeaseRequest,
    ) -> Result<LeaseGrant<MemoryLease>, StoreError> {
        self.0.lease_lanes(request).await
    }

    async fn step(&self, lease: &mut MemoryLease, step: Step) -> Result<Batch, StepError> {
        if !step.settle.is_empty() && self.1.load(Relaxed) > 0 {
            self.1.fetch_sub(1, Relaxed);
            return Err(StoreError::Unavailable("no space left".into()).into());
        }
        self.0.step(lease, step).await
    }

    async fn release(&self, lease: MemoryLease) -> Result<(), StoreError> {
        self.0.release(lease).await
    }

    async fn leave(&self, relay: &str) -> Result<(), StoreError> {
        self.0.leave(relay).await
    }
}

#[tokio::test(start_paused = true)]
async fn events_that_cannot_be_settled_are_not_sent_again() {
    let (world, refusals) = (World::default(), Arc::new(AtomicUsize::new(20)));
    world.write("1", "paid");
    let store = Full(world.store.clone(), refusals.clone());
    let _relay = Relay::builder(store, world.broker.clone()).start().await.unwrap();
    until(|| refusals.load(Relaxed) == 10).await;
    world.write("1", "shipped");
    world.all_published().await;
    assert_eq!(world.broker.messages().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_relay_that_cannot_settle_lets_another_take_over() {
    let world = World::default();
    world.write("1", "paid");
    let store = Full(world.store.clone(), Arc::new(AtomicUsize::new(usize::MAX)));
    let _relay = Relay::builder(store, world.broker.clone()).start().await.unwrap();
    until(|| !world.broker.messages().is_empty()).await;
    let _other = world.relay().start().await.unwrap();
    world.all_published().await;
}
