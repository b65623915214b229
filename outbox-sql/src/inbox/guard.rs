//! The public entry point of the consuming side.

use std::sync::Arc;
use std::time::Duration;

use outbox_core::inbox::{Aggregate, Key, Version};

use super::cleanup::MarkerCleanup;
use super::first::First;
use super::markers::{self, Marker};
use super::name::Name;
use super::schema::{CONSUMER_GRANTS, INBOX_SCHEMA};
use super::store::SqlInbox;
use super::tables::ConsumerTables;
use super::versions;
use crate::database::names::TableName;
use crate::driver::transaction::CallerTransaction;
use crate::driver::{DriverPool, IntoPool, Transaction};
use crate::{Dialect, Error, Job, Migrated};

/// One consumer's memory of the events it has handled. It holds no connection, and is cheap to
/// clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inbox {
    consumer: Arc<str>,
    name: Arc<TableName>,
    retention: Duration,
}

impl Inbox {
    /// The inbox of this consumer, in the table `inbox`. Each name has its own markers, so under a
    /// new name every event is new.
    pub fn named(consumer: &str) -> Self {
        let name = TableName { schema: None, name: "inbox".into() };
        Self {
            consumer: consumer.into(),
            name: Arc::new(name),
            retention: Duration::from_secs(30 * 86_400),
        }
    }

    /// Keeps markers in the table `[SCHEMA.]NAME`, and names the other tables after it.
    pub fn in_table(mut self, table: &str) -> Result<Self, Error> {
        self.name = Arc::new(TableName::parse(table)?);
        Ok(self)
    }

    /// Keeps markers, and messages whose type has no handler, this long in place of 30 days. A copy
    /// that is published later has its effect again.
    #[must_use]
    pub fn retention(mut self, retention: Duration) -> Self {
        self.retention = retention;
        self
    }

    /// Opens a transaction that holds the event's marker. `None` means a duplicate. If another copy
    /// is being handled, it waits to see whether that one commits.
    pub async fn begin<Driver, P: DriverPool<Driver>>(
        &self,
        pool: &P,
        key: Key<'_>,
    ) -> Result<Option<First<P::Connection>>, Error> {
        let connection = Box::new(pool.check_out().await?);
        let marker = Marker::new(key, None);
        First::begin(&self.tables(pool.dialect()), connection, Some(&marker), None).await
    }

    /// Writes the event's marker in the caller's transaction. `false` means a duplicate: skip the
    /// effect. The transaction is still usable then.
    ///
    /// If an ignored error has ended the transaction, it fails and writes nothing. On MySQL, finding
    /// that out takes a round trip before the insert.
    pub fn claim<'a, Driver, T: Transaction<Driver>>(
        &'a self,
        transaction: &'a mut T,
        key: Key<'_>,
    ) -> impl Future<Output = Result<bool, Error>> + Send + use<'a, Driver, T> {
        let mut transaction = CallerTransaction::new(transaction);
        let marker = Marker::new(key, None);
        async move {
            let executor = transaction.checked().await?;
            marker.claim(&self.tables(executor.dialect()), executor).await
        }
    }

    /// Like [`claim`](Self::claim) for many events, with few statements. It says of each key whether
    /// its event is new. Of two equal keys, only the first can be.
    pub fn claim_all<'a, Driver, T: Transaction<Driver>>(
        &'a self,
        transaction: &'a mut T,
        keys: &[Key<'_>],
    ) -> impl Future<Output = Result<Vec<bool>, Error>> + Send + use<'a, Driver, T> {
        let mut transaction = CallerTransaction::new(transaction);
        let markers = Vec::from_iter(keys.iter().map(|&key| Marker::new(key, None)));
        async move {
            let executor = transaction.checked().await?;
            markers::claim_all(&self.tables(executor.dialect()), executor, &markers).await
        }
    }

    /// The version guard, for events that carry full state. It compares `version` with the highest
    /// that this consumer has seen of `aggregate`, and raises that, in the caller's transaction.
    /// Like [`claim`](Self::claim), it fails if that has ended.
    pub fn advance<'a, Driver, T: Transaction<Driver>>(
        &'a self,
        transaction: &'a mut T,
        aggregate: Aggregate<'_>,
        version: i64,
    ) -> impl Future<Output = Result<Version, Error>> + Send + use<'a, Driver, T> {
        let mut transaction = CallerTransaction::new(transaction);
        let aggregate = Name::of_aggregate(aggregate);
        async move {
            let executor = transaction.checked().await?;
            versions::advance(&self.tables(executor.dialect()), executor, &aggregate, version).await
        }
    }

    /// The store for a consumer loop, on a driver's pool. If its SQLite file is replaced or removed,
    /// every call fails from then on, so that no message is acknowledged for an effect that is lost.
    pub fn store<Driver: 'static, P: DriverPool<Driver>>(
        &self,
        pool: P,
    ) -> SqlInbox<P::Connection> {
        SqlInbox::new(self.consumer.clone(), self.tables(pool.dialect()), self.retention, pool)
    }

    /// Deletes this consumer's expired markers and unhandled messages, in small transactions, and
    /// counts the markers. A consumer loop does this by itself.
    pub async fn clean_up<Driver>(&self, pool: impl IntoPool<Driver>) -> Result<u64, Error> {
        let pool = pool.into_pool();
        let mut cleanup = MarkerCleanup::new(self.tables(pool.dialect()), &*pool, self.retention);
        while cleanup.step().await?.is_some() {}
        Ok(cleanup.done())
    }

    /// Creates or upgrades the tables, for all consumers that share them. Any number of instances
    /// may call it at once.
    pub async fn migrate<Driver>(&self, pool: impl IntoPool<Driver>) -> Result<Migrated, Error> {
        INBOX_SCHEMA.migrate(&*pool.into_pool(), &self.name).await
    }

    /// Fails unless the tables are at a version that this release can use.
    pub async fn check<Driver>(&self, pool: impl IntoPool<Driver>) -> Result<(), Error> {
        INBOX_SCHEMA.check(&*pool.into_pool(), &self.name).await
    }

    /// The SQL that takes the tables from schema version `from` to the current one. Version 0 is
    /// an empty database.
    pub fn migration_sql(&self, dialect: Dialect, from: u32) -> String {
        INBOX_SCHEMA.sql(&self.name, dialect, from)
    }

    /// The `GRANT` statements that let `user` consume, and no more. On MySQL `user` is `NAME` or
    /// `NAME@HOST`. A consumer that emits events is also a [writer](crate::Role::Writer).
    pub fn grants_sql(&self, dialect: Dialect, user: &str) -> Result<String, Error> {
        crate::grants::sql(&self.name, dialect, &[CONSUMER_GRANTS], user)
    }

    fn tables(&self, dialect: Dialect) -> ConsumerTables {
        ConsumerTables { dialect, name: (*self.name).clone(), consumer: Name::of(&self.consumer) }
    }
}
