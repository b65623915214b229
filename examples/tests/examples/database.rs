//! An empty database for one test.

use outbox::sql::driver::IntoPool;
use outbox::{AnyPool, Dialect};
use tempfile::TempDir;

/// It is removed when dropped, also by a test that fails.
pub struct Database {
    pub url: String,
    home: Home,
}

enum Home {
    Server { url: String, removal: String },
    Directory { _files: TempDir },
}

impl Database {
    pub async fn create(dialect: Dialect) -> Self {
        let (variable, force) = match dialect {
            Dialect::Postgres => ("TEST_POSTGRES_URL", "WITH (FORCE)"),
            Dialect::MySql => ("TEST_MYSQL_URL", ""),
            Dialect::Sqlite => {
                let files = tempfile::tempdir().unwrap();
                let url = format!("sqlite://{}/test.db?mode=rwc", files.path().display());
                return Self { url, home: Home::Directory { _files: files } };
            }
        };
        let server = std::env::var(variable)
            .unwrap_or_else(|_| panic!("{variable} is not set; run scripts/test"));
        let name = format!("t{}", uuid::Uuid::new_v4().simple());
        run(&server, &format!("CREATE DATABASE {name}")).await;
        let mut url = url::Url::parse(&server).unwrap();
        url.set_path(&name);
        let removal = format!("DROP DATABASE {name} {force}");
        Self { url: url.into(), home: Home::Server { url: server, removal } }
    }

    pub fn pool(&self) -> AnyPool {
        AnyPool::open(&self.url).unwrap()
    }

    pub async fn run(&self, sql: &str) {
        run(&self.url, sql).await;
    }

    pub async fn number(&self, query: &str) -> i64 {
        let mut connection = self.pool().into_pool().connect().await.unwrap();
        connection.batch(&[query.into()]).await.unwrap()[0][0].int(0).unwrap()
    }
}

async fn run(url: &str, sql: &str) {
    let mut connection = AnyPool::open(url).unwrap().into_pool().connect().await.unwrap();
    connection.script(sql).await.unwrap_or_else(|error| panic!("{error}\n{sql}"));
}

impl Drop for Database {
    fn drop(&mut self) {
        let Home::Server { url, removal } = &self.home else { return };
        // The test's own runtime cannot be blocked on from inside.
        std::thread::scope(|threads| {
            threads.spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(run(url, removal)));
        });
    }
}
