use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use outbox_capture_postgres::Capture;
use outbox_core::CommitListener;
use outbox_store_sqlx::{Outbox, SqlStore};
use sqlx::{AssertSqlSafe, PgPool};
use url::Url;

pub const PUBLISH: &str =
    "CREATE PUBLICATION outbox_capture FOR TABLE outbox WITH (publish = 'insert')";

pub struct Server {
    pub url: Url,
    pub pool: PgPool,
    pub store: SqlStore,
    /// The server stops when this child's input closes, however the test ends.
    keeper: Child,
}

impl Server {
    /// A server with a migrated outbox, but no publication.
    pub async fn start() -> Self {
        let server = Self::launch("postgres", "TEST_POSTGRES_URL", "").await;
        server.store.migrate().await.unwrap();
        server
    }

    /// A standby that follows this server.
    pub async fn standby(&self) -> Self {
        Self::launch("standby", "TEST_STANDBY_URL", self.url.as_str()).await
    }

    async fn launch(name: &str, variable: &str, standby_of: &str) -> Self {
        let mut keeper = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/servers"))
            .args(["run", name, "--", "sh", "-c", &format!(r#"echo "${variable}"; read -r _"#)])
            .env("TEST_STANDBY_OF", standby_of)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(keeper.stdout.take().unwrap()).lines().map(Result::unwrap);
        let url = lines.find(|line| line.starts_with("postgres://")).expect("Postgres starts");
        let pool = PgPool::connect(&url).await.unwrap();
        let store = Outbox::default().store(pool.clone());
        Self { url: url.parse().unwrap(), pool, store, keeper }
    }

    pub async fn publishing() -> Self {
        let server = Self::start().await;
        server.run(PUBLISH).await;
        server
    }

    pub async fn run(&self, sql: &str) {
        sqlx::raw_sql(AssertSqlSafe(sql.to_owned())).execute(&self.pool).await.unwrap();
    }

    pub async fn number(&self, sql: &'static str) -> i64 {
        sqlx::query_scalar(sql).fetch_one(&self.pool).await.unwrap()
    }

    pub async fn set(&self, setting: &str, value: &str) {
        self.run(&format!("ALTER SYSTEM SET {setting} = '{value}'")).await;
        self.run("SELECT pg_reload_conf()").await;
        let current =
            || sqlx::query_scalar("SELECT current_setting($1)").bind(setting).fetch_one(&self.pool);
        until("the setting applies", async || {
            current().await.is_ok_and(|now: String| now == value)
        })
        .await;
    }

    pub async fn slots(&self) -> i64 {
        self.number("SELECT count(*) FROM pg_replication_slots").await
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.keeper.stdin.take());
        let _ = self.keeper.wait();
    }
}

/// Records what a capture tells it.
#[derive(Clone, Default)]
pub struct Ear(Arc<(AtomicUsize, AtomicBool)>);

impl Ear {
    pub async fn listening_at(url: &impl AsRef<str>) -> (Self, Capture) {
        let ear = Self::default();
        let capture = Capture::start(url.as_ref(), "outbox", ear.clone()).await.unwrap();
        until("the stream starts", async || ear.following()).await;
        (ear, capture)
    }

    pub fn commits(&self) -> usize {
        self.0.0.load(SeqCst)
    }

    pub fn following(&self) -> bool {
        self.0.1.load(SeqCst)
    }
}

impl CommitListener for Ear {
    fn committed(&self) {
        self.0.0.fetch_add(1, SeqCst);
    }

    fn hears_every_commit(&self, every: bool) {
        self.0.1.store(every, SeqCst);
    }
}

pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(90), waiting)
        .await
        .unwrap_or_else(|_| panic!("never: {what}"));
}
