//! A relay worked by hand, and a shorthand for events: `"a1 a2 b1"` is two events of the aggregate
//! `a` and one of `b`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use outbox_core::store::{
    Acquired, Batch, Failures, Fetch, FetchKind, Fetched, Hold, LeaseGrant, LeaseRequest, Room,
    RowId, RowKey, Setback, StepError, Until, Wake, Write, Written,
};
use outbox_core::{Message, Store};

use super::StoreFixture;

/// Longer than any case.
pub const LONG: Duration = Duration::from_secs(3600);
pub const SHORT: Duration = Duration::from_millis(300);
pub const ROOM: Room = Room { rows: 1000, bytes: 64 << 20, run: 100 };
pub const ONE_WRITER: &str = "the database has one writer at a time";

pub type Lease<F> = <<F as StoreFixture>::Store as Store>::Lease;

pub fn event(id: &str) -> Message {
    let aggregate = id.trim_end_matches(|c: char| c.is_ascii_digit());
    Message::bytes("thing", aggregate, "happened", id).id(id)
}

pub fn events(ids: &str) -> Vec<Message> {
    ids.split_whitespace().map(event).collect()
}

/// One event for each of `count` aggregates.
pub fn spread(prefix: &str, count: usize) -> String {
    Vec::from_iter((0..count).map(|n| format!("{prefix}{n:03}-1"))).join(" ")
}

/// The ids, grouped by aggregate: a store may interleave aggregates as it likes.
pub fn ids(rows: &[Fetched]) -> String {
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|row| &row.envelope.aggregate_id);
    Vec::from_iter(rows.iter().map(|row| row.envelope.id.as_str())).join(" ")
}

/// Such as `"a1:dead a2:waiting"`.
pub async fn states(fixture: &impl StoreFixture) -> String {
    let mut states = fixture.states().await;
    states.sort();
    Vec::from_iter(states.iter().map(|(id, state)| format!("{id}:{state}"))).join(" ")
}

pub fn setback(until: Until) -> Option<Setback> {
    let failures = Failures { attempts: 3, rejections: 2 };
    Some(Setback { until, failures, error: "it failed".into() })
}

pub fn awaiting(destination: &str) -> Option<Setback> {
    setback(Until::DestinationOpens(destination.into()))
}

pub async fn lease_lanes<F: StoreFixture>(
    fixture: &F,
    relay: &str,
    ttl: Duration,
    working: &[u32],
) -> LeaseGrant<Lease<F>> {
    let request = LeaseRequest { relay: relay.into(), ttl, working: working.into() };
    fixture.store().lease_lanes(&request).await.expect("the request succeeds")
}

/// Tries until there is an answer.
pub async fn eventually<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(answer) = attempt().await {
            return answer;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

/// Prints why a case does not apply.
pub fn lacks(capability: bool, reason: &str) -> bool {
    if !capability {
        println!("does not apply: {reason}");
    }
    !capability
}

/// A lease's owner.
pub struct Relay<'a, F: StoreFixture> {
    fixture: &'a F,
    pub acquired: Acquired<Lease<F>>,
    /// The rows it has and has not settled, by event id.
    pub memory: BTreeMap<String, RowId>,
}

impl<'a, F: StoreFixture> Relay<'a, F> {
    pub fn new(fixture: &'a F, acquired: Acquired<Lease<F>>) -> Self {
        Self { fixture, acquired, memory: BTreeMap::new() }
    }

    /// Takes the only lane. A second call takes it from the first, as a restarted lane does.
    pub async fn start(fixture: &'a F) -> Self {
        Self::named(fixture, "relay", LONG).await
    }

    /// Waits for the only lane.
    pub async fn named(fixture: &'a F, name: &str, ttl: Duration) -> Self {
        let acquire = async || lease_lanes(fixture, name, ttl, &[]).await.acquired;
        Self::new(fixture, eventually("the lane is free", acquire).await)
    }

    /// Enqueues `ids`, takes the only lane and fetches them.
    pub async fn having(fixture: &'a F, ids: &str) -> Self {
        fixture.enqueue(events(ids)).await;
        let mut relay = Self::start(fixture).await;
        relay.fetch().await;
        assert_eq!(relay.memory.len(), ids.split_whitespace().count(), "all are fetched");
        relay
    }

