//! What errors say, and what they leave out.

use diesel::r2d2::ConnectionManager;
use diesel::{MysqlConnection, PgConnection, SqliteConnection};
use diesel_async::{AsyncMysqlConnection, AsyncPgConnection};
use outbox_sql::driver::IntoPool;
use outbox_store_diesel::DbErrorKind::{Duplicate, Login, MissingTable, Other, Unavailable};
use outbox_store_diesel::{DbError, Diesel};
use outbox_testkit::Outage;
use url::Url;

use crate::connections::detour;
use crate::fixture::Database;
use crate::variant::{deadpool_of, server, sqlite_file};

fn assert_discreet(error: &DbError) {
    assert!(!format!("{error} {error:?}").contains("s3cret"), "{error}");
}

pub async fn errors_are_classed_and_quote_no_payload(db: &Database) {
    db.sql("CREATE TABLE @notes (id integer PRIMARY KEY, note text)").await.unwrap();
    db.sql("INSERT INTO @notes VALUES (1, 's3cret')").await.unwrap();
    for (sql, kind) in [
        ("INSERT INTO @notes VALUES (1, 's3cret')", Duplicate),
        ("INSERT INTO @notes (id) SELECT note FROM @notes", Other),
        ("SELECT 1 FROM @missing", MissingTable),
        ("DELETE FROM @notes WHERE missing = 1", MissingTable),
    ] {
        let error = db.sql(sql).await.err().expect(sql);
        assert_eq!(error.kind(), kind, "{error}");
        assert!(error.driver_error::<diesel::result::Error>().is_some());
        assert_discreet(&error);
    }
}

pub async fn refusal(pool: impl IntoPool<Diesel>) -> DbError {
    pool.into_pool().connect().await.err().expect("it connected")
}

/// What blocking diesel and diesel-async make of a URL.
async fn refusals(url: &str) -> [DbError; 2] {
    if url.starts_with("postgres") {
        let blocking = refusal(ConnectionManager::<PgConnection>::new(url)).await;
        [blocking, refusal(deadpool_of!(AsyncPgConnection, url, 1)).await]
    } else {
        let blocking = refusal(ConnectionManager::<MysqlConnection>::new(url)).await;
        [blocking, refusal(deadpool_of!(AsyncMysqlConnection, url, 1)).await]
    }
}

#[tokio::test]
async fn a_wrong_login_is_told_from_an_outage_and_shows_no_password() {
    for variable in ["TEST_POSTGRES_URL", "TEST_MYSQL_URL"] {
        let url = Url::parse(&server(variable)).unwrap();
        let (mut password, mut database) = (url.clone(), url.clone());
        password.set_password(Some("s3cret")).unwrap();
        database.set_path("never_created");
        let unescaped = password.as_str().replace("s3cret", "s3cret%zz");
        let (proxy, away) = detour(variable).await;
        proxy.interrupt(Outage::Cut);

        for (url, kind) in [
            (password.as_str(), Login),
            (database.as_str(), Login),
            (&unescaped, Login),
            (&away, Unavailable),
        ] {
            for error in refusals(url).await {
                assert_eq!(error.kind(), kind, "{error}");
                assert_discreet(&error);
            }
        }
    }
}

#[tokio::test]
async fn a_sqlite_file_that_cannot_be_opened_is_no_outage() {
    let (_directory, file) = sqlite_file();
    let error = refusal(ConnectionManager::<SqliteConnection>::new(file + "/nested.db")).await;
    assert_eq!(error.kind(), Login, "{error}");
}
