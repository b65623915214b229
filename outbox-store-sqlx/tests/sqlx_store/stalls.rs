//! Cases in which the same call could fail, or stay unfinished, every time it was tried.

use outbox_core::Store;
use outbox_core::store::{Failures, Hold, LeaseRequest, RowKey, Setback, Until, Write};
use outbox_sql::DrainState;
use outbox_testkit::conformance::store::StoreFixture;
use sqlx::MySqlPool;

use crate::fixture::{Database, MINUTE, on};

/// Lets a fetch move the pending events to the scheduled table, and then makes them due.
async fn schedule_and_fetch(db: &Database) -> usize {
    let lease = db.lease("relay", MINUTE).await.unwrap();
    for _ in 0..3 {
        assert_eq!(db.step(&lease, &[]).await.unwrap(), []);
    }
    db.sql("UPDATE @outbox_scheduled SET due_at = 0, deliver_at = NULL").await;
    db.step(&lease, &[]).await.unwrap();
    db.step(&lease, &[]).await.unwrap().len()
}

on!(mysql: a_scheduled_event_with_a_zero_date_comes_due);
async fn a_scheduled_event_with_a_zero_date_comes_due(db: &Database) {
    db.sql(
        "INSERT IGNORE INTO @outbox (aggregate_id, event_type, created_at, deliver_at) \
         VALUES ('1', 'a', '0000-00-00', now() + interval 1 day)",
    )
    .await;
    assert_eq!(schedule_and_fetch(db).await, 1);
}

on!(mysql: a_zero_date_is_settled_where_the_server_forbids_them);
async fn a_zero_date_is_settled_where_the_server_forbids_them(db: &Database) {
    db.sql(
        "INSERT IGNORE INTO @outbox (aggregate_id, event_type, created_at, deliver_at) \
         VALUES ('1', 'a', '0000-00-00', '0000-00-00')",
    )
    .await;
    let pool: MySqlPool = db.one_session().await;
    // MySQL's default, though not MariaDB's.
    sqlx::raw_sql("SET sql_mode = 'STRICT_TRANS_TABLES,NO_ZERO_DATE,NO_ZERO_IN_DATE'")
        .execute(&pool)
        .await
        .unwrap();
    let lease = db.lease("relay", MINUTE).await.unwrap();
    let row = db.step(&lease, &[]).await.unwrap().remove(0);
    let settle = vec![RowKey { row: row.row, event: row.envelope.id }];
    db.outbox.store(pool).write(&lease, &Write { settle, ..Write::default() }).await.unwrap();
    assert_eq!(db.sql("SELECT 1 FROM @outbox_history").await.len(), 1);
}

on!(mysql: a_deliver_at_that_a_lenient_writer_turned_into_zero_is_not_taken_for_now);
async fn a_deliver_at_that_a_lenient_writer_turned_into_zero_is_not_taken_for_now(db: &Database) {
    db.sql(
        "INSERT IGNORE INTO @outbox (aggregate_id, event_type, deliver_at) \
         VALUES ('1', 'a', '2200-01-01')",
    )
    .await;
    let defect = db.pending().await.remove(0).defect.unwrap().to_string();
    assert!(defect.contains("deliver_at is not a time"), "{defect}");
}

on!(mysql: scheduled_events_that_together_exceed_a_packet_come_due);
async fn scheduled_events_that_together_exceed_a_packet_come_due(db: &Database) {
    for _ in 0..2 {
        db.sql(
            "INSERT INTO @outbox (aggregate_id, event_type, payload_bytes, deliver_at) \
             VALUES ('1', 'a', repeat('x', 9000000), now() + interval 1 day)",
        )
        .await;
    }
    assert_eq!(schedule_and_fetch(db).await, 2);
}

on!(mysql: a_claim_takes_no_round_trip_for_each_lane);
async fn a_claim_takes_no_round_trip_for_each_lane(db: &Database) {
    db.set_lanes(256).await;
    let pool: MySqlPool = db.one_session().await;
    let request = LeaseRequest { relay: "relay".into(), ttl: MINUTE, working: Vec::new() };
    let grant = db.outbox.store(pool.clone()).lease_lanes(&request).await.unwrap();
    assert_eq!(grant.acquired.unwrap().lanes.len(), 256);
    let asked = sqlx::query_as("SHOW SESSION STATUS LIKE 'Questions'").fetch_one(&pool).await;
    let (_, statements): (String, String) = asked.unwrap();
    assert!(statements.parse::<u32>().unwrap() < 50, "{statements}");
}

on!(postgres, mysql, sqlite: a_drain_ends_with_more_unusable_destinations_than_a_lane_tracks);
async fn a_drain_ends_with_more_unusable_destinations_than_a_lane_tracks(db: &Database) {
    let rows: Vec<_> = (0..1030).map(|n| format!("('{n}', 'a')")).collect();
    db.sql(&format!("INSERT INTO @outbox (aggregate_id, event_type) VALUES {}", rows.join(",")))
        .await;
    let lease = db.lease("relay", MINUTE).await.unwrap();
    let rows = db.step(&lease, &[]).await.unwrap();
    let hold = rows.iter().enumerate().map(|(n, row)| {
        let until =
            if n < 1024 { Until::DestinationOpens(n.to_string()) } else { Until::After(MINUTE) };
        let failures = Failures { attempts: 1, rejections: 0 };
        Hold { rows: vec![row.row], setback: Some(Setback { until, failures, error: "no".into() }) }
    });
    db.store.write(&lease, &Write { hold: hold.collect(), ..Write::default() }).await.unwrap();

    let mut watch = db.store.watch_drain();
    for failing_again in ["awaits", "due_at"] {
        assert_eq!(watch.look().await.unwrap(), DrainState::Working);
        let later = "UPDATE @outbox_held SET changed_at = changed_at + 3600000000";
        db.sql(&format!("{later} WHERE {failing_again} IS NOT NULL")).await;
    }
    let state = watch.look().await.unwrap();
    assert!(matches!(state, DrainState::Stuck { events: 1030, .. }), "{state:?}");
}
