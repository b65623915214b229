//! The consumer loop's port, in SQL.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use outbox_core::inbox::{
    Aggregate, AggregateKey, Begun, Deferral, Head, InboxError, InboxStore, InboxTransaction, Key,
    Parked, Parking, Survey, Version,
};
use outbox_core::{EventId, Message, Timestamp};

use super::first::{First, PooledConnection};
use super::markers::Marker;
use super::name::Name;
use super::queue::{Queue, replace_missing_heads};
use super::schema::INBOX_SCHEMA;
use super::tables::{ConsumerTables, consumer_sql, query};
use super::{expiry, versions};
use crate::database::rows::{Rows, row};
use crate::database::session::{Session, read};
use crate::database::sql_file::SqlFile;
use crate::database::sqlite_file::{SqliteFile, WatchedPool};
use crate::driver::{DbError, DbErrorKind, DriverPool, IntoPool};
use crate::migrate::OUTBOX_SCHEMA;
use crate::{Dialect, Error, Outbox};

static SQL: SqlFile = SqlFile::new(include_str!("store.sql"));

/// [`DriverPool::check_out`], for a pool whose type is not known.
type CheckOut<C> = Box<dyn Fn() -> BoxFuture<'static, CheckedOut<C>> + Send + Sync>;
type CheckedOut<C> = Result<Box<dyn PooledConnection<C>>, DbError>;

/// An inbox on a pool of connections `C`, for the consumer loop. See
/// [`Inbox::store`](super::Inbox::store).
pub struct SqlInbox<C> {
    consumer: Arc<str>,
    tables: Arc<ConsumerTables>,
    retention: Duration,
    /// For our own transactions.
    pool: WatchedPool,
    /// For the transactions that handlers run in, from the same pool.
    check_out: CheckOut<C>,
    max_connections: usize,
}

impl<C> fmt::Debug for SqlInbox<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqlInbox")
            .field("consumer", &self.consumer)
            .field("tables", &self.tables.name)
            .finish_non_exhaustive()
    }
}

row! {
    struct Obstacles {
        has_row_security: bool,
        deleted_through: Option<Timestamp>,
        has_queue: Option<bool>,
    }
}

impl<C: 'static> SqlInbox<C> {
    pub(super) fn new<Driver: 'static>(
        consumer: Arc<str>,
        tables: ConsumerTables,
        retention: Duration,
        pool: impl DriverPool<Driver, Connection = C>,
    ) -> Self {
        Self {
            consumer,
            tables: Arc::new(tables),
            retention,
            pool: WatchedPool { pool: pool.clone().into_pool().into(), file: Arc::default() },
            max_connections: pool.max_connections(),
            check_out: Box::new(move || {
                let pool = pool.clone();
                Box::pin(async move { Ok(Box::new(pool.check_out().await?) as Box<_>) })
            }),
        }
    }

    /// Opens a handler's transaction. `None` means that `marker` exists.
    async fn open(
        &self,
        marker: Option<&Marker>,
        idle_timeout: Duration,
    ) -> Result<Option<Handling<C>>, Error> {
        let file = &self.pool.file;
        file.check()?;
        let mut connection = (self.check_out)().await?;
        file.note(&mut *connection).await?;
        let first = First::begin(&self.tables, connection, marker, Some(idle_timeout)).await?;
        Ok(first.map(|first| Handling { first, tables: self.tables.clone(), file: file.clone() }))
    }

    fn refuse_row_security(&self, has_row_security: bool) -> Result<(), Error> {
        if !has_row_security {
            return Ok(());
        }
        Err(Error::Schema(format!(
            "row-level security applies to this role on the tables of the inbox {}, and could \
             hide their rows; run ALTER TABLE ... DISABLE ROW LEVEL SECURITY on each of them",
            self.tables.name
        )))
    }
}

