//! A scratch database for one trial, and loading a backlog into it.

use std::sync::Arc;

use anyhow::{Context, Result};
use outbox_sql::driver::{Connection, IntoPool, Pool, Row};
use outbox_sql::{Configure, Outbox};
use outbox_store_sqlx::AnyPool;
use url::Url;

use crate::events::{EVENT_TYPE, Events};
use crate::lab::{Lab, server_url, unique_name, until};
use crate::options::Database;

/// Every contender's table is named `outbox` and has these columns.
pub(crate) const COLUMNS: &str = "aggregate_type, aggregate_id, event_type, payload";

#[derive(Clone)]
pub(crate) struct Db {
    pub kind: Database,
    /// Without options.
    pub address: Url,
    pub pool: Arc<dyn Pool>,
}

impl Db {
    fn at(kind: Database, address: Url) -> Result<Self> {
        let pool = AnyPool::open(without_tls(kind, &address).as_str())?.into_pool().into();
        Ok(Self { kind, address, pool })
    }

    /// An empty database, which is dropped at the end of the current scope.
    pub async fn create(lab: &Lab, kind: Database) -> Result<Self> {
        let name = unique_name();
        if kind == Database::Sqlite {
            let directory = tempfile::tempdir()?;
            let file = directory.path().join(name);
            std::fs::File::create(&file)?;
            lab.defer(async move { Ok(directory.close()?) });
            let db = Self::at(kind, format!("sqlite://{}", file.display()).parse()?)?;
            db.run("PRAGMA journal_mode = WAL").await?;
            return Ok(db);
        }
        let mut address = server_url(kind.pick("TEST_POSTGRES_URL", "TEST_MYSQL_URL", ""))?;
        address.set_query(None);
        let server = Self::at(kind, address.clone())?;
        server.run(&format!("CREATE DATABASE {name}")).await?;
        address.set_path(&name);
        lab.defer(async move {
            if kind == Database::Postgres {
                // An idle slot goes with its database, but one in use keeps it from being dropped.
                let readers = format!(
                    "SELECT count(pg_terminate_backend(active_pid)) FROM pg_replication_slots \
                     WHERE database = '{name}'"
                );
                until("its slot is idle", async || Ok(server.int(&readers).await? == 0)).await?;
            }
            server.run(&format!("DROP DATABASE {name}{}", kind.pick(" WITH (FORCE)", "", ""))).await
        });
        Self::at(kind, address)
    }

    /// A database with our tables, under our defaults unless the command line says otherwise.
    pub async fn with_outbox(lab: &Lab, kind: Database) -> Result<Self> {
        let db = Self::create(lab, kind).await?;
        Outbox::default().store(db.open()?).migrate().await?;
        let (lanes, retention) = (lab.options.lanes, lab.options.retention);
        db.configure(&Configure { lanes, retention, ..Configure::default() }).await?;
        Ok(db)
    }

    pub async fn configure(&self, change: &Configure) -> Result<()> {
        Ok(Outbox::default().store(self.open()?).configure(change).await.map(drop)?)
    }

    pub fn url(&self) -> Url {
        without_tls(self.kind, &self.address)
    }

    pub fn open(&self) -> Result<AnyPool> {
        Ok(AnyPool::open(self.url().as_str())?)
    }

    /// Runs `sql` and keeps the connection, so that a transaction stays open until it is dropped.
    pub async fn hold(&self, sql: &str) -> Result<Box<dyn Connection>> {
        let mut connection = self.pool.connect().await?;
        connection.script(sql).await.with_context(|| format!("{sql:.60}"))?;
        Ok(connection)
    }

    pub async fn run(&self, sql: &str) -> Result<()> {
        self.hold(sql).await.map(Connection::recycle)
    }

    pub async fn rows(&self, sql: &str) -> Result<Vec<Row>> {
        let mut connection = self.pool.connect().await?;
        let rows = connection.batch(&[sql.into()]).await?.concat();
        connection.recycle();
        Ok(rows)
    }

    pub async fn int(&self, sql: &str) -> Result<usize> {
        let rows = self.rows(sql).await?;
        Ok(rows.first().and_then(|row| row.int(0)).context("no number")?.try_into()?)
    }

    /// Fills `outbox`, and leaves the server nothing to catch up on while it is timed.
    pub async fn load(&self, events: &Events) -> Result<()> {
        self.fill("outbox", events, "", |_| String::new()).await
    }

    /// Fills `table` inside the server, a few thousand events to a transaction. `values` makes the
    /// further `columns` from an event's number, in SQL. Both lists end with a comma.
    pub async fn fill(
        &self,
        table: &str,
        events: &Events,
        columns: &str,
        values: impl Fn(&str) -> String,
    ) -> Result<()> {
        let tails = events.tails.iter().enumerate().map(|(k, tail)| format!("({k}, '{tail}')"));
        let text = self.kind.pick("text", "longtext", "text");
        self.run(&format!("CREATE TABLE tails (k integer PRIMARY KEY, tail {text})")).await?;
        self.run(&format!("INSERT INTO tails VALUES {}", Vec::from_iter(tails).join(","))).await?;
        for first in (0..events.count).step_by(events.tails.len()) {
            let (more, rows) = (values(&format!("({first} + k)")), events.select(self.kind, first));
            self.run(&format!("INSERT INTO {table} ({columns} {COLUMNS}) SELECT {more} {rows}"))
                .await?;
        }
        self.run("DROP TABLE tails").await?;
        let (postgres, mysql) =
            (format!("VACUUM ANALYZE {table}"), format!("ANALYZE TABLE {table}"));
        self.run(self.kind.pick(&postgres, &mysql, "PRAGMA optimize")).await?;
        self.rest().await
    }

    /// Writes dirty pages out, so that no trial pays for the one before it.
    pub async fn rest(&self) -> Result<()> {
        let flush = "FLUSH TABLES outbox FOR EXPORT; UNLOCK TABLES";
        self.run(self.kind.pick("CHECKPOINT", flush, "PRAGMA wal_checkpoint(TRUNCATE)")).await
    }

    /// A writer's statement, which takes an aggregate id and a body.
    pub fn insert(&self, events: &Events) -> String {
        let values = self.kind.pick("$1, $2::json", "?, ?", "?, ?");
        format!(
            "INSERT INTO outbox (aggregate_type, event_type, aggregate_id, payload) \
             VALUES ('{}', '{EVENT_TYPE}', {values})",
            events.aggregate_type
        )
    }

    /// Waits until our relay has settled everything.
    pub async fn settled(&self) -> Result<()> {
        self.settled_in("outbox").await
    }

    /// The same, for the outbox in `table`.
    pub async fn settled_in(&self, table: &str) -> Result<()> {
        let left =
            format!("SELECT (SELECT count(*) FROM {table}) + (SELECT count(*) FROM {table}_held)");
        until("the outbox is empty", async || Ok(self.int(&left).await? == 0)).await
    }

    /// Whether something reads this Postgres database's log.
    pub async fn is_streaming(&self) -> Result<bool> {
        Ok(self.streams().await? > 0)
    }

    pub async fn streams(&self) -> Result<usize> {
        let readers = "SELECT count(*) FROM pg_replication_slots \
            JOIN pg_stat_replication ON pid = active_pid \
            WHERE database = current_database() AND state = 'streaming'";
        self.int(readers).await
    }
}

fn without_tls(kind: Database, address: &Url) -> Url {
    let mut url = address.clone();
    url.set_query(kind.pick(Some("sslmode=disable"), Some("ssl-mode=disabled"), None));
    url
}
