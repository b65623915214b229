//! From `--database` and `--table` to a store.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use outbox_sql::inbox::Inbox;
use outbox_sql::{Outboxes, SqlStores};
use outbox_store_sqlx::{AnyPool, Outbox, SqlStore, SqlxPool};
use outbox_url::DatabaseUrl;
use sqlx::sqlite::SqliteJournalMode;
use sqlx::{ConnectOptions, Connection};

use crate::secrets::{self, DatabasePassword};
use crate::settings::{LISTED_AS, values};

/// Longer than the database's own limits on a statement and on a wait for the migration lock.
const DEADLINE: Duration = Duration::from_secs(70);

#[derive(clap::Args)]
pub struct Server {
    /// postgres://USER:PASSWORD@HOST/NAME, mysql://… or sqlite://FILE
    #[arg(long, env = "OUTBOX_DATABASE", value_name = "URL")]
    database: Option<String>,
    /// A file that holds the database's URL, which is read again for each connection
    #[arg(long, env = "OUTBOX_DATABASE_FILE", value_name = "FILE", conflicts_with = "database")]
    database_file: Option<PathBuf>,
    #[command(flatten)]
    password: DatabasePassword,
    /// Its name in the settings file's list, which `settings` passes on
    #[arg(long = LISTED_AS, hide = true)]
    listed_as: Option<String>,
}

#[derive(clap::Args)]
pub struct Database {
    #[command(flatten)]
    server: Server,
    /// The table of pending events, after which the others are named; for many outboxes, repeat it or put a * in the schema
    #[arg(long, env = "OUTBOX_TABLE", value_name = "[SCHEMA.]NAME", default_value = "outbox")]
    table: Vec<String>,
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
    /// The URL, which each new connection renews from its files and its command.
    pub fn url(&self) -> Result<DatabaseUrl> {
        let text =
            values::url("database", self.database.as_deref(), self.database_file.as_deref())?;
        let mut url: DatabaseUrl = text.parse()?;
        if let Some(file) = self.database_file.clone() {
            url = url.renewed_from(secrets::database_url_in(file));
        }
        self.password.apply(url)
    }

    /// A pool that connects when it is first used.
    pub fn pool(&self) -> Result<AnyPool> {
        open_existing(self.url()?)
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
    pub fn url(&self) -> Result<DatabaseUrl> {
        self.server.url()
    }

    pub fn pool(&self) -> Result<AnyPool> {
        self.server.pool()
    }

    /// Its name in the settings file's list.
    pub fn name(&self) -> Option<&str> {
        self.server.listed_as.as_deref()
    }

    /// What to call all of its outboxes together.
    pub fn title(&self) -> String {
        self.name().map_or_else(|| self.table.join(", "), Into::into)
    }

    pub fn none_matches(&self) -> String {
        format!(
            "no outbox matches {}; check the name, or run `outbox migrate`",
            self.table.join(", ")
        )
    }

    /// What makes another command work on its outbox `table` alone.
    pub fn flags(&self, table: &str) -> String {
        let only = self.name().map(|name| format!("--only={name} "));
        format!("{}--table={table}", only.unwrap_or_default())
    }

    /// Whether its tables may be more than one outbox.
    pub fn has_many(&self) -> bool {
        self.outboxes().is_ok_and(|outboxes| outboxes.only().is_none())
    }

    /// The one table as it was given, without the URL's schema.
    pub fn table(&self) -> &str {
        self.table.first().map_or("", String::as_str)
    }

    /// Printing SQL needs no URL. Whatever connects reports a bad one.
    pub fn outboxes(&self) -> Result<Outboxes> {
        Ok(match self.url().ok() {
            Some(DatabaseUrl::Postgres(url)) => {
                Outboxes::matching(self.table.iter().map(|table| url.qualify(table)))?
            }
            _ => Outboxes::matching(&self.table)?,
        })
    }

    pub fn outbox(&self) -> Result<Outbox> {
        let advice = "this command works on one outbox; name it with --table SCHEMA.NAME";
        self.outboxes()?.only().context(advice)
    }

    /// For a command that uses only the outbox's tables. Their names carry the URL's schema, so
    /// the sessions need none, which a pooler could not pass on.
    ///
    /// Postgres shows the sessions as `application_name`, unless the URL names them.
    pub fn outbox_pool(&self, application_name: &str) -> Result<AnyPool> {
        let mut url = self.url()?;
        if let DatabaseUrl::Postgres(url) = &mut url {
            url.schema = None;
            url.application_name.get_or_insert_with(|| application_name.into());
        }
        open_existing(url)
    }

    /// The store of its one outbox, on an [`outbox_pool`](Self::outbox_pool).
    pub fn outbox_store(&self, application_name: &str) -> Result<SqlStore> {
        let pool = self.outbox_pool(application_name)?;
        Ok(self.outbox()?.store(pool))
    }

    /// The same for any number of outboxes.
    pub fn stores(&self, application_name: &str) -> Result<SqlStores> {
        let stores = self.outboxes()?.stores(self.outbox_pool(application_name)?);
        Ok(match self.name() {
            Some(name) => stores.named(name)?,
            None => stores,
        })
    }

    pub fn store(&self) -> Result<SqlStore> {
        Ok(self.outbox()?.store(self.pool()?))
    }
}

/// Opens a pool, first creating a missing SQLite file. An existing file keeps its journal mode.
pub async fn open_or_create(url: DatabaseUrl) -> Result<AnyPool> {
    let pool = AnyPool::from_url(url)?;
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
