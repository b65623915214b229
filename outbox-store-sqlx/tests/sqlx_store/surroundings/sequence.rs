//! Row ids that are given out a second time.

use outbox_core::store::FetchKind;
use std::time::Duration;

use outbox_core::store::{StepError, Write};
use outbox_core::{Severity, Store};
use outbox_sql::Checkup;
use outbox_store_sqlx::Dialect;
use outbox_testkit::conformance::store::StoreFixture;

use super::{ROOM, deliver, events, hold_behind_dead, ids, keys, lease, states};
use crate::fixture::{Database, on};
use outbox_core::store::Fetch;

/// Makes 1 the next id.
async fn set_back(db: &Database) {
    db.sql(match db.store.dialect() {
        Dialect::Postgres => "SELECT setval('@outbox_id_seq', 1, false)",
        Dialect::MySql => "TRUNCATE @outbox",
        Dialect::Sqlite => "DELETE FROM sqlite_sequence",
    })
    .await;
}

/// Uses up this many ids.
async fn skip_ids(db: &Database, count: usize) {
    db.enqueue(events(&"z0 ".repeat(count))).await;
    db.sql("DELETE FROM @outbox WHERE event_id = 'z0'").await;
}

/// Requires that relays refuse and the doctor agrees, and runs the cure that both print.
async fn cure(db: &Database) {
    let refusal = deliver(&db.store).await.unwrap_err().to_string();
    assert_eq!(db.store.check().await.unwrap_err().to_string(), refusal);
    let findings = db.store.doctor(&Checkup::default()).await.unwrap();
    let finding = findings.into_iter().find(|finding| finding.check == "sequence").unwrap();
    let cure = finding.fix.unwrap();
    assert!(finding.severity == Severity::Problem && refusal.ends_with(&cure), "{refusal}");
    db.sql(&cure).await;
    db.store.check().await.unwrap();
}

on!(postgres, mysql, sqlite: an_event_with_a_lower_id_than_its_held_predecessors_keeps_its_place);
async fn an_event_with_a_lower_id_than_its_held_predecessors_keeps_its_place(db: &Database) {
    skip_ids(db, 10).await;
    hold_behind_dead(db, events("a1 a2 a3")).await;
    set_back(db).await;
    db.enqueue(events("a4 a5")).await;
    cure(db).await;
    db.enqueue(events("a6")).await;
    db.retry("a1").await;
    assert_eq!(ids(&deliver(&db.store).await.unwrap()), "a1 a2 a3 a4 a5 a6");
}

on!(postgres, mysql, sqlite: a_sequence_that_has_caught_up_with_held_events_unseen_is_noticed);
async fn a_sequence_that_has_caught_up_with_held_events_unseen_is_noticed(db: &Database) {
    skip_ids(db, 1).await;
    hold_behind_dead(db, events("a1 a2")).await;
    set_back(db).await;
    db.enqueue(events("a3 a4 a5 a6")).await;
    cure(db).await;
    db.retry("a1").await;
    assert_eq!(ids(&deliver(&db.store).await.unwrap()), "a1 a2 a3 a4 a5 a6");
}

on!(postgres, mysql, sqlite: two_scheduled_events_with_one_id_are_both_kept);
async fn two_scheduled_events_with_one_id_are_both_kept(db: &Database) {
    let later = |id| vec![events(id).remove(0).deliver_after(Duration::from_secs(3600))];
    db.enqueue(later("a1")).await;
    deliver(&db.store).await.unwrap();
    set_back(db).await;
    db.enqueue(later("b1")).await;
    cure(db).await;
    deliver(&db.store).await.unwrap();
    assert_eq!(db.sql("SELECT 1 FROM @outbox_scheduled").await.len(), 2);
}

on!(postgres: a_backlog_stays_first_even_once_the_sequence_has_passed_it_again);
async fn a_backlog_stays_first_even_once_the_sequence_has_passed_it_again(db: &Database) {
    skip_ids(db, 10).await;
    db.enqueue(events("a1 a2")).await;
    set_back(db).await;
    db.enqueue(events("a3")).await;
    assert!(deliver(&db.store).await.is_err());
    db.sql("SELECT setval('@outbox_id_seq', 100)").await;
    db.enqueue(events("a4")).await;
    cure(db).await;
    assert_eq!(ids(&deliver(&db.store).await.unwrap()), "a1 a2 a3 a4");
}

on!(postgres: the_cure_keeps_the_order_of_events_whose_times_disagree_with_it);
async fn the_cure_keeps_the_order_of_events_whose_times_disagree_with_it(db: &Database) {
    // As when each statement began before the one that it then waited for.
    let reverse_times = |ids: &str| {
        format!(
            "UPDATE @outbox SET created_at = now() - id * interval '1 us' WHERE event_id IN ({ids})"
        )
    };
    skip_ids(db, 10).await;
    db.enqueue(events("a1 a2")).await;
    db.sql(&reverse_times("'a1', 'a2'")).await;
    set_back(db).await;
    db.enqueue(events("a3 a4")).await;
    db.sql(&reverse_times("'a3', 'a4'")).await;
    cure(db).await;
    assert_eq!(ids(&deliver(&db.store).await.unwrap()), "a1 a2 a3 a4");
}

