//! The statements of `outbox-sql/src/operate`.

use std::time::{Duration, SystemTime};

use outbox_core::Timestamp;
use outbox_core::store::Until;
use outbox_sql::{
    Configure, Dialect, EventFilter, HeldFilter, HeldState, Job, ReplayRequest, SqlStore,
};

use super::recorder::Recorder;
use crate::fixture::{Database, on};
use crate::operate::{Relay, event, run};

fn recorded(db: &Database) -> (Recorder, SqlStore) {
    let recorder = Recorder::new(db);
    (recorder.clone(), db.outbox.store(recorder))
}

/// Matches the events of the aggregate `a` by every field.
fn every_filter() -> EventFilter {
    EventFilter {
        event_ids: vec!["a-0".into()],
        event_type: Some("changed".into()),
        aggregate_type: Some("order".into()),
        aggregate_id: Some("a".into()),
        since: Some(Timestamp::from_micros(1)),
        until: Some((SystemTime::now() + Duration::from_secs(3600)).into()),
    }
}

on!(postgres, mysql, sqlite: held_events);
async fn held_events(db: &Database) {
    let (recorder, store) = recorded(db);
    Relay::on(db).await.hold([event("a", 0), event("a", 1)], Until::OperatorActs, "no").await;

    recorder.call("held retry --all");
    assert_eq!(run(store.heads(&HeldFilter::default()).await.unwrap().retry()).await, 1);
    recorder.call("held list, with every filter");
    let state = Some(HeldState::Retrying);
    let filter = HeldFilter { events: every_filter(), state, cause: Some("no".into()) };
    assert_eq!(store.held(&filter, 10).await.unwrap().len(), 1);
    recorder.call("held list --summary");
    assert_eq!(store.held_causes(&HeldFilter::default()).await.unwrap().len(), 1);
    recorder.call("held show");
    assert_eq!(store.held_queue("a-1", 10).await.unwrap().len(), 2);
    recorder.call("held discard");
    assert_eq!(store.discard("a-0", "junk").await.unwrap(), 1);
    recorder.assert_matches_snapshot("held");
}

on!(postgres, mysql, sqlite: status_and_settings);
async fn status_and_settings(db: &Database) {
    let (recorder, store) = recorded(db);
    Relay::on(db).await.hold([event("a", 0)], Until::OperatorActs, "no").await;

    recorder.call("status");
    store.status().await.unwrap();
    recorder.call("relay --drain");
    store.watch_drain().look().await.unwrap();
    store.watch_drain().backlog().await.unwrap();
    recorder.call("configure --source");
    store.has_published().await.unwrap();
    let change = Configure { source: Some("urn:shop".into()), ..Configure::default() };
    store.configure(&change).await.unwrap();
    recorder.call("pause");
    store.set_paused(true).await.unwrap();
    recorder.assert_matches_snapshot("status");
}

on!(postgres, mysql, sqlite: replay_and_archive);
async fn replay_and_archive(db: &Database) {
    let (recorder, store) = recorded(db);
    Relay::on(db).await.publish([event("a", 0)]).await;

    recorder.call("replay, with every filter");
    let request = ReplayRequest {
        events: every_filter(),
        settled_since: Some(Timestamp::from_micros(1)),
        discarded: false,
        destination: Some("there".into()),
    };
    assert_eq!(run(store.replay(&request).await.unwrap().finish().await.unwrap()).await, 1);
    db.sql("UPDATE @outbox_history SET settled_at = '2020-01-01'").await;
    recorder.call("configure --retention 0 --dry-run");
    let change = Configure { retention: Some(Duration::ZERO), ..Configure::default() };
    assert_eq!(run(store.history_lost_by(&change).await.unwrap()).await, 1);
    recorder.call("cleanup --archive");
    let directory = tempfile::tempdir().unwrap();
    assert_eq!(run(store.cleanup_to_archive(directory.path()).await.unwrap()).await, 1);
    recorder.assert_matches_snapshot("history");
}

on!(postgres, mysql, sqlite: cleanup);
async fn cleanup(db: &Database) {
    let (recorder, store) = recorded(db);
    Relay::on(db).await.publish((0..3).map(|n| event("a", n))).await;
    db.sql("UPDATE @outbox_history SET settled_at = '2020-01-01' WHERE event_id <> 'a-2'").await;
    let mut cleanup = store.cleanup().await.unwrap();
    if store.dialect() == Dialect::Postgres {
        // Cleanup treats this week's partition differently, so the record starts at two others:
        // one to truncate, and one to delete from.
        let this_week = db.sql("SELECT week FROM @outbox_history").await[0].int(0).unwrap();
        let week = if this_week < 4 { 5 } else { 1 };
        db.sql(&format!("UPDATE @outbox_history SET week = {week} + (event_id <> 'a-0')::int"))
            .await;
        for _ in 0..week {
            cleanup.step().await.unwrap();
        }
    }
    recorder.call("cleanup");
    run(cleanup).await;
    recorder.assert_matches_snapshot("cleanup");
}
