//! The consumer loop's port, in SQL.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use outbox_core::inbox::{
    Aggregate, AggregateKey, Begun, Head, InboxError, InboxStore, InboxTransaction, Key, Parked,
    Parking, Setback, Survey, Version,
};
use outbox_core::{EventId, Message};

use super::hold::Hold;
use super::lending::Lender;
use super::name::Name;
use super::scope::{CLEANUP_BATCH, Scope, query};
use super::{First, INBOX_SCHEMA, Inbox, marker};
use crate::driver::DbErrorKind;
use crate::migrate::OUTBOX_SCHEMA;
use crate::session::{Session, read, scalar};
use crate::{Dialect, Error, Outbox};

/// Keeps a survey's cost level, however many aggregates are stuck.
const MOST_COUNTED: u32 = 10_000;

/// An [`Inbox`] on a pool of connections `C`, for the consumer loop. See [`Inbox::store`].
pub struct SqlInbox<C> {
    pub(super) inbox: Inbox,
    pub(super) pool: Box<dyn Lender<C>>,
}

impl<C> fmt::Debug for SqlInbox<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SqlInbox").field(&self.inbox).finish()
    }
}

impl<C: 'static> SqlInbox<C> {
    fn scope(&self) -> &Scope {
        &self.inbox.scope
    }

    fn handling(&self, transaction: First<C>) -> Handling<C> {
        Handling { transaction, scope: self.inbox.scope.clone() }
    }
}

impl<C: Send + 'static> InboxStore for SqlInbox<C> {
    type Connection = C;
    type Outbox = Outbox;
    type Transaction = Handling<C>;

    fn consumer(&self) -> &str {
        &self.inbox.consumer
    }

    fn concurrency(&self) -> usize {
        match self.pool.dialect() {
            Dialect::Sqlite => 1,
            // The rest is left for housekeeping and for the service.
            _ => (self.pool.max_size().saturating_mul(4) / 5).clamp(1, 32),
        }
    }

    fn aggregate_key(&self, aggregate: Aggregate<'_>) -> AggregateKey {
        Name::of_aggregate(aggregate).into_key()
    }

    async fn check(&self, outbox: Option<&Outbox>) -> Result<(), InboxError> {
        INBOX_SCHEMA.check(&*self.pool, &self.scope().tables).await?;
        if let Some(outbox) = outbox {
            match OUTBOX_SCHEMA.check(&*self.pool, &outbox.name).await {
                // A writer needs no grant but `INSERT`.
                Err(Error::Database(error)) if error.kind() == DbErrorKind::Denied => {}
                checked => checked?,
            }
        }
        Ok(())
    }

    async fn begin(
        &self,
        key: Key<'_>,
        aggregate: &AggregateKey,
        patience: Duration,
    ) -> Result<Begun<Handling<C>>, InboxError> {
        let (scope, dialect) = (self.scope(), self.pool.dialect());
        let insert = scope.marker_insert(dialect, &marker(key));
        let Some(mut first) = First::open(&*self.pool, Some(insert), Some(patience)).await? else {
            return Ok(Begun::Duplicate);
        };
        // This comes after the marker, which has waited for any instance parking the same event.
        let holds = scope.tables.table(dialect, "_holds");
        let held =
            format!("SELECT 1 FROM {holds} WHERE {}", scope.rows_of(&Name::stored(&aggregate.0)));
        if query(first.sql(), held).await?.is_empty() {
            return Ok(Begun::First(self.handling(first)));
        }
        first.roll_back().await?;
        Ok(Begun::Held)
    }

    async fn park(&self, parking: Parking<'_>) -> Result<Parked, InboxError> {
        let (scope, aggregate) = (self.scope(), Name::of_aggregate(parking.aggregate));
        let mut session = Session::begin(&*self.pool).await?;
        let mut hold = Hold::lock(session.executor(), scope, &aggregate).await?;
        let mut found = None;
        if hold.head.is_none() && parking.setback.is_none() {
            found = Some(Parked::Released);
        } else if let Some(id) = parking.id {
            let marker = (Name::of(parking.aggregate.source), Name::of(id));
            if hold.contains(&marker).await? {
                found = Some(Parked::Stored);
            // Taking the marker for a moment waits for an instance that is handling this event,
            // which would otherwise end up both applied and parked.
            } else if scope.claim(hold.sql, &marker).await? {
                scope.unclaim(hold.sql, &marker).await?;
            } else {
                found = Some(Parked::Duplicate);
            }
        }
        match found {
            None => hold.push(parking).await?,
            Some(_) if hold.head.is_none() => hold.promote().await?,
            Some(_) => {}
        }
        session.commit().await?;
        Ok(found.unwrap_or(Parked::Stored))
    }

    async fn survey(&self, limit: usize) -> Result<Survey, InboxError> {
        let (scope, dialect) = (self.scope(), self.pool.dialect());
        let (holds, now) = (scope.tables.table(dialect, "_holds"), dialect.now());
        let ours = format!("FROM {holds} WHERE consumer = {}", scope.consumer);
        let queries = [
            format!(
                "SELECT aggregate_key {ours} AND due_at <= {now} ORDER BY due_at LIMIT {limit}"
            ),
            format!(
                "SELECT count(*) FROM (SELECT 1 {ours} AND due_at IS NULL LIMIT {MOST_COUNTED}) s"
            ),
        ];
        let [due, stuck] = read(&*self.pool, queries).await?;
        Ok(Survey {
            due: due.iter().filter_map(|row| row.text(0).map(AggregateKey)).collect(),
            stuck: scalar(&stuck).unwrap_or(0).unsigned_abs(),
        })
    }

    async fn resume(
        &self,
        aggregate: &AggregateKey,
        patience: Duration,
    ) -> Result<Option<(Handling<C>, Head)>, InboxError> {
        let Some(mut first) = First::open(&*self.pool, None, Some(patience)).await? else {
            return Ok(None);
        };
        let aggregate = Name::stored(&aggregate.0);
        let mut hold = Hold::lock(first.sql(), self.scope(), &aggregate).await?;
        let (Some(row), true, attempts) = (hold.head, hold.is_due, hold.attempts) else {
            first.roll_back().await?;
            return Ok(None);
        };
        let message = hold.read(row).await?;
        hold.remove(row).await?;
        match message {
            Some(message) => Ok(Some((self.handling(first), Head { row, attempts, message }))),
            // Someone deleted the head by hand. The next one has just taken its place.
            None => Ok(first.commit().await.map(|()| None)?),
        }
    }

    async fn set_back(
        &self,
        aggregate: &AggregateKey,
        row: i64,
        setback: Setback<'_>,
    ) -> Result<(), InboxError> {
        let aggregate = Name::stored(&aggregate.0);
        let mut session = Session::begin(&*self.pool).await?;
        let mut hold = Hold::lock(session.executor(), self.scope(), &aggregate).await?;
        match hold.head {
            Some(head) if head == row => hold.set_back(setback).await?,
            Some(_) => {}
            None => hold.promote().await?,
        }
        Ok(session.commit().await?)
    }

    async fn clean_up_some(&self) -> Result<bool, InboxError> {
        Ok(self.scope().delete_expired(&*self.pool, self.inbox.retention).await? == CLEANUP_BATCH)
    }
}

