//! The inbox, where its transaction or its file is gone and nobody has said so.

use outbox_core::inbox::{Claim, InboxStore, InboxTransaction};
use outbox_store_sqlx::{Aggregate, Dialect, Inbox, Key};

use crate::fixture::{Database, MINUTE, on, with_transaction};

const ORDER: Aggregate<'_> = Aggregate { source: "shop", kind: "order", id: "1" };

async fn migrated_inbox(db: &Database) -> Inbox {
    let inbox = Inbox::named("billing").in_table(&format!("{}.outbox_inbox", db.schema)).unwrap();
    inbox.migrate(db.pool.clone()).await.unwrap();
    inbox
}

on!(mysql, sqlite: the_guards_write_nothing_after_an_ignored_rollback);
async fn the_guards_write_nothing_after_an_ignored_rollback(db: &Database) {
    let inbox = migrated_inbox(db).await;
    let key = Key::new("shop", "1").unwrap();
    let errors = with_transaction!(db.writer().await, tx => {
        let mut tx = tx;
        // What a deadlock does to its victim, unknown to the driver.
        sqlx::raw_sql("ROLLBACK").execute(&mut *tx).await.unwrap();
        [inbox.claim(&mut tx, key).await.err(), inbox.advance(&mut tx, ORDER, 7).await.err()]
    });
    for table in ["@outbox_inbox", "@outbox_inbox_versions"] {
        assert!(db.sql(&format!("SELECT 1 FROM {table}")).await.is_empty(), "a row in {table}");
    }
    for error in errors {
        assert!(error.unwrap().to_string().contains("retry the whole transaction"));
    }
}

on!(postgres, mysql: the_migration_to_version_2_can_be_run_again);
async fn the_migration_to_version_2_can_be_run_again(db: &Database) {
    use outbox_sql::driver::IntoPool;

    let inbox = migrated_inbox(db).await;
    let mut connection = db.pool.clone().into_pool().connect().await.unwrap();
    connection.script(&inbox.migration_sql(db.store.dialect(), 1)).await.unwrap();
    inbox.check(db.pool.clone()).await.unwrap();
}

#[tokio::test]
async fn a_consumer_reports_no_success_on_a_sqlite_file_that_was_replaced() {
    let directory = tempfile::tempdir().unwrap();
    let [file, backup] = ["shop.db", "backup.db"].map(|name| directory.path().join(name));
    let url = format!("sqlite://{}?mode=rwc", file.display());
    let pool = sqlx::pool::PoolOptions::<sqlx::Sqlite>::new().max_connections(1);
    let pool = pool.connect(&url).await.unwrap();
    let inbox = Inbox::named("billing");
    sqlx::raw_sql(sqlx::AssertSqlSafe(inbox.migration_sql(Dialect::Sqlite, 0)))
        .execute(&pool)
        .await
        .unwrap();
    std::fs::copy(&file, &backup).unwrap();
    // In this mode SQLite itself does not notice.
    sqlx::raw_sql("PRAGMA journal_mode = WAL").execute(&pool).await.unwrap();

    let store = inbox.store(pool);
    let order = store.aggregate_key(ORDER);
    let begin = async |id| {
        let key = Key::new("shop", id).unwrap();
        store.begin(&[Claim { key, stored_at: None, aggregate: &order }], MINUTE).await
    };
    let under_way = begin("1").await.unwrap().transaction.expect("the event is new");
    std::fs::rename(&backup, &file).unwrap();
    let errors =
        [under_way.commit().await.err(), begin("2").await.err(), store.survey(1).await.err()];
    for error in errors {
        assert!(error.unwrap().to_string().contains("replaced or removed"));
    }
}
