//! A store that serves events but cannot settle them, as when its disk is full.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use outbox_core::store::{Batch, Fetch, LeaseGrant, LeaseRequest, StepError, Write, Written};
use outbox_core::{Store, StoreError};
use outbox_relay::{Error, Relay};
use outbox_testkit::{MemoryLease, MemoryStore};

use crate::{MINUTE, World, until};

struct Refusing {
    store: MemoryStore,
    /// How many more settles it refuses.
    refusals: Arc<AtomicUsize>,
    error: StoreError,
    /// Once it has refused a settle, it fails its check too.
    has_refused: AtomicBool,
}

impl Refusing {
    fn new(world: &World, refusals: Arc<AtomicUsize>, error: StoreError) -> Self {
        Self { store: world.store.clone(), refusals, error, has_refused: AtomicBool::new(false) }
    }
}

fn disk_full() -> StoreError {
    StoreError::Unavailable("no space left".into())
}

impl Store for Refusing {
    type Lease = MemoryLease;

    async fn check(&self) -> Result<(), StoreError> {
        match self.has_refused.load(Relaxed) {
            true => Err(self.error.clone()),
            false => self.store.check().await,
        }
    }

    async fn lease_lanes(
        &self,
        request: &LeaseRequest,
    ) -> Result<LeaseGrant<MemoryLease>, StoreError> {
        self.store.lease_lanes(request).await
    }

    async fn fetch(&self, lease: &MemoryLease, fetch: &Fetch) -> Result<Batch, StepError> {
        self.store.fetch(lease, fetch).await
    }

    async fn write(&self, lease: &MemoryLease, write: &Write) -> Result<Written, StepError> {
        if !write.settle.is_empty() && self.refusals.load(Relaxed) > 0 {
            self.refusals.fetch_sub(1, Relaxed);
            self.has_refused.store(true, Relaxed);
            return Err(self.error.clone().into());
        }
        self.store.write(lease, write).await
    }

    async fn release(&self, lease: &MemoryLease) -> Result<(), StoreError> {
        self.store.release(lease).await
    }

    async fn leave(&self, relay: &str) -> Result<(), StoreError> {
        self.store.leave(relay).await
    }
}

#[tokio::test(start_paused = true)]
async fn events_that_cannot_be_settled_are_not_sent_again() {
    let (world, refusals) = (World::default(), Arc::new(AtomicUsize::new(20)));
    world.write("1", "paid");
    let store = Refusing::new(&world, refusals.clone(), disk_full());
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
    let store = Refusing::new(&world, Arc::new(AtomicUsize::new(usize::MAX)), disk_full());
    let _relay = Relay::builder(store, world.broker.clone()).start().await.unwrap();
    until(|| !world.broker.messages().is_empty()).await;
    let _other = world.relay().start().await.unwrap();
    world.all_published().await;
}

#[tokio::test(start_paused = true)]
async fn a_relay_that_stopped_itself_with_events_unsettled_does_not_shut_down_cleanly() {
    let world = World::default();
    world.write("1", "paid");
    let revoked = StoreError::Misconfigured("permission denied".into());
    let store = Refusing::new(&world, Arc::new(AtomicUsize::new(1)), revoked);
    let relay = Relay::builder(store, world.broker.clone()).start().await.unwrap();
    until(|| relay.health().blocked_by().is_some() && relay.health().lanes() == 0).await;
    assert_eq!(world.broker.messages().len(), 1);
    assert!(matches!(relay.shutdown(MINUTE).await, Err(Error::Unsettled)));
}
