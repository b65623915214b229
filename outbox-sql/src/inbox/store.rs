//! The consumer loop's port, in SQL.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use outbox_core::inbox::{
    Admission, Aggregate, AggregateKey, Begun, Claim, Deferral, Head, InboxError, InboxStore,
    InboxTransaction, Key, Parked, Parking, Survey, Version,
};
use outbox_core::{Message, Timestamp};

use super::cleanup::MarkerCleanup;
use super::first::{First, PooledConnection};
use super::markers::{self, Marker};
use super::name::Name;
use super::queue::Queue;
use super::schema::INBOX_SCHEMA;
use super::tables::{ConsumerTables, consumer_sql, query, run};
use super::{expiry, versions};
use crate::database::rows::{Rows, row};
use crate::database::session::{Session, read};
use crate::database::sql_file::SqlFile;
use crate::database::sqlite_file::{SqliteFile, WatchedPool};
use crate::driver::{DbError, DbErrorKind, DriverPool, Executor, IntoPool};
use crate::migrate::OUTBOX_SCHEMA;
use crate::{Dialect, Error, Job, Outbox};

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

    /// For one message, whose marker is written in the round trip that begins.
    async fn begin_one(
        &self,
        claim: Claim<'_>,
        idle_timeout: Duration,
    ) -> Result<Begun<Handling<C>>, InboxError> {
        let marker = Marker::new(claim.key, claim.stored_at);
        let Some(mut handling) = self.open(Some(&marker), idle_timeout).await? else {
            if let Some(renew) = marker.renew_sql(&self.tables) {
                Session::begin_with(&self.pool, [renew]).await?.0.commit().await?;
            }
            return Ok(Begun { admissions: vec![Admission::Duplicate], transaction: None });
        };
        let admissions = self.find_obstacles(handling.first.as_executor(), &[claim]).await?;
        if admissions == [Admission::First] {
            return Ok(Begun { admissions, transaction: Some(handling) });
        }
        handling.roll_back().await?;
        Ok(Begun { admissions, transaction: None })
    }

    async fn begin_many(
        &self,
        claims: &[Claim<'_>],
        idle_timeout: Duration,
    ) -> Result<Begun<Handling<C>>, InboxError> {
        let tables = &*self.tables;
        let markers = Vec::from_iter(claims.iter().map(|it| Marker::new(it.key, it.stored_at)));
        let handling = self.open(None, idle_timeout).await?;
        let mut handling = handling.expect("only a marker can be a duplicate");
        let executor = handling.first.as_executor();
        let are_new = markers::claim_all(tables, executor, &markers).await?;
        let mut admissions = self.find_obstacles(executor, claims).await?;

        let mut turned_back = HashMap::new();
        // A second copy may be applied once it is alone, and its followers must not pass it.
        let mut waiting = HashSet::new();
        let mut corrections = Vec::new();
        for (place, admission) in admissions.iter_mut().enumerate() {
            let (marker, is_new) = (&markers[place], are_new[place]);
            let aggregate = claims[place].aggregate;
            if *admission == Admission::First && waiting.contains(aggregate) {
                *admission = Admission::BehindParked;
            }
            if let Some(&like_its_first_copy) = turned_back.get(&marker.event()) {
                *admission = like_its_first_copy;
                waiting.insert(aggregate);
            } else if !is_new {
                *admission = Admission::Duplicate;
                corrections.extend(marker.renew_sql(tables));
            } else if *admission != Admission::First {
                turned_back.insert(marker.event(), *admission);
                corrections.push(marker.delete_sql(tables));
            }
        }
        if !corrections.is_empty() {
            run(executor, corrections.join(";\n")).await?;
        }
        if admissions.contains(&Admission::First) {
            return Ok(Begun { admissions, transaction: Some(handling) });
        }
        handling.commit().await?;
        Ok(Begun { admissions, transaction: None })
    }

    /// How each claim fares if its marker is new. This comes after the markers, which have waited
    /// for any instance that is parking the same event, or deleting its old marker.
    async fn find_obstacles(
        &self,
        executor: &mut dyn Executor,
        claims: &[Claim<'_>],
    ) -> Result<Vec<Admission>, Error> {
        let Some(first) = claims.first().map(|claim| claim.aggregate) else {
            return Ok(Vec::new());
        };
        let select = consumer_sql!(self.tables, SQL.obstacles, aggregate = Name::of_key(first));
        let obstacles: Obstacles = query(executor, select).await?.one()?;
        self.refuse_row_security(obstacles.has_row_security)?;

        let mut queues = HashSet::new();
        if claims.iter().any(|claim| claim.aggregate != first) {
            let names = claims.iter().map(|claim| Name::of_key(claim.aggregate).to_string());
            let aggregates = Vec::from_iter(names).join(", ");
            let select =
                consumer_sql!(self.tables, SQL.queues_among, aggregates, limit = claims.len());
            queues.extend(query(executor, select).await?.all()?.into_iter().map(AggregateKey));
        } else if obstacles.has_queue.is_some() {
            queues.insert(first.clone());
        }
        let admit = |claim: &Claim<'_>| {
            if expiry::is_too_old(claim.stored_at, obstacles.deleted_through) {
                Admission::TooOld
            } else if queues.contains(claim.aggregate) {
                Admission::BehindParked
            } else {
                Admission::First
            }
        };
        Ok(claims.iter().map(admit).collect())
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
        claims: &[Claim<'_>],
        idle_timeout: Duration,
    ) -> Result<Begun<Handling<C>>, InboxError> {
        match *claims {
            [claim] => self.begin_one(claim, idle_timeout).await,
            _ => self.begin_many(claims, idle_timeout).await,
        }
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
        let oldest = consumer_sql!(self.tables, SQL.oldest_head);
        let [due, stuck, oldest] = read(&self.pool, [due, stuck, oldest]).await?;
        let age = |micros: i64| Duration::from_micros(micros.try_into().unwrap_or(0));
        Ok(Survey {
            due: due.all()?.into_iter().map(AggregateKey).collect(),
            stuck: stuck.one()?,
            oldest: oldest.optional()?.map(age),
        })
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
        let locked = Queue::lock_if_due(&self.tables, executor, &aggregate).await?;
        let Some((mut queue, row, tries)) = locked else {
            handling.roll_back().await?;
            return Ok(None);
        };
        let (was_kept, message) = match queue.read(row).await {
            Ok(Some(stored)) => {
                queue.remove(row).await?;
                (stored.was_kept, Ok(stored.message))
            }
            // Someone deleted the head by hand. The next one takes its place.
            Ok(None) => {
                queue.remove(row).await?;
                handling.commit().await?;
                return Ok(None);
            }
            Err(error) => (false, Err(error.into())),
        };
        let head = Head { row, tries, is_last: queue.is_empty(), was_kept, message };
        Ok(Some((handling, head)))
    }

    async fn defer_head(
        &self,
        aggregate: &AggregateKey,
        row: i64,
        deferral: &Deferral,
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
        let mut cleanup = MarkerCleanup::new((*self.tables).clone(), &self.pool, self.retention);
        Ok(cleanup.step().await?.is_some())
    }
}

/// The transaction in which the consumer loop handles one message, or one batch.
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

    async fn emit(&mut self, outbox: &Outbox, messages: Vec<Message>) -> Result<(), InboxError> {
        outbox.enqueue_all(&mut self.first, messages).await?;
        Ok(())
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
