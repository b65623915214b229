use outbox_sql::{Adopt, Dialect, ExistingRows, Job, OldOutbox};

use super::recorder::Recorder;
use crate::fixture::{Database, on};

/// Creates an old table with one row, and returns the request that adopts it.
async fn old_table(db: &Database, from: OldOutbox, name: &str, columns: &str) -> Adopt {
    db.sql(&format!("CREATE TABLE @outbox_{name} ({columns})")).await;
    db.sql(&format!("INSERT INTO @outbox_{name} (id, aggregate_id) VALUES ('7', 'a')")).await;
    Adopt::new(from, &format!("{}.outbox_{name}", db.schema))
}

on!(postgres, mysql, sqlite: adoption_sends_the_pinned_sql);
async fn adoption_sends_the_pinned_sql(db: &Database) {
    let dialect = db.store.dialect();
    let (serial, time, uuid) = match dialect {
        Dialect::Postgres => ("bigserial", "timestamp", "text"),
        Dialect::MySql => ("bigint AUTO_INCREMENT", "datetime", "binary(16)"),
        Dialect::Sqlite => ("integer", "text", "blob"),
    };
    let columns = format!(
        "id {serial} PRIMARY KEY, aggregate_id text, event_type text, payload text, headers text, \
         created_at {time}, published_at {time}"
    );
    let mut textbook = old_table(db, OldOutbox::Textbook, "old", &columns).await;
    textbook.time_zone = (dialect != Dialect::Sqlite).then(|| "+02:00".into());
    // MariaDB's `json` is text and MySQL's is not, so the two would get different SQL.
    let payload = if dialect == Dialect::MySql { "blob" } else { "json" };
    let columns = format!("id {uuid}, aggregate_id text, payload {payload}");
    let mut debezium = old_table(db, OldOutbox::Debezium, "routed", &columns).await;
    debezium.existing = ExistingRows::GuessOrder;
    debezium.qualify_ids = true;

    let recorder = Recorder::new(db);
    let store = db.outbox.store(recorder.clone());
    recorder.call("adopt a textbook table with row numbers and local times");
    store.adoption(&textbook).await.unwrap().run(tokio::time::sleep).await.unwrap();
    recorder.call("adopt a Debezium table with no order column, and qualify its ids");
    store.adoption(&debezium).await.unwrap().run(tokio::time::sleep).await.unwrap();
    recorder.call("remove a bridge");
    store.bridge_removal(&textbook.table).await.unwrap().run(tokio::time::sleep).await.unwrap();
    recorder.assert_matches_snapshot("adopt");
}
