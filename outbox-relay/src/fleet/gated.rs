//! The store of a relay in a fleet.
//!
//! A relay on its own follows each event with dozens of fetches, in case another comes. Hundreds of
//! relays cannot do that, so theirs wait at a gate until there is a reason to expect something.
//! Finding nothing is always safe: it is what a fetch a moment earlier would have found.
//!
//! All the relays of a database also take turns at a few connections.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use outbox_core::store::{
    Acquired, Batch, Fetch, FetchKind, LeaseGrant, LeaseRequest, StepError, Write, Written,
};
use outbox_core::{Store, StoreError};
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;

/// A relay cannot hold events or stop while it is fetching, so a fetch waits no longer than this.
const LONGEST_WAIT: Duration = Duration::from_millis(50);
/// This many fetches in a row that leave events behind are a backlog, and not just a burst.
const BEHIND_AFTER: u32 = 16;

/// Lets a relay's fetches through, and shows the watcher how they went.
#[derive(Default)]
pub(super) struct Gate {
    opened: Notify,
    fetches_behind: AtomicU32,
    is_failing: AtomicBool,
    is_leasing: AtomicBool,
    has_met_held_events: AtomicBool,
}

impl Gate {
    /// Lets the next fetch reach the database.
    pub fn open(&self) {
        self.opened.notify_one();
    }

    pub fn is_behind(&self) -> bool {
        self.fetches_behind.load(Relaxed) >= BEHIND_AFTER
    }

    /// Whether the last write failed. The relay then remembers events that only it can settle, and
    /// which its successor would send again.
    pub fn is_failing(&self) -> bool {
        self.is_failing.load(Relaxed)
    }

    /// Whether it is asking for lanes. Stopping it now would close that connection, and could leave
    /// a lease that nobody releases.
    pub fn is_leasing(&self) -> bool {
        self.is_leasing.load(Relaxed)
    }

    pub fn has_met_held_events(&self) -> bool {
        self.has_met_held_events.load(Relaxed)
    }
}

pub(super) struct Gated<S: Store> {
    store: Arc<S>,
    gate: Arc<Gate>,
    turns: Arc<Semaphore>,
    last_lease: Mutex<Option<Arc<S::Lease>>>,
}

impl<S: Store> Gated<S> {
    pub fn new(store: Arc<S>, gate: Arc<Gate>, turns: Arc<Semaphore>) -> Self {
        Self { store, gate, turns, last_lease: Mutex::default() }
    }

    fn last_lease(&self) -> MutexGuard<'_, Option<Arc<S::Lease>>> {
        self.last_lease.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Makes a call to the database once one of `turns` is free.
pub(super) async fn in_turn<T>(turns: &Semaphore, call: impl Future<Output = T>) -> T {
    let _turn = turns.acquire().await;
    call.await
}

/// It purges no history. The watcher does that, for one outbox at a time.
impl<S: Store> Store for Gated<S> {
    type Lease = Arc<S::Lease>;

    async fn check(&self) -> Result<(), StoreError> {
        in_turn(&self.turns, self.store.check()).await
    }

    async fn lease_lanes(
        &self,
        request: &LeaseRequest,
    ) -> Result<LeaseGrant<Self::Lease>, StoreError> {
        self.gate.is_leasing.store(true, Relaxed);
        let grant = in_turn(&self.turns, self.store.lease_lanes(request)).await;
        self.gate.is_leasing.store(false, Relaxed);
        let LeaseGrant { acquired, share, should_rebalance } = grant?;
        let acquired = acquired.map(|Acquired { lanes, lease, source, awaited }| {
            self.gate.open();
            let lease = self.last_lease().insert(Arc::new(lease)).clone();
            Acquired { lanes, lease, source, awaited }
        });
        Ok(LeaseGrant { acquired, share, should_rebalance })
    }

    async fn fetch(&self, lease: &Self::Lease, fetch: &Fetch) -> Result<Batch, StepError> {
        if timeout(LONGEST_WAIT, self.gate.opened.notified()).await.is_err() {
            return Ok(Batch::default());
        }
        // A poll would keep its connection after its turn, while the gate is shut.
        let quick = (fetch.kind == FetchKind::Poll)
            .then(|| Fetch { kind: FetchKind::Quick, ..fetch.clone() });
        let fetch = quick.as_ref().unwrap_or(fetch);
        let batch = in_turn(&self.turns, self.store.fetch(lease, fetch)).await?;
        let behind = self.gate.fetches_behind.load(Relaxed).saturating_add(1);
        self.gate.fetches_behind.store(if batch.more { behind } else { 0 }, Relaxed);
        self.gate.has_met_held_events.fetch_or(batch.rows.iter().any(|row| row.held), Relaxed);
        if batch.more {
            self.gate.open();
        }
        Ok(batch)
    }

    async fn write(&self, lease: &Self::Lease, write: &Write) -> Result<Written, StepError> {
        let written = in_turn(&self.turns, self.store.write(lease, write)).await;
        self.gate.is_failing.store(matches!(written, Err(StepError::Store(_))), Relaxed);
        let holds_or_wakes = !write.hold.is_empty() || !write.wake.is_empty();
        let may_settle_a_head = !write.settle.is_empty() && self.gate.has_met_held_events();
        // Either may have made a head due, which no glance would show.
        if holds_or_wakes || may_settle_a_head {
            self.gate.has_met_held_events.store(true, Relaxed);
            self.gate.open();
        }
        written
    }

    async fn release(&self, lease: &Self::Lease) -> Result<(), StoreError> {
        self.gate.fetches_behind.store(0, Relaxed);
        in_turn(&self.turns, self.store.release(lease)).await
    }

    /// The heartbeat stays, because the fleet is still there for this outbox.
    async fn leave(&self, _relay: &str) -> Result<(), StoreError> {
        let Some(lease) = self.last_lease().take() else { return Ok(()) };
        self.release(&lease).await
    }
}
