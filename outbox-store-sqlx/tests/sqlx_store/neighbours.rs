//! The relay beside writers, frozen relays and administrators.

use std::time::Duration;

use outbox_core::store::{Fetched, Hold, StepError, Write};
use outbox_core::{Message, Store};
use outbox_store_sqlx::SqlxPool;
use outbox_testkit::conformance::store::StoreFixture;
use tokio::time::sleep;

use crate::fixture::{Database, MINUTE, on, with_transaction};

fn events(name: &str, count: usize) -> Vec<Message> {
    (0..count).map(|n| Message::bytes("order", n.to_string(), name, [])).collect()
}

fn types(rows: &[Fetched]) -> Vec<&str> {
    rows.iter().map(|row| row.envelope.event_type.as_str()).collect()
}

on!(postgres, mysql: the_relay_waits_on_no_open_writer);
async fn the_relay_waits_on_no_open_writer(db: &Database) {
    let lease = db.lease("relay", MINUTE).await.unwrap();
    let mut open = Vec::new();
    for _ in 0..3 {
        db.enqueue(events("committed", 200)).await;
        open.push(db.begin(events("open", 1)).await);
    }
    db.enqueue(vec![events("later", 1).remove(0).deliver_after(Duration::from_secs(2))]).await;
    assert_eq!(db.store.check().await, Ok(()));
    // Each of these would wait until the lock timeout, and then fail.
    let rows = db.step(&lease, &[]).await.unwrap();
    let hold = rows[..100].iter().map(|row| Hold { rows: vec![row.row], setback: None }).collect();
    db.store.write(&lease, &Write { hold, ..Write::default() }).await.unwrap();
    let mut rest = db.step(&lease, &rows[..600]).await.unwrap();
    while rest.is_empty() {
        sleep(Duration::from_millis(50)).await;
        rest = db.step(&lease, &[]).await.unwrap();
    }
    assert_eq!(types(&rest), ["later"]);
    for writer in open {
        db.commit(writer).await;
    }
}

on!(postgres, mysql: no_writer_waits_on_a_step_that_is_stuck_halfway);
async fn no_writer_waits_on_a_step_that_is_stuck_halfway(db: &Database) {
    db.enqueue(events("first", 300)).await;
    let lease = db.lease("relay", MINUTE).await.unwrap();
    let rows = db.step(&lease, &[]).await.unwrap();
    // The step deletes the rows before this one, and then waits with all its locks.
    let mut blocker = db.writer().await;
    let lock =
        format!("SELECT id FROM {}.outbox WHERE id = {} FOR UPDATE", db.schema, rows[299].row);
    with_transaction!(&mut blocker, tx => sqlx::raw_sql(sqlx::AssertSqlSafe(lock)).execute(&mut **tx).await.map(drop)).unwrap();
    let writing = async {
        sleep(Duration::from_secs(1)).await;
        db.enqueue(events("second", 2)).await;
        db.commit(blocker).await;
    };
    tokio::join!(db.step(&lease, &rows), writing).0.unwrap();
    assert_eq!(types(&db.step(&lease, &[]).await.unwrap()), ["second", "second"]);
}

on!(postgres, mysql: a_relay_frozen_inside_its_transaction_does_not_block_a_takeover);
async fn a_relay_frozen_inside_its_transaction_does_not_block_a_takeover(db: &Database) {
    db.enqueue(events("first", 1)).await;
    let lease = db.lease("frozen", Duration::from_millis(200)).await.unwrap();
    let rows = db.step(&lease, &[]).await.unwrap();
    let mut blocker = db.writer().await;
    let lock = format!("SELECT id FROM {}.outbox FOR UPDATE", db.schema);
    with_transaction!(&mut blocker, tx => sqlx::raw_sql(sqlx::AssertSqlSafe(lock)).execute(&mut **tx).await.map(drop)).unwrap();
    // A future that is not polled is a frozen relay: its connection stays open, and says nothing.
    let mut frozen = std::pin::pin!(db.step(&lease, &rows));
    assert!(tokio::time::timeout(Duration::from_secs(2), &mut frozen).await.is_err());
    db.commit(blocker).await;
    assert!(
        db.lease("successor", MINUTE).await.is_none(),
        "the frozen step holds the lease's lock"
    );

    let mut successor = None;
    while successor.is_none() {
        sleep(Duration::from_millis(200)).await;
        successor = db.lease("successor", MINUTE).await;
    }
    assert_eq!(types(&db.step(&successor.unwrap(), &[]).await.unwrap()), ["first"]);
    assert!(frozen.await.is_err());
}

on!(postgres: a_sequence_set_back_strands_nothing_below_the_floor);
async fn a_sequence_set_back_strands_nothing_below_the_floor(db: &Database) {
    let lease = db.lease("relay", MINUTE).await.unwrap();
    db.enqueue(events("before", 50)).await;
    let mut rows = Vec::new();
    for _ in 0..3 {
        rows = db.step(&lease, &rows).await.unwrap();
        sleep(Duration::from_millis(600)).await;
    }
    db.sql("SELECT setval('@outbox_id_seq', 1)").await;
    db.enqueue(events("after", 1)).await;
    assert_eq!(db.step(&lease, &[]).await, Err(StepError::Fenced));
    let lease = db.lease("relay", MINUTE).await.unwrap();
    assert_eq!(types(&db.step(&lease, &[]).await.unwrap()), ["after"]);
}

on!(postgres: writers_that_straddle_the_floor_in_odd_ways_are_not_missed);
async fn writers_that_straddle_the_floor_in_odd_ways_are_not_missed(db: &Database) {
    let insert = |name: &str| {
        format!(
            "INSERT INTO {}.outbox (aggregate_id, event_type) VALUES ('1', '{name}')",
            db.schema
        )
    };
    let SqlxPool::Postgres(pool) = db.pool.sqlx() else { unreachable!() };
    let mut nested = pool.begin().await.unwrap();
    let savepoints = format!(
        "SAVEPOINT a; {}; ROLLBACK TO a; SAVEPOINT b; {}; RELEASE b",
        insert("undone"),
        insert("nested")
    );
    sqlx::raw_sql(sqlx::AssertSqlSafe(savepoints)).execute(&mut *nested).await.unwrap();
    db.sql(&format!("BEGIN; {}; PREPARE TRANSACTION '{}'", insert("prepared"), db.schema)).await;

    let (lease, mut rows) = (db.lease("relay", MINUTE).await.unwrap(), Vec::new());
    for _ in 0..8 {
        db.enqueue(events("other", 1)).await;
        rows = db.step(&lease, &rows).await.unwrap();
        sleep(Duration::from_millis(300)).await;
    }
    db.sql(&format!("COMMIT PREPARED '{}'", db.schema)).await;
    rows = db.step(&lease, &rows).await.unwrap();
    assert_eq!(types(&rows), ["prepared"]);
    db.step(&lease, &rows).await.unwrap();
    nested.commit().await.unwrap();
    assert_eq!(types(&db.step(&lease, &[]).await.unwrap()), ["nested"]);
}

on!(mysql: a_borrowed_connection_goes_back_as_it_came);
async fn a_borrowed_connection_goes_back_as_it_came(db: &Database) {
    let pool: sqlx::MySqlPool = db.one_session().await;
    let timeout = async || -> i64 {
        sqlx::query_scalar("SELECT CAST(@@wait_timeout AS SIGNED)").fetch_one(&pool).await.unwrap()
    };
    let before = timeout().await;
    db.outbox.store(pool.clone()).check().await.unwrap();
    assert_eq!(timeout().await, before);
}
