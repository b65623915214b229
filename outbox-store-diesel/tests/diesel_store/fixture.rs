//! A private outbox on a real database.

use outbox_sql::Configure;
use outbox_sql::driver::Row;
use outbox_store_diesel::{DbError, Dialect, EventId, Message, Outbox, SqlStore};
use outbox_testkit::EventState;
use outbox_testkit::conformance::store::{Capabilities, StoreFixture, run};
use tokio::sync::oneshot;

use crate::variant::{Act, Variant, Writing};

pub struct Database {
    pub variant: Variant,
    /// The schema, or on MySQL the database, that holds this test's tables.
    schema: String,
    pub outbox: Outbox,
    pub store: SqlStore,
}

impl Database {
    pub async fn new(variant: Variant) -> Self {
        let schema = format!("d{}", uuid::Uuid::new_v4().simple());
        let outbox = Outbox::in_table(&format!("{schema}.outbox")).unwrap();
        let database = Self { store: outbox.store(variant.pool.clone()), variant, schema, outbox };
        let setup = match database.store.dialect() {
            Dialect::Postgres => "CREATE SCHEMA @schema",
            Dialect::MySql => "CREATE DATABASE @schema",
            Dialect::Sqlite => "PRAGMA journal_mode = WAL",
        };
        database.sql(setup).await.unwrap();
        database.store.migrate().await.unwrap();
        database
    }

    /// Runs a case that has a business table, `@orders`, and cleans up even if it fails.
    pub async fn run(variant: Variant, case: impl AsyncFnOnce(&Self)) {
        let database = Self::new(variant).await;
        database.sql("CREATE TABLE @orders (id integer PRIMARY KEY)").await.unwrap();
        run(database, case).await;
    }

    /// Makes `@name` this test's table of that name.
    pub fn expand(&self, sql: &str) -> String {
        let separator = if self.store.dialect() == Dialect::Sqlite { '_' } else { '.' };
        sql.replace("@schema", &self.schema).replace('@', &format!("{}{separator}", self.schema))
    }

    pub async fn sql(&self, sql: &str) -> Result<Vec<Row>, DbError> {
        let mut connection = self.variant.pool.0.connect().await?;
        let rows = connection.batch(&[self.expand(sql)]).await?.concat();
        connection.recycle();
        Ok(rows)
    }

    pub fn start(&self, acts: Vec<Act>) -> Writing {
        (self.variant.write)(self.outbox.clone(), acts)
    }

    pub async fn write(&self, acts: Vec<Act>) -> anyhow::Result<()> {
        self.start(acts).await.unwrap()
    }

    /// The committed orders and events, as in `1 2 / a b`.
    pub async fn committed(&self) -> String {
        let list = async |sql| {
            let rows = self.sql(sql).await.unwrap();
            rows.iter().map(|row| row.text(0).unwrap()).collect::<Vec<_>>().join(" ")
        };
        let orders = list("SELECT id FROM @orders ORDER BY id").await;
        format!("{orders} / {}", list("SELECT event_id FROM @outbox ORDER BY id").await)
    }
}

impl StoreFixture for Database {
    type Store = SqlStore;
    type Writer = (oneshot::Sender<()>, Writing);

    fn store(&self) -> &SqlStore {
        &self.store
    }

    fn capabilities(&self) -> Capabilities {
        let is_server = self.store.dialect() != Dialect::Sqlite;
        Capabilities { concurrent_writers: is_server }
    }

    async fn begin(&self, messages: Vec<Message>) -> Self::Writer {
        let ((here, paused), (go, told)) = (oneshot::channel(), oneshot::channel());
        let writing = self.start(vec![Act::Enqueue(messages), Act::Pause(here, told)]);
        match paused.await {
            Ok(()) => (go, writing),
            Err(_) => panic!("the writer failed: {:?}", writing.await),
        }
    }

    async fn commit(&self, (go, writing): Self::Writer) {
        go.send(()).unwrap();
        writing.await.unwrap().unwrap();
    }

    async fn roll_back(&self, (go, writing): Self::Writer) {
        drop(go);
        writing.await.unwrap().unwrap_err();
    }

    async fn set_lanes(&self, count: u32) {
        let change = Configure { lanes: Some(count), ..Configure::default() };
        self.store.configure(&change).await.unwrap();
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
        let rows = self.sql("SELECT event_id, state FROM @outbox_events").await.unwrap();
        let state = |row: &Row| Some((row.text(0)?.into(), row.text(1)?.parse().ok()?));
        rows.iter().map(|row| state(row).unwrap()).collect()
    }

    async fn clean_up(self) {
        let drop = match self.store.dialect() {
            Dialect::Postgres => "DROP SCHEMA @schema CASCADE",
            Dialect::MySql => "DROP DATABASE @schema",
            Dialect::Sqlite => return,
        };
        self.sql(drop).await.unwrap();
    }
}
