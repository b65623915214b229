//! A relay and a broker for a service's own tests, which run only when they are told to.

mod consuming;
mod relaying;

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use outbox_core::relay::{Config, Stuck};
use outbox_core::store::{Acquired, Fetch, FetchKind, Fetched, LeaseRequest, Room, StepError};
use outbox_core::{BrokerError, Envelope, Event, Store, StoreError};
use serde::de::DeserializeOwned;

use crate::MemoryBroker;

/// Every rig has this name. A relay may take back its own lanes at once, so no lease is waited for,
/// even after a test that panicked.
const RELAY: &str = "outbox-testkit-rig";

/// Runs the real relay state machine between your database and a [`MemoryBroker`], on virtual time.
///
/// Give each test an outbox of its own, with no other relay on it.
#[derive(Debug)]
pub struct Rig<S> {
    store: S,
    broker: MemoryBroker,
    config: Arc<Config>,
    dead: Vec<Stuck>,
}

/// Where a [`Rig`] stops a relay or a consumer, as if its process had been killed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    /// The relay has fetched events, and sent none.
    BeforePublish,
    /// The broker has stored events, and the database does not know. They will be sent again.
    AfterPublishBeforeSettle,
    /// A handler has succeeded, and its transaction never commits.
    BeforeCommit,
    /// A handler's transaction has committed, and the broker does not know. It will come again.
    AfterCommitBeforeAck,
}

impl<S: Store> Rig<S> {
    /// A rig on this outbox, with an empty broker. It fails if the tables are missing.
    pub async fn new(store: S) -> Result<Self, RigError> {
        store.check().await?;
        Ok(Self { store, broker: MemoryBroker::new(), config: Arc::default(), dead: Vec::new() })
    }

    /// Uses your relay's destinations and retry policies.
    #[must_use]
    pub fn with_config(self, config: Config) -> Self {
        Self { config: Arc::new(config), ..self }
    }

    /// Publishes to this broker, which the rigs of several services can share.
    #[must_use]
    pub fn with_broker(self, broker: MemoryBroker) -> Self {
        Self { broker, ..self }
    }

    /// The broker, for its messages and its faults.
    pub fn broker(&self) -> &MemoryBroker {
        &self.broker
    }

    /// The events `E` among [`pending_envelopes`](Self::pending_envelopes), read as JSON.
    pub async fn pending<E: Event + DeserializeOwned>(&mut self) -> Result<Vec<E>, RigError> {
        decode(&self.pending_envelopes().await?)
    }

    /// The committed events that a relay would take up now, oldest first. That leaves out those
    /// scheduled for later, those that are dead or wait for a destination, and any behind an event
    /// that has failed.
    pub async fn pending_envelopes(&mut self) -> Result<Vec<Envelope>, RigError> {
        let room = Room { rows: 1024, bytes: self.config.window_bytes, run: i32::MAX as usize };
        let mut rows = Vec::new();
        let lease = self.lease_lanes().await?.lease;
        loop {
            let in_memory = rows.iter().map(|fetched: &Fetched| fetched.row).collect();
            let batch = self
                .store
                .fetch(&lease, &Fetch { in_memory, room, kind: FetchKind::Thorough })
                .await?;
            if batch.paused {
                return Err(RigError("the outbox is paused; resume it to look into it".into()));
            }
            if batch.rows.is_empty() && !batch.more {
                break;
            }
            rows.extend(batch.rows);
        }
        self.store.leave(RELAY).await?;
        rows.sort_by_key(|fetched| fetched.row);
        Ok(rows.into_iter().map(|fetched| fetched.envelope).collect())
    }

    /// The events `E` that the broker holds, read as JSON: each once, in order of first arrival.
    pub fn delivered<E: Event + DeserializeOwned>(&self) -> Result<Vec<E>, RigError> {
        let (messages, mut seen) = (self.broker.messages(), HashSet::new());
        let firsts = messages.iter().filter(|sent| seen.insert((&sent.source, &sent.envelope.id)));
        decode(firsts.map(|sent| &sent.envelope))
    }

    /// The events that this rig has seen end up dead or skipped, with the causes.
    pub fn dead(&self) -> &[Stuck] {
        &self.dead
    }

    async fn lease_lanes(&self) -> Result<Acquired<S::Lease>, RigError> {
        let request =
            LeaseRequest { relay: RELAY.into(), ttl: self.config.lease, working: Vec::new() };
        let grant = self.store.lease_lanes(&request).await?;
        let why = "another relay is working on this outbox; stop it, or give the test its own";
        let whole_share = grant.acquired.filter(|acquired| acquired.lanes.len() == grant.share);
        whole_share.ok_or_else(|| RigError(why.into()))
    }
}

fn decode<'a, E: Event + DeserializeOwned>(
    envelopes: impl IntoIterator<Item = &'a Envelope>,
) -> Result<Vec<E>, RigError> {
    let read = |event: &Envelope| {
        // As for a consumer, an event with no payload fits a unit struct.
        let body = Some(event.payload.as_bytes()).filter(|body| !body.is_empty());
        serde_json::from_slice(body.unwrap_or(b"null")).map_err(|error| {
            let wanted = std::any::type_name::<E>();
            RigError(format!("event {} cannot be read as {wanted}: {error}", event.id))
        })
    };
    envelopes.into_iter().filter(|event| event.event_type == E::TYPE).map(read).collect()
}

/// Why a [`Rig`] could not do what it was asked. Let it fail the test.
#[derive(Clone, PartialEq, Eq)]
pub struct RigError(String);

impl RigError {
    fn never_fired(point: Crash, why: &str) -> Self {
        Self(format!("the crash point {point:?} never fired: {why}"))
    }
}

impl fmt::Display for RigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The plain text, because this is what a failed test prints.
impl fmt::Debug for RigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for RigError {}

macro_rules! caused_by {
    ($($cause:ty),+) => {
        $(impl From<$cause> for RigError {
            fn from(cause: $cause) -> Self {
                Self(cause.to_string())
            }
        })+
    };
}

caused_by!(StoreError, StepError, BrokerError, outbox_consumer::Error);
