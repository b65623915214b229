//! Migrating from version 1 while writers, relays, backups and other instances are at work.

use std::collections::HashSet;

use futures_util::future::try_join_all;
use outbox_store_sqlx::{Dialect, Message};
use outbox_testkit::conformance::store::{StoreFixture, run};

use super::{DIALECTS, create_version_1, eventually, in_own_database, number};
use crate::fixture::{Database, server, with_transaction};

/// Writes an event, and settles it with the statements that a relay of version 1 would use.
async fn write_and_settle(db: &Database) {
    db.enqueue(vec![Message::bytes("order", "1", "paid", [])]).await;
    let columns = "id, size_bytes, created_at, event_id, aggregate_type, aggregate_id, event_type";
    let begin = if db.store.dialect() == Dialect::Sqlite { "BEGIN IMMEDIATE" } else { "BEGIN" };
    db.sql(&format!(
        "{begin}; UPDATE @outbox_lanes SET expires_at = expires_at + 1; \
         INSERT INTO @outbox_history ({columns}, state, attempts) \
         SELECT {columns}, 'published', 1 FROM @outbox; DELETE FROM @outbox; COMMIT"
    ))
    .await;
}

async fn upgrade_from_many_instances(db: &Database) {
    create_version_1(db).await;
    write_and_settle(db).await;
    let (mut written, mut migrated) = (1, None);
    let done = std::cell::Cell::new(false);
    let instances = async {
        migrated = Some(try_join_all((0..8).map(|_| db.store.migrate())).await);
        done.set(true);
    };
    let traffic = async {
        while !done.get() {
            write_and_settle(db).await;
            written += 1;
        }
    };
    tokio::join!(instances, traffic);
    assert_eq!(migrated.unwrap().unwrap().iter().filter(|done| done.from == 1).count(), 1);
    assert_eq!(number(db, "SELECT count(*) FROM @outbox_history").await, written);
}

#[tokio::test]
async fn instances_upgrade_at_once_under_traffic() {
    for dialect in DIALECTS {
        run(Database::empty(dialect).await, upgrade_from_many_instances).await;
    }
}

#[tokio::test]
async fn instances_upgrade_at_once_through_pgbouncer() {
    in_own_database(&server("TEST_PGBOUNCER_URL"), "", upgrade_from_many_instances).await;
}

#[tokio::test]
async fn a_migration_behind_a_backup_lets_others_pass_and_tries_again() {
    for dialect in [Dialect::Postgres, Dialect::MySql] {
        run(Database::empty(dialect).await, async |db| {
            create_version_1(db).await;
            let (mut backup, schema) = (db.writer().await, &db.schema);
            let read = sqlx::AssertSqlSafe(format!("SELECT 1 FROM {schema}.outbox_lanes"));
            with_transaction!(&mut backup, tx => sqlx::raw_sql(read).execute(&mut **tx).await.map(drop))
                .unwrap();

            let waiting = match dialect {
                Dialect::Postgres => "SELECT pid FROM pg_locks \
                    WHERE NOT granted AND relation = '@outbox_lanes'::regclass"
                    .into(),
                _ => format!(
                    "SELECT id FROM information_schema.processlist \
                     WHERE state LIKE '%metadata lock' AND info LIKE '%{schema}%'"
                ),
            };
            let others = async {
                let mut attempts = HashSet::new();
                eventually("the migration has tried twice", async || {
                    attempts.extend(db.sql(&waiting).await.iter().map(|row| row.int(0)));
                    attempts.len() >= 2
                })
                .await;
                write_and_settle(db).await;
                db.commit(backup).await;
            };
            assert_eq!(tokio::join!(db.store.migrate(), others).0.unwrap().from, 1);
        })
        .await;
    }
}

/// Makes each `CREATE INDEX` last until the sequence `released` has caught up with `reached`.
const HOLD_INDEX_BUILDS: &str = "
    CREATE SEQUENCE reached MINVALUE 0; CREATE SEQUENCE released MINVALUE 0;
    SELECT nextval('reached'), nextval('released');
    CREATE FUNCTION hold() RETURNS event_trigger LANGUAGE plpgsql AS $$
    DECLARE
        turn bigint := nextval('reached');
    BEGIN
        WHILE (SELECT last_value FROM released) < turn LOOP PERFORM pg_sleep(0.02); END LOOP;
    END $$;
    CREATE EVENT TRIGGER hold ON ddl_command_end WHEN TAG IN ('CREATE INDEX') EXECUTE FUNCTION hold()";

#[tokio::test]
async fn relays_settle_during_each_index_build_and_after_an_interruption() {
    in_own_database(&server("TEST_POSTGRES_URL"), "", async |db| {
        create_version_1(db).await;
        write_and_settle(db).await;
        db.sql(HOLD_INDEX_BUILDS).await;
        let relay = async {
            for build in 1..=8 {
                db.sql(&format!("SELECT setval('released', {})", build - 1)).await;
                let reached = async || number(db, "SELECT last_value FROM reached").await == build;
                eventually("the next index is being built", reached).await;
                let settled = tokio::time::timeout(crate::fixture::MINUTE, write_and_settle(db));
                settled.await.expect("the index build holds up settling");
            }
        };
        // The migration is dropped during the last build, that of this week's partition.
        tokio::select! {
            ended = db.store.migrate() => panic!("{ended:?}"),
            () = relay => {}
        }
        db.sql("SELECT setval('released', 1000)").await;
        write_and_settle(db).await;

        assert_eq!(db.store.migrate().await.unwrap().from, 1);
        write_and_settle(db).await;
        assert_eq!(number(db, "SELECT count(*) FROM @outbox_history").await, 11);
        let in_its_own_week = "SELECT (week = floor(date_part('epoch', settled_at) / 604800)::bigint % 8)::int \
            FROM @outbox_history ORDER BY id DESC LIMIT 1";
        assert_eq!(number(db, in_its_own_week).await, 1);
        // The last transaction, which does lock relays out, built no index of its own.
        let built = "SELECT count(*) FROM pg_index i JOIN pg_inherits h ON h.inhrelid = i.indrelid \
            WHERE h.inhparent = '@outbox_history'::regclass AND i.indisunique";
        assert_eq!(number(db, built).await, 8);
    })
    .await;
}
