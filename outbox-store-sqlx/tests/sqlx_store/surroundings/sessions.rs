//! Defaults of a server, role or URL.

use std::time::{Duration, SystemTime};

use outbox_core::{Message, Payload, Store, StoreError};
use outbox_sql::Checkup;
use outbox_store_sqlx::{AnyPool, Outbox, SqlStore};
use outbox_testkit::conformance::store::StoreFixture;
use sqlx::postgres::PgPoolOptions;
use sqlx::{AssertSqlSafe, Executor, MySqlPool, PgPool};

use super::{deliver, events, hold_behind_dead, ids, states};
use crate::fixture::{Database, on};

/// Has `store` deliver awkward events from the pending, held and scheduled tables.
async fn assert_delivers_unaltered(db: &Database, store: &SqlStore) {
    let payloads =
        [Payload::Json(r#""😀 é \\ '""#.into()), Payload::Bytes(b"\\x00\0\xff'".to_vec())];
    let awkward = |aggregate: &str| {
        let event = |(n, payload): (usize, &Payload)| {
            Message::new("thing", format!("{aggregate}😀"), "é", payload.clone())
                .id(format!("{aggregate}{n}\\\"😀"))
        };
        Vec::from_iter(payloads.iter().enumerate().map(event))
    };
    hold_behind_dead(db, awkward("h")).await;
    assert_eq!(store.retry("h0\\\"😀").await.unwrap(), 1);
    db.enqueue(awkward("p")).await;
    let later = awkward("s").into_iter().map(|it| it.deliver_after(Duration::from_secs(600)));
    db.enqueue(later.collect()).await;

    let mut delivered = deliver(store).await.unwrap();
    assert_eq!(delivered.len(), 4);
    db.sql("UPDATE @outbox_scheduled SET due_at = 0, deliver_at = NULL").await;
    delivered.extend(deliver(store).await.unwrap());
    delivered.sort_by_key(|row| row.envelope.id.clone());
    let expected = ["h", "p", "s"].map(|it| format!("{it}0\\\"😀 {it}1\\\"😀")).join(" ");
    assert_eq!(ids(&delivered), expected);
    let now = outbox_core::Timestamp::from(SystemTime::now()).as_micros();
    for (row, payload) in delivered.iter().zip(payloads.iter().cycle()) {
        assert_eq!((&row.envelope.payload, &*row.envelope.event_type), (payload, "é"));
        assert!(row.envelope.created_at.as_micros().abs_diff(now) < 600_000_000);
    }
    assert_eq!(states(db).await.matches(":published").count(), 6);
}

/// A store whose every connection starts with `settings`.
async fn postgres_store(db: &Database, settings: String) -> SqlStore {
    let options = PgPoolOptions::new().after_connect(move |connection, _| {
        let settings = sqlx::raw_sql(AssertSqlSafe(settings.clone()));
        Box::pin(async move { connection.execute(settings).await.map(drop) })
    });
    db.outbox.store(options.connect(&db.url).await.unwrap())
}

on!(postgres: no_postgres_default_changes_what_is_delivered);
async fn no_postgres_default_changes_what_is_delivered(db: &Database) {
    let settings = "SET bytea_output = escape; SET standard_conforming_strings = off; \
        SET array_nulls = off; SET DateStyle = German; SET TimeZone = 'Asia/Kathmandu'; \
        SET default_transaction_isolation = serializable; SET transform_null_equals = on; \
        SET search_path = ''; SET extra_float_digits = -15; SET client_encoding = LATIN1";
    assert_delivers_unaltered(db, &postgres_store(db, settings.into()).await).await;
}

on!(mysql: no_mysql_default_changes_what_is_delivered_and_each_is_put_back);
async fn no_mysql_default_changes_what_is_delivered_and_each_is_put_back(db: &Database) {
    let pool: MySqlPool = db.one_session().await;
    let settings = "SET NAMES latin1, sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES,NO_ZERO_DATE', \
        time_zone = '+05:45', sql_select_limit = 1, sql_safe_updates = 1, max_join_size = 1, \
        completion_type = 'CHAIN'";
    sqlx::raw_sql(settings).execute(&pool).await.unwrap();
    let session = async || -> String {
        let all = "SELECT CONCAT_WS(' ', @@character_set_client, @@character_set_results, \
            @@collation_connection, @@sql_mode, @@time_zone, @@sql_select_limit, @@sql_safe_updates, \
            @@sql_big_selects, @@wait_timeout, @@lock_wait_timeout, @@innodb_lock_wait_timeout)";
        sqlx::query_scalar(all).fetch_one(&pool).await.unwrap()
    };
    let before = session().await;
    assert_delivers_unaltered(db, &db.outbox.store(pool.clone())).await;
    assert_eq!(session().await, before);
}

on!(mysql: the_doctor_warns_of_ids_that_several_primaries_share);
async fn the_doctor_warns_of_ids_that_several_primaries_share(db: &Database) {
    let pool: MySqlPool = db.one_session().await;
    sqlx::raw_sql("SET auto_increment_increment = 3").execute(&pool).await.unwrap();
    let findings = db.outbox.store(pool).doctor(&Checkup::default()).await.unwrap();
    assert!(findings.iter().any(|it| it.seen.contains("several primaries")), "{findings:?}");
}

on!(sqlite: awkward_text_is_delivered_and_settled);
async fn awkward_text_is_delivered_and_settled(db: &Database) {
    assert_delivers_unaltered(db, &db.store).await;
}

on!(postgres: row_security_is_named_and_never_taken_for_an_empty_outbox);
async fn row_security_is_named_and_never_taken_for_an_empty_outbox(db: &Database) {
    let role = &db.schema;
    db.enqueue(events("a1")).await;
    db.sql(&format!(
        "CREATE ROLE {role}; GRANT USAGE ON SCHEMA {role} TO {role}; \
         GRANT ALL ON ALL TABLES IN SCHEMA {role} TO {role}; \
         GRANT ALL ON ALL SEQUENCES IN SCHEMA {role} TO {role}; \
         ALTER TABLE @outbox ENABLE ROW LEVEL SECURITY"
    ))
    .await;
    let store = postgres_store(db, format!("SET ROLE {role}")).await;
    let findings = store.doctor(&Checkup::default()).await.unwrap();
    let grants = findings.into_iter().find(|finding| finding.check == "grants").unwrap();
    let errors = [
        store.check().await.err().map(|error| error.to_string()),
        store.status().await.err().map(|error| error.to_string()),
        store.watch_drain().look().await.err().map(|error| error.to_string()),
        deliver(&store).await.err().map(|error| error.to_string()),
        Some(grants.seen + &grants.fix.unwrap_or_default()),
    ];
    db.sql(&format!("DROP OWNED BY {role}; DROP ROLE {role}")).await;
    for error in errors.map(Option::unwrap) {
        assert!(error.contains("row-level security") && error.contains("BYPASSRLS"), "{error}");
    }
}

on!(postgres: a_database_that_is_not_utf8_is_refused_at_the_start);
async fn a_database_that_is_not_utf8_is_refused_at_the_start(db: &Database) {
    let name = &db.schema;
    db.sql(&format!("CREATE DATABASE {name} TEMPLATE template0 ENCODING SQL_ASCII LOCALE 'C'"))
        .await;
    let pool = PgPool::connect(&format!("{}/{name}", db.url.rsplit_once('/').unwrap().0)).await;
    let (pool, outbox) = (pool.unwrap(), Outbox::default());
    let tables = outbox.migration_sql(db.store.dialect(), 0);
    sqlx::raw_sql(AssertSqlSafe(tables)).execute(&pool).await.unwrap();
    let checked = outbox.store(pool).check().await;
    db.sql(&format!("DROP DATABASE {name} WITH (FORCE)")).await;
    assert!(
        matches!(&checked, Err(StoreError::Misconfigured(why)) if why.contains("SQL_ASCII")),
        "{checked:?}"
    );
}

on!(postgres, mysql, sqlite: tables_that_have_lost_their_fixed_rows_are_named_with_a_cure_that_works);
async fn tables_that_have_lost_their_fixed_rows_are_named_with_a_cure_that_works(db: &Database) {
    db.set_lanes(2).await;
    db.sql("DELETE FROM @outbox_lanes WHERE lane = 1").await;
    db.sql("DELETE FROM @outbox_settings").await;
    for table in ["_settings", "_lanes"] {
        let refusal = db.store.check().await.unwrap_err().to_string();
        let (_, cure) = refusal.split_once("run `").unwrap();
        let cure = cure.split_once("`, and then").map_or(&cure[..cure.len() - 1], |(sql, _)| sql);
        assert!(cure.contains(table), "{refusal}");
        db.sql(cure).await;
    }
    db.set_lanes(1).await;
    db.store.check().await.unwrap();
}

#[tokio::test]
async fn a_sqlite_file_that_is_replaced_or_removed_is_noticed() {
    let directory = tempfile::tempdir().unwrap();
    let [file, copy] = ["shop.db", "copy.db"].map(|name| directory.path().join(name));
    let pool = AnyPool::open(&format!("sqlite://{}?mode=rwc", file.display())).unwrap();
    let store = Outbox::default().store(pool);
    store.migrate().await.unwrap();
    std::fs::copy(&file, &copy).unwrap();
    std::fs::rename(&copy, &file).unwrap();
    assert!(store.status().await.unwrap_err().to_string().contains("replaced or removed"));
    std::fs::remove_file(&file).unwrap();
    assert!(matches!(store.check().await, Err(StoreError::Misconfigured(_))));
    assert!(!file.exists());
}

#[tokio::test]
async fn a_sqlite_file_that_is_copied_over_with_its_log_removed_is_noticed() {
    let db = Database::sqlite().await;
    let file = db.url.trim_start_matches("sqlite://").trim_end_matches("?mode=rwc");
    let store = db.outbox.store(db.one_session::<sqlx::Sqlite>().await);
    store.status().await.unwrap();
    for log in ["-wal", "-shm"] {
        std::fs::remove_file(format!("{file}{log}")).unwrap();
    }
    assert!(store.status().await.unwrap_err().to_string().contains("replaced or removed"));
    assert!(store.check_file().is_err());
}
