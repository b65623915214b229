//! From `--database` and `--table` to a store.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use outbox_sql::inbox::Inbox;
use outbox_store_sqlx::{AnyPool, Outbox, SqlStore};
use sqlx::sqlite::SqliteJournalMode;
use sqlx::{ConnectOptions, Connection};

use crate::settings::values;

/// Longer than the database's own limits on a statement and on a wait for the migration lock.
const DEADLINE: Duration = Duration::from_secs(70);

#[derive(clap::Args)]
pub struct Server {
    /// postgres://USER:PASSWORD@HOST/NAME, mysql://… or sqlite://FILE
    #[arg(long, env = "OUTBOX_DATABASE", value_name = "URL")]
    database: Option<String>,
    /// A file that holds the database's URL
    #[arg(long, env = "OUTBOX_DATABASE_FILE", value_name = "FILE", conflicts_with = "database")]
    database_file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Database {
    #[command(flatten)]
    server: Server,
    /// The table of pending events, after which the others are named
    #[arg(long, env = "OUTBOX_TABLE", value_name = "[SCHEMA.]NAME", default_value = "outbox")]
    table: String,
}

#[derive(clap::Args)]
pub struct InboxTable {
    /// The table of a consumer's markers, after which the inbox's others are named
    #[arg(long, env = "OUTBOX_INBOX_TABLE", value_name = "[SCHEMA.]NAME", default_value = "inbox")]
    pub inbox_table: String,
}

impl InboxTable {
    /// The tables, which all consumers share.
    pub fn inbox(&self) -> Result<Inbox> {
        Ok(Inbox::named("").in_table(&self.inbox_table)?)
    }
}

impl Server {
    pub fn url(&self) -> Result<String> {
        values::url("database", self.database.as_deref(), self.database_file.as_deref())
    }

    /// A pool that connects when it is first used.
    pub fn pool(&self) -> Result<AnyPool> {
        let pool = AnyPool::open(&self.url()?)?;
        if let AnyPool::Sqlite(pool) = &pool
            && let file = pool.connect_options().get_filename()
            && !file.exists()
        {
            bail!(
                "there is no SQLite database at {}; `outbox migrate` creates one",
                file.display()
            );
        }
        Ok(pool)
    }
}

impl Database {
    pub fn url(&self) -> Result<String> {
        self.server.url()
    }

    pub fn pool(&self) -> Result<AnyPool> {
        self.server.pool()
    }

    pub fn outbox(&self) -> Result<Outbox> {
        Ok(Outbox::in_table(&self.table)?)
    }

    pub fn store(&self) -> Result<SqlStore> {
        Ok(self.outbox()?.store(self.pool()?))
    }
}

/// Opens a pool, first creating a missing SQLite file. An existing file keeps its journal mode.
pub async fn open_or_create(url: &str) -> Result<AnyPool> {
    let pool = AnyPool::open(url)?;
    if let AnyPool::Sqlite(pool) = &pool
        && let options = pool.connect_options()
        && !options.get_filename().exists()
    {
        // In any other mode the relay's reads would block writers.
        let creating =
            (*options).clone().create_if_missing(true).journal_mode(SqliteJournalMode::Wal);
        let file = options.get_filename().display();
        let Ok(connection) = creating.connect().await else {
            bail!(
                "cannot create the SQLite database {file}; check that its directory exists and is writable"
            );
        };
        connection.close().await?;
    }
    Ok(pool)
}

/// Awaits one short call to the database, and gives up on a server that has gone silent.
pub async fn promptly<T, E: Into<anyhow::Error>>(
    call: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    let answer = tokio::time::timeout(DEADLINE, call).await.ok();
    answer.context("the database stopped answering; check it and try again")?.map_err(Into::into)
}
