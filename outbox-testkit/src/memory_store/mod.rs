//! A [`Store`] that lives in memory and behaves like the SQL ones.

mod fetch;
mod lanes;
mod tables;

use std::fmt;
use std::future::ready;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use outbox_core::scan::{Leaving, WriterId};
use outbox_core::store::{
    Acquired, Batch, Fetch, LeaseGrant, LeaseRequest, RowId, StepError, Write, Written,
};
use outbox_core::{
    Envelope, EventId, IntoMessage, InvalidEvent, Schedule, Store, StoreError, Timestamp,
};
use tokio::time::Instant;

pub use lanes::MemoryLease;
use lanes::{Grant, Ownership};
pub use tables::{EventState, StoredEvent};
use tables::{Row, Tables};

/// An outbox in memory. Clones share it, and its futures are always ready.
///
/// ```
/// use outbox_core::Message;
/// use outbox_testkit::{EventState, MemoryStore};
///
/// let store = MemoryStore::new();
/// let mut transaction = store.begin();
/// let id = transaction.enqueue(Message::bytes("order", "42", "order.paid", "{}"))?;
/// assert_eq!(store.state_of(&id), None);
/// transaction.commit();
/// assert_eq!(store.state_of(&id), Some(EventState::Pending));
/// # Ok::<(), outbox_core::InvalidEvent>(())
/// ```
#[derive(Clone)]
pub struct MemoryStore(Arc<Mutex<Database>>);

struct Database {
    /// The time, less what has passed since `started`.
    time: Timestamp,
    /// `None` if only [`MemoryStore::advance`] moves the clock.
    started: Option<Instant>,
    paused: bool,
    lanes: Ownership,
    tables: Tables,
}

impl MemoryStore {
    /// An empty outbox with one lane. Its clock is tokio's: real, unless a test has paused it.
    pub fn new() -> Self {
        Self::starting(SystemTime::now().into(), Some(Instant::now()))
    }

    /// An empty outbox whose clock stands at the Unix epoch until it is [advanced](Self::advance).
    pub fn with_manual_clock() -> Self {
        Self::starting(Timestamp::default(), None)
    }

    fn starting(time: Timestamp, started: Option<Instant>) -> Self {
        let (lanes, tables) = (Ownership::new(), Tables::default());
        Self(Arc::new(Mutex::new(Database { time, started, paused: false, lanes, tables })))
    }

    /// Moves the clock forward: leases lapse, and retries and scheduled events fall due.
    pub fn advance(&self, by: Duration) {
        let mut database = self.lock();
        database.time = later(database.time, by);
    }

    /// Opens a writer's transaction.
    pub fn begin(&self) -> MemoryTransaction {
        MemoryTransaction { store: self.clone(), rows: Vec::new(), writer: None }
    }

    /// Enqueues one event in a transaction of its own.
    pub fn enqueue(&self, event: impl IntoMessage) -> Result<EventId, InvalidEvent> {
        let mut transaction = self.begin();
        let id = transaction.enqueue(event)?;
        transaction.commit();
        Ok(id)
    }

    /// Spreads the aggregates over `count` lanes, at least one. A change ends every lease.
    pub fn set_lanes(&self, count: u32) {
        self.lock().lanes.resize(count.max(1));
    }

    /// Stops or resumes publishing.
    pub fn set_paused(&self, paused: bool) {
        self.lock().paused = paused;
    }

    /// Makes a held head due, with its rejections forgiven. False if `event` is no head.
    pub fn retry(&self, event: &str) -> bool {
        let mut database = self.lock();
        let now = database.now();
        database.tables.retry(event, now)
    }

    /// Discards a held head, so that the next event takes its place. False if `event` is no head.
    pub fn discard(&self, event: &str) -> bool {
        let mut database = self.lock();
        let now = database.now();
        database.tables.discard(event, now)
    }

    /// Takes back up to `ids` row ids, as a restore from a backup would, and returns the pending
    /// events that are lost with them. New events get those ids again.
    ///
    /// It stops at an event that is held or scheduled, and does nothing while a transaction is open.
    pub fn lose_newest(&self, ids: u32) -> Vec<EventId> {
        self.lock().tables.lose_newest(ids.into())
    }

    /// Every committed event, by row id.
    pub fn events(&self) -> Vec<StoredEvent> {
        self.lock().tables.events()
    }

    /// The state of the earliest committed event with this id.
    pub fn state_of(&self, event: &str) -> Option<EventState> {
        let mut events = self.events().into_iter();
        events.find(|stored| stored.envelope.id.as_str() == event).map(|stored| stored.state)
    }

    /// How many committed events are neither published nor discarded.
    pub fn unsettled(&self) -> usize {
        self.lock().tables.unsettled()
    }

    fn lock(&self) -> MutexGuard<'_, Database> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").field("unsettled", &self.unsettled()).finish()
    }
}

// The calls that change something are `async fn`, so one that is dropped unpolled does nothing.
impl Store for MemoryStore {
    type Lease = MemoryLease;

    fn check(&self) -> impl Future<Output = Result<(), StoreError>> + Send {
        ready(Ok(()))
    }

    async fn lease_lanes(
        &self,
        request: &LeaseRequest,
    ) -> Result<LeaseGrant<MemoryLease>, StoreError> {
        let mut database = self.lock();
        let now = database.now();
        let Grant { lease, share, should_rebalance } = database.lanes.lease_lanes(request, now);
        let acquired = lease.map(|lease| Acquired {
            lanes: lease.lanes.numbers.clone(),
            source: "urn:outbox:memory".into(),
            awaited: database.tables.awaited(&lease.lanes),
            lease,
        });
        Ok(LeaseGrant { acquired, share, should_rebalance })
    }

