//! An event exists if and only if its transaction committed.

use diesel::r2d2::ConnectionManager;
use diesel::{Connection, SqliteConnection};
use diesel_async::{AsyncConnection, AsyncPgConnection};
use outbox_core::Payload;
use outbox_sql::driver::Value;
use outbox_store_diesel::block_on;
use outbox_store_diesel::prelude::*;

use crate::fixture::Database;
use crate::variant::Act::{self, Enqueue, Fail, Ignoring, Nested, Sql};
use crate::variant::{self, server};

pub fn message(id: &str) -> Message {
    Message::bytes("order", "1", "order.paid", "s3cret").id(id)
}

fn events(ids: &str) -> Act {
    Enqueue(ids.split(' ').map(message).collect())
}

fn order(db: &Database, id: u32) -> Act {
    Sql(db.expand(&format!("INSERT INTO @orders VALUES ({id})")))
}

pub async fn events_commit_and_roll_back_with_the_business_write(db: &Database) {
    db.write(vec![order(db, 1), events("a b"), events("c")]).await.unwrap();
    let error = db.write(vec![order(db, 2), events("d"), Fail]).await.unwrap_err();
    assert_eq!(error.to_string(), "the writer gave up");
    db.write(vec![events("e"), order(db, 3)]).await.unwrap();
    assert_eq!(db.committed().await, "1 3 / a b c e");
}

pub async fn a_nested_transaction_is_a_savepoint(db: &Database) {
    let kept = Nested(vec![order(db, 2), events("b")]);
    let repeats_a_key = Nested(vec![order(db, 3), events("c"), order(db, 1)]);
    db.write(vec![order(db, 1), events("a"), kept, repeats_a_key, events("d")]).await.unwrap();
    db.write(vec![Nested(vec![order(db, 4), events("e")]), Fail]).await.unwrap_err();
    assert_eq!(db.committed().await, "1 2 / a b d");
}

pub async fn an_invalid_event_writes_none_of_its_batch(db: &Database) {
    let batch = Enqueue(vec![message("a"), Message::bytes("order", "", "order.paid", "")]);
    db.write(vec![order(db, 1), Ignoring(batch.into()), events("b")]).await.unwrap();
    assert_eq!(db.committed().await, "1 / b");
}

pub async fn a_swallowed_enqueue_failure_commits_nothing(db: &Database) {
    let missing = Outbox::in_table("never_migrated").unwrap();
    let acts = vec![order(db, 1), Ignoring(events("a").into())];
    let error = (db.variant.write)(missing, acts).await.unwrap().unwrap_err();
    assert!(error.to_string().contains("cannot commit"), "{error}");
    assert_eq!(db.committed().await, " / ");
}

/// On SQLite this needs both `BEGIN IMMEDIATE` and a busy timeout.
pub async fn writers_that_read_first_all_commit(db: &Database) {
    let read = || Sql(db.expand("SELECT count(*) FROM @orders"));
    let writers = (0..16).map(|id| db.start(vec![read(), order(db, id), events("a")]));
    for writing in writers.collect::<Vec<_>>() {
        writing.await.unwrap().unwrap();
    }
    assert_eq!(db.committed().await.matches('a').count(), 16);
}

#[tokio::test]
async fn an_aborted_postgres_transaction_is_not_reported_as_committed() {
    for variant in [variant::postgres(), variant::async_postgres()] {
        Database::run(variant, async |db| {
            let acts = || vec![order(db, 1), events("a"), Ignoring(order(db, 1).into())];
            let error = db.write(acts()).await.unwrap_err();
            assert!(error.to_string().contains("cannot commit"), "{error}");

            db.write(vec![Nested(acts()), events("b")]).await.unwrap();
            assert_eq!(db.committed().await, " / b");
        })
        .await;
    }
}

