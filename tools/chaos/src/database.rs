//! A world's database, and the things that can happen to it.

use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use outbox_chaos::Entry;
use outbox_harness::{address, output, with_pool};
use outbox_store_sqlx::{AnyPool, Inbox, Outbox, SqlxPool};
use outbox_testkit::{Outage, Proxy};
use sqlx::{AssertSqlSafe, Row};
use tokio::sync::watch;
use tokio::time::sleep;
use url::Url;

use crate::servers::Servers;
use crate::waiting::until;

pub const ENTRY_COLUMNS: &str = "account, version, attempt, fault_round, charged";
pub const ACCOUNTS: i64 = 2000;
pub const RELAY_ROLE: &str = "relay";
pub const CONSUMER_ROLE: &str = "consumer";

pub fn open_accounts(ids: Range<i64>) -> String {
    let rows: Vec<_> = ids.map(|id| format!("({id}, 0)")).collect();
    format!("INSERT INTO accounts VALUES {}", rows.join(","))
}

pub fn entry_values(entry: &Entry) -> String {
    let Entry { account, version, attempt, round, charged } = *entry;
    format!("({account}, {version}, {attempt}, {round}, {})", i64::from(charged))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Postgres,
    MySql,
}

pub struct Database {
    pub engine: Engine,
    pub servers: Servers,
    /// Relays and consumers connect through it.
    pub proxy: Proxy,
    /// The owner's direct line to whichever server is the primary.
    pub pool: watch::Sender<AnyPool>,
    pub url: watch::Sender<Url>,
    password: String,
    directory: PathBuf,
}

impl Database {
    pub async fn start(engine: Engine, directory: &Path) -> Result<Self> {
        let (names, variable): (&[&str], _) = match engine {
            Engine::Postgres => (&["postgres"], "TEST_POSTGRES_URL"),
            Engine::MySql => (&["mysql"], "TEST_MYSQL_URL"),
        };
        let servers = Servers::start(directory, names, &[]).await?;
        let url = servers.url(variable)?;
        let database = Self {
            engine,
            servers,
            proxy: Proxy::start(address(&url)).await?,
            pool: watch::Sender::new(open(&url)?),
            url: watch::Sender::new(url),
            password: uuid::Uuid::new_v4().simple().to_string(),
            directory: directory.into(),
        };
        database.create_tables().await?;
        database.create_roles().await?;
        database.grant().await?;
        Ok(database)
    }

    pub fn service_url(&self, role: &str) -> String {
        let url = self.url.borrow();
        let (scheme, path, plain) = (url.scheme(), url.path(), without_tls(&url));
        format!("{scheme}://{role}:{}@{}{path}?{plain}", self.password, self.proxy.address())
    }

    fn owner_url(&self) -> String {
        self.url.borrow().to_string()
    }

    pub fn pick<T>(&self, postgres: T, mysql: T) -> T {
        if self.engine == Engine::Postgres { postgres } else { mysql }
    }

    fn roles(&self) -> [String; 2] {
        [RELAY_ROLE, CONSUMER_ROLE].map(|role| format!("{role}{}", self.pick("", "@'127.0.0.1'")))
    }

    async fn create_tables(&self) -> Result<()> {
        let pool = self.pool.borrow().clone();
        Outbox::default().store(pool.clone()).migrate().await?;
        Inbox::named(crate::consumer::NAME).migrate(pool).await?;
        let entry = ENTRY_COLUMNS.replace(',', " bigint NOT NULL,") + " bigint NOT NULL";
        let counter = self.pick("GENERATED ALWAYS AS IDENTITY", "AUTO_INCREMENT");
        // Nothing in `effects` is unique but its counter: only the guard keeps a repeat out.
        self.execute(&format!(
            "CREATE TABLE accounts (id bigint PRIMARY KEY, version bigint NOT NULL);
             CREATE TABLE ledger ({entry}, PRIMARY KEY (account, version));
             CREATE TABLE effects (position bigint {counter} PRIMARY KEY, {entry});
             {}",
            open_accounts(0..ACCOUNTS)
        ))
        .await
    }

