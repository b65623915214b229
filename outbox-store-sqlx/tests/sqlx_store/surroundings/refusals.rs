//! Constraints and triggers that someone has added to the outbox's tables.

use std::time::Duration;

use outbox_core::store::{StepError, Write};
use outbox_core::{Message, Store, StoreError};
use outbox_store_sqlx::Dialect;
use outbox_testkit::conformance::store::StoreFixture;

use super::{deliver, events, hold_behind_dead, ids, keys, lease, states};
use crate::fixture::{Database, on};

/// Makes `table` refuse the new rows for which `condition` holds.
async fn refuse(db: &Database, table: &str, condition: &str) {
    db.sql(&match db.store.dialect() {
        Dialect::Sqlite => format!(
            "CREATE TRIGGER picky BEFORE INSERT ON {table} WHEN new.{condition} \
             BEGIN SELECT RAISE(ABORT, 'picky'); END"
        ),
        _ => format!("ALTER TABLE {table} ADD CONSTRAINT picky CHECK (NOT ({condition}))"),
    })
    .await;
}

/// Makes `table` pass over each `change` with no error. MySQL cannot.
async fn swallow(db: &Database, change: &str, table: &str) {
    db.sql(&match db.store.dialect() {
        Dialect::Sqlite => format!(
            "CREATE TRIGGER swallow BEFORE {change} ON {table} BEGIN SELECT RAISE(IGNORE); END"
        ),
        _ => format!(
            "CREATE FUNCTION @outbox_swallow() RETURNS trigger LANGUAGE plpgsql \
             AS 'BEGIN RETURN NULL; END'; CREATE TRIGGER swallow BEFORE {change} ON {table} \
             FOR EACH ROW EXECUTE FUNCTION @outbox_swallow()"
        ),
    })
    .await;
}

async fn assert_stops_naming(db: &Database, cause: &str) {
    db.enqueue(events("a1 b1")).await;
    let lease = lease(&db.store).await;
    let rows = db.step(&lease, &[]).await.unwrap();
    match db.step(&lease, &rows).await {
        Err(StepError::Store(StoreError::Misconfigured(why))) => {
            assert!(why.contains(cause), "{why}")
        }
        other => panic!("{other:?}"),
    }
    assert_eq!(states(db).await, "a1:pending b1:pending");
}

fn in_an_hour(ids: &str) -> Vec<Message> {
    events(ids).into_iter().map(|it| it.deliver_after(Duration::from_secs(3600))).collect()
}

on!(postgres, sqlite: a_delete_that_is_swallowed_is_explained_and_not_sent_again);
async fn a_delete_that_is_swallowed_is_explained_and_not_sent_again(db: &Database) {
    swallow(db, "DELETE", "@outbox").await;
    assert_stops_naming(db, "trigger").await;
}

on!(postgres, sqlite: a_history_that_swallows_rows_loses_none);
async fn a_history_that_swallows_rows_loses_none(db: &Database) {
    swallow(db, "INSERT", "@outbox_history").await;
    assert_stops_naming(db, "trigger").await;
}

on!(postgres, sqlite: a_table_of_scheduled_events_that_swallows_rows_loses_none);
async fn a_table_of_scheduled_events_that_swallows_rows_loses_none(db: &Database) {
    swallow(db, "INSERT", "@outbox_scheduled").await;
    db.enqueue(in_an_hour("a1")).await;
    assert!(db.step(&lease(&db.store).await, &[]).await.is_err());
    assert_eq!(states(db).await, "a1:scheduled");
}

on!(postgres, mysql, sqlite: a_history_that_refuses_every_row_kills_none);
async fn a_history_that_refuses_every_row_kills_none(db: &Database) {
    refuse(db, "@outbox_history", "attempts >= 0").await;
    assert_stops_naming(db, "picky").await;
}

