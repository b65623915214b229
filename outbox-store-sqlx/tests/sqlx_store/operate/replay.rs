use std::time::{Duration, SystemTime};

use outbox_core::store::Until;
use outbox_core::{Message, Payload};
use outbox_sql::{Dialect, EventFilter, Job, Replay, ReplayRequest};

use super::{Relay, age, count, days_ago, event, ids, run};
use crate::fixture::{Database, MINUTE, Writer, on};

async fn find(database: &Database, request: ReplayRequest) -> Replay {
    database.store.replay(&request).await.unwrap().finish().await.unwrap()
}

on!(postgres, pgbouncer, mysql, sqlite: a_replay_is_the_same_events_in_the_same_order_in_new_rows);
async fn a_replay_is_the_same_events_in_the_same_order_in_new_rows(database: &Database) {
    let mut relay = Relay::on(database).await;
    let odd = [
        Message::bytes("order", "a", "raw", (0..=255).collect::<Vec<u8>>()).header("é", "?"),
        Message::bytes("order", "a", "empty", Vec::new()).destination("there").key("k"),
        Message::new("order", "a", "json", Payload::Json(r#"{"z":1.10, "z":"\u0000🧾"} "#.into())),
    ];
    let first = relay.publish(odd.into_iter().chain((0..2500).map(|n| event("a", n)))).await;
    // On Postgres this spreads them over partitions, in no useful order.
    age(database, 9, "id % 3 = 0").await;
    database.sql("UPDATE @outbox_history SET attempts = 2 WHERE id % 2 = 0").await;

    let mut replay = find(database, ReplayRequest::default()).await;
    assert_eq!(replay.count(), 2503);
    let mut second = Vec::new();
    // History grows between the steps, and the replay still ends.
    while replay.step().await.unwrap().is_some() {
        second.extend(relay.drain().await);
    }
    second.extend(relay.drain().await);
    assert_eq!((replay.done(), ids(&second)), (2503, ids(&first)));
    assert!(first.iter().zip(&second).all(|(a, b)| a.envelope == b.envelope && a.row < b.row));
    assert_eq!(find(database, ReplayRequest::default()).await.count(), 2503, "no copies of copies");
}

on!(postgres, mysql, sqlite: a_replay_takes_only_what_matches_and_can_go_elsewhere);
async fn a_replay_takes_only_what_matches_and_can_go_elsewhere(database: &Database) {
    let mut relay = Relay::on(database).await;
    relay.publish([event("old", 0), event("a", 0), event("a", 1), event("b", 0)]).await;
    relay.hold([event("bad", 0)], Until::OperatorActs, "no").await;
    database.store.discard("bad-0", "junk").await.unwrap();
    let old = days_ago(database, 3);
    database
        .sql(&format!("UPDATE @outbox_history SET created_at = {old} WHERE event_id = 'old-0'"))
        .await;
    age(database, 3, "event_id = 'b-0'").await;

    let yesterday = Some((SystemTime::now() - 24 * 60 * MINUTE).into());
    let (any, all) = (EventFilter::default, ReplayRequest::default);
    let of = |events| ReplayRequest { events, ..all() };
    let cases: [(_, &[&str]); 7] = [
        (of(EventFilter::id("a-1")), &["a-1"]),
        (of(EventFilter { aggregate_id: Some("a".into()), ..any() }), &["a-0", "a-1"]),
        (of(EventFilter { event_type: Some("other".into()), ..any() }), &[]),
        (ReplayRequest { settled_since: yesterday, ..all() }, &["old-0", "a-0", "a-1"]),
        (of(EventFilter { since: yesterday, ..any() }), &["a-0", "a-1", "b-0"]),
        (of(EventFilter { until: yesterday, ..any() }), &["old-0"]),
        (ReplayRequest { discarded: true, ..all() }, &["bad-0"]),
    ];
    for (request, expected) in cases {
        run(find(database, request.clone()).await).await;
        assert_eq!(ids(&relay.drain().await), expected, "{request:?}");
    }

    let to = |name: &str| ReplayRequest {
        destination: Some(name.into()),
        ..of(EventFilter::id("old-0"))
    };
    assert!(database.store.replay(&to("")).await.is_err());
    run(find(database, to("it's.é")).await).await;
    let age = database.store.status().await.unwrap().oldest_undelivered.unwrap();
    assert!(age < 60 * MINUTE, "an old event that is replayed is not an old backlog");
    assert_eq!(relay.drain().await[0].envelope.destination.as_deref(), Some("it's.é"));
}

/// Adds published events of one aggregate to history, each with its row id and its day.
async fn record(database: &Database, events: &[(&str, i64, u32)]) {
    for (event_id, id, days) in events {
        let time = days_ago(database, *days);
        let insert = format!(
            "INSERT INTO @outbox_history (id, size_bytes, created_at, settled_at, event_id, \
             aggregate_type, aggregate_id, event_type, state, attempts) \
             VALUES ({id}, 0, {time}, {time}, '{event_id}', 'order', 'a', 'changed', 'published', 1)"
        );
        database.sql(&insert).await;
    }
}

on!(postgres, mysql, sqlite: a_replay_keeps_its_order_across_a_sequence_that_was_set_back);
async fn a_replay_keeps_its_order_across_a_sequence_that_was_set_back(database: &Database) {
    record(database, &[("a-0", 1, 4), ("a-1", 7, 3), ("a-2", 1, 2), ("a-3", 2, 1)]).await;
    run(find(database, ReplayRequest::default()).await).await;
    assert_eq!(ids(&Relay::on(database).await.drain().await), ["a-0", "a-1", "a-2", "a-3"]);
}

on!(postgres, mysql, sqlite: a_row_that_took_the_place_and_id_of_a_removed_one_is_not_replayed);
async fn a_row_that_took_the_place_and_id_of_a_removed_one_is_not_replayed(database: &Database) {
    record(database, &[("gone", 1, 2), ("kept", 2, 2)]).await;
    let replay = find(database, ReplayRequest::default()).await;
    let is_sqlite = database.store.dialect() == Dialect::Sqlite;
    database
        .sql(if is_sqlite { "DELETE FROM @outbox_history" } else { "TRUNCATE @outbox_history" })
        .await;
    record(database, &[("stranger", 1, 1)]).await;
    assert_eq!((replay.count(), run(replay).await, count(database, "@outbox").await), (2, 0, 0));
}

on!(postgres: a_row_that_cleanup_removes_just_as_it_is_copied_does_not_stop_a_replay);
async fn a_row_that_cleanup_removes_just_as_it_is_copied_does_not_stop_a_replay(
    database: &Database,
) {
    record(database, &[("gone", 1, 2), ("kept", 2, 2)]).await;
    let replay = find(database, ReplayRequest::default()).await;
    // The lock stops the replay after it has seen both rows, and before it copies them.
    let Writer::Postgres(mut cleanup) = database.writer().await else { unreachable!() };
    let schema = &database.schema;
    let remove = format!(
        "LOCK TABLE {schema}.outbox IN EXCLUSIVE MODE; DELETE FROM {schema}.outbox_history WHERE id = 1"
    );
    sqlx::raw_sql(sqlx::AssertSqlSafe(remove)).execute(&mut *cleanup).await.unwrap();
    let commit_once_it_waits = async {
        let waiting = "pg_locks WHERE relation = '@outbox'::regclass AND NOT granted";
        while count(database, waiting).await == 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        cleanup.commit().await.unwrap();
    };
    let (replayed, ()) = tokio::join!(run(replay), commit_once_it_waits);
    assert_eq!(replayed, 1);
    assert_eq!(ids(&database.pending().await), ["kept"]);
}
