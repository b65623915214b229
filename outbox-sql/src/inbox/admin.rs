//! What an operator does with parked messages.

use std::fmt;

use outbox_core::Incoming;

use super::INBOX_SCHEMA;
use super::hold::Hold;
use super::listing::{Listed, ParkedFilter, ParkedMessage, ParkedState, ParkedType, state_sql};
use super::scope::{Marker, Scope};
use crate::Error;
use crate::database::names::TableName;
use crate::database::session::{Session, read, scalar};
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
    /// The most messages that [`types`](Self::types) counts.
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
        self.check().await?;
        let page = format!("p.id > {after} ORDER BY p.id LIMIT {}", limit.min(PAGE));
        Ok(self.select(filter, &page).await?.into_iter().map(|listed| listed.message).collect())
    }

    /// How many messages match.
    pub async fn count(&self, filter: &ParkedFilter) -> Result<u64, Error> {
        self.check().await?;
        let count = format!("SELECT count(*) {}", self.matching(filter));
        let [count] = read(&*self.pool, [count]).await?;
        Ok(scalar(&count).unwrap_or(0).unsigned_abs())
    }

    /// Counts the newest messages that match, by consumer, state and type.
    pub async fn types(&self, filter: &ParkedFilter) -> Result<Vec<ParkedType>, Error> {
        self.check().await?;
        let count = format!(
            "SELECT consumer, state, event_type, count(*) FROM (\
             SELECT p.consumer, {} AS state, p.event_type {} ORDER BY p.id DESC LIMIT {}) newest \
             GROUP BY consumer, state, event_type ORDER BY consumer, state, event_type",
            state_sql(),
            self.matching(filter),
            Self::MOST_COUNTED
        );
        let [rows] = read(&*self.pool, [count]).await?;
        Ok(rows.iter().map(ParkedType::read).collect())
    }

    /// The message with this number as it arrived, with its headers and its body.
    pub async fn message(&self, number: i64) -> Result<Option<Incoming>, Error> {
        self.check().await?;
        let filter = ParkedFilter { number: Some(number), ..ParkedFilter::default() };
        let Some(listed) = self.select(&filter, "1 = 1").await?.pop() else { return Ok(None) };
        let mut session = Session::begin(&*self.pool).await?;
        let stored = self.scope_of(&listed).read_message(session.executor(), number).await?;
        session.commit().await?;
        Ok(stored.map(|stored| stored.message))
    }

    /// Makes the matching messages due that [`ParkedFilter::retries`] names, oldest first, and
    /// counts them. A running consumer applies each within about a second, and then those behind
    /// it, in order. An unhandled or too old one is applied after later events of its aggregate.
    pub async fn retry(&self, filter: &ParkedFilter) -> Result<u64, Error> {
        self.check().await?;
        let (mut retried, mut after) = (0, 0);
        loop {
            let page = format!("p.id > {after} ORDER BY p.id LIMIT {PAGE}");
            let page = self.select(filter, &page).await?;
            for listed in &page {
                if filter.retries(listed.message.state) {
                    retried += u64::from(self.retry_one(listed).await?);
                }
            }
            match page.get(PAGE - 1) {
                Some(last) => after = last.message.number,
                None => return Ok(retried),
            }
        }
    }

    /// Deletes the matching messages for good, and counts them. Each gets a marker, so that another
    /// copy is dropped too. Messages that waited only for these go ahead.
    pub async fn discard(&self, filter: &ParkedFilter) -> Result<u64, Error> {
        self.check().await?;
        let (mut discarded, mut before) = (0, i64::MAX);
        loop {
            // Newest first. Discarding a head releases the next message, which a running consumer
            // could apply before we had come to it.
            let page = format!("p.id < {before} ORDER BY p.id DESC LIMIT {PAGE}");
            let page = self.select(filter, &page).await?;
            discarded += self.discard_listed(&page).await?;
            match page.get(PAGE - 1) {
                Some(last) => before = last.message.number,
                None => return Ok(discarded),
            }
        }
    }

    /// Like [`discard`](Self::discard), but spares every message whose number is not given.
    pub async fn discard_among(
        &self,
        filter: &ParkedFilter,
        numbers: &[i64],
    ) -> Result<u64, Error> {
        self.check().await?;
        let among = format!("{} ORDER BY p.id DESC", self.pool.dialect().among("p.id", numbers));
        self.discard_listed(&self.select(filter, &among).await?).await
    }

    async fn retry_one(&self, listed: &Listed) -> Result<bool, Error> {
        let (scope, number) = (self.scope_of(listed), listed.message.number);
        let mut session = Session::begin(&*self.pool).await?;
        let mut hold = Hold::lock(session.executor(), &scope, &listed.aggregate).await?;
        let is_retried = if listed.message.state != ParkedState::Parked {
            hold.take_in(number).await?
        } else if hold.head.is_none_or(|head| head == number) {
            hold.promote().await?;
            hold.head.is_some()
        } else {
            false
        };
        session.commit().await?;
        Ok(is_retried)
    }

    async fn discard_listed(&self, all: &[Listed]) -> Result<u64, Error> {
        let (kept, in_line): (Vec<_>, Vec<_>) =
            all.iter().partition(|listed| listed.message.state.is_kept());
        let mut discarded = 0;
        for listed in in_line {
            let (mut session, scope) = (Session::begin(&*self.pool).await?, self.scope_of(listed));
            let mut hold = Hold::lock(session.executor(), &scope, &listed.aggregate).await?;
            if hold.remove(listed.message.number).await? {
                self.drop_later_copies(&mut session, listed).await?;
                discarded += 1;
            }
            session.commit().await?;
        }
        // There can be a whole topic of these, and they need no aggregate's lock.
        for batch in kept.chunks(KEPT_BATCH) {
            let mut session = Session::begin(&*self.pool).await?;
            for listed in batch {
                let scope = self.scope_of(listed);
                if scope.delete_kept(session.executor(), listed.message.number).await? {
                    self.drop_later_copies(&mut session, listed).await?;
                    discarded += 1;
                }
            }
            session.commit().await?;
        }
        Ok(discarded)
    }

    async fn drop_later_copies(&self, session: &mut Session, listed: &Listed) -> Result<(), Error> {
        if let Some(id) = listed.id.clone() {
            let marker = Marker { source: listed.source.clone(), id, stored_at: None };
            self.scope_of(listed).claim(session.executor(), &marker).await?;
        }
        Ok(())
    }

    async fn check(&self) -> Result<(), Error> {
        INBOX_SCHEMA.check(&*self.pool, &self.tables).await
    }

    async fn select(&self, filter: &ParkedFilter, page: &str) -> Result<Vec<Listed>, Error> {
        let select = format!("SELECT {} {} AND {page}", Listed::columns(), self.matching(filter));
        let [rows] = read(&*self.pool, [select]).await?;
        Ok(rows.iter().map(Listed::read).collect())
    }

    fn matching(&self, filter: &ParkedFilter) -> String {
        filter.sql(&self.tables, self.pool.dialect())
    }

    fn scope_of(&self, listed: &Listed) -> Scope {
        Scope { tables: self.tables.clone(), consumer: listed.consumer.clone() }
    }
}

impl fmt::Debug for InboxAdmin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InboxAdmin").field("tables", &self.tables).finish_non_exhaustive()
    }
}