    async fn create_roles(&self) -> Result<()> {
        let with = self.pick("PASSWORD", "IDENTIFIED BY");
        let create = |role| format!("CREATE USER {role} {with} '{}'", self.password);
        self.execute(&self.roles().map(create).join("; ")).await
    }

    pub async fn grant(&self) -> Result<()> {
        let roles = self.roles().join(", ");
        if self.engine == Engine::Postgres {
            let tables = format!("GRANT ALL ON ALL TABLES IN SCHEMA public TO {roles}");
            return self
                .execute(&format!("{tables}; {}", tables.replace("TABLES", "SEQUENCES")))
                .await;
        }
        // Table by table, since a right on a whole database cannot be revoked for one table.
        let SqlxPool::MySql(pool) = self.pool.borrow().sqlx().clone() else { bail!("not MySQL") };
        for row in sqlx::raw_sql("SHOW TABLES").fetch_all(&pool).await? {
            let table: String = row.try_get_unchecked(0)?;
            self.execute(&format!("GRANT ALL ON {table} TO {roles}")).await?;
        }
        Ok(())
    }

    /// Relays can still fetch and publish, but not settle. Consumers cannot write markers.
    pub async fn revoke(&self) -> Result<()> {
        let [relay, consumer] = self.roles();
        self.execute(&format!(
            "REVOKE DELETE ON outbox FROM {relay}; REVOKE INSERT ON inbox FROM {consumer}"
        ))
        .await
    }

    pub async fn set_read_only(&self, on: bool) -> Result<()> {
        if self.engine == Engine::MySql {
            return self.execute(&format!("SET GLOBAL read_only = {on}")).await;
        }
        self.configure(&format!("default_transaction_read_only = {on}")).await
    }

    /// Two ways to have a table copied to new files, which leave it as it was.
    pub fn rewrites(&self, table: &str) -> [String; 2] {
        match self.engine {
            // The first lasts as it would on a larger table, so that readers queue behind it.
            Engine::Postgres => [
                format!(
                    "ALTER TABLE {table} ADD COLUMN filler uuid DEFAULT gen_random_uuid(); \
                     ALTER TABLE {table} DROP COLUMN filler; SELECT pg_sleep(0.5)"
                ),
                format!("VACUUM FULL {table}"),
            ],
            // The second is what OPTIMIZE TABLE does, but that reports a failure as a row.
            Engine::MySql => [
                format!("ALTER TABLE {table} FORCE, ALGORITHM = COPY"),
                format!("ALTER TABLE {table} FORCE"),
            ],
        }
    }

    /// Keeps everyone else out of a table for a while.
    pub async fn lock(&self, table: &str, spell: Duration) -> Result<()> {
        let seconds = spell.as_secs_f64();
        self.execute(&self.pick(
            format!("BEGIN; LOCK TABLE {table}; SELECT pg_sleep({seconds}); COMMIT"),
            format!("LOCK TABLES {table} WRITE; DO SLEEP({seconds}); UNLOCK TABLES"),
        ))
        .await
    }

    /// The ids of a role's sessions.
    pub async fn sessions(&self, role: &str) -> Result<HashSet<i64>> {
        let ids = self.pick(
            format!("SELECT pid::bigint FROM pg_stat_activity WHERE usename = '{role}'"),
            format!("SELECT id FROM information_schema.processlist WHERE user = '{role}'"),
        );
        Ok(self.rows(&ids).await?.into_iter().map(|[id]| id).collect())
    }

    /// MySQL goes no lower than the highest id in `outbox`.
    pub async fn set_next_id(&self, id: i64) -> Result<()> {
        self.execute(&self.pick(
            format!("SELECT setval('outbox_id_seq', {id}, false)"),
            format!("ALTER TABLE outbox AUTO_INCREMENT = {id}"),
        ))
        .await
    }

    async fn configure(&self, setting: &str) -> Result<()> {
        self.execute(&format!("ALTER SYSTEM SET {setting}")).await?;
        self.execute("SELECT pg_reload_conf()").await
    }

