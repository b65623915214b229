//! A private outbox on a real database.

use std::time::Duration;

use outbox_core::store::{Fetch, FetchKind, Fetched, LeaseRequest, Room, RowKey, StepError, Write};
use outbox_core::{EventId, Message, Store};
use outbox_sql::driver::{IntoPool, Row};
use outbox_sql::{Configure, Lease};
use outbox_store_sqlx::{AnyPool, Dialect, Outbox, SqlStore, SqlxPool};
use outbox_testkit::EventState;
use outbox_testkit::conformance::store::{Capabilities, StoreFixture};
use tempfile::TempDir;

pub const MINUTE: Duration = Duration::from_secs(60);

pub fn server(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; run scripts/test"))
}

pub struct Database {
    pub url: String,
    pub pool: AnyPool,
    /// The schema, or on MySQL the database, that holds this test's tables.
    pub schema: String,
    pub outbox: Outbox,
    pub store: SqlStore,
    _directory: TempDir,
}

pub enum Writer {
    Postgres(sqlx::PgTransaction<'static>),
    MySql(sqlx::MySqlTransaction<'static>),
    Sqlite(sqlx::SqliteTransaction<'static>),
}

/// Evaluates `$body` with `$tx` bound to whichever transaction `$writer` is.
macro_rules! with_transaction {
    ($writer:expr, $tx:ident => $body:expr) => {
        match $writer {
            $crate::fixture::Writer::Postgres($tx) => $body,
            $crate::fixture::Writer::MySql($tx) => $body,
            $crate::fixture::Writer::Sqlite($tx) => $body,
        }
    };
}

pub(crate) use with_transaction;

/// Makes one test for each of the named databases out of an `async fn(&Database)`.
macro_rules! on {
    ($($database:ident),+: $case:ident) => {
        mod $case {
            $(#[tokio::test]
            async fn $database() {
                let database = $crate::fixture::Database::$database().await;
                outbox_testkit::conformance::store::run(database, super::$case).await;
            })+
        }
    };
}
pub(crate) use on;

impl Database {
    pub async fn postgres() -> Self {
        Self::empty(Dialect::Postgres).await.migrated().await
    }

    pub async fn pgbouncer() -> Self {
        Self::at(server("TEST_PGBOUNCER_URL"), tempfile::tempdir().unwrap()).await.migrated().await
    }

    pub async fn mysql() -> Self {
        Self::empty(Dialect::MySql).await.migrated().await
    }

    pub async fn sqlite() -> Self {
        Self::empty(Dialect::Sqlite).await.migrated().await
    }

    pub async fn empty(dialect: Dialect) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let url = match dialect {
            Dialect::Postgres => server("TEST_POSTGRES_URL"),
            Dialect::MySql => server("TEST_MYSQL_URL"),
            Dialect::Sqlite => format!("sqlite://{}/test.db?mode=rwc", directory.path().display()),
        };
        Self::at(url, directory).await
    }

    async fn at(url: String, directory: TempDir) -> Self {
        let pool = AnyPool::open(&url).unwrap();
        let schema = format!("t{}", uuid::Uuid::new_v4().simple());
        let outbox = Outbox::in_table(&format!("{schema}.outbox")).unwrap();
        let store = outbox.store(pool.clone());
        let database = Self { url, pool, schema, outbox, store, _directory: directory };
        match database.store.dialect() {
            Dialect::MySql => database.sql(&format!("CREATE DATABASE {}", database.schema)).await,
            Dialect::Sqlite => database.sql("PRAGMA journal_mode = WAL").await,
            Dialect::Postgres => Vec::new(),
        };
        database
    }

    pub async fn migrated(self) -> Self {
        self.store.migrate().await.unwrap();
        self
    }

    /// Runs SQL in which `@outbox` stands for this test's table.
    pub async fn sql(&self, sql: &str) -> Vec<Row> {
        self.try_sql(sql).await.unwrap()
    }

    pub async fn try_sql(&self, sql: &str) -> Result<Vec<Row>, outbox_sql::driver::DbError> {
        let separator = if self.store.dialect() == Dialect::Sqlite { '_' } else { '.' };
        let sql = sql.replace("@outbox", &format!("{}{separator}outbox", self.schema));
        let mut connection = self.pool.clone().into_pool().connect().await?;
        let mut results = connection.batch(&[sql]).await?;
        connection.recycle();
        Ok(results.pop().unwrap_or_default())
    }

    /// A pool whose calls all share one session.
    pub async fn one_session<DB: sqlx::Database>(&self) -> sqlx::Pool<DB> {
        sqlx::pool::PoolOptions::new().max_connections(1).connect(&self.url).await.unwrap()
    }

    /// Takes the only lane.
    pub async fn lease(&self, relay: &str, ttl: Duration) -> Option<Lease> {
        let request = LeaseRequest { relay: relay.into(), ttl, working: Vec::new() };
        self.store.lease_lanes(&request).await.unwrap().acquired.map(|acquired| acquired.lease)
    }

    /// Settles `done`, and fetches all there is.
    pub async fn step(&self, lease: &Lease, done: &[Fetched]) -> Result<Vec<Fetched>, StepError> {
        if !done.is_empty() {
            let key = |row: &Fetched| RowKey { row: row.row, event: row.envelope.id.clone() };
            let settle = done.iter().map(key).collect();
            self.store.write(lease, &Write { settle, ..Write::default() }).await?;
        }
        let room = Room { rows: 10_000, bytes: 1 << 30, run: 100 };
        Ok(self.store.fetch(lease, &fetch_of(room)).await?.rows)
    }

    pub async fn pending(&self) -> Vec<Fetched> {
        self.step(&self.lease("reader", MINUTE).await.unwrap(), &[]).await.unwrap()
    }

    pub async fn writer(&self) -> Writer {
        match self.pool.sqlx() {
            SqlxPool::Postgres(pool) => Writer::Postgres(pool.begin().await.unwrap()),
            SqlxPool::MySql(pool) => Writer::MySql(pool.begin().await.unwrap()),
            SqlxPool::Sqlite(pool) => {
                Writer::Sqlite(pool.begin_with("BEGIN IMMEDIATE").await.unwrap())
            }
            _ => unreachable!(),
        }
    }
}

/// A thorough fetch by a relay that has nothing in memory.
pub fn fetch_of(room: Room) -> Fetch {
    Fetch { in_memory: Default::default(), room, kind: FetchKind::Thorough }
}

impl StoreFixture for Database {
    type Store = SqlStore;
    type Writer = Writer;

    fn store(&self) -> &SqlStore {
        &self.store
    }

    fn capabilities(&self) -> Capabilities {
        let concurrent_writers = self.store.dialect() != Dialect::Sqlite;
        Capabilities { concurrent_writers }
    }

    async fn begin(&self, messages: Vec<Message>) -> Writer {
        let mut writer = self.writer().await;
        with_transaction!(&mut writer, tx => self.outbox.enqueue_all(tx, messages).await.unwrap());
        writer
    }

    async fn commit(&self, writer: Writer) {
        with_transaction!(writer, tx => tx.commit().await.unwrap());
    }

    async fn roll_back(&self, writer: Writer) {
        with_transaction!(writer, tx => tx.rollback().await.unwrap());
    }

    async fn set_lanes(&self, count: u32) {
        self.store
            .configure(&Configure { lanes: Some(count), ..Configure::default() })
            .await
            .unwrap();
    }

    async fn set_paused(&self, paused: bool) {
        self.store.set_paused(paused).await.unwrap();
    }

    async fn retry(&self, event: &str) {
        assert_eq!(self.store.retry(event).await.unwrap(), 1);
    }

    async fn discard(&self, event: &str) {
        assert_eq!(self.store.discard(event, "a test").await.unwrap(), 1);
    }

    async fn states(&self) -> Vec<(EventId, EventState)> {
        let rows = self.sql("SELECT event_id, state FROM @outbox_events").await;
        rows.iter()
            .map(|row| (row.text(0).unwrap().into(), row.text(1).unwrap().parse().unwrap()))
            .collect()
    }

    async fn clean_up(self) {
        match self.store.dialect() {
            Dialect::Postgres => {
                self.sql(&format!("DROP SCHEMA IF EXISTS {} CASCADE", self.schema)).await
            }
            Dialect::MySql => self.sql(&format!("DROP DATABASE {}", self.schema)).await,
            Dialect::Sqlite => Vec::new(),
        };
    }
}
