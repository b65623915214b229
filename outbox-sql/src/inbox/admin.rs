//! What an operator does with parked messages.

use std::fmt;
use std::time::Duration;

use outbox_core::Incoming;

use super::cleanup::MarkerCleanup;
use super::listing::{ParkedFilter, ParkedMessage, ParkedState, ParkedType};
use super::markers::Marker;
use super::messages;
use super::name::Name;
use super::queue::Queue;
use super::schema::INBOX_SCHEMA;
use super::search::{Found, Search};
use super::tables::ConsumerTables;
use crate::Error;
use crate::database::names::TableName;
use crate::database::session::Session;
use crate::driver::{IntoPool, Pool};

/// The most that one listing returns.
const PAGE: usize = 1_000;
/// How many kept messages are discarded in one transaction.
const KEPT_BATCH: usize = 100;

/// The parked messages of every consumer that shares one inbox's tables.
pub struct InboxAdmin {
    tables: TableName,
    pool: Box<dyn Pool>,
}

impl InboxAdmin {
    /// The most that [`types`](Self::types) and [`MarkerCleanup::expired`] count.
    pub const MOST_COUNTED: u64 = 100_000;

    /// For the inbox whose markers are in the table `[SCHEMA.]NAME`, which is `inbox` by default.
    pub fn new<Driver>(table: &str, pool: impl IntoPool<Driver>) -> Result<Self, Error> {
        Ok(Self { tables: TableName::parse(table)?, pool: pool.into_pool() })
    }

    /// Up to `limit` messages, and at most 1,000, oldest first, whose number is above `after`.
    pub async fn list(
        &self,
        filter: &ParkedFilter,
        after: i64,
        limit: usize,
    ) -> Result<Vec<ParkedMessage>, Error> {
        let found = self.search(filter).await?.oldest_after(after, limit.min(PAGE)).await?;
        Ok(found.into_iter().map(ParkedMessage::from).collect())
    }

    /// How many messages match.
    pub async fn count(&self, filter: &ParkedFilter) -> Result<u64, Error> {
        self.search(filter).await?.count().await
    }

    /// Counts the newest messages that match, by consumer, state and type.
    pub async fn types(&self, filter: &ParkedFilter) -> Result<Vec<ParkedType>, Error> {
        self.search(filter).await?.count_types(Self::MOST_COUNTED).await
    }

    /// The message with this number as it arrived, with its headers and its body.
    pub async fn message(&self, number: i64) -> Result<Option<Incoming>, Error> {
        let search = self.search(&ParkedFilter::default()).await?;
        let Some(found) = search.newest_among(&[number]).await?.pop() else { return Ok(None) };
        let mut session = Session::begin(&*self.pool).await?;
        let stored = messages::read(&self.tables_of(&found), session.executor(), number).await?;
        session.commit().await?;
        Ok(stored.map(|stored| stored.message))
    }

    /// Makes the matching messages due that [`ParkedFilter::retries`] names, oldest first, and
    /// counts them. A running consumer applies each within about a second, and then those behind
    /// it, in order. An unhandled or too old one is applied after later events of its aggregate.
    pub async fn retry(&self, filter: &ParkedFilter) -> Result<u64, Error> {
        let search = self.search(filter).await?;
        let mut retried = 0;
        let mut after = 0;
        loop {
            let page = search.oldest_after(after, PAGE).await?;
            for found in &page {
                if filter.retries(found.state) && self.retry_one(found).await? {
                    retried += 1;
                }
            }
            match page.last() {
                Some(last) if page.len() == PAGE => after = last.id,
                _ => return Ok(retried),
            }
        }
    }

    /// Deletes the matching messages for good, and counts them. Each gets a marker, so that another
    /// copy is dropped too. Messages that waited only for these go ahead.
    pub async fn discard(&self, filter: &ParkedFilter) -> Result<u64, Error> {
        let search = self.search(filter).await?;
        let mut discarded = 0;
        let mut before = i64::MAX;
        loop {
            // Newest first. Discarding a head releases the next message, which a running consumer
            // could apply before we had come to it.
            let page = search.newest_before(before, PAGE).await?;
            discarded += self.discard_all(&page).await?;
            match page.last() {
                Some(last) if page.len() == PAGE => before = last.id,
                _ => return Ok(discarded),
            }
        }
    }