on!(postgres, mysql, sqlite: an_event_that_history_refuses_dies_alone);
async fn an_event_that_history_refuses_dies_alone(db: &Database) {
    refuse(db, "@outbox_history", "event_id IN ('c1', 'h2')").await;
    let lease = hold_behind_dead(db, events("h1 h2")).await;
    db.retry("h1").await;
    db.enqueue(events("a1 b1 c1 d1 e1")).await;
    let settle = keys(&db.step(&lease, &[]).await.unwrap());
    let died = db.store.write(&lease, &Write { settle, ..Write::default() }).await.unwrap().died;

    assert_eq!(Vec::from_iter(died.iter().map(|it| it.event.id.as_str())), ["c1", "h2"]);
    assert!(died[0].setback.error.contains("picky"), "{died:?}");
    assert_eq!(
        states(db).await,
        "a1:published b1:published c1:dead d1:published e1:published h1:published h2:dead"
    );
}

on!(postgres, mysql, sqlite: a_history_that_takes_only_some_kinds_of_event_stops_no_other);
async fn a_history_that_takes_only_some_kinds_of_event_stops_no_other(db: &Database) {
    refuse(db, "@outbox_history", "aggregate_id <> 'a'").await;
    db.enqueue(events("a1 b1")).await;
    deliver(&db.store).await.unwrap();
    assert_eq!(states(db).await, "a1:published b1:dead");
}

on!(postgres, mysql, sqlite: an_event_that_cannot_even_be_held_is_named);
async fn an_event_that_cannot_even_be_held_is_named(db: &Database) {
    refuse(db, "@outbox_history", "event_id = 'b1'").await;
    let held = "@outbox_held";
    db.sql(&match db.store.dialect() {
        Dialect::Sqlite => format!(
            "CREATE TRIGGER closed BEFORE INSERT ON {held} BEGIN SELECT RAISE(ABORT, 'no'); END"
        ),
        _ => format!("ALTER TABLE {held} ADD CONSTRAINT closed CHECK (attempts < 0)"),
    })
    .await;
    assert_stops_naming(db, "whose id is among [2]").await;
}

on!(postgres, mysql, sqlite: an_event_that_cannot_be_scheduled_dies_alone);
async fn an_event_that_cannot_be_scheduled_dies_alone(db: &Database) {
    refuse(db, "@outbox_scheduled", "event_id = 'b1'").await;
    db.enqueue([in_an_hour("a1 b1 c1"), events("d1")].concat()).await;
    assert_eq!(ids(&deliver(&db.store).await.unwrap()), "d1");
    assert_eq!(states(db).await, "a1:scheduled b1:dead c1:scheduled d1:published");
}

on!(postgres, mysql, sqlite: a_due_event_that_the_outbox_refuses_dies_alone_and_can_be_retried);
async fn a_due_event_that_the_outbox_refuses_dies_alone_and_can_be_retried(db: &Database) {
    db.enqueue(in_an_hour("a1 b1 c1")).await;
    deliver(&db.store).await.unwrap();
    refuse(db, "@outbox", "event_id = 'b1'").await;
    db.sql("UPDATE @outbox_scheduled SET due_at = 0, deliver_at = NULL").await;
    assert_eq!(ids(&deliver(&db.store).await.unwrap()), "a1 c1");
    db.retry("b1").await;
    assert_eq!(ids(&deliver(&db.store).await.unwrap()), "b1");
}

on!(mysql: a_scheduled_event_that_is_too_large_for_a_packet_comes_due);
async fn a_scheduled_event_that_is_too_large_for_a_packet_comes_due(db: &Database) {
    db.sql(
        "INSERT INTO @outbox (event_id, aggregate_id, event_type, payload_bytes, deliver_at) \
         VALUES ('a1', 'a', 'a', repeat('x', @@max_allowed_packet - 10), now() + interval 1 day)",
    )
    .await;
    deliver(&db.store).await.unwrap();
    db.sql("UPDATE @outbox_scheduled SET due_at = 0, deliver_at = NULL").await;
    assert_eq!(ids(&deliver(&db.store).await.unwrap()), "a1");
}
