//! What schema version 1 held is whole after the migration, and is delivered.

use outbox_core::Store;
use outbox_core::store::{Fetched, LeaseRequest};
use outbox_sql::Migrated;
use outbox_sql::driver::Row;
use outbox_store_sqlx::Dialect;
use outbox_testkit::conformance::store::run;

use super::{DIALECTS, create_version_1, eventually};
use crate::fixture::{Database, MINUTE};

const COLUMNS: &str = "size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, \
    payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, \
    headers, destination, message_key, deliver_at, created_at";
const ODD_JSON: &str = r#"{ "b": 1.0,  "a": "é😀", "b": 1e400 }"#;
const ODD_BYTES: &[u8] = &[0, 0xff, 0x5c, 0x27];

/// Writes each event to the pending table, and moves it on as a relay of version 1 did.
async fn load(db: &Database) {
    let dialect = db.store.dialect();
    let bytes = if dialect == Dialect::Postgres { r"'\x00ff5c27'" } else { "X'00ff5c27'" };
    let (past, future) = ("'2020-01-01 00:00:00'", "'2037-01-01 00:00:00'");
    let held = |state: &str, due_at: &str, awaits: &str| {
        let columns = "state, due_at, awaits, changed_at, attempts, rejections, last_error";
        Some(("held", columns, format!("'{state}', {due_at}, {awaits}, 5, 3, 2, 'said no'")))
    };
    let scheduled = |due_at: &str| Some(("scheduled", "due_at", due_at.to_owned()));
    let settled = |state: &str| {
        Some(("history", "state, attempts, reason", format!("'{state}', 1, 'a reason'")))
    };
    for (id, deliver_at, target) in [
        ("published-1", "NULL", settled("published")),
        ("discarded-1", "NULL", settled("discarded")),
        ("ready-1", "NULL", held("ready", "1", "NULL")),
        ("ready-2", "NULL", held("waiting", "NULL", "NULL")),
        ("ready-3", "NULL", None),
        ("retrying-1", "NULL", held("retrying", "1", "NULL")),
        ("awaiting-1", "NULL", held("retrying", "NULL", "'orders'")),
        ("dead-1", "NULL", held("dead", "NULL", "NULL")),
        ("dead-2", "NULL", held("waiting", "NULL", "NULL")),
        ("due-1", past, scheduled("1577836800000000")),
        ("later-1", future, scheduled("2114380800000000")),
        ("later-2", future, None),
        ("pending-1", "NULL", None),
    ] {
        let (aggregate, version) = id.split_once('-').unwrap();
        let body = match version {
            "1" => format!("'{ODD_JSON}', NULL"),
            _ => format!("NULL, {bytes}"),
        };
        db.sql(&format!(
            "INSERT INTO @outbox (event_id, aggregate_id, event_type, payload, payload_bytes, \
             content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, \
             destination, message_key, deliver_at) VALUES ('{id}', '{aggregate}', 'É ', {body}, \
             'a/b', 2, {version}, 'c', 'd', '{{\"h\": \"é\"}}', 'orders', 'k', {deliver_at})"
        ))
        .await;
        if let Some((table, columns, values)) = target {
            db.sql(&format!(
                "INSERT INTO @outbox_{table} (id, {COLUMNS}, {columns}) \
                 SELECT id, {COLUMNS}, {values} FROM @outbox WHERE event_id = '{id}'; \
                 DELETE FROM @outbox WHERE event_id = '{id}'"
            ))
            .await;
        }
    }
    // A reused id: for another event at the same moment, and for the same event at another.
    let again = |event_id: &str, settled_at: &str| {
        format!(
            "INSERT INTO @outbox_history (id, {COLUMNS}, state, attempts, settled_at) \
             SELECT id, {}, state, 1, {settled_at} FROM @outbox_history WHERE event_id = 'published-1'",
            COLUMNS.replace("event_id", event_id)
        )
    };
    db.sql(&again("'published-2'", "settled_at")).await;
    db.sql(&again("event_id", past)).await;
    db.sql(
        "UPDATE @outbox_settings SET source = 'urn:shop', retention_seconds = 99999, paused = 1, archive = 1; \
         DELETE FROM @outbox_lanes; \
         INSERT INTO @outbox_lanes VALUES (0, 2, 41, 'old', 7), (1, 2, 42, NULL, 0); \
         INSERT INTO @outbox_relays VALUES ('old', 7)",
    )
    .await;
}

