use std::time::Duration;

use outbox_core::Message;
use outbox_sql::driver::{DbError, IntoPool, Row};
use outbox_store_sqlx::{AnyPool, Outbox, SqlStore, SqlxPool};
use tempfile::TempDir;

use super::{DEADLINE, Invocation, clean_up, eventually, outbox, server, unique};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Postgres,
    PgBouncer,
    MySql,
    Sqlite,
}

impl Engine {
    pub fn server_url(self) -> String {
        server(match self {
            Self::Postgres => "TEST_POSTGRES_URL",
            Self::PgBouncer => "TEST_PGBOUNCER_URL",
            Self::MySql => "TEST_MYSQL_URL",
            Self::Sqlite => panic!("SQLite has no server"),
        })
    }
}

pub const DATABASES: [Engine; 3] = [Engine::Postgres, Engine::MySql, Engine::Sqlite];

/// An outbox in a schema of its own, which is dropped with this.
pub struct Database {
    pub engine: Engine,
    pub url: String,
    pub schema: String,
    pub pool: AnyPool,
    pub outbox: Outbox,
    _directory: TempDir,
}

impl Database {
    /// With no tables yet. A SQLite file does not exist yet either.
    pub async fn empty(engine: Engine) -> Self {
        Self::in_schema(engine, unique()).await
    }

    /// The same, in a schema of this name.
    pub async fn in_schema(engine: Engine, schema: String) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let url = match engine {
            Engine::Sqlite => format!("sqlite://{}/test.db", directory.path().display()),
            _ => engine.server_url(),
        };
        let pool = patient_pool(&url);
        let outbox = Outbox::in_table(&format!("{schema}.outbox")).unwrap();
        let database = Self { engine, url, schema, pool, outbox, _directory: directory };
        if engine == Engine::MySql {
            database.sql(&format!("CREATE DATABASE {}", database.schema)).await;
        }
        database
    }

    pub async fn migrated(engine: Engine) -> Self {
        let database = Self::empty(engine).await;
        database.command(&["migrate"]).succeeds().await;
        database
    }

    /// The binary with these arguments, set to work on this outbox.
    pub fn command(&self, arguments: &[&str]) -> Invocation {
        let table = format!("{}.outbox", self.schema);
        outbox(arguments).env("OUTBOX_DATABASE", &self.url).env("OUTBOX_TABLE", &table)
    }

    pub fn store(&self) -> SqlStore {
        self.outbox.store(self.pool.clone())
    }

    /// Runs SQL in which `@outbox` stands for this outbox's table, and so `@outbox_held` and so on
    /// for the others. It returns the last statement's rows.
    pub async fn sql(&self, sql: &str) -> Vec<Row> {
        run(self.pool.clone(), self.expand(sql)).await.unwrap()
    }

    pub fn expand(&self, sql: &str) -> String {
        let separator = if self.engine == Engine::Sqlite { '_' } else { '.' };
        sql.replace("@outbox", &format!("{}{separator}outbox", self.schema))
    }

    /// Commits these events in one transaction.
    pub async fn enqueue(&self, events: impl IntoIterator<Item = Message>) {
        self.enqueue_slowly(events, Duration::ZERO).await;
    }

    /// Lingers between the insert and the commit, so that later inserts can commit first.
    pub async fn enqueue_slowly(
        &self,
        events: impl IntoIterator<Item = Message>,
        linger: Duration,
    ) {
        macro_rules! commit {
            ($begin:expr) => {{
                let mut tx = $begin.await.unwrap();
                self.outbox.enqueue_all(&mut tx, events).await.unwrap();
                tokio::time::sleep(linger).await;
                tx.commit().await.unwrap();
            }};
        }
        match self.pool.sqlx() {
            SqlxPool::Postgres(pool) => commit!(pool.begin()),
            SqlxPool::MySql(pool) => commit!(pool.begin()),
            SqlxPool::Sqlite(pool) => commit!(pool.begin_with("BEGIN IMMEDIATE")),
            _ => unreachable!(),
        }
    }

    /// How many events the view shows in this state.
    pub async fn count(&self, state: &str) -> usize {
        let rows =
            self.sql(&format!("SELECT count(*) FROM @outbox_events WHERE state = '{state}'")).await;
        rows[0].int(0).unwrap() as usize
    }

    pub async fn reaches(&self, count: usize, state: &str) {
        let what = format!("{count} events are {state} on {:?}", self.engine);
        eventually(&what, async || self.count(state).await == count).await;
    }
}

/// A relay's pool gives up on connecting or on a lock after five seconds, which an overloaded
/// machine can take.
fn patient_pool(url: &str) -> AnyPool {
    fn patient<DB: sqlx::Database>(pool: sqlx::Pool<DB>) -> sqlx::Pool<DB> {
        let options = pool.options().clone().acquire_timeout(DEADLINE);
        options.connect_lazy_with((*pool.connect_options()).clone())
    }
    AnyPool::from(match AnyPool::open(url).unwrap().sqlx().clone() {
        SqlxPool::Postgres(pool) => SqlxPool::Postgres(patient(pool)),
        SqlxPool::MySql(pool) => SqlxPool::MySql(patient(pool)),
        SqlxPool::Sqlite(pool) => {
            pool.set_connect_options((*pool.connect_options()).clone().busy_timeout(DEADLINE));
            SqlxPool::Sqlite(patient(pool))
        }
        other => other,
    })
}

async fn run(pool: AnyPool, sql: String) -> Result<Vec<Row>, DbError> {
    let mut connection = pool.into_pool().connect().await?;
    let mut results = connection.batch(&[sql]).await?;
    connection.recycle();
    Ok(results.pop().unwrap_or_default())
}

impl Drop for Database {
    fn drop(&mut self) {
        let sql = match self.engine {
            Engine::Postgres | Engine::PgBouncer => {
                format!("DROP SCHEMA IF EXISTS {} CASCADE", self.schema)
            }
            Engine::MySql => format!("DROP DATABASE {}", self.schema),
            Engine::Sqlite => return,
        };
        clean_up(async || run(AnyPool::open(&self.url).ok()?, sql).await.ok().map(drop));
    }
}
