//! Tables that are rewritten or locked under a relay.

use std::time::Duration;

use outbox_core::store::Fetched;
use outbox_sql::Lease;
use outbox_store_sqlx::Dialect;
use outbox_testkit::conformance::store::StoreFixture;

use super::{events, hold_behind_dead, holding, ids, lease, waiting_sessions};
use crate::fixture::{Database, on};

/// A fetch that begins while `table` is locked, and goes on once it has been rewritten.
async fn fetch_across_a_rewrite(db: &Database, lease: &Lease, table: &str) -> Vec<Fetched> {
    let table = format!("{}.{table}", db.schema);
    let (lock, rewrite) = match db.store.dialect() {
        Dialect::Postgres => (
            format!("BEGIN; ALTER TABLE {table} ADD COLUMN x uuid DEFAULT gen_random_uuid()"),
            "COMMIT".to_owned(),
        ),
        _ => (
            format!("LOCK TABLES {table} WRITE"),
            format!("ALTER TABLE {table} FORCE, ALGORITHM = COPY; UNLOCK TABLES"),
        ),
    };
    let mut administrator = holding(db, &lock).await;
    let rewriting = async {
        while waiting_sessions(db).await == 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        administrator.script(&rewrite).await.unwrap();
    };
    tokio::join!(db.step(lease, &[]), rewriting).0.unwrap()
}

on!(postgres, mysql: a_rewritten_outbox_is_not_taken_for_empty);
async fn a_rewritten_outbox_is_not_taken_for_empty(db: &Database) {
    db.enqueue(events("a1 a2")).await;
    let lease = lease(&db.store).await;
    assert_eq!(ids(&fetch_across_a_rewrite(db, &lease, "outbox").await), "a1 a2");
}

on!(postgres, mysql: no_event_passes_its_dead_head_while_the_held_table_is_rewritten);
async fn no_event_passes_its_dead_head_while_the_held_table_is_rewritten(db: &Database) {
    let lease = hold_behind_dead(db, events("a1")).await;
    db.enqueue(events("a2 b1")).await;
    assert_eq!(ids(&fetch_across_a_rewrite(db, &lease, "outbox_held").await), "b1");
}

on!(postgres, mysql: a_step_that_meets_a_locked_history_leaves_no_session_waiting);
async fn a_step_that_meets_a_locked_history_leaves_no_session_waiting(db: &Database) {
    db.enqueue(events("a1")).await;
    let lease = lease(&db.store).await;
    let rows = db.step(&lease, &[]).await.unwrap();
    let lock = match db.store.dialect() {
        Dialect::Postgres => "BEGIN; LOCK TABLE @outbox_history",
        _ => "LOCK TABLES @outbox_history WRITE",
    };
    let _administrator = holding(db, lock).await;
    // A relay abandons a step after this long, and the server must have given up before.
    let step = tokio::time::timeout(Duration::from_secs(15), db.step(&lease, &rows)).await;
    assert_eq!(waiting_sessions(db).await, 0);
    assert!(step.unwrap().is_err());
}