/// The transaction in which the consumer loop handles one message.
pub struct Handling<C> {
    transaction: First<C>,
    scope: Arc<Scope>,
}

impl<C: 'static> InboxTransaction for Handling<C> {
    type Connection = C;
    type Outbox = Outbox;

    fn connection(&mut self) -> &mut C {
        self.transaction.conn()
    }

    async fn claim(&mut self, key: Key<'_>) -> Result<bool, InboxError> {
        Ok(self.scope.claim(self.transaction.sql(), &marker(key)).await?)
    }

    async fn advance(
        &mut self,
        aggregate: &AggregateKey,
        version: i64,
    ) -> Result<Version, InboxError> {
        let aggregate = Name::stored(&aggregate.0);
        Ok(self.scope.advance(self.transaction.sql(), &aggregate, version).await?)
    }

    async fn emit(&mut self, outbox: &Outbox, message: Message) -> Result<EventId, InboxError> {
        Ok(outbox.enqueue(&mut self.transaction, message).await?)
    }

    async fn commit(self) -> Result<(), InboxError> {
        Ok(self.transaction.commit().await?)
    }

    async fn roll_back(self) -> Result<(), InboxError> {
        Ok(self.transaction.roll_back().await?)
    }
}

impl From<Error> for InboxError {
    fn from(error: Error) -> Self {
        match &error {
            Error::Database(cause) if cause.kind() == DbErrorKind::Unavailable => {
                Self::Unavailable(error.to_string())
            }
            _ => Self::Refused(error.to_string()),
        }
    }
}
