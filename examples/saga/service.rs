//! What every service has: a database, a relay and a consumer.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use outbox::inbox::SqlInbox;
use outbox::{Consumer, Inbox, Outbox, Relay};
use outbox_testkit::MemoryBroker;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use sqlx::{SqliteConnection, SqlitePool};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

pub type Handlers = Consumer<SqlInbox<SqliteConnection>>;

pub struct Service {
    pub pool: SqlitePool,
    relay: Relay,
    stop: oneshot::Sender<()>,
    consuming: JoinHandle<Result<(), outbox::consumer::Error>>,
}

impl Service {
    pub async fn start(
        name: &str,
        schema: &'static str,
        handlers: fn(Handlers) -> Handlers,
        directory: &Path,
        broker: &MemoryBroker,
    ) -> Result<Self> {
        let file = SqliteConnectOptions::new().filename(directory.join(name));
        let file = file.create_if_missing(true).journal_mode(SqliteJournalMode::Wal);
        let pool = SqlitePool::connect_with(file).await?;
        sqlx::raw_sql(schema).execute(&pool).await?;

        let (outbox, inbox) = (Outbox::default(), Inbox::named(name));
        let store = outbox.store(pool.clone());
        store.migrate().await?;
        inbox.migrate(pool.clone()).await?;

        let relay = Relay::builder(store, broker.clone()).start().await?;
        // The broker gives every service every event, and most are for the others.
        let consumer = Consumer::new(inbox.store(pool.clone())).ignore_unhandled();
        let consumer = handlers(consumer.emit_to(outbox));
        let (stop, stopped) = oneshot::channel();
        let consuming = tokio::spawn(consumer.run(broker.subscribe(name), stopped));
        Ok(Self { pool, relay, stop, consuming })
    }

    /// Waits until this query of the service's database is true.
    pub async fn until(&self, condition: &'static str) -> Result<()> {
        let polling = async {
            while !sqlx::query_scalar::<_, bool>(condition).fetch_one(&self.pool).await? {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            Ok(())
        };
        let patient = tokio::time::timeout(Duration::from_secs(60), polling);
        patient.await.with_context(|| format!("gave up waiting for: {condition}"))?
    }

    pub async fn stop(self) -> Result<()> {
        drop(self.stop);
        self.consuming.await??;
        self.relay.shutdown(Duration::from_secs(60)).await?;
        self.pool.close().await;
        Ok(())
    }
}
