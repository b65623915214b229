mod live;
mod replicating;
mod stored_data;

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::time::Instant;

use futures_util::FutureExt;
use outbox_core::{Store, StoreError};
use outbox_store_sqlx::{AnyPool, Dialect, Outbox};
use outbox_testkit::conformance::store::run;

use crate::fixture::{Database, MINUTE, on, server};

const DIALECTS: [Dialect; 3] = [Dialect::Postgres, Dialect::MySql, Dialect::Sqlite];

/// The start of a printed migration from an empty database.
fn version_1(printed: &str) -> &str {
    printed.split_inclusive("(version, breaking) VALUES (1, 1);").next().unwrap()
}

async fn create_version_1(db: &Database) {
    db.sql(version_1(&db.outbox.migration_sql(db.store.dialect(), 0))).await;
}

async fn number(db: &Database, query: &str) -> i64 {
    db.sql(query).await[0].int(0).unwrap()
}

async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !condition().await {
        assert!(started.elapsed() < 2 * MINUTE, "gave up waiting until {what}");
        tokio::time::sleep(MINUTE / 3000).await;
    }
}

/// Runs `case` on an empty outbox in a new Postgres database, made with `options` and reached
/// through the server at `url`. `case` learns the database's name from `schema`.
async fn in_own_database(url: &str, options: &str, case: impl AsyncFnOnce(&Database)) {
    let admin = Database::empty(Dialect::Postgres).await;
    let mut db = Database::empty(Dialect::Postgres).await;
    admin.sql(&format!("CREATE DATABASE {} TEMPLATE template0 {options}", db.schema)).await;
    let mut url = url::Url::parse(url).unwrap();
    url.set_path(&db.schema);
    db.url = url.into();
    db.pool = AnyPool::open(&db.url).unwrap();
    db.store = db.outbox.store(db.pool.clone());
    let outcome = AssertUnwindSafe(case(&db)).catch_unwind().await;
    let dropped = admin.try_sql(&format!("DROP DATABASE {} WITH (FORCE)", db.schema)).await;
    outcome.unwrap_or_else(|panic| resume_unwind(panic));
    dropped.unwrap();
}

async fn refusal(db: &Database) -> String {
    match db.store.check().await {
        Err(StoreError::Misconfigured(why)) => why,
        other => panic!("not refused: {other:?}"),
    }
}

#[tokio::test]
async fn instances_that_migrate_at_once_all_succeed_and_one_does_the_work() {
    for dialect in DIALECTS {
        run(Database::empty(dialect).await, async |db| {
            assert!(refusal(db).await.contains("run `outbox migrate`"));
            let results =
                futures_util::future::try_join_all((0..8).map(|_| db.store.migrate())).await;
            assert_eq!(results.unwrap().iter().filter(|done| done.from == 0).count(), 1);
            assert_eq!(db.store.check().await, Ok(()));
        })
        .await;
    }
}

#[tokio::test]
async fn someone_elses_table_of_that_name_is_left_alone() {
    for dialect in DIALECTS {
        run(Database::empty(dialect).await, async |db| {
            if dialect == Dialect::Postgres {
                db.sql(&format!("CREATE SCHEMA {}", db.schema)).await;
            }
            db.sql("CREATE TABLE @outbox (n int)").await;
            let error = db.store.migrate().await.unwrap_err().to_string();
            assert!(error.contains("choose another name"), "{error}");
        })
        .await;
    }
}

#[tokio::test]
async fn a_postgres_database_that_is_not_utf8_is_refused_before_anything_is_made() {
    for encoding in ["SQL_ASCII", "LATIN1"] {
        let options = format!("ENCODING '{encoding}' LOCALE 'C'");
        in_own_database(&server("TEST_POSTGRES_URL"), &options, async |db| {
            let error = db.store.migrate().await.unwrap_err().to_string();
            assert!(error.contains(encoding) && error.contains("UTF8"), "{error}");
            let made = format!("SELECT count(*) FROM pg_namespace WHERE nspname = '{}'", db.schema);
            assert_eq!(number(db, &made).await, 0);
        })
        .await;
    }
}

// SQLite's is always one transaction.
on!(postgres, mysql: a_migration_that_stopped_before_its_last_statement_can_be_run_again);
async fn a_migration_that_stopped_before_its_last_statement_can_be_run_again(db: &Database) {
    db.sql("DELETE FROM @outbox_migrations WHERE version = 2").await;
    assert!(refusal(db).await.contains("run `outbox migrate`"));
    assert_eq!(db.store.migrate().await.unwrap().from, 1);
    db.sql(&db.outbox.migration_sql(db.store.dialect(), 1)).await;
    assert_eq!(db.store.check().await, Ok(()));
}

on!(postgres, mysql, sqlite: a_newer_schema_is_used_unless_it_is_breaking);
async fn a_newer_schema_is_used_unless_it_is_breaking(db: &Database) {
    db.sql("INSERT INTO @outbox_migrations (version, breaking) VALUES (98, 0)").await;
    assert_eq!(db.store.check().await, Ok(()));
    assert_eq!(db.store.migrate().await.unwrap().to, 98);

    db.sql("INSERT INTO @outbox_migrations (version, breaking) VALUES (99, 1)").await;
    let why = refusal(db).await;
    assert!(why.contains("version 99") && why.contains("(version 2)"), "{why}");
    let request =
        outbox_core::store::LeaseRequest { relay: "old".into(), ttl: MINUTE, working: Vec::new() };
    assert_eq!(db.store.lease_lanes(&request).await.err(), Some(StoreError::Misconfigured(why)));
}

on!(postgres: a_sequence_that_caches_ids_is_refused);
async fn a_sequence_that_caches_ids_is_refused(db: &Database) {
    db.sql("ALTER SEQUENCE @outbox_id_seq CACHE 10").await;
    db.sql(refusal(db).await.split('`').nth(1).unwrap()).await;
    assert_eq!(db.store.check().await, Ok(()));
}

#[test]
fn a_table_name_cannot_carry_sql() {
    for name in [
        "",
        "a.b.c",
        "outbox; DROP TABLE orders",
        "out'box",
        "out\"box",
        "out?box",
        &"x".repeat(41),
    ] {
        assert!(Outbox::in_table(name).is_err(), "{name}");
    }
    assert_eq!(Outbox::in_table(r#" "Shop"."outbox" "#).unwrap().to_string(), "Shop.outbox");
}
