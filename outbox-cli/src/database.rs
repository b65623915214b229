//! From `--database` and `--table` to a store.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use outbox_sql::inbox::Inbox;
use outbox_store_sqlx::{AnyPool, Outbox, SqlStore, SqlxPool};
use outbox_url::DatabaseUrl;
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
        open_existing(self.url()?.parse()?)
    }
}

fn open_existing(url: DatabaseUrl) -> Result<AnyPool> {
    if let DatabaseUrl::Sqlite(url) = &url
        && !url.file.exists()
    {
        let file = url.file.display();
        bail!("there is no SQLite database at {file}; `outbox migrate` creates one");
    }
    Ok(AnyPool::from_url(url)?)
}

impl Database {
    pub fn url(&self) -> Result<String> {
        self.server.url()
    }

    pub fn pool(&self) -> Result<AnyPool> {
        self.server.pool()
    }

    /// The table as it was given, without the URL's schema.
    pub fn table(&self) -> &str {
        &self.table
    }

    /// Printing SQL needs no URL. Whatever connects reports a bad one.
    pub fn outbox(&self) -> Result<Outbox> {
        Ok(match self.url().ok().and_then(|url| url.parse().ok()) {
            Some(DatabaseUrl::Postgres(url)) => Outbox::in_table(&url.qualify(&self.table))?,
            _ => Outbox::in_table(&self.table)?,
        })
    }

    /// For a command that uses only the outbox's tables. Their names carry the URL's schema, so
    /// the sessions need none, which a pooler could not pass on.
    pub fn outbox_store(&self) -> Result<SqlStore> {
        let mut url = self.url()?.parse()?;
        if let DatabaseUrl::Postgres(url) = &mut url {
            url.schema = None;
        }
        Ok(self.outbox()?.store(open_existing(url)?))
    }

    pub fn store(&self) -> Result<SqlStore> {
        Ok(self.outbox()?.store(self.pool()?))
    }
}

/// Opens a pool, first creating a missing SQLite file. An existing file keeps its journal mode.
pub async fn open_or_create(url: &str) -> Result<AnyPool> {
    let pool = AnyPool::open(url)?;
    if let SqlxPool::Sqlite(pool) = pool.sqlx()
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