    /// A thorough fetch that skips what the relay has.
    pub fn asking_for(&self, room: Room) -> Fetch {
        Fetch {
            in_memory: self.memory.values().copied().collect(),
            room,
            kind: FetchKind::Thorough,
        }
    }

    pub fn remember(&mut self, batch: &Batch) {
        for row in &batch.rows {
            let again = self.memory.insert(row.envelope.id.to_string(), row.row);
            assert_eq!(again, None, "{} was fetched while in memory", row.envelope.id);
        }
    }

    pub async fn try_fetch(&mut self, room: Room) -> Result<Batch, StepError> {
        let batch =
            self.fixture.store().fetch(&self.acquired.lease, &self.asking_for(room)).await?;
        self.remember(&batch);
        Ok(batch)
    }

    pub async fn fetch_once(&mut self, room: Room) -> Batch {
        self.try_fetch(room).await.expect("the fetch succeeds")
    }

    pub async fn try_write(&self, write: Write) -> Result<Written, StepError> {
        self.fixture.store().write(&self.acquired.lease, &write).await
    }

    pub async fn write(&self, write: Write) -> Written {
        self.try_write(write).await.expect("the write succeeds")
    }

    /// Fetches until there is no more.
    pub async fn fetch_rows(&mut self, room: Room) -> Vec<Fetched> {
        let mut rows = Vec::new();
        for _ in 0..1000 {
            let batch = self.fetch_once(room).await;
            rows.extend(batch.rows);
            if !batch.more {
                return rows;
            }
        }
        panic!("the store never stops saying that there is more");
    }

    pub async fn fetch(&mut self) -> String {
        ids(&self.fetch_rows(ROOM).await)
    }

    /// Fetches until something comes.
    pub async fn await_rows(&mut self) -> Vec<Fetched> {
        let attempt = async || Some(self.fetch_rows(ROOM).await).filter(|rows| !rows.is_empty());
        eventually("a row is fetched", attempt).await
    }

    /// Fetches and settles until nothing comes.
    pub async fn drain_rows(&mut self, room: Room) -> Vec<Fetched> {
        let mut drained = Vec::new();
        loop {
            let rows = self.fetch_rows(room).await;
            if rows.is_empty() {
                return drained;
            }
            let settle = rows.iter().map(|row| self.key(&row.envelope.id)).collect();
            self.write(Write { settle, ..Write::default() }).await;
            drained.extend(rows);
        }
    }

    pub async fn drain(&mut self) -> String {
        ids(&self.drain_rows(ROOM).await)
    }

    /// Forgets a row, to settle or hold it.
    pub fn key(&mut self, id: &str) -> RowKey {
        let row = self.memory.remove(id).unwrap_or_else(|| panic!("{id} has not been fetched"));
        RowKey { row, event: id.into() }
    }

    pub fn keys(&mut self, ids: &str) -> Vec<RowKey> {
        ids.split_whitespace().map(|id| self.key(id)).collect()
    }

    pub fn holding(&mut self, ids: &str, setback: Option<Setback>) -> Hold {
        Hold { rows: self.keys(ids).iter().map(|key| key.row).collect(), setback }
    }

    pub async fn settle(&mut self, ids: &str) {
        let settle = self.keys(ids);
        self.write(Write { settle, ..Write::default() }).await;
    }

    pub async fn hold(&mut self, ids: &str, setback: Option<Setback>) {
        let hold = vec![self.holding(ids, setback)];
        self.write(Write { hold, ..Write::default() }).await;
    }

    /// Whether fewer than `heads` were waiting.
    pub async fn wake(&mut self, destination: &str, heads: usize) -> bool {
        let wake = vec![Wake { destination: destination.into(), heads }];
        let unawaited = self.write(Write { wake, ..Write::default() }).await.unawaited;
        assert!(unawaited.iter().all(|name| name == destination), "{unawaited:?}");
        !unawaited.is_empty()
    }

    pub async fn is_fenced(&mut self) -> bool {
        self.try_fetch(ROOM).await == Err(StepError::Fenced)
    }

    pub async fn release(self) {
        self.fixture.store().release(&self.acquired.lease).await.expect("the release succeeds");
    }
}