    /// Like [`discard`](Self::discard), but spares every message whose number is not given.
    pub async fn discard_among(
        &self,
        filter: &ParkedFilter,
        numbers: &[i64],
    ) -> Result<u64, Error> {
        let found = self.search(filter).await?.newest_among(numbers).await?;
        self.discard_all(&found).await
    }

    /// The job that deletes a consumer's markers once they are older than `retention`. It is for a
    /// consumer that has no loop to do that, such as one in another language.
    pub async fn cleanup(
        &self,
        consumer: &str,
        retention: Duration,
    ) -> Result<MarkerCleanup<'_>, Error> {
        INBOX_SCHEMA.check(&*self.pool, &self.tables).await?;
        let (dialect, name) = (self.pool.dialect(), self.tables.clone());
        let tables = ConsumerTables { dialect, name, consumer: Name::of(consumer) };
        Ok(MarkerCleanup::new(tables, &*self.pool, retention))
    }

    /// Fails unless the tables are at a version that this release can use.
    async fn search(&self, filter: &ParkedFilter) -> Result<Search<'_>, Error> {
        INBOX_SCHEMA.check(&*self.pool, &self.tables).await?;
        Ok(Search::new(&*self.pool, &self.tables, filter))
    }

    async fn retry_one(&self, found: &Found) -> Result<bool, Error> {
        let tables = self.tables_of(found);
        let aggregate = Name::stored(&found.aggregate_key);
        let mut session = Session::begin(&*self.pool).await?;
        let mut queue = Queue::lock(&tables, session.executor(), &aggregate).await?;
        let is_retried = match found.state {
            ParkedState::Parked => queue.retry_head(found.id).await?,
            _ => queue.add_kept(found.id).await?,
        };
        session.commit().await?;
        Ok(is_retried)
    }

    async fn discard_all(&self, all: &[Found]) -> Result<u64, Error> {
        let (kept, queued): (Vec<_>, Vec<_>) = all.iter().partition(|found| found.state.is_kept());
        let mut discarded = 0;
        for found in queued {
            let tables = self.tables_of(found);
            let aggregate = Name::stored(&found.aggregate_key);
            let mut session = Session::begin(&*self.pool).await?;
            let mut queue = Queue::lock(&tables, session.executor(), &aggregate).await?;
            if queue.remove(found.id).await? {
                mark_as_handled(&tables, &mut session, found).await?;
                discarded += 1;
            }
            session.commit().await?;
        }
        // There can be a whole topic of these, and they need no aggregate's lock.
        for batch in kept.chunks(KEPT_BATCH) {
            let mut session = Session::begin(&*self.pool).await?;
            for found in batch {
                let tables = self.tables_of(found);
                if messages::delete_kept(&tables, session.executor(), found.id).await? {
                    mark_as_handled(&tables, &mut session, found).await?;
                    discarded += 1;
                }
            }
            session.commit().await?;
        }
        Ok(discarded)
    }

    fn tables_of(&self, found: &Found) -> ConsumerTables {
        let consumer = Name::stored(&found.consumer);
        ConsumerTables { dialect: self.pool.dialect(), name: self.tables.clone(), consumer }
    }
}

/// Writes a discarded message's marker, so that a later copy is dropped as a duplicate.
async fn mark_as_handled(
    tables: &ConsumerTables,
    session: &mut Session,
    found: &Found,
) -> Result<(), Error> {
    if let Some(event_id) = found.event_id.as_deref().map(Name::stored) {
        let marker = Marker { source: Name::stored(&found.source), event_id, stored_at: None };
        marker.claim(tables, session.executor()).await?;
    }
    Ok(())
}

impl fmt::Debug for InboxAdmin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InboxAdmin").field("tables", &self.tables).finish_non_exhaustive()
    }
}
