//! The consuming side: markers that make an effect happen once, and parked messages.
//!
//! Start at [`Inbox`]. It needs no broker and none of the outbox's tables.

mod admin;
mod expiry;
mod hold;
mod kept;
pub mod lending;
mod listing;
mod name;
mod scope;
mod store;
mod stored;
mod transaction;

use std::sync::Arc;
use std::time::Duration;

pub use outbox_core::inbox::{Aggregate, Key, Version};

pub use self::admin::InboxAdmin;
use self::expiry::MARKER_BATCH;
use self::kept::UNHANDLED_BATCH;
use self::lending::AsLender;
pub use self::listing::{ParkedFilter, ParkedMessage, ParkedState, ParkedType};
use self::name::Name;
use self::scope::{Marker, Scope};
pub use self::store::{Handling, SqlInbox};
pub use self::transaction::First;
use crate::database::names::TableName;
use crate::driver::{Executor, IntoPool, Pool, Transaction};
use crate::migrate::Schema;
use crate::{Dialect, Error, Migrated};

const INBOX_SCHEMA: Schema = Schema {
    noun: "inbox",
    command: "outbox migrate --for inbox",
    flag: "--inbox-table",
    versions: &[
        [
            include_str!("../../migrations/inbox/1.postgres.sql"),
            include_str!("../../migrations/inbox/1.mysql.sql"),
            include_str!("../../migrations/inbox/1.sqlite.sql"),
        ],
        [
            include_str!("../../migrations/inbox/2.postgres.sql"),
            include_str!("../../migrations/inbox/2.mysql.sql"),
            include_str!("../../migrations/inbox/2.sqlite.sql"),
        ],
    ],
};

/// One consumer's memory of the events it has handled. It holds no connection, and is cheap to
/// clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inbox {
    consumer: Arc<str>,
    scope: Arc<Scope>,
    retention: Duration,
}

impl Inbox {
    /// The inbox of this consumer, in the table `inbox`. Each name has its own markers, so under a
    /// new name every event is new.
    pub fn named(consumer: &str) -> Self {
        let tables = TableName { schema: None, name: "inbox".into() };
        Self {
            consumer: consumer.into(),
            scope: Arc::new(Scope { tables, consumer: Name::of(consumer) }),
            retention: Duration::from_secs(30 * 86_400),
        }
    }

    /// Keeps markers in the table `[SCHEMA.]NAME`, and names the other tables after it.
    pub fn in_table(mut self, table: &str) -> Result<Self, Error> {
        Arc::make_mut(&mut self.scope).tables = TableName::parse(table)?;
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
    pub async fn begin<Driver, P: AsLender<Driver>>(
        &self,
        pool: &P,
        key: Key<'_>,
    ) -> Result<Option<First<P::Connection>>, Error> {
        let pool = pool.lender();
        let insert = self.scope.marker_insert(pool.dialect(), &Marker::new(key, None));
        First::open(&*pool, Some(insert), None).await
    }

    /// Writes the event's marker in the caller's transaction, with one statement. `false` means a
    /// duplicate: skip the effect. The transaction is still usable then.
    pub fn claim<'a, Driver, T: Transaction<Driver>>(
        &'a self,
        transaction: &'a mut T,
        key: Key<'_>,
    ) -> impl Future<Output = Result<bool, Error>> + Send + use<'a, Driver, T> {
        let (mut executor, marker) = (transaction.executor(), Marker::new(key, None));
        async move {
            check_open(&mut *executor).await?;
            self.scope.claim(&mut *executor, &marker).await
        }
    }

    /// The version guard, for events that carry full state. It compares `version` with the highest
    /// that this consumer has seen of `aggregate`, and raises that, in the caller's transaction.
    pub fn advance<'a, Driver, T: Transaction<Driver>>(
        &'a self,
        transaction: &'a mut T,
        aggregate: Aggregate<'_>,
        version: i64,
    ) -> impl Future<Output = Result<Version, Error>> + Send + use<'a, Driver, T> {
        let (mut executor, aggregate) = (transaction.executor(), Name::of_aggregate(aggregate));
        async move {
            check_open(&mut *executor).await?;
            self.scope.advance(&mut *executor, &aggregate, version).await
        }
    }

    /// The store for a consumer loop, on a driver's pool.
    pub fn store<Driver, P: AsLender<Driver>>(&self, pool: P) -> SqlInbox<P::Connection> {
        SqlInbox { inbox: self.clone(), pool: pool.lender(), file: Arc::default() }
    }

    /// Deletes this consumer's expired markers and unhandled messages, in small transactions, and
    /// counts the markers. A consumer loop does this by itself.
    pub async fn clean_up<Driver>(&self, pool: impl IntoPool<Driver>) -> Result<u64, Error> {
        let (pool, mut total) = (pool.into_pool(), 0);
        loop {
            let (markers, more) = self.clean_up_some(&*pool).await?;
            total += markers as u64;
            if !more {
                return Ok(total);
            }
        }
    }

    /// Counts the markers that it deleted, and says whether more may be left to do.
    async fn clean_up_some(&self, pool: &dyn Pool) -> Result<(usize, bool), Error> {
        let Self { scope, retention, .. } = self;
        // These go first. A copy of one may have been applied since, which only its marker shows.
        if scope.delete_expired_unhandled(pool, *retention).await? == UNHANDLED_BATCH {
            return Ok((0, true));
        }
        let markers = scope.delete_expired_markers(pool, *retention, MARKER_BATCH).await?;
        if markers < MARKER_BATCH {
            scope.replace_missing_heads(pool).await?;
        }
        Ok((markers, markers == MARKER_BATCH))
    }

    /// Creates or upgrades the tables, for all consumers that share them. Any number of instances
    /// may call it at once.
    pub async fn migrate<Driver>(&self, pool: impl IntoPool<Driver>) -> Result<Migrated, Error> {
        INBOX_SCHEMA.migrate(&*pool.into_pool(), &self.scope.tables).await
    }

    /// Fails unless the tables are at a version that this release can use.
    pub async fn check<Driver>(&self, pool: impl IntoPool<Driver>) -> Result<(), Error> {
        INBOX_SCHEMA.check(&*pool.into_pool(), &self.scope.tables).await
    }

    /// The SQL that takes the tables from schema version `from` to the current one. Version 0 is
    /// an empty database.
    pub fn migration_sql(&self, dialect: Dialect, from: u32) -> String {
        INBOX_SCHEMA.sql(&self.scope.tables, dialect, from)
    }

    /// The `GRANT` statements that let `user` consume, and no more. On MySQL `user` is `NAME` or
    /// `NAME@HOST`. A consumer that emits events is also a [writer](crate::Role::Writer).
    pub fn grants_sql(&self, dialect: Dialect, user: &str) -> Result<String, Error> {
        const CONSUMER: crate::grants::Grants = &[
            ("SELECT", &["_migrations"]),
            ("SELECT, INSERT, UPDATE", &["_versions"]),
            ("SELECT, INSERT, UPDATE, DELETE", &["", "_holds", "_parked"]),
        ];
        crate::grants::sql(&self.scope.tables, dialect, &[CONSUMER], user)
    }
}

/// After an ignored deadlock or rollback, a marker would commit alone, without its effect.
async fn check_open(executor: &mut dyn Executor) -> Result<(), Error> {
    // Postgres itself refuses every statement of a transaction that has failed.
    if executor.dialect() != Dialect::Postgres {
        executor.check_transaction().await?;
    }
    Ok(())
}
