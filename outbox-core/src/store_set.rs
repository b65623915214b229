//! The port through which one process watches many outboxes in one database.
//!
//! Nothing here is needed for safety. It only decides when an outbox gets a relay, and that relay
//! works through a [`Store`] like any other.

use std::sync::Arc;
use std::time::Duration;

use crate::{Store, StoreError};

/// The outboxes of one database, which come and go. Each call asks about many in one round trip.
///
/// A call fails only if the database does. An outbox that is broken or locked must neither fail it
/// nor hold it up for long.
pub trait StoreSet: Send + Sync {
    /// One of the outboxes.
    type Store: Store + 'static;

    /// What operators call the database, if a process has several.
    fn database(&self) -> Option<&str>;

    /// Finds the outboxes that there are now. The other calls are about those that it found last.
    fn list(&self) -> impl Future<Output = Result<Vec<Listed<Self::Store>>, StoreError>> + Send;

    /// The names of those that have pending events and are not paused. It is called many times a
    /// second, and may miss an outbox until after the next [`survey`](Self::survey).
    fn glance(&self) -> impl Future<Output = Result<Vec<Arc<str>>, StoreError>> + Send;

    /// What else there is to know of each.
    fn survey(&self) -> impl Future<Output = Result<Vec<Surveyed>, StoreError>> + Send;

    /// Reports a relay alive to these outboxes for `ttl`, without asking for lanes.
    fn report_alive(
        &self,
        relay: &str,
        ttl: Duration,
        outboxes: &[Arc<str>],
    ) -> impl Future<Output = Result<(), StoreError>> + Send;

    /// Does what [`Store::leave`] does, for each outbox.
    fn leave(&self, relay: &str) -> impl Future<Output = Result<(), StoreError>> + Send;
}

/// An outbox that was found.
#[derive(Clone, Debug)]
pub struct Listed<S> {
    /// Its name within the database. It is safe to show, and to use as a metric's label.
    pub name: Arc<str>,
    /// What `{schema}` stands for in its destinations.
    pub schema: Option<String>,
    /// Its store, or why it can have none.
    pub store: Result<S, StoreError>,
}

/// An outbox's name, and its survey or why it cannot be read.
pub type Surveyed = (Arc<str>, Result<Survey, StoreError>);

/// What an outbox needs from a relay, apart from its pending events. A paused one needs nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Survey {
    /// It has held events that a relay will send without an operator's help.
    pub has_held_work: bool,
    /// How long until its first scheduled event is due.
    pub next_scheduled: Option<Duration>,
    /// How many lanes it has.
    pub lanes: usize,
    /// The names of its live relays.
    pub relays: Vec<String>,
    /// Its CloudEvents `source`.
    pub source: String,
}

/// An outbox's name among those of all databases: `DATABASE/OUTBOX`, or `OUTBOX` alone.
pub fn full_name(database: Option<&str>, outbox: &str) -> String {
    database.map_or_else(|| outbox.to_owned(), |database| format!("{database}/{outbox}"))
}

/// The labels of an outbox's metrics, or of its whole database's.
pub fn labels(database: Option<&str>, outbox: Option<&str>) -> Vec<(&'static str, String)> {
    let labels = [("database", database), ("outbox", outbox)];
    labels.into_iter().filter_map(|(label, value)| Some((label, value?.to_owned()))).collect()
}
