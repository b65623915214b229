//! The order of the rows that the old table already has.

use super::{adopt, number, pending, serial, with_table};
use crate::support::{DATABASES, Database, Engine, eventually};

/// A table with these ids and aggregates, created a second apart.
async fn written(engine: Engine, rows: &[(i64, &str)]) -> Database {
    let columns = format!(
        "id {}, aggregate_id varchar(9), payload text, created_at timestamp NULL",
        serial(engine)
    );
    let database = with_table(engine, &columns).await;
    for (second, (id, aggregate)) in rows.iter().enumerate() {
        let row = format!("{id}, '{aggregate}', '1', '2024-05-01 12:00:0{second}'");
        database.sql(&format!("INSERT INTO @outbox_old VALUES ({row})")).await;
    }
    database
}

#[tokio::test]
async fn ids_that_disagree_with_their_times_stop_adoption_until_a_column_is_named() {
    for engine in DATABASES {
        for (column, expected) in
            [("created_at", ["1", "51", "2", "52"]), ("id", ["1", "2", "51", "52"])]
        {
            let database = written(engine, &[(1, "a"), (51, "a"), (2, "a"), (52, "a")]).await;
            let way_out = format!("order={column}");
            assert!(adopt(&database, "textbook").fails().await.contains(&way_out));
            assert!(pending(&database).await.is_empty());
            let said = adopt(&database, "textbook").args(["--column", &way_out]).succeeds().await;
            assert!(said.contains(&format!("in the order of {column}")), "{said}");
            assert_eq!(pending(&database).await, expected);
        }
    }
}

#[tokio::test]
async fn ids_need_only_agree_with_times_within_an_aggregate_and_the_order_is_always_printed() {
    for engine in DATABASES {
        let database = written(engine, &[(1, "a"), (51, "b"), (2, "a"), (52, "b")]).await;
        for words in [&["--print"][..], &["--dry-run"], &[], &[]] {
            let said = adopt(&database, "textbook").args(words).run().await.exited(0);
            assert!((said.stdout + &said.stderr).contains("in the order of id"), "{words:?}");
        }
        assert_eq!(pending(&database).await, ["1", "2", "51", "52"]);
    }
}

#[tokio::test]
async fn postgres_does_not_go_by_transaction_once_rows_have_been_updated() {
    let columns = "id text, aggregate_id text, payload text, attempts int";
    let database = with_table(Engine::Postgres, columns).await;
    for id in ["first", "second"] {
        database.sql(&format!("INSERT INTO @outbox_old VALUES ('{id}', 'a', '1', 0)")).await;
    }
    let retry = "UPDATE @outbox_old SET attempts = attempts + 1 WHERE id = 'first'";
    eventually("the server has counted an update", async || {
        database.sql(retry).await;
        number(&database, "SELECT pg_stat_get_tuples_updated('@outbox_old'::regclass)").await > 0
    })
    .await;
    assert!(adopt(&database, "textbook").fails().await.contains("--existing skip"));
}
