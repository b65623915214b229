//! [`SqlStores`]: finding the outboxes that match, and the port that a fleet watches them through.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use outbox_core::store_set::{Listed, Surveyed};
use outbox_core::{StoreError, StoreSet};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::pattern::Pattern;
use super::questions::{Glance, Heartbeat, Inspect, Inspection, SQL};
use super::together::{Answers, Member, ask_all};
use super::{Outboxes, SummaryWatch};
use crate::database::Database;
use crate::database::names::{TableName, Tables};
use crate::database::rows::Rows;
use crate::database::session::{Timeouts, read_within};
use crate::database::sql_file::sql;
use crate::database::sqlite_file::WatchedPool;
use crate::driver::{IntoPool, Pool};
use crate::{Dialect, Error, SqlStore};

/// What a table's name cannot have.
const UNUSUAL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');

/// The outboxes of one database that match some names: what a fleet of relays drains.
///
/// Make one with [`Outboxes::stores`]. It is cheap to clone.
#[derive(Clone)]
pub struct SqlStores {
    outboxes: Outboxes,
    name: Option<String>,
    /// For the work on each outbox.
    pool: Arc<dyn Pool>,
    /// For the questions about them all.
    watching: Arc<dyn Pool>,
    /// Those that were found last, by name.
    members: Arc<Mutex<BTreeMap<Arc<str>, Arc<Member>>>>,
}

impl SqlStores {
    pub(super) fn new(outboxes: Outboxes, pool: Arc<dyn Pool>) -> Self {
        Self {
            outboxes,
            name: None,
            watching: watched(pool.clone()),
            pool,
            members: Arc::default(),
        }
    }

    /// Asks the questions about all the outboxes through a second pool to the same database, of
    /// which it uses up to four connections.
    ///
    /// That spares new events a long wait. A session's first query of hundreds of tables takes ten
    /// times as long as its next, and in a busy pool there is always a session that has not had it.
    #[must_use]
    pub fn watched_through<Driver>(mut self, pool: impl IntoPool<Driver>) -> Self {
        self.watching = watched(pool.into_pool().into());
        self
    }

    /// Names the database in logs and metrics, which a process that has several must do. The name
    /// is of letters, digits, `_` and `-`.
    pub fn named(mut self, database: &str) -> Result<Self, Error> {
        if database.is_empty() || shown(database) != database {
            return Err(Error::InvalidSetting(format!(
                "{database:?} cannot name a database; use letters, digits, `_` and `-`"
            )));
        }
        self.name = Some(database.into());
        Ok(self)
    }

    /// The outboxes that there are now, in order. A table that is named with no `*` is always
    /// among them. One in a schema whose name a table's cannot have is listed with an error.
    pub async fn find(&self) -> Result<Vec<Listed<SqlStore>>, Error> {
        let found = self.matching(|tables| sql!(tables, SQL.schemas_with_the_outbox)).await?;
        let mut members = self.members();
        members.retain(|name, _| found.contains_key(name));
        let list = |(name, table): (Arc<str>, Result<TableName, StoreError>)| {
            let store = table.map(|table| {
                let new = || Arc::new(Member::new(name.clone(), self.store(&table)));
                members.entry(name.clone()).or_insert_with(new).store.clone()
            });
            listed(name, store)
        };
        Ok(found.into_iter().map(list).collect())
    }

    /// Like [`find`](Self::find), with the matching schemas that have no outbox yet too. These are
    /// the stores to [migrate](SqlStore::migrate).
    pub async fn find_schemas(&self) -> Result<Vec<Listed<SqlStore>>, Error> {
        let found = self.matching(|tables| sql!(tables, SQL.schemas)).await?.into_iter();
        Ok(found.map(|(name, table)| listed(name, table.map(|it| self.store(&it)))).collect())
    }

    /// Starts to follow their backlogs.
    pub fn watch_summaries(&self) -> SummaryWatch {
        SummaryWatch::new(self.clone())
    }

    /// Adds the gauges of [`SqlStore::metrics`] for each outbox of `databases`, with the labels
    /// `outbox` and, if it is [named](Self::named), `database`. Call it once for a registry, inside
    /// a tokio runtime.
    #[cfg(feature = "metrics")]
    pub fn metrics(databases: &[Self], registry: &mut prometheus_client::registry::Registry) {
        crate::operate::register_gauges_of_many(databases, registry)
    }

    pub(super) async fn inspect(&self) -> Result<Answers<Inspection>, Error> {
        ask_all(&*self.watching, Inspect, self.those(|_| true)).await
    }

