mod lost_transaction;
mod session;

use outbox_sql::driver::Row;
use outbox_store_sqlx::{Error, Event, Message};
use outbox_testkit::conformance::store::StoreFixture;

use crate::fixture::{Database, MINUTE, Writer, on, with_transaction};

/// Runs a statement of the caller's own in its transaction. `@outbox` is as for [`Database::sql`].
async fn execute(db: &Database, writer: &mut Writer, sql: &str) -> sqlx::Result<()> {
    let separator = if matches!(writer, Writer::Sqlite(_)) { '_' } else { '.' };
    let sql = sql.replace("@outbox", &format!("{}{separator}outbox", db.schema));
    let sql = sqlx::raw_sql(sqlx::AssertSqlSafe(sql));
    with_transaction!(writer, tx => sql.execute(&mut **tx).await.map(drop))
}

#[derive(serde::Serialize)]
struct OrderPaid {
    order_id: i64,
}

impl Event for OrderPaid {
    const TYPE: &str = "order.paid";
    const AGGREGATE: &str = "order";
    const SCHEMA_VERSION: Option<i32> = Some(2);

    fn aggregate_id(&self) -> String {
        self.order_id.to_string()
    }
}

on!(postgres, pgbouncer, mysql, sqlite: a_typed_event_is_stored_as_json_under_the_id_returned);
async fn a_typed_event_is_stored_as_json_under_the_id_returned(db: &Database) {
    let (outbox, mut writer) = (db.outbox.clone(), db.writer().await);
    // A web framework's handlers must be `Send`, as a spawned task must.
    let handler = tokio::spawn(async move {
        let id = with_transaction!(&mut writer, tx => outbox.enqueue(tx, &OrderPaid { order_id: 42 }).await);
        (id.unwrap(), writer)
    });
    let (id, writer) = handler.await.unwrap();
    db.commit(writer).await;
    let event = db.pending().await.remove(0).envelope;
    assert_eq!(event.id, id);
    assert_eq!(
        [event.aggregate_type, event.aggregate_id, event.event_type],
        ["order", "42", "order.paid"]
    );
    assert_eq!(
        (event.payload.as_bytes(), event.schema_version),
        (&br#"{"order_id":42}"#[..], Some(2))
    );
}

on!(postgres, mysql, sqlite: one_invalid_event_keeps_a_whole_batch_out_and_spares_the_transaction);
async fn one_invalid_event_keeps_a_whole_batch_out_and_spares_the_transaction(db: &Database) {
    let event = |aggregate: &str| Message::bytes("order", aggregate, "paid", []);
    let mut writer = db.writer().await;
    let batch = std::iter::repeat_n(event("1"), 1000).chain([event("")]);
    let refused = with_transaction!(&mut writer, tx => db.outbox.enqueue_all(tx, batch).await);
    assert!(matches!(refused, Err(Error::InvalidEvent(_))), "{refused:?}");
    with_transaction!(&mut writer, tx => db.outbox.enqueue(tx, event("2")).await).unwrap();
    db.commit(writer).await;
    assert_eq!(db.pending().await.len(), 1);
}

on!(postgres, mysql, sqlite: a_batch_larger_than_any_packet_is_written_in_order);
async fn a_batch_larger_than_any_packet_is_written_in_order(db: &Database) {
    let batch = (0..20u8).map(|n| Message::bytes("file", "1", "part", vec![n; 1 << 20]));
    db.enqueue(batch.collect()).await;
    let firsts: Vec<u8> =
        db.pending().await.iter().map(|row| row.envelope.payload.as_bytes()[0]).collect();
    assert_eq!(firsts, Vec::from_iter(0..20));
}

on!(pgbouncer: many_writers_share_a_few_pooled_connections);
async fn many_writers_share_a_few_pooled_connections(db: &Database) {
    let writer = async |aggregate: usize| {
        for version in 0..20 {
            let event = Message::bytes("order", aggregate.to_string(), "paid", []);
            // Differing statements would show if one client ran another's.
            let event = if aggregate.is_multiple_of(2) { event.key("k") } else { event };
            db.enqueue(vec![event.aggregate_version(version)]).await;
        }
    };
    futures_util::future::join_all((0..12).map(writer)).await;
    assert_eq!(db.pending().await.len(), 240);
}

on!(postgres, mysql, sqlite: each_event_of_a_mixed_batch_keeps_its_own_options);
async fn each_event_of_a_mixed_batch_keeps_its_own_options(db: &Database) {
    let event = |id: &str| Message::bytes("order", id, "paid", [1]).id(id);
    db.enqueue(vec![
        event("plain"),
        event("later").deliver_after(60 * MINUTE),
        Message::json(&OrderPaid { order_id: 1 }).unwrap().id("json").header("tenant", "a?"),
        event("past").deliver_at(std::time::SystemTime::now() - 60 * MINUTE).key("k"),
    ])
    .await;
    let stored = "SELECT event_id, payload, headers, message_key, CASE WHEN deliver_at IS NULL \
        THEN 'now' WHEN deliver_at > created_at THEN 'ahead' ELSE 'due' END FROM @outbox ORDER BY id";
    let rows = db.sql(stored).await;
    let line = |row: &Row| Vec::from_iter((0..5).filter_map(|column| row.text(column))).join(" ");
    assert_eq!(
        Vec::from_iter(rows.iter().map(line)),
        ["plain now", "later ahead", r#"json {"order_id":1} {"tenant":"a?"} now"#, "past k due"]
    );
}
