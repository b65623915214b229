//! Rows written by hand, as services in other languages write them.

use std::time::SystemTime;

use outbox_core::{Payload, Timestamp};
use outbox_store_sqlx::Dialect;

use crate::fixture::{Database, on};

on!(postgres, mysql, sqlite: two_columns_are_enough);
async fn two_columns_are_enough(db: &Database) {
    db.sql("INSERT INTO @outbox (aggregate_id, event_type) VALUES ('1', 'a'), ('1', 'b')").await;
    let rows = db.pending().await;
    assert_eq!(rows.iter().map(|row| row.defect.clone()).collect::<Vec<_>>(), [None, None]);
    let event = &rows[0].envelope;
    assert_eq!((event.aggregate_type.as_str(), &event.payload), ("event", &Payload::None));
    assert!(uuid::Uuid::parse_str(&event.id).is_ok(), "{}", event.id);
    assert_ne!(event.id, rows[1].envelope.id);
}

on!(postgres, mysql, sqlite: a_writers_time_zone_does_not_shift_its_times);
async fn a_writers_time_zone_does_not_shift_its_times(db: &Database) {
    let insert = "INSERT INTO @outbox (event_id, event_type, aggregate_id, payload, created_at, deliver_at) \
        VALUES ('evt_7f2c', 'order.confirmed', '481', '{\"order_id\":481}', CURRENT_TIMESTAMP, CURRENT_TIMESTAMP)";
    db.sql(&match db.store.dialect() {
        Dialect::Postgres => format!("SET LOCAL timezone = 'Asia/Tokyo'; {insert}"),
        Dialect::MySql => format!("SET time_zone = '+09:00'; {insert}; SET time_zone = '+00:00'"),
        Dialect::Sqlite => insert.into(),
    })
    .await;
    let event = db.pending().await.remove(0).envelope;
    assert_eq!(event.payload.as_bytes(), br#"{"order_id":481}"#);
    let skew = Timestamp::from(SystemTime::now()).as_micros() - event.created_at.as_micros();
    assert!(skew.abs() < 600_000_000, "{}", event.created_at);
}

on!(postgres, mysql, sqlite: a_row_that_cannot_be_sent_is_defective_alone);
async fn a_row_that_cannot_be_sent_is_defective_alone(db: &Database) {
    let mut cases = vec![
        ("headers", "'[1]'", "headers is not a JSON object of strings"),
        ("headers", r#"'{"n": 1}'"#, "headers is not a JSON object of strings"),
        ("headers", r#"'{"ce-id": "x"}'"#, "would override the envelope"),
        ("event_id", "''", "event_id is empty"),
        ("payload, payload_bytes", "'{}', 'x'", "both set"),
    ];
    cases.extend(match db.store.dialect() {
        Dialect::Postgres => {
            let many = "(SELECT json_object_agg(n, '') FROM generate_series(1, 200000) n)";
            vec![
                ("payload_bytes", "repeat('x', 40000000)::bytea", "the limit is 33554432"),
                ("headers", many, "far over the limit"),
            ]
        }
        Dialect::MySql => vec![("headers", "'{'", "headers is not a JSON object")],
        Dialect::Sqlite => vec![
            ("payload_bytes", "zeroblob(40000000)", "the limit is 33554432"),
            ("correlation_id", "CAST(x'ff' AS TEXT)", "correlation_id is not UTF-8"),
            ("schema_version", "'two'", "schema_version is not an integer"),
            ("aggregate_version", "1.5", "aggregate_version is not an integer"),
            ("deliver_at", "'tomorrow'", "is not a time"),
        ],
    });
    for (columns, values, _) in &cases {
        db.sql(&format!("INSERT INTO @outbox (aggregate_id, event_type, {columns}) VALUES ('1', 'bad', {values})")).await;
    }
    db.sql(r#"INSERT INTO @outbox (aggregate_id, event_type, headers) VALUES ('2', 'good', '{"a": "b", "c": null}')"#).await;

    let mut rows = db.pending().await;
    let good = rows.pop().unwrap();
    assert_eq!((good.defect, good.envelope.headers), (None, vec![("a".into(), "b".into())]));
    assert_eq!(rows.len(), cases.len());
    for (row, (_, values, cause)) in rows.iter().zip(cases) {
        let defect = row.defect.as_ref().map(ToString::to_string).unwrap_or_default();
        assert!(defect.contains(cause), "{values}: {defect}");
    }
}

on!(sqlite: an_event_too_large_even_to_set_aside_is_refused);
async fn an_event_too_large_even_to_set_aside_is_refused(db: &Database) {
    let insert = "INSERT INTO @outbox (aggregate_id, event_type, payload_bytes) \
                  VALUES ('1', 'small', x''), ('2', 'large', zeroblob(67108865))";
    let refusal = db.try_sql(insert).await.err().unwrap().to_string();
    assert!(refusal.contains("over 64 MiB"), "{refusal}");
    assert_eq!(db.pending().await, []);
}

on!(postgres: an_infinite_time_fails_no_fetch);
async fn an_infinite_time_fails_no_fetch(db: &Database) {
    db.sql(
        "INSERT INTO @outbox (aggregate_id, event_type, created_at, deliver_at) \
         VALUES ('1', 'now', 'infinity', '-infinity'), ('2', 'never', now(), 'infinity')",
    )
    .await;
    let times: Vec<_> =
        db.pending().await.iter().map(|row| row.envelope.created_at.to_string()).collect();
    assert_eq!(times, ["9999-12-31T23:59:59.999999Z"]);
}

on!(postgres, mysql, sqlite: an_overlong_id_is_refused_at_insert);
async fn an_overlong_id_is_refused_at_insert(db: &Database) {
    let insert =
        |id: String| format!("INSERT INTO @outbox (aggregate_id, event_type) VALUES ('{id}', 'a')");
    assert!(db.try_sql(&insert("é".repeat(256))).await.is_err());
    db.sql(&insert("é".repeat(255))).await;
    assert_eq!(db.pending().await[0].envelope.aggregate_id, "é".repeat(255));
}