    async fn fetch(&self, lease: &MemoryLease, fetch: &Fetch) -> Result<Batch, StepError> {
        self.lock().fetch(lease, fetch)
    }

    async fn write(&self, lease: &MemoryLease, write: &Write) -> Result<Written, StepError> {
        self.lock().write(lease, write)
    }

    async fn release(&self, lease: &MemoryLease) -> Result<(), StoreError> {
        self.lock().lanes.release(lease);
        Ok(())
    }

    async fn leave(&self, relay: &str) -> Result<(), StoreError> {
        self.lock().lanes.leave(relay);
        Ok(())
    }
}

impl Database {
    fn now(&self) -> Timestamp {
        later(self.time, self.started.map_or(Duration::ZERO, |started| started.elapsed()))
    }

    fn fetch(&mut self, lease: &MemoryLease, fetch: &Fetch) -> Result<Batch, StepError> {
        if !self.lanes.honours(lease) {
            return Err(StepError::Fenced);
        }
        let now = self.now();
        let mut memory = lease.memory.lock().unwrap_or_else(PoisonError::into_inner);
        if self.paused {
            memory.scan.pause(since_the_epoch(now));
            return Ok(Batch { paused: true, ..Batch::default() });
        }
        self.tables.fetch(&lease.lanes, &mut memory, fetch, now)
    }

    fn write(&mut self, lease: &MemoryLease, write: &Write) -> Result<Written, StepError> {
        if !self.lanes.honours(lease) {
            return Err(StepError::Fenced);
        }
        let now = self.now();
        let scan = &mut lease.memory.lock().unwrap_or_else(PoisonError::into_inner).scan;
        let Leaving { newest, settling } = scan.begin_write(write);
        if let Some(newest) = newest {
            scan.check(self.tables.key_of(newest))?;
        }
        if let Some(ttl) = write.renew {
            self.lanes.renew(lease, later(now, ttl));
        }
        for key in &write.settle {
            // As in the SQL stores, the check above vouches for these, whatever their events' ids.
            let by_id = self.tables.key_of(key.row).filter(|_| settling.contains(key.row));
            self.tables.settle(&lease.lanes, by_id.as_ref().unwrap_or(key), now);
        }
        for hold in &write.hold {
            self.tables.hold(hold.clone(), now);
        }
        let mut written = Written::default();
        for wake in &write.wake {
            if self.tables.wake(&lease.lanes, wake, now) < wake.heads {
                written.unawaited.push(wake.destination.clone());
            }
        }
        Ok(written)
    }
}

/// A writer's transaction on a [`MemoryStore`]. Dropping it rolls it back.
///
/// Rows take their ids when they are enqueued, so a later commit can bring a lower id.
#[derive(Debug)]
#[must_use = "dropping a transaction rolls it back"]
pub struct MemoryTransaction {
    store: MemoryStore,
    rows: Vec<Row>,
    /// Its name among the open transactions, once it has taken an id.
    writer: Option<WriterId>,
}

impl MemoryTransaction {
    /// Adds an event. One without an id is named after its row: `event-1`, `event-2`, and so on.
    pub fn enqueue(&mut self, event: impl IntoMessage) -> Result<EventId, InvalidEvent> {
        let row = self.next_row();
        let (envelope, schedule) = event.into_message()?.seal(|| format!("event-{row}").into())?;
        let id = envelope.id.clone();
        self.push(row, envelope, schedule);
        Ok(id)
    }

    /// Adds a row unchecked, as plain SQL would. An invalid one is fetched with a defect.
    pub fn insert_unchecked(&mut self, envelope: Envelope) {
        let row = self.next_row();
        self.push(row, envelope, None);
    }

    fn next_row(&mut self) -> RowId {
        let tables = &mut self.store.lock().tables;
        let row = tables.next_row();
        tables.open_writers.insert(*self.writer.get_or_insert(row));
        row
    }

    fn push(&mut self, id: RowId, mut envelope: Envelope, schedule: Option<Schedule>) {
        let now = self.store.lock().now();
        envelope.created_at = now;
        let deliver_at = schedule.map(|schedule| match schedule {
            Schedule::At(time) => time,
            Schedule::After(delay) => later(now, delay),
        });
        self.rows.push(Row::new(id, envelope, deliver_at));
    }

    /// Makes all its events visible at once.
    pub fn commit(mut self) {
        let tables = &mut self.store.lock().tables;
        tables.pending.extend(self.rows.drain(..).map(|row| (row.id, row)));
        if let Some(writer) = self.writer.take() {
            tables.open_writers.remove(&writer);
        }
    }
}

impl Drop for MemoryTransaction {
    fn drop(&mut self) {
        if let Some(writer) = self.writer {
            self.store.lock().tables.open_writers.remove(&writer);
        }
    }
}

fn since_the_epoch(time: Timestamp) -> Duration {
    Duration::from_micros(time.as_micros().unsigned_abs())
}

fn later(time: Timestamp, by: Duration) -> Timestamp {
    let micros = i64::try_from(by.as_micros()).unwrap_or(i64::MAX);
    Timestamp::from_micros(time.as_micros().saturating_add(micros))
}