impl<C: Send + 'static> InboxStore for SqlInbox<C> {
    type Connection = C;
    type Outbox = Outbox;
    type Transaction = Handling<C>;

    fn consumer(&self) -> &str {
        &self.consumer
    }

    fn concurrency(&self) -> usize {
        match self.tables.dialect {
            Dialect::Sqlite => 1,
            // The rest is left for cleaning up and for the service.
            _ => (self.max_connections.saturating_mul(4) / 5).clamp(1, 32),
        }
    }

    fn aggregate_key(&self, aggregate: Aggregate<'_>) -> AggregateKey {
        Name::of_aggregate(aggregate).into_key()
    }

    async fn check(&self, outbox: Option<&Outbox>) -> Result<(), InboxError> {
        INBOX_SCHEMA.check(&self.pool, &self.tables.name).await?;
        if let Some(outbox) = outbox {
            match OUTBOX_SCHEMA.check(&self.pool, &outbox.name).await {
                // A writer needs no grant but `INSERT`.
                Err(Error::Database(error)) if error.kind() == DbErrorKind::Denied => {}
                checked => checked?,
            }
        }
        Ok(())
    }

    async fn prepare(&self) -> Result<(), InboxError> {
        let [rows] = read(&self.pool, [consumer_sql!(self.tables, SQL.row_security)]).await?;
        self.refuse_row_security(rows.one()?)?;
        match expiry::note_unrecorded_deletions(&self.tables, &self.pool, self.retention).await {
            // The consumer ends if it is refused at its start, but a deadlock is worth another try.
            Err(Error::Database(error)) if error.kind() == DbErrorKind::Conflict => {
                Err(InboxError::Unavailable(error.to_string()))
            }
            noted => Ok(noted?),
        }
    }

    async fn begin(
        &self,
        key: Key<'_>,
        stored_at: Option<Timestamp>,
        aggregate: &AggregateKey,
        idle_timeout: Duration,
    ) -> Result<Begun<Handling<C>>, InboxError> {
        let marker = Marker::new(key, stored_at);
        let Some(mut handling) = self.open(Some(&marker), idle_timeout).await? else {
            if stored_at.is_some() {
                let mut session = Session::begin(&self.pool).await?;
                marker.renew(&self.tables, session.executor()).await?;
                session.commit().await?;
            }
            return Ok(Begun::Duplicate);
        };
        // This comes after the marker, which has waited for any instance that is parking the same
        // event, or deleting its old marker.
        let select = consumer_sql!(self.tables, SQL.obstacles, aggregate = Name::of_key(aggregate));
        let obstacles: Obstacles = query(handling.first.as_executor(), select).await?.one()?;
        self.refuse_row_security(obstacles.has_row_security)?;
        let obstacle = if expiry::is_too_old(stored_at, obstacles.deleted_through) {
            Begun::TooOld
        } else if obstacles.has_queue.is_some() {
            Begun::BehindParked
        } else {
            return Ok(Begun::First(handling));
        };
        handling.roll_back().await?;
        Ok(obstacle)
    }

    async fn park(&self, parking: Parking<'_>) -> Result<Parked, InboxError> {
        let aggregate = Name::of_aggregate(parking.aggregate);
        let mut session = Session::begin(&self.pool).await?;
        let mut queue = Queue::lock(&self.tables, session.executor(), &aggregate).await?;
        let parked = queue.park(parking).await?;
        session.commit().await?;
        // The message is acknowledged next, so it must not have gone into a file that is gone.
        self.pool.file.check().map_err(Error::from)?;
        Ok(parked)
    }

    async fn survey(&self, limit: usize) -> Result<Survey, InboxError> {
        let due = consumer_sql!(self.tables, SQL.due_aggregates, limit);
        let stuck = consumer_sql!(self.tables, SQL.count_stuck);
        let [due, stuck] = read(&self.pool, [due, stuck]).await?;
        Ok(Survey { due: due.all()?.into_iter().map(AggregateKey).collect(), stuck: stuck.one()? })
    }

    async fn resume(
        &self,
        aggregate: &AggregateKey,
        idle_timeout: Duration,
    ) -> Result<Option<(Handling<C>, Head)>, InboxError> {
        let Some(mut handling) = self.open(None, idle_timeout).await? else { return Ok(None) };
        let executor = handling.first.as_executor();
        let row_security = query(executor, consumer_sql!(self.tables, SQL.row_security)).await?;
        self.refuse_row_security(row_security.one()?)?;

        let aggregate = Name::of_key(aggregate);
        let mut queue = Queue::lock(&self.tables, executor, &aggregate).await?;
        let Some((row, attempts)) = queue.due_head() else {
            handling.roll_back().await?;
            return Ok(None);
        };
        let head = match queue.read(row).await {
            Ok(Some(stored)) => {
                queue.remove(row).await?;
                Head { row, attempts, was_kept: stored.was_kept, message: Ok(stored.message) }
            }
            // Someone deleted the head by hand. The next one takes its place.
            Ok(None) => {
                queue.remove(row).await?;
                handling.commit().await?;
                return Ok(None);
            }
            Err(error) => Head { row, attempts, was_kept: false, message: Err(error.into()) },
        };
        Ok(Some((handling, head)))
    }

    async fn defer_head(
        &self,
        aggregate: &AggregateKey,
        row: i64,
        deferral: Deferral<'_>,
    ) -> Result<(), InboxError> {
        let aggregate = Name::of_key(aggregate);
        let mut session = Session::begin(&self.pool).await?;
        let mut queue = Queue::lock(&self.tables, session.executor(), &aggregate).await?;
        queue.defer_head(row, deferral).await?;
        Ok(session.commit().await?)
    }

    async fn keep_again(&self, aggregate: &AggregateKey, row: i64) -> Result<(), InboxError> {
        let aggregate = Name::of_key(aggregate);
        let mut session = Session::begin(&self.pool).await?;
        let mut queue = Queue::lock(&self.tables, session.executor(), &aggregate).await?;
        queue.keep_again(row).await?;
        Ok(session.commit().await?)
    }

    async fn clean_up_some(&self) -> Result<bool, InboxError> {
        let batch = expiry::delete_batch(&self.tables, &self.pool, self.retention).await?;
        if !batch.may_have_left_more {
            replace_missing_heads(&self.tables, &self.pool).await?;
        }
        Ok(batch.may_have_left_more)
    }
}