on!(postgres: a_sequence_set_back_during_a_pause_is_remembered_even_if_the_lanes_change);
async fn a_sequence_set_back_during_a_pause_is_remembered_even_if_the_lanes_change(db: &Database) {
    skip_ids(db, 10).await;
    let lease = hold_behind_dead(db, events("a1 a2")).await;
    db.set_paused(true).await;
    db.step(&lease, &[]).await.unwrap();
    set_back(db).await;
    db.enqueue(events("a3")).await;
    assert!(db.step(&lease, &[]).await.is_err());
    db.sql("SELECT setval('@outbox_id_seq', 100)").await;
    db.set_lanes(2).await;
    db.set_lanes(1).await;
    db.set_paused(false).await;
    cure(db).await;
    db.retry("a1").await;
    assert_eq!(ids(&deliver(&db.store).await.unwrap()), "a1 a2 a3");
}

on!(mysql, sqlite: a_lane_with_nothing_held_does_not_settle_an_id_that_another_lane_holds);
async fn a_lane_with_nothing_held_does_not_settle_an_id_that_another_lane_holds(db: &Database) {
    db.set_lanes(2).await;
    let lease = lease(&db.store).await;
    db.store
        .write(&lease, &Write { renew: Some(crate::fixture::MINUTE), ..Write::default() })
        .await
        .unwrap();
    db.sql(
        "INSERT INTO @outbox_held (id, size_bytes, created_at, event_id, aggregate_type, \
         aggregate_id, event_type, state) VALUES (5, 0, CURRENT_TIMESTAMP, 'x', 'x', 'x', 'x', 'dead')",
    )
    .await;
    db.enqueue(events("a1 b1 c1 d1 e1 f1 g1 h1")).await;
    assert!(db.step(&lease, &[]).await.unwrap_err().to_string().contains("set back"));
}

on!(postgres, mysql, sqlite: a_sequence_set_back_with_nothing_waiting_stops_nothing);
async fn a_sequence_set_back_with_nothing_waiting_stops_nothing(db: &Database) {
    db.enqueue(events("a1 a2")).await;
    deliver(&db.store).await.unwrap();
    set_back(db).await;
    db.enqueue(events("a3")).await;
    assert_eq!(ids(&deliver(&db.store).await.unwrap()), "a3");
}

on!(postgres: a_sequence_that_is_set_back_and_catches_up_between_two_fetches_reorders_nothing);
async fn a_sequence_that_is_set_back_and_catches_up_between_two_fetches_reorders_nothing(
    db: &Database,
) {
    db.enqueue(events("a1 a2")).await;
    let (lease, mut rows) = (lease(&db.store).await, Vec::new());
    // The floor rises past those two.
    for _ in 0..3 {
        rows = db.step(&lease, &rows).await.unwrap();
        tokio::time::sleep(Duration::from_millis(600)).await;
    }
    set_back(db).await;
    db.enqueue(events("a3 a4 a5")).await;
    assert_eq!(db.step(&lease, &[]).await, Err(StepError::Fenced));
    assert_eq!(ids(&deliver(&db.store).await.unwrap()), "a3 a4 a5");
}

on!(postgres, mysql, sqlite: ids_in_memory_that_new_events_have_taken_are_neither_skipped_nor_settled);
async fn ids_in_memory_that_new_events_have_taken_are_neither_skipped_nor_settled(db: &Database) {
    db.enqueue(events("a1")).await;
    let old = lease(&db.store).await;
    let in_flight = db.step(&old, &[]).await.unwrap();
    // As a restore of an empty outbox leaves it.
    db.sql("DELETE FROM @outbox").await;
    set_back(db).await;
    db.enqueue(events("b1 b2")).await;

    let step = Write { settle: keys(&in_flight), ..Write::default() };
    assert_eq!(db.store.write(&old, &step).await, Err(StepError::Fenced));
    let in_memory = [in_flight[0].row].into_iter().collect();
    let fetch = Fetch { in_memory, room: ROOM, kind: FetchKind::Quick };
    assert_eq!(db.store.fetch(&old, &fetch).await, Err(StepError::Fenced));
    db.store.write(&lease(&db.store).await, &step).await.unwrap();
    assert_eq!(states(db).await, "b1:pending b2:pending");
}

on!(postgres: a_sequence_that_starts_to_cache_ids_stops_a_running_lane);
async fn a_sequence_that_starts_to_cache_ids_stops_a_running_lane(db: &Database) {
    let lease = lease(&db.store).await;
    db.sql("ALTER SEQUENCE @outbox_id_seq CACHE 20").await;
    let refusal = db.step(&lease, &[]).await.unwrap_err().to_string();
    assert!(refusal.contains("CACHE 1"), "{refusal}");
}
