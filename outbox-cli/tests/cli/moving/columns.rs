use serde_json::{Value, json};

use super::{adopt, debezium, delivered, insert, pending, pick, serial, textbook, with_table};
use crate::support::{DATABASES, Database, Engine};

const UUID: &str = "0190163d-8694-739b-aea5-966c26f8ad91";

/// The same row, once copied and once forwarded, as a relay delivers it.
async fn both_ways(engine: Engine, columns: &str, row: &str) -> Value {
    let database = Database::migrated(engine).await;
    let insert = format!("INSERT INTO @outbox_old VALUES ({row})");
    database.sql(&format!("CREATE TABLE @outbox_old ({columns}); {insert}")).await;
    adopt(&database, "textbook").succeeds().await;
    database.sql(&insert).await;
    let mut events = delivered(&database).await;
    if !columns.contains("created_at") {
        events.iter_mut().for_each(|event| event["time"] = Value::Null);
    }
    assert!(events.len() == 2 && events[0] == events[1], "{engine:?} {columns}: {events:?}");
    events.remove(0)
}

#[tokio::test]
async fn ids_and_payloads_of_the_usual_types_arrive_the_same_copied_or_forwarded() {
    let blob = format!("x'{}'", UUID.replace('-', ""));
    let (text, bytes) = (format!("'{UUID}'"), json!("AP8="));
    let cases = [
        (Engine::Postgres, "uuid", &text, "jsonb", r#"'{"a":1}'"#, "data", json!({"a": 1})),
        (Engine::Postgres, "text", &text, "json", "'[1]'", "data", json!([1])),
        (Engine::Postgres, "char(36)", &text, "text", "'[1]'", "data", json!([1])),
        (Engine::Postgres, "uuid", &text, "varchar(9)", "'no'", "data_base64", json!("bm8=")),
        (Engine::Postgres, "uuid", &text, "bytea", r"'\x00ff'", "data_base64", bytes.clone()),
        (Engine::Postgres, "uuid", &text, "text", "NULL", "datacontenttype", Value::Null),
        (Engine::MySql, "binary(16)", &blob, "json", "'[1]'", "data", json!([1])),
        (
            Engine::MySql,
            "char(36) CHARSET latin1",
            &text,
            "text CHARSET latin1",
            "'[\"é\"]'",
            "data",
            json!(["é"]),
        ),
        (Engine::MySql, "char(36)", &text, "text", "'no'", "data_base64", json!("bm8=")),
        (Engine::MySql, "char(36)", &text, "blob", "x'00ff'", "data_base64", bytes.clone()),
        (Engine::Sqlite, "blob", &blob, "blob", "x'00ff'", "data_base64", bytes),
        (Engine::Sqlite, "text", &text, "", "'[1]'", "data", json!([1])),
        (Engine::Sqlite, "text", &text, "text", "'no'", "data_base64", json!("bm8=")),
    ];
    for (engine, id_type, id, payload_type, payload, field, expected) in cases {
        let columns = format!("id {id_type}, aggregateId bigint, payload {payload_type}");
        let event = both_ways(engine, &columns, &format!("{id}, 42, {payload}")).await;
        assert_eq!(event[field], expected, "{engine:?} {columns}");
        assert_eq!([&event["id"], &event["key"], &event["type"]], [UUID, "42", "event"]);
    }
}

#[tokio::test]
async fn times_and_headers_are_kept_and_a_null_fails_no_writer() {
    for engine in DATABASES {
        let time = if engine == Engine::MySql { "datetime" } else { "timestamp" };
        let columns = format!(
            "id int, event_id text, aggregate_id text, payload text, created_at {time}, headers text"
        );
        let row = r#"7, NULL, NULL, '1', '2024-02-29 12:00:01', '{"tenant": "acme"}'"#;
        let event = both_ways(engine, &columns, row).await;
        assert!(event["time"].as_str().unwrap().starts_with("2024-02-29T12:00:01"), "{event}");
        assert_eq!([&event["id"], &event["key"], &event["headers"]["tenant"]], ["7", "7", "acme"]);
    }
}

#[tokio::test]
async fn a_table_that_does_not_fit_is_refused_by_its_column_and_nothing_changes() {
    for engine in DATABASES {
        let database = Database::migrated(engine).await;
        assert!(adopt(&database, "textbook").fails().await.contains("no table named"));
        database
            .sql("CREATE TABLE @outbox_old (id int, aggregate_id text, body text, sent bool)")
            .await;
        assert!(adopt(&database, "textbook").fails().await.contains("no column payload"));
        let named = |column| {
            adopt(&database, "textbook").args(["--column", "payload=body", "--column", column])
        };
        assert!(named("event_type=kind").fails().await.contains("no column \"kind\""));
        assert!(named("colour=body").fails().await.contains("\"colour\" is not a role"));
        if engine != Engine::Sqlite {
            assert!(named("published_at=sent").fails().await.contains("column \"sent\""));
        }
        database
            .sql(&format!("INSERT INTO @outbox_old VALUES (1, '{}', '1', NULL)", "é".repeat(256)))
            .await;
        assert!(named("headers=").fails().await.contains("column \"aggregate_id\""));
        database.sql("UPDATE @outbox_old SET id = NULL, aggregate_id = 'a'").await;
        assert!(named("headers=").fails().await.contains("column \"id\""));
        assert!(pending(&database).await.is_empty());
        database.sql("UPDATE @outbox_old SET id = 1").await;
        named("headers=").succeeds().await;
        assert_eq!(pending(&database).await, ["1"]);
    }
}

#[tokio::test]
async fn rows_with_a_placeholder_for_their_time_of_publishing_are_not_taken_for_sent() {
    for engine in DATABASES {
        let database = textbook(engine).await;
        database.sql(&insert("textbook", [(1, 0), (1, 1)])).await;
        let set_first =
            |time: &str| format!("UPDATE @outbox_old SET published_at = {time} WHERE id = 1");
        let usual = ["'0001-01-01 00:00:00'", "'1970-01-01 00:00:00'", "'9999-12-31 00:00:00'"];
        let own = pick(&database, vec!["'-infinity'", "'infinity'"], vec![], vec!["0", "''"]);
        for placeholder in usual.into_iter().chain(own) {
            database.sql(&set_first(placeholder)).await;
            let refusal = adopt(&database, "textbook").fails().await;
            assert!(
                refusal.contains("placeholder in \"published_at\""),
                "{placeholder}: {refusal}"
            );
        }
        assert!(pending(&database).await.is_empty());

        let real = "'2024-05-01 12:00:00'";
        database.sql(&set_first(pick(&database, real, real, "1714564800"))).await;
        adopt(&database, "textbook").succeeds().await;
        assert_eq!(pending(&database).await, ["1-1"]);
    }
}

#[tokio::test]
async fn a_published_at_that_cannot_be_null_is_refused_even_while_no_row_is_unsent() {
    for engine in DATABASES {
        let id = serial(engine);
        let columns =
            format!("id {id}, aggregate_id text, payload text, published_at timestamp NOT NULL");
        let database = with_table(engine, &columns).await;
        let refusal = adopt(&database, "textbook").fails().await;
        assert!(refusal.contains("is NOT NULL") && refusal.contains("skip"), "{refusal}");
        adopt(&database, "textbook").args(["--existing", "skip"]).succeeds().await;
        adopt(&database, "textbook").succeeds().await;
    }
}

#[tokio::test]
async fn a_mysql_timestamp_is_a_placeholder_only_if_it_is_zero() {
    let database = textbook(Engine::MySql).await;
    database.sql("ALTER TABLE @outbox_old MODIFY published_at timestamp NULL").await;
    database.sql(&insert("textbook", [(1, 0), (1, 1)])).await;
    database.sql("UPDATE IGNORE @outbox_old SET published_at = 0 WHERE id = 1").await;
    assert!(adopt(&database, "textbook").fails().await.contains("placeholder"));

    database.sql("UPDATE @outbox_old SET published_at = now() WHERE id = 1").await;
    adopt(&database, "textbook").succeeds().await;
    assert_eq!(pending(&database).await, ["1-1"]);
}

#[tokio::test]
async fn a_table_with_placeholder_times_is_bridged_if_its_rows_are_left_to_the_old_relay() {
    for engine in DATABASES {
        let database = textbook(engine).await;
        database.sql(&insert("textbook", [(1, 0)])).await;
        database.sql("UPDATE @outbox_old SET published_at = '1970-01-01 00:00:00'").await;
        adopt(&database, "textbook").args(["--existing", "skip"]).succeeds().await;
        adopt(&database, "textbook").succeeds().await;
        database.sql(&insert("textbook", [(1, 1)])).await;
        assert_eq!(pending(&database).await, ["1-1"]);
    }
}

#[tokio::test]
async fn an_outbox_is_bridged_neither_to_itself_nor_from_a_table_that_feeds_another() {
    for engine in DATABASES {
        let database = textbook(engine).await;
        let (this, other) =
            (format!("{}.outbox", database.schema), format!("{}.other", database.schema));
        let itself = database.command(&["adopt", "--from", "textbook", "--old-table", &this]);
        assert!(itself.fails().await.contains("--table"));
        adopt(&database, "textbook").succeeds().await;
        let again = adopt(&database, "textbook").args(["--table", &other]);
        assert!(again.fails().await.contains("another outbox"));
    }
}

#[tokio::test]
async fn rows_with_no_order_column_are_copied_as_written_or_refused_but_never_shuffled() {
    for engine in DATABASES {
        let database = debezium(engine).await;
        // By id, 1-10 would come first.
        for version in [9, 10] {
            database.sql(&insert("debezium", [(1, version)])).await;
        }
        if pick(&database, false, true, false) {
            assert!(adopt(&database, "debezium").fails().await.contains("--existing skip"));
            assert!(pending(&database).await.is_empty());
            adopt(&database, "debezium").args(["--existing", "guess-order"]).succeeds().await;
            assert_eq!(pending(&database).await.len(), 2);
        } else {
            adopt(&database, "debezium").succeeds().await;
            assert_eq!(pending(&database).await, ["1-9", "1-10"]);
        }
    }
}

#[tokio::test]
async fn skipped_rows_stay_with_the_old_relay_even_after_a_second_run() {
    for engine in DATABASES {
        let database = textbook(engine).await;
        database.sql(&insert("textbook", [(1, 0)])).await;
        adopt(&database, "textbook").args(["--existing", "skip"]).succeeds().await;
        adopt(&database, "textbook").succeeds().await;
        database.sql(&insert("textbook", [(1, 1)])).await;
        assert_eq!(pending(&database).await, ["1-1"]);
        let left =
            database.sql("SELECT event_id FROM @outbox_old WHERE published_at IS NULL").await;
        assert_eq!(Vec::from_iter(left.iter().filter_map(|row| row.text(0))), ["1-0"]);
    }
}
