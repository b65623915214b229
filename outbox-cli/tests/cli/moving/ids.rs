//! Different events never get one id.

use std::collections::HashSet;

use outbox_sql::{Adopt, Job, OldOutbox};
use tokio::time::sleep;

use super::{adopt, old_table, pending, serial, with_table};
use crate::support::{DATABASES, Database, Engine};

fn numbered(engine: Engine) -> String {
    format!(
        "id {}, aggregate_id varchar(9), payload text, published_at timestamp NULL",
        serial(engine)
    )
}

async fn write(database: &Database, table: &str) {
    database.sql(&format!("INSERT INTO {table} (aggregate_id, payload) VALUES ('a', '1')")).await;
}

#[tokio::test]
async fn a_sqlite_table_that_is_emptied_at_any_step_loses_no_event_and_repeats_no_id() {
    for steps in 0.. {
        let database = with_table(Engine::Sqlite, &numbered(Engine::Sqlite)).await;
        let refill = async |payload: &str| {
            let row = format!("(aggregate_id, payload) VALUES ('a', '\"{payload}\"')");
            database.sql(&format!("DELETE FROM @outbox_old; INSERT INTO @outbox_old {row}")).await;
        };
        refill("before").await;
        let request = Adopt::new(OldOutbox::Textbook, &old_table(&database));
        let mut adoption = database.store().adoption(&request).await.unwrap();
        let mut finished = false;
        for _ in 0..steps {
            finished = adoption.step().await.unwrap().is_none();
        }
        refill("during").await;
        if !finished {
            adoption.run(|_| async {}).await.unwrap();
        }
        refill("after").await;
        write(&database, "@outbox_old").await;

        let ids = pending(&database).await;
        assert_eq!(HashSet::<&String>::from_iter(&ids).len(), ids.len(), "{steps}: {ids:?}");
        assert_eq!([&ids[0], &ids[ids.len() - 1]], ["1", "2"], "a new number stays as it is");
        let payloads = database.sql("SELECT group_concat(payload) FROM @outbox").await;
        assert!(payloads[0].text(0).unwrap().ends_with(r#""during","after",1"#), "{steps}");
        if finished {
            database
                .command(&["adopt", "--remove", "--yes", "--old-table", &request.table])
                .succeeds()
                .await;
            let left =
                database.sql("SELECT name FROM sqlite_master WHERE name LIKE '@outbox_old_%'");
            return assert!(left.await.is_empty());
        }
    }
}

#[tokio::test]
async fn a_second_numbered_table_is_refused_until_its_ids_are_qualified() {
    for engine in DATABASES {
        let database = with_table(engine, &numbered(engine)).await;
        database.sql(&format!("CREATE TABLE @outbox_two ({})", numbered(engine))).await;
        let table = format!("{}.outbox_two", database.schema);
        let second =
            || database.command(&["adopt", "--from", "textbook", "--yes", "--old-table", &table]);
        adopt(&database, "textbook").succeeds().await;
        assert!(second().fails().await.contains("--qualify-ids"));

        write(&database, "@outbox_old").await;
        write(&database, "@outbox_two").await;
        let remove = ["adopt", "--remove", "--yes", "--old-table", &old_table(&database)];
        database.command(&remove).succeeds().await;
        assert!(second().fails().await.contains("already has an event 1"));

        second().args(["--qualify-ids"]).succeeds().await;
        write(&database, "@outbox_two").await;
        write(&database, "@outbox_old").await;
        adopt(&database, "textbook").succeeds().await;
        let expected = ["1".into(), format!("{table}:1"), format!("{table}:2"), "2".into()];
        assert_eq!(pending(&database).await, expected);
    }
}

#[tokio::test]
async fn of_two_numbered_tables_that_are_adopted_at_once_only_the_first_is_copied() {
    for engine in DATABASES {
        let database = with_table(engine, &numbered(engine)).await;
        database.sql(&format!("CREATE TABLE @outbox_two ({})", numbered(engine))).await;
        write(&database, "@outbox_old").await;
        write(&database, "@outbox_two").await;
        let plan = async |table: &str| {
            let request = Adopt::new(OldOutbox::Textbook, &format!("{}.{table}", database.schema));
            database.store().adoption(&request).await.unwrap()
        };
        let mut first = plan("outbox_old").await;
        let mut second = plan("outbox_two").await;
        while first.done() == 0 {
            first.step().await.unwrap();
        }
        let refusal = second.run(sleep).await.unwrap_err().to_string();
        assert!(refusal.contains("unfinished adoption"), "{refusal}");
        first.run(sleep).await.unwrap();
        assert_eq!(pending(&database).await, ["1"]);
    }
}

#[tokio::test]
async fn rows_that_share_an_id_are_refused() {
    for engine in DATABASES {
        let database = with_table(engine, "id int, aggregate_id text, payload text").await;
        database.sql("INSERT INTO @outbox_old VALUES (1, 'a', '1'), (1, 'b', '2')").await;
        assert!(adopt(&database, "textbook").fails().await.contains("share a value of \"id\""));
    }
}

#[tokio::test]
async fn a_sqlite_writer_that_ignores_conflicts_is_told_of_a_row_with_no_id() {
    let database = with_table(Engine::Sqlite, "id text, aggregate_id text, payload text").await;
    adopt(&database, "textbook").succeeds().await;
    let insert = database.expand("INSERT OR IGNORE INTO @outbox_old VALUES (NULL, 'a', '1')");
    let refusal = super::connect(&database).await.script(&insert).await.unwrap_err();
    assert!(refusal.to_string().contains("id is null"), "{refusal}");
}
