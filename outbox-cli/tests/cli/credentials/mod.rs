//! Passwords, tokens, URLs and certificates that change under a running relay.

mod commands;
mod expiring;
mod files;

use outbox_store_sqlx::SqlxPool;
use sqlx::AssertSqlSafe;
use tempfile::TempDir;
use url::Url;

use crate::support::{Database, Engine, unique};

/// Every password starts with this, and no log may have it.
const SECRET: &str = "hunter2";

/// A database user that no other test has.
struct Account<'a> {
    database: &'a Database,
    name: String,
}

impl<'a> Account<'a> {
    async fn create(database: &'a Database, password: &str) -> Self {
        let name = unique();
        let create = match database.engine {
            Engine::MySql => {
                format!("CREATE USER {name}; GRANT ALL ON {}.* TO {name}", database.schema)
            }
            _ => format!("CREATE ROLE {name} LOGIN SUPERUSER"),
        };
        database.sql(&create).await;
        let account = Self { database, name };
        account.change_password(password).await;
        account
    }

    /// With no password.
    fn url(&self) -> Url {
        let mut url = Url::parse(&self.database.url).unwrap();
        url.set_username(&self.name).and(url.set_password(None)).unwrap();
        if self.database.engine == Engine::MySql {
            url.set_path(&self.database.schema);
        }
        url
    }

    /// Also ends its sessions, which would otherwise outlive their password.
    async fn change_password(&self, password: &str) {
        let verb = if self.database.engine == Engine::MySql { "IDENTIFIED BY" } else { "PASSWORD" };
        self.database.sql(&format!("ALTER USER {} {verb} '{password}'", self.name)).await;
        self.end_sessions().await;
    }

    async fn end_sessions(&self) {
        let name = &self.name;
        let SqlxPool::MySql(pool) = self.database.pool.sqlx() else {
            let sessions = format!("pg_stat_activity WHERE usename = '{name}'");
            self.database
                .sql(&format!("SELECT count(pg_terminate_backend(pid)) FROM {sessions}"))
                .await;
            return;
        };
        let sessions = format!(
            "SELECT CAST(id AS SIGNED) FROM information_schema.processlist WHERE user = '{name}'"
        );
        for row in self.database.sql(&sessions).await {
            let kill = AssertSqlSafe(format!("KILL {}", row.int(0).unwrap()));
            // It may have ended meanwhile.
            let _ = sqlx::raw_sql(kill).execute(pool).await;
        }
    }

    async fn remove(self) {
        self.database.sql(&format!("DROP USER {}", self.name)).await;
    }
}

/// A file that is replaced in one step, as Kubernetes replaces a secret's.
struct SecretFile(TempDir);

impl SecretFile {
    fn new(content: impl AsRef<[u8]>) -> Self {
        let file = Self(tempfile::tempdir().unwrap());
        file.write(content);
        file
    }

    fn path(&self) -> String {
        format!("{}/the secret", self.0.path().display())
    }

    /// A command that prints it.
    fn command(&self) -> String {
        format!("/bin/cat '{}'", self.path())
    }

    fn write(&self, content: impl AsRef<[u8]>) {
        let new = self.0.path().join("new");
        std::fs::write(&new, content).unwrap();
        std::fs::rename(new, self.path()).unwrap();
    }
}