    /// The tables that match, by the name to show. `schemas` makes the query for where to look.
    async fn matching(
        &self,
        schemas: fn(&Tables) -> String,
    ) -> Result<BTreeMap<Arc<str>, Result<TableName, StoreError>>, Error> {
        let (dialect, mut found) = (self.pool.dialect(), BTreeMap::new());
        for pattern in &self.outboxes.patterns {
            if let Some(table) = pattern.exact() {
                found.insert(table.to_string().into(), Ok(table.clone()));
                continue;
            }
            if dialect == Dialect::Sqlite {
                let why = "SQLite has no schemas for a `*` to match; name each table";
                return Err(Error::InvalidSetting(why.into()));
            }
            let query = schemas(&Tables::new(&pattern.table(), dialect));
            let [rows] = read_within(&*self.watching, Timeouts::RELAY, [query]).await?;
            let schemas = rows.all::<String>()?.into_iter().filter(|it| pattern.matches(it));
            found.extend(schemas.map(|schema| table_in(&schema, pattern)));
        }
        // Two relays of one name on one outbox would keep taking each other's lease.
        let bare = self.outboxes.patterns.iter().filter_map(Pattern::exact);
        for table in bare.filter(|table| table.schema.is_none()) {
            let ending = format!(".{table}");
            if !found.keys().any(|name| name.ends_with(&ending)) {
                continue;
            }
            let query = sql!(&Tables::new(table, dialect), SQL.schema_of_a_bare_name);
            let [rows] = read_within(&*self.watching, Timeouts::RELAY, [query]).await?;
            let schema: Option<String> = rows.optional()?;
            if schema.is_some_and(|schema| found.contains_key(&*(schema + &ending))) {
                found.remove(&*table.to_string());
            }
        }
        Ok(found)
    }

    fn store(&self, table: &TableName) -> SqlStore {
        SqlStore::new(Database::new(table, self.pool.clone()))
    }

    fn those(&self, wanted: impl Fn(&Member) -> bool) -> Vec<Arc<Member>> {
        self.members().values().filter(|member| wanted(member)).cloned().collect()
    }

    fn members(&self) -> MutexGuard<'_, BTreeMap<Arc<str>, Arc<Member>>> {
        self.members.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Otherwise a SQLite file that was replaced would look like a quiet one.
fn watched(pool: Arc<dyn Pool>) -> Arc<dyn Pool> {
    Arc::new(WatchedPool { pool, file: Arc::default() })
}

/// A name that anyone may have chosen, made safe for a log or a label.
fn shown(name: &str) -> String {
    utf8_percent_encode(name, UNUSUAL).to_string()
}

/// The name to show, and the table unless the schema's name is unsafe inside SQL.
fn table_in(schema: &str, pattern: &Pattern) -> (Arc<str>, Result<TableName, StoreError>) {
    let name = format!("{}.{}", shown(schema), pattern.table());
    let table = TableName::parse(&name).map_err(|_| {
        StoreError::Misconfigured(
            "its schema matches, but cannot be served under that name; rename it to at most 63 \
             letters, digits, `_` and `-`"
                .into(),
        )
    });
    (name.into(), table)
}

fn listed(name: Arc<str>, store: Result<SqlStore, StoreError>) -> Listed<SqlStore> {
    let schema = store.as_ref().ok().and_then(|it| it.database.tables.name.schema.clone());
    Listed { name, schema, store }
}

impl StoreSet for SqlStores {
    type Store = SqlStore;

    fn database(&self) -> Option<&str> {
        self.name.as_deref()
    }

    async fn list(&self) -> Result<Vec<Listed<SqlStore>>, StoreError> {
        Ok(self.find().await?)
    }

    async fn glance(&self) -> Result<Vec<Arc<str>>, StoreError> {
        // It is for a survey to try those that are set aside, since nothing waits for that.
        let members = self.those(|it| it.reading.is_none() && !it.is_paused.load(Relaxed));
        let answers = ask_all(&*self.watching, Glance, members).await?.into_iter();
        let pending = answers.filter(|(_, has_pending)| *has_pending == Ok(true));
        Ok(pending.map(|(member, _)| member.name.clone()).collect())
    }

    async fn survey(&self) -> Result<Vec<Surveyed>, StoreError> {
        let answers = self.inspect().await?.into_iter();
        Ok(answers.map(|(member, it)| (member.name.clone(), it.map(|it| it.survey))).collect())
    }

    async fn report_alive(
        &self,
        relay: &str,
        ttl: Duration,
        outboxes: &[Arc<str>],
    ) -> Result<(), StoreError> {
        let named = outboxes.iter().filter_map(|name| self.members().get(name).cloned()).collect();
        Ok(ask_all(&*self.watching, Heartbeat { relay, ttl: Some(ttl) }, named).await.map(drop)?)
    }

    async fn leave(&self, relay: &str) -> Result<(), StoreError> {
        let members = self.those(|member| member.reading.is_none());
        Ok(ask_all(&*self.watching, Heartbeat { relay, ttl: None }, members).await.map(drop)?)
    }
}

impl fmt::Debug for SqlStores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SqlStores({} on {})", self.outboxes, self.pool.dialect())
    }
}
