//! What there is to show of a fleet's databases and outboxes.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use outbox_core::StoreError;
use outbox_core::store_set::{full_name, labels};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;

use crate::metrics::{Labels, Metrics};
use crate::{Error, Health};

/// Clones share their pages.
#[derive(Clone, Debug, Default)]
pub(super) struct Roster(Arc<Mutex<Vec<Arc<Page>>>>);

/// One database's part of the roster.
#[derive(Debug)]
pub(super) struct Page {
    database: Option<String>,
    metrics: Metrics,
    outboxes: Mutex<BTreeMap<Arc<str>, Entry>>,
}

/// One outbox's part. It outlasts the outbox's relays.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub metrics: Metrics,
    /// What its relay reports, while it has one.
    pub health: Health,
    /// Why it can have no relay, if that needs a person.
    pub refusal: Option<StoreError>,
}

impl Roster {
    pub fn add(&self, database: Option<&str>, metrics: &Metrics) -> Result<Arc<Page>, Error> {
        let mut pages = lock(&self.0);
        let is_unclear = |page: &Arc<Page>| {
            database.is_none() || page.database.as_deref().is_none_or(|it| Some(it) == database)
        };
        if pages.iter().any(is_unclear) {
            return Err(Error::Config("give each of a fleet's databases a name of its own"));
        }
        let database = database.map(str::to_owned);
        let page =
            Arc::new(Page { database, metrics: metrics.clone(), outboxes: Mutex::default() });
        pages.push(page.clone());
        Ok(page)
    }

    pub fn blocked(&self) -> Vec<(String, StoreError)> {
        let mut blocked = Vec::new();
        for page in lock(&self.0).iter() {
            for (name, entry) in page.outboxes().iter() {
                let cause = entry.refusal.clone().or_else(|| entry.health.blocked_by());
                blocked.extend(cause.map(|it| (full_name(page.database.as_deref(), name), it)));
            }
        }
        blocked
    }
}

impl Page {
    pub fn outboxes(&self) -> MutexGuard<'_, BTreeMap<Arc<str>, Entry>> {
        lock(&self.outboxes)
    }
}

impl Collector for Roster {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut databases: Vec<(Labels, Metrics)> = Vec::new();
        let mut outboxes = Vec::new();
        for page in lock(&self.0).iter() {
            let database = page.database.as_deref();
            databases.push((labels(database, None), page.metrics.clone()));
            for (name, entry) in page.outboxes().iter() {
                outboxes.push((labels(database, Some(name)), entry.metrics.clone()));
            }
        }
        Metrics::encode_all(encoder, &outboxes, &databases)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
