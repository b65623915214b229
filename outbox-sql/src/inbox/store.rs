//! The consumer loop's port, in SQL.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use outbox_core::inbox::{
    Aggregate, AggregateKey, Begun, Deferral, Head, InboxError, InboxStore, InboxTransaction, Key,
    Parked, Parking, Survey, Version,
};
use outbox_core::{EventId, Message, Timestamp};

use super::expiry::is_too_old;
use super::hold::Hold;
use super::kept::Kept;
use super::lending::Lender;
use super::name::Name;
use super::scope::{Marker, Scope, query};
use super::{First, INBOX_SCHEMA, Inbox};
use crate::database::session::{Session, read, scalar};
use crate::database::sqlite_file::SqliteFile;
use crate::driver::DbErrorKind;
use crate::migrate::OUTBOX_SCHEMA;
use crate::{Dialect, Error, Outbox};

/// Keeps a survey's cost level, however many aggregates are stuck.
const MOST_COUNTED: u32 = 10_000;

/// An [`Inbox`] on a pool of connections `C`, for the consumer loop. See [`Inbox::store`].
pub struct SqlInbox<C> {
    pub(super) inbox: Inbox,
    pub(super) pool: Box<dyn Lender<C>>,
    pub(super) file: Arc<SqliteFile>,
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
        Handling { transaction, scope: self.inbox.scope.clone(), file: self.file.clone() }
    }

    /// Says why an event whose marker `first` has just written must not be applied, if it must not.
    async fn obstacle<T>(
        &self,
        first: &mut First<C>,
        stored_at: Option<Timestamp>,
        aggregate: &Name,
    ) -> Result<Option<Begun<T>>, Error> {
        let (scope, dialect) = (self.scope(), self.pool.dialect());
        let select = format!(
            "SELECT {}, ({}), (SELECT 1 FROM {} WHERE {}) LIMIT 1",
            scope.row_security(dialect),
            scope.deleted_through(dialect),
            scope.tables.table(dialect, "_holds"),
            scope.rows_of(aggregate)
        );
        let row = query(first.sql(), select).await?.pop().unwrap_or_default();
        scope.refuse_row_security(row.int(0))?;
        Ok(match is_too_old(stored_at, row.int(1)) {
            true => Some(Begun::TooOld),
            false => row.int(2).map(|_| Begun::BehindParked),
        })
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

    async fn prepare(&self) -> Result<(), InboxError> {
        let scope = self.scope();
        let select = format!("SELECT {}", scope.row_security(self.pool.dialect()));
        let [row_security] = read(&*self.pool, [select]).await?;
        scope.refuse_row_security(scalar(&row_security))?;
        match scope.delete_expired_markers(&*self.pool, self.inbox.retention, 0).await {
            // A refusal would end the consumer, and this one passes.
            Err(Error::Database(error)) if error.kind() == DbErrorKind::Conflict => {
                Err(InboxError::Unavailable(error.to_string()))
            }
            noted => Ok(noted.map(drop)?),
        }
    }

    async fn begin(
        &self,
        key: Key<'_>,
        stored_at: Option<Timestamp>,
        aggregate: &AggregateKey,
        patience: Duration,
    ) -> Result<Begun<Handling<C>>, InboxError> {
        self.file.check().map_err(Error::from)?;
        let (scope, marker) = (self.scope(), Marker::new(key, stored_at));
        let insert = scope.marker_insert(self.pool.dialect(), &marker);
        let Some(mut first) = First::open(&*self.pool, Some(insert), Some(patience)).await? else {
            if stored_at.is_some() {
                let mut session = Session::begin(&*self.pool).await?;
                scope.renew(session.executor(), &marker).await?;
                session.commit().await?;
            }
            return Ok(Begun::Duplicate);
        };
        self.file.note(first.sql()).await.map_err(Error::from)?;
        // This comes after the marker, which has waited for any instance that is parking the same
        // event, or deleting its old marker.
        match self.obstacle(&mut first, stored_at, &Name::stored(&aggregate.0)).await? {
            Some(obstacle) => Ok(first.roll_back().await.map(|()| obstacle)?),
            None => Ok(Begun::First(self.handling(first))),
        }
    }

    async fn park(&self, parking: Parking<'_>) -> Result<Parked, InboxError> {
        let aggregate = Name::of_aggregate(parking.aggregate);
        let mut session = Session::begin(&*self.pool).await?;
        let mut hold = Hold::lock(session.executor(), self.scope(), &aggregate).await?;
        let parked = hold.park(parking).await?;
        if hold.head.is_none() {
            hold.promote().await?;
        }
        session.commit().await?;
        self.file.check().map_err(Error::from)?;
        Ok(parked)
    }

    async fn survey(&self, limit: usize) -> Result<Survey, InboxError> {
        self.file.check().map_err(Error::from)?;
        let (scope, dialect) = (self.scope(), self.pool.dialect());
        let (holds, now) = (scope.tables.table(dialect, "_holds"), dialect.now());
        let ours = format!("FROM {holds} WHERE consumer = {}", scope.consumer);
        let parked = scope.tables.table(dialect, "_parked");
        let too_old = format!("FROM {parked} WHERE {}", scope.rows_of(&Kept::TooOld.key()));
        let queries = [
            format!(
                "SELECT aggregate_key {ours} AND due_at <= {now} ORDER BY due_at LIMIT {limit}"
            ),
            format!(
                "SELECT (SELECT count(*) FROM (SELECT 1 {ours} AND due_at IS NULL LIMIT {MOST_COUNTED}) a) \
                 + (SELECT count(*) FROM (SELECT 1 {too_old} LIMIT {MOST_COUNTED}) b)"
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
        let (scope, aggregate) = (self.scope(), Name::stored(&aggregate.0));
        let row_security = format!("SELECT {} LIMIT 1", scope.row_security(self.pool.dialect()));
        scope.refuse_row_security(scalar(&query(first.sql(), row_security).await?))?;
        let mut hold = Hold::lock(first.sql(), scope, &aggregate).await?;
        let (Some(row), true, attempts) = (hold.head, hold.is_due, hold.attempts) else {
            first.roll_back().await?;
            return Ok(None);
        };
        let (message, was_kept) = match scope.read_message(hold.sql, row).await {
            Ok(Some(stored)) => {
                hold.remove(row).await?;
                (Ok(stored.message), stored.was_kept)
            }
            // Someone deleted the head by hand. The next one takes its place.
            Ok(None) => {
                hold.remove(row).await?;
                return Ok(first.commit().await.map(|()| None)?);
            }
            Err(error) => (Err(error.into()), false),
        };
        Ok(Some((self.handling(first), Head { row, attempts, was_kept, message })))
    }

    async fn defer_head(
        &self,
        aggregate: &AggregateKey,
        row: i64,
        deferral: Deferral<'_>,
    ) -> Result<(), InboxError> {
        let aggregate = Name::stored(&aggregate.0);
        let mut session = Session::begin(&*self.pool).await?;
        let mut hold = Hold::lock(session.executor(), self.scope(), &aggregate).await?;
        match hold.head {
            Some(head) if head == row => hold.defer_head(deferral).await?,
            Some(_) => {}
            None => hold.promote().await?,
        }
        Ok(session.commit().await?)
    }

    async fn keep_again(&self, aggregate: &AggregateKey, row: i64) -> Result<(), InboxError> {
        let aggregate = Name::stored(&aggregate.0);
        let mut session = Session::begin(&*self.pool).await?;
        Hold::lock(session.executor(), self.scope(), &aggregate).await?.keep_again(row).await?;
        Ok(session.commit().await?)
    }

    async fn clean_up_some(&self) -> Result<bool, InboxError> {
        let (_, more) = self.inbox.clean_up_some(&*self.pool).await?;
        Ok(more)
    }
}

/// The transaction in which the consumer loop handles one message.
pub struct Handling<C> {
    transaction: First<C>,
    scope: Arc<Scope>,
    file: Arc<SqliteFile>,
}

impl<C: 'static> InboxTransaction for Handling<C> {
    type Connection = C;
    type Outbox = Outbox;

    fn connection(&mut self) -> &mut C {
        self.transaction.conn()
    }

    async fn claim(
        &mut self,
        key: Key<'_>,
        stored_at: Option<Timestamp>,
    ) -> Result<bool, InboxError> {
        Ok(self.scope.claim(self.transaction.sql(), &Marker::new(key, stored_at)).await?)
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
        self.transaction.commit().await?;
        Ok(self.file.check().map_err(Error::from)?)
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
