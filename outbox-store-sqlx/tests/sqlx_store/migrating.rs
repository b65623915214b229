use outbox_core::{Store, StoreError};
use outbox_store_sqlx::{Dialect, Outbox};
use outbox_testkit::conformance::store::run;

use crate::fixture::{Database, MINUTE, on};

const DIALECTS: [Dialect; 3] = [Dialect::Postgres, Dialect::MySql, Dialect::Sqlite];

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

on!(postgres, mysql, sqlite: a_newer_schema_is_used_unless_it_is_breaking);
async fn a_newer_schema_is_used_unless_it_is_breaking(db: &Database) {
    db.sql("INSERT INTO @outbox_migrations (version, breaking) VALUES (98, 0)").await;
    assert_eq!(db.store.check().await, Ok(()));
    assert_eq!(db.store.migrate().await.unwrap().to, 98);

    db.sql("INSERT INTO @outbox_migrations (version, breaking) VALUES (99, 1)").await;
    let why = refusal(db).await;
    assert!(why.contains("version 99") && why.contains("(version 1)"), "{why}");
    let claim = outbox_core::store::Claim { relay: "old".into(), ttl: MINUTE, working: Vec::new() };
    assert_eq!(db.store.claim(&claim).await.err(), Some(StoreError::Misconfigured(why)));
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
