//! A database that is closed or out of room is an outage, and must not pass for a refused statement.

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
