//! A store that serves events but cannot settle them, as when its disk is full.

use std::time::{Duration, Instant};

use outbox_core::store::{Batch, Claim, Claimed, Step, StepError};
use outbox_core::{Store, StoreError};
use outbox_relay::Relay;
use outbox_testkit::{MemoryLease, MemoryStore};

use crate::{World, until};

struct Full(MemoryStore);

impl Store for Full {
    type Lease = MemoryLease;

    async fn check(&self) -> Result<(), StoreError> {
        self.0.check().await
    }

    async fn claim(&self, claim: &Claim) -> Result<Claimed<MemoryLease>, StoreError> {
        self.0.claim(claim).await
    }

    async fn step(&self, lease: &mut MemoryLease, step: Step) -> Result<Batch, StepError> {
        if !step.settle.is_empty() {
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

#[tokio::test]
async fn events_that_cannot_be_settled_are_sent_again_ever_less_often() {
    let (world, started) = (World::default(), Instant::now());
    world.write("1", "paid");
    let store = Full(world.store.clone());
    let _relay = Relay::builder(store, world.broker.clone()).start().await.unwrap();
    until(|| world.broker.messages().len() >= 4).await;
    assert!(started.elapsed() >= Duration::from_secs(3), "{:?}", started.elapsed());

    let _other = world.relay().start().await.unwrap();
    world.all_published().await;
}
