//! A database that is closed or out of room is an outage, and must not pass for a refused statement.

use std::time::Duration;

use outbox_sql::driver::{DbErrorKind, IntoPool};
use outbox_store_sqlx::{AnyPool, Dialect};
use url::Url;

use crate::fixture::{Database, on};

/// How a few statements at `url` fail, if they do.
async fn failure(url: &Url) -> Option<DbErrorKind> {
    let pool = AnyPool::open(url.as_str()).unwrap().into_pool();
    let working = async {
        let mut connection = pool.connect().await?;
        connection.script("SELECT 1").await?;
        connection.script("SELECT 2").await
    };
    working.await.err().map(|error| error.kind())
}

#[tokio::test]
async fn a_postgres_database_closed_to_connections_is_unavailable() {
    let database = Database::empty(Dialect::Postgres).await;
    let (name, mut url) = (&database.schema, Url::parse(&database.url).unwrap());
    url.set_path(name);
    database.sql(&format!("CREATE DATABASE {name} ALLOW_CONNECTIONS false")).await;
    let kind = failure(&url).await;
    database.sql(&format!("DROP DATABASE {name}")).await;
    assert_eq!(kind, Some(DbErrorKind::Unavailable));
}

#[tokio::test]
async fn a_mysql_user_over_its_quota_is_unavailable_and_a_locked_one_cannot_log_in() {
    let database = Database::empty(Dialect::MySql).await;
    let (user, mut url) = (&database.schema[..16], Url::parse(&database.url).unwrap());
    url.set_username(user).unwrap();
    url.set_password(Some("secret")).unwrap();
    url.set_path("");
    let quota = "WITH MAX_QUERIES_PER_HOUR 1";
    database.sql(&format!("CREATE USER {user} IDENTIFIED BY 'secret' {quota}")).await;
    let over_quota = failure(&url).await;
    database.sql(&format!("ALTER USER {user} ACCOUNT LOCK")).await;
    let locked = failure(&url).await;
    database.sql(&format!("DROP USER {user}")).await;
    database.sql(&format!("DROP DATABASE {}", database.schema)).await;
    assert_eq!((over_quota, locked), (Some(DbErrorKind::Unavailable), Some(DbErrorKind::Login)));
}

async fn a_missing_column_is_a_wrong_schema(database: &Database) {
    for sql in ["SELECT absent FROM @outbox", "INSERT INTO @outbox (absent) VALUES (1)"] {
        let error = database.try_sql(sql).await.err().expect(sql);
        assert_eq!(error.kind(), DbErrorKind::MissingTable, "{error}");
    }
}
on!(postgres, mysql, sqlite: a_missing_column_is_a_wrong_schema);

#[tokio::test]
async fn the_callers_own_pool_reports_why_the_server_let_nobody_in() {
    let database = Database::empty(Dialect::Postgres).await;
    let (role, mut url) = (&database.schema, Url::parse(&database.url).unwrap());
    url.set_username(role).and(url.set_password(Some("secret"))).unwrap();
    database.sql(&format!("CREATE ROLE {role} LOGIN PASSWORD 'secret' CONNECTION LIMIT 0")).await;
    let options = sqlx::postgres::PgPoolOptions::new().acquire_timeout(Duration::from_millis(200));
    let pool = options.connect_lazy(url.as_str()).unwrap().into_pool();
    let mut why = String::new();
    // An overloaded server may miss the short time that it gets to answer.
    for _ in 0..20 {
        why = pool.connect().await.err().unwrap().to_string();
        if !why.contains("in time") {
            break;
        }
    }
    database.sql(&format!("DROP ROLE {role}")).await;
    assert!(why.contains("too many connections for role") && !why.contains("running"), "{why}");
}

async fn a_deadlock_is_a_conflict(database: &Database) {
    database.sql("CREATE TABLE @outbox_pair (id integer PRIMARY KEY, n integer)").await;
    database.sql("INSERT INTO @outbox_pair VALUES (1, 0), (2, 0)").await;
    let update = |id| format!("UPDATE {}.outbox_pair SET n = 1 WHERE id = {id}", database.schema);
    let pool = database.pool.clone().into_pool();
    let (mut first, mut second) = (pool.connect().await.unwrap(), pool.connect().await.unwrap());
    first.script(&format!("BEGIN; {}", update(1))).await.unwrap();
    second.script(&format!("BEGIN; {}", update(2))).await.unwrap();
    let (one, two) = (update(1), update(2));
    let outcomes = tokio::join!(first.script(&two), second.script(&one));
    let error = outcomes.0.and(outcomes.1).unwrap_err();
    assert_eq!(error.kind(), DbErrorKind::Conflict, "{error}");
}
on!(postgres, mysql: a_deadlock_is_a_conflict);

#[tokio::test]
async fn timeouts_and_row_security_come_with_their_own_way_out() {
    let database = Database::empty(Dialect::Postgres).await;
    let name = &database.schema;
    database.sql(&format!("CREATE SCHEMA {name}; CREATE TABLE {name}.secret (id integer)")).await;
    database.sql(&format!("ALTER TABLE {name}.secret ENABLE ROW LEVEL SECURITY")).await;
    let pool = database.pool.clone().into_pool();
    let failure = async |sql: String| pool.connect().await.unwrap().script(&sql).await.unwrap_err();

    let read = format!("SELECT * FROM {name}.secret");
    let hidden =
        failure(format!("SET ROLE pg_read_all_data; SET row_security = off; {read}")).await;
    assert!(hidden.to_string().contains("BYPASSRLS"), "{hidden}");
    let mut holder = pool.connect().await.unwrap();
    holder.script(&format!("BEGIN; LOCK TABLE {name}.secret")).await.unwrap();
    for setting in ["lock_timeout", "statement_timeout"] {
        let error = failure(format!("SET {setting} = 10; {read}")).await;
        assert_eq!(error.kind(), DbErrorKind::Unavailable);
        assert!(
            error.to_string().contains("session") && error.to_string().contains("holds a lock")
        );
    }
    holder.script("ROLLBACK").await.unwrap();
    database.sql(&format!("DROP SCHEMA {name} CASCADE")).await;
}

#[tokio::test]
async fn a_damaged_sqlite_file_is_corrupt() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("damaged.db");
    let run = async |sql: &str| {
        let pool = AnyPool::open(&format!("sqlite://{}?mode=rwc", file.display())).unwrap();
        pool.into_pool().connect().await?.script(sql).await
    };
    run("CREATE TABLE notes (id integer); INSERT INTO notes VALUES (1)").await.unwrap();
    let mut bytes = std::fs::read(&file).unwrap();
    bytes[4096..].fill(0xff);
    std::fs::write(&file, bytes).unwrap();
    assert_eq!(run("SELECT * FROM notes").await.unwrap_err().kind(), DbErrorKind::Corrupt);
}
