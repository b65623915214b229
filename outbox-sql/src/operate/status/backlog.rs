//! The backlog as a signal for producers.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::counts::count_undelivered;
use crate::Error;
use crate::database::Database;

/// How far delivery is behind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backlog {
    /// Pending, held and dead events. Above 20,000 it is an estimate.
    pub events: u64,
    /// How long the oldest of them has been due; zero if there are none.
    pub age: Duration,
}

/// A cached [`Backlog`], cheap enough to consult on every request. Clones share the cache.
#[derive(Clone, Debug)]
pub struct BacklogSignal {
    database: Database,
    every: Duration,
    cache: Arc<Mutex<Cache>>,
}

#[derive(Debug, Default)]
struct Cache {
    backlog: Backlog,
    asked_at: Option<Instant>,
}

impl BacklogSignal {
    pub(crate) fn new(database: &Database, every: Duration) -> Self {
        Self { database: database.clone(), every, cache: Arc::default() }
    }

    /// The backlog. When the cache is stale, one caller refreshes it and gets any error. The rest
    /// never wait: they get the last reading, which is empty before the first.
    ///
    /// A refresh takes a connection from the pool, so call this outside your transaction.
    pub async fn read(&self) -> Result<Backlog, Error> {
        {
            let mut cache = self.cache();
            if cache.asked_at.is_some_and(|asked_at| asked_at.elapsed() < self.every) {
                return Ok(cache.backlog);
            }
            // Noted before asking, so that a slow or failing database is not asked more often.
            cache.asked_at = Some(Instant::now());
        }
        let undelivered = count_undelivered(&self.database).await?;
        let events = undelivered.pending.plus(undelivered.held).plus(undelivered.dead).value;
        let backlog = Backlog { events, age: undelivered.oldest.unwrap_or_default() };
        self.cache().backlog = backlog;
        Ok(backlog)
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
