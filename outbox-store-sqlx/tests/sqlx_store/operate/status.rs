use std::time::Duration;

use outbox_core::store::Until;
use outbox_sql::{Count, Status};

use super::{Relay, days_ago, event};
use crate::fixture::{Database, MINUTE, on};

fn counts(status: &Status) -> [u64; 4] {
    [status.pending, status.held, status.dead, status.scheduled].map(|count| count.value)
}

on!(postgres, pgbouncer, mysql, sqlite: each_undelivered_event_is_counted_once);
async fn each_undelivered_event_is_counted_once(database: &Database) {
    let empty = database.store.status().await.unwrap();
    assert_eq!((counts(&empty), empty.oldest_undelivered), ([0; 4], None));
    assert_eq!((empty.relays.len(), empty.owners), (0, vec![None]));

    let mut relay = Relay::on(database).await;
    relay.publish([event("sent", 0), event("later", 0).deliver_after(60 * MINUTE)]).await;
    relay.write([event("later", 1).deliver_after(60 * MINUTE)]).await;
    assert_eq!(database.store.status().await.unwrap().oldest_undelivered, None);
    relay.hold((0..3).map(|n| event("stuck", n)), Until::OperatorActs, "too large").await;
    relay
        .write(
            (0..4).map(|n| event("new", n)).chain([event("later", 2).deliver_after(MINUTE * 60)]),
        )
        .await;
    database.sql(&format!("UPDATE @outbox_held SET created_at = {}", days_ago(database, 2))).await;
    database.store.set_paused(true).await.unwrap();

    let status = database.store.status().await.unwrap();
    assert_eq!(counts(&status), [4, 2, 1, 3]);
    assert!(!status.pending.estimated && status.settings.paused);
    assert_eq!((status.oldest_undelivered.unwrap() + 90 * MINUTE).as_secs() / 86_400, 2);
    assert_eq!((status.relays, status.owners), (vec!["relay".into()], vec![Some("relay".into())]));
}

on!(postgres, mysql, sqlite: a_large_backlog_is_estimated_but_one_dead_event_in_it_is_not_missed);
async fn a_large_backlog_is_estimated_but_one_dead_event_in_it_is_not_missed(database: &Database) {
    let digits =
        (0..10).map(|n| format!("SELECT {n} AS n")).collect::<Vec<_>>().join(" UNION ALL ");
    // 40,000 rows, whose ids lie closer together at the start.
    database
        .sql(&format!(
            "INSERT INTO @outbox_held (id, size_bytes, created_at, event_id, aggregate_type, aggregate_id, event_type, state) \
             SELECT CASE WHEN n < 25000 THEN n + 1 ELSE 7 * n END, 0, CURRENT_TIMESTAMP, 'e', 'order', 'o', 't', 'waiting' \
             FROM (SELECT a.n + 10 * b.n + 100 * c.n + 1000 * d.n + 10000 * e.n AS n \
             FROM ({digits}) a, ({digits}) b, ({digits}) c, ({digits}) d, ({digits}) e WHERE e.n < 4) numbers"
        ))
        .await;
    database
        .sql("UPDATE @outbox_held SET state = 'dead', changed_at = 1 WHERE id = 7 * 39990")
        .await;
    let status = database.store.status().await.unwrap();
    assert!(status.held.estimated && status.held.value.abs_diff(40_000) < 2000, "{status:?}");
    assert_eq!(status.dead, Count { value: 1, estimated: false });
    assert_eq!(status.pending, Count::default());
}

on!(postgres, mysql, sqlite: the_backlog_signal_asks_the_database_only_when_it_is_stale);
async fn the_backlog_signal_asks_the_database_only_when_it_is_stale(database: &Database) {
    let mut relay = Relay::on(database).await;
    relay.hold([event("a", 0), event("a", 1)], Until::OperatorActs, "no").await;
    let [cached, fresh] =
        [60 * MINUTE, Duration::ZERO].map(|every| database.store.backlog_signal(every));
    assert_eq!(cached.read().await.unwrap().events, 2);
    relay.write([event("b", 0)]).await;
    database.sql(&format!("UPDATE @outbox SET created_at = {}", days_ago(database, 1))).await;
    assert_eq!(cached.clone().read().await.unwrap().events, 2);
    let backlog = fresh.read().await.unwrap();
    assert!(backlog.events == 3 && backlog.age > 22 * 60 * MINUTE, "{backlog:?}");
}