    /// Starts a standby, and returns once every commit waits for it.
    pub async fn add_standby(&self) -> Result<Servers> {
        let follow = [("TEST_STANDBY_OF".into(), self.owner_url())];
        let standby = Servers::start(&self.directory, &["standby"], &follow).await?;
        self.configure("synchronous_standby_names = '*'").await?;
        let synchronous = "SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'";
        until("the standby is synchronous", async || Ok(self.number(synchronous).await? > 0))
            .await?;
        // Once this commit returns, the standby has all those before it.
        self.execute("UPDATE accounts SET version = version WHERE id = 0").await?;
        Ok(standby)
    }

    /// Kills the primary, and leaves everyone on the read-only standby for a while.
    pub async fn fail_over(&mut self, standby: Servers, read_only: Duration) -> Result<()> {
        self.servers.crash(self.servers.names).await?;
        self.move_to(standby, "TEST_STANDBY_URL")?;
        sleep(read_only).await;
        self.execute("SELECT pg_promote()").await
    }

    /// Moves to a new cluster, with other transaction ids. Writers must be paused.
    pub async fn dump_and_restore(&mut self) -> Result<()> {
        let successor = Servers::start(&self.directory, &["postgres"], &[]).await?;
        self.proxy.interrupt(Outage::Cut);
        // A commit that lands after the dump's snapshot would be undone by the move.
        let sessions = format!(
            "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity \
            WHERE usename IN ('{RELAY_ROLE}', '{CONSUMER_ROLE}')"
        );
        until("the service is out", async || Ok(self.number(&sessions).await? == 0)).await?;
        let dump = self.directory.join("dump.sql");
        output(self.servers.program("pg_dump").arg("-f").arg(&dump).arg(self.owner_url())).await?;
        self.move_to(successor, "TEST_POSTGRES_URL")?;
        self.create_roles().await?;
        let mut psql = self.servers.program("psql");
        output(psql.args(["-X1", "-vON_ERROR_STOP=1", "-f"]).arg(&dump).arg(self.owner_url()))
            .await?;
        self.proxy.resume();
        Ok(std::fs::remove_file(dump)?)
    }

    fn move_to(&mut self, servers: Servers, variable: &str) -> Result<()> {
        let url = servers.url(variable)?;
        self.proxy.redirect(address(&url));
        self.pool.send_replace(open(&url)?);
        self.url.send_replace(url);
        let old = std::mem::replace(&mut self.servers, servers);
        tokio::task::block_in_place(|| drop(old));
        Ok(())
    }

    /// Runs on a connection of its own, so that a script that fails leaves no lock in the pool.
    pub async fn execute(&self, sql: &str) -> Result<()> {
        let (pool, sql) = (self.pool.borrow().clone(), sqlx::raw_sql(AssertSqlSafe(sql)));
        Ok(
            with_pool!(pool, pool => sql.execute(&mut pool.acquire().await?.detach()).await.map(drop))?,
        )
    }

    pub async fn number(&self, sql: &str) -> Result<i64> {
        let rows = self.rows(sql).await?;
        rows.first().map(|[number]| *number).ok_or_else(|| anyhow!("no row for {sql}"))
    }

    pub async fn entries(&self, from: &str) -> Result<Vec<Entry>> {
        let rows = self.rows(&format!("SELECT {ENTRY_COLUMNS} FROM {from}")).await?;
        let entry = |[account, version, attempt, round, charged]: [i64; 5]| Entry {
            account,
            version,
            attempt,
            round,
            charged: charged == 1,
        };
        Ok(rows.into_iter().map(entry).collect())
    }

    async fn rows<const N: usize>(&self, sql: &str) -> Result<Vec<[i64; N]>> {
        let (pool, sql) = (self.pool.borrow().clone(), sqlx::raw_sql(AssertSqlSafe(sql)));
        Ok(with_pool!(pool, pool => {
            let rows = sql.fetch_all(&pool).await?;
            rows.iter().map(|row| std::array::from_fn(|at| row.get_unchecked(at))).collect()
        }))
    }
}

fn open(url: &Url) -> Result<AnyPool> {
    Ok(AnyPool::open(&format!("{url}?{}", without_tls(url)))?)
}

/// On loopback it would only cost processor time.
fn without_tls(url: &Url) -> &'static str {
    if url.scheme() == "mysql" { "ssl-mode=disabled" } else { "sslmode=disable" }
}