/// The transaction in which the consumer loop handles one message.
pub struct Handling<C> {
    first: First<C>,
    tables: Arc<ConsumerTables>,
    file: Arc<SqliteFile>,
}

impl<C: 'static> InboxTransaction for Handling<C> {
    type Connection = C;
    type Outbox = Outbox;

    fn connection(&mut self) -> &mut C {
        self.first.conn()
    }

    async fn claim(
        &mut self,
        key: Key<'_>,
        stored_at: Option<Timestamp>,
    ) -> Result<bool, InboxError> {
        Ok(Marker::new(key, stored_at).claim(&self.tables, self.first.as_executor()).await?)
    }

    async fn advance(
        &mut self,
        aggregate: &AggregateKey,
        version: i64,
    ) -> Result<Version, InboxError> {
        let aggregate = Name::of_key(aggregate);
        Ok(versions::advance(&self.tables, self.first.as_executor(), &aggregate, version).await?)
    }

    async fn emit(&mut self, outbox: &Outbox, message: Message) -> Result<EventId, InboxError> {
        Ok(outbox.enqueue(&mut self.first, message).await?)
    }

    async fn commit(self) -> Result<(), InboxError> {
        self.first.commit().await?;
        // The message is acknowledged next, so its effect must not be in a file that is gone.
        Ok(self.file.check().map_err(Error::from)?)
    }

    async fn roll_back(self) -> Result<(), InboxError> {
        Ok(self.first.roll_back().await?)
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