#[tokio::test]
async fn no_event_commits_alone_after_mysql_has_rolled_back() {
    for variant in [variant::mysql(), variant::async_mysql()] {
        Database::run(variant, async |db| {
            // As the server does to the loser of a deadlock.
            let lost = || Sql("ROLLBACK".into());
            for acts in [
                vec![order(db, 1), lost(), events("a")],
                vec![order(db, 2), events("b"), lost()],
                vec![order(db, 3), lost(), Nested(vec![events("c")])],
            ] {
                db.write(acts).await.unwrap_err();
            }
            assert_eq!(db.committed().await, " / ");
        })
        .await;
    }
}

#[tokio::test]
async fn text_is_kept_whatever_the_connections_encoding() {
    let names = |charset: &str| (format!("SET NAMES {charset}"), "SET NAMES utf8mb4");
    let latin1 = || ("SET LOCAL client_encoding = 'LATIN1'".to_owned(), "SELECT 1");
    for (variant, (setting, undo)) in [
        (variant::mysql(), names("utf8")),
        (variant::mysql(), names("latin1")),
        (variant::async_mysql(), names("utf8")),
        (variant::async_mysql(), names("latin1")),
        (variant::postgres(), latin1()),
        (variant::async_postgres(), latin1()),
    ] {
        Database::run(variant, async |db| {
            let bytes = Vec::from_iter(0..=255);
            let json = Message::new("é", "😀", "é", Payload::Json("\"😀\"".into()));
            let events = vec![json.header("é", "😀"), Message::bytes("é", "😀", "é", &*bytes)];
            db.write(vec![Sql(setting.clone()), Enqueue(events), Sql(undo.into())]).await.unwrap();

            let stored =
                "SELECT aggregate_id, payload, headers, payload_bytes FROM @outbox ORDER BY id";
            let rows = db.sql(stored).await.unwrap();
            let texts = [0, 1, 2].map(|column| rows[0].text(column).unwrap());
            assert_eq!(texts, ["😀", "\"😀\"", r#"{"é":"😀"}"#], "{setting}");
            assert!(rows[1].values[3] == Value::Bytes(bytes), "{setting}");
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_event_commits_alone_after_sqlite_has_rolled_back() {
    for variant in [variant::sqlite(), variant::async_sqlite()] {
        Database::run(variant, async |db| {
            let lost = Sql(db.expand("INSERT OR ROLLBACK INTO @orders VALUES (1)"));
            db.write(vec![order(db, 1), Ignoring(lost.into()), events("a")]).await.unwrap_err();
            assert_eq!(db.committed().await, " / ");
        })
        .await;
    }
}

#[tokio::test]
async fn a_connection_whose_transaction_was_dropped_reports_no_later_commit() {
    Database::run(variant::async_postgres(), async |db| {
        let conn = &mut AsyncPgConnection::establish(&server("TEST_POSTGRES_URL")).await.unwrap();
        let (here, paused) = tokio::sync::oneshot::channel();
        let stalls = db.outbox.transaction_async(conn, async |tx| {
            tx.enqueue(message("a")).await?;
            here.send(()).unwrap();
            std::future::pending::<anyhow::Result<()>>().await
        });
        tokio::select! {
            ended = stalls => panic!("{ended:?}"),
            _ = paused => {}
        }

        let later = db
            .outbox
            .transaction_async(conn, async |tx| anyhow::Ok(tx.enqueue(message("b")).await?));
        later.await.unwrap_err();
        assert_eq!(db.committed().await, " / ");
    })
    .await;
}

#[test]
fn a_blocking_service_migrates_and_enqueues_without_a_runtime() {
    let (_directory, file) = variant::sqlite_file();
    let outbox = Outbox::default();
    let store = outbox.store(ConnectionManager::<SqliteConnection>::new(&file));
    assert_eq!(block_on(store.migrate()).unwrap().from, 0);

    let conn = &mut SqliteConnection::establish(&file).unwrap();
    let id = conn
        .transaction(|conn| outbox.transaction(conn, |tx| anyhow::Ok(tx.enqueue(message("a"))?)));
    assert_eq!(id.unwrap().as_str(), "a");
    let pending = diesel::dsl::sql::<diesel::sql_types::Text>("SELECT event_id FROM outbox");
    assert_eq!(diesel::RunQueryDsl::load::<String>(pending, conn).unwrap(), ["a"]);
}