async fn contents(db: &Database) -> Vec<Vec<Row>> {
    let mut tables = Vec::new();
    for query in [
        "SELECT * FROM @outbox ORDER BY id",
        "SELECT * FROM @outbox_held ORDER BY id",
        "SELECT * FROM @outbox_scheduled ORDER BY id",
        "SELECT * FROM @outbox_history ORDER BY event_id, settled_at",
        "SELECT * FROM @outbox_events ORDER BY event_id, published_at",
        "SELECT * FROM @outbox_settings",
        "SELECT * FROM @outbox_relays",
        "SELECT lane, lane_count, fence, owner, expires_at FROM @outbox_lanes ORDER BY lane",
    ] {
        tables.push(db.sql(query).await);
    }
    tables
}

async fn deliver(db: &Database, count: usize) -> Vec<Fetched> {
    let request = LeaseRequest { relay: "new".into(), ttl: 10 * MINUTE, working: Vec::new() };
    let acquired = db.store.lease_lanes(&request).await.unwrap().acquired.unwrap();
    assert_eq!((&*acquired.source, acquired.lanes.len()), ("urn:shop", 2));
    let mut delivered = Vec::new();
    eventually("all that is due is delivered", async || {
        let mut rows = db.step(&acquired.lease, &[]).await.unwrap();
        while !rows.is_empty() {
            delivered.extend(rows.clone());
            rows = db.step(&acquired.lease, &rows).await.unwrap();
        }
        delivered.len() >= count
    })
    .await;
    delivered
}

#[tokio::test]
async fn version_1_data_in_every_state_is_whole_and_deliverable() {
    for dialect in DIALECTS {
        run(Database::empty(dialect).await, async |db| {
            create_version_1(db).await;
            load(db).await;
            let before = contents(db).await;
            assert_eq!(Vec::from_iter(before.iter().map(Vec::len)), [3, 6, 2, 4, 15, 1, 1, 2]);
            assert_eq!(db.store.migrate().await.unwrap(), Migrated { from: 1, to: 2 });
            assert!(contents(db).await == before, "{dialect}");
            assert_eq!(db.store.check().await, Ok(()));

            db.store.set_paused(false).await.unwrap();
            for head in ["dead-1", "awaiting-1"] {
                assert_eq!(db.store.retry(head).await.unwrap(), 1);
            }
            let mut events = Vec::from_iter(deliver(db, 9).await.into_iter().map(|it| it.envelope));
            // A stable sort keeps each aggregate's order.
            events.sort_by_key(|event| event.aggregate_id.clone());
            assert_eq!(
                Vec::from_iter(events.iter().map(|event| event.id.as_str())).join(" "),
                "awaiting-1 dead-1 dead-2 due-1 pending-1 ready-1 ready-2 ready-3 retrying-1"
            );
            for event in events {
                let body = if event.id.ends_with('1') { ODD_JSON.as_bytes() } else { ODD_BYTES };
                assert_eq!((event.payload.as_bytes(), &*event.event_type), (body, "É "));
                assert_eq!(event.headers, [("h".into(), "é".into())]);
            }
            let left = "SELECT state FROM @outbox_events WHERE aggregate_id = 'later'";
            let left = Vec::from_iter(db.sql(left).await.iter().filter_map(|row| row.text(0)));
            assert_eq!(left, ["scheduled"; 2]);
        })
        .await;
    }
}

#[tokio::test]
async fn history_with_exact_copies_of_a_row_is_explained() {
    run(Database::empty(Dialect::Postgres).await, async |db| {
        create_version_1(db).await;
        load(db).await;
        db.sql("INSERT INTO @outbox_history SELECT * FROM @outbox_history").await;
        let error = db.store.migrate().await.unwrap_err().to_string();
        assert!(error.contains("delete all but one"), "{error}");
    })
    .await;
}
