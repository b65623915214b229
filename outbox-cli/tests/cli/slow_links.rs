//! Servers that are slow, but not dead.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use outbox_core::{Message, Payload};
use outbox_store_sqlx::SqlxPool;
use outbox_testkit::{KafkaFaults, Proxy};

use crate::support::{BROKERS, Database, Engine, Topic, behind_proxy, event};

/// Events of this size, each of its own aggregate.
fn events(count: usize, bytes: usize) -> impl Iterator<Item = Message> {
    let body = format!("\"{}\"", "x".repeat(bytes));
    (0..count)
        .map(move |n| Message::new("order", n.to_string(), "paid", Payload::Json(body.clone())))
}

/// Publishes all there is through a link that `slow_down` has made slow, without starting over.
async fn deliver(database: &Database, count: usize, slow_down: impl Fn(&Proxy)) {
    let (proxy, url) = behind_proxy(&database.url).await;
    slow_down(&proxy);
    let arguments = ["relay", "--broker", "stdout:", "--lease", "2s", "--database", &url];
    let relay = database.command(&arguments).stdout(Stdio::null()).start();
    for _ in 0..4 {
        // On a distant link it takes most of a minute only to start.
        let published = database.reaches(count, "published");
        if tokio::time::timeout(Duration::from_secs(30), published).await.is_ok() {
            break;
        }
    }
    let log = relay.stderr();
    assert_eq!(database.count("published").await, count, "{log}");
    assert!(!log.contains("starting over"), "{log}");
}

#[tokio::test]
async fn a_backlog_crosses_a_narrow_link_from_the_database() {
    join_all([Engine::Postgres, Engine::MySql].map(async |engine| {
        let database = Database::migrated(engine).await;
        database.enqueue(events(500, 10_000)).await;
        deliver(&database, 500, |proxy| proxy.limit_rate(300_000)).await;
    }))
    .await;
}

#[tokio::test]
async fn one_event_may_take_longer_to_read_than_any_fixed_deadline() {
    join_all([Engine::Postgres, Engine::MySql].map(async |engine| {
        let database = Database::migrated(engine).await;
        database.enqueue(events(1, 15_000_000)).await;
        deliver(&database, 1, |proxy| proxy.limit_rate(900_000)).await;
    }))
    .await;
}

#[tokio::test]
async fn a_huge_row_may_take_longer_to_move_than_any_fixed_deadline() {
    // A write holds the first, and a fetch schedules the second.
    let moves = [("outbox_held", "NULL"), ("outbox_scheduled", "now() + interval '1 day'")];
    join_all(moves.map(async |(table, deliver_at)| {
        let database = Database::migrated(Engine::Postgres).await;
        let script = format!(
            "CREATE FUNCTION @outbox_slowly() RETURNS trigger LANGUAGE plpgsql \
             AS 'BEGIN PERFORM pg_sleep(16); RETURN NEW; END'; \
             CREATE TRIGGER slowly BEFORE INSERT ON @{table} FOR EACH ROW EXECUTE FUNCTION @outbox_slowly(); \
             INSERT INTO @outbox (aggregate_id, event_type, deliver_at, payload_bytes) \
             VALUES ('huge', 'paid', {deliver_at}, repeat('x', 200000000)::bytea)"
        );
        database.sql(&script).await;
        database.enqueue(events(1, 100)).await;
        let arguments = ["relay", "--broker", "stdout:", "--lease", "1m"];
        let relay = database.command(&arguments).stdout(Stdio::null()).start();
        database.reaches(1, "published").await;
        assert_eq!(database.sql(&format!("SELECT id FROM @{table}")).await.len(), 1);
        assert!(!relay.stderr().contains("starting over"), "{}", relay.stderr());
    }))
    .await;
}

#[tokio::test]
async fn a_distant_database_is_served_although_each_write_outlasts_the_lease() {
    let database = Database::migrated(Engine::Postgres).await;
    database.enqueue(events(50, 100)).await;
    deliver(&database, 50, |proxy| proxy.add_latency(Duration::from_millis(1200))).await;
}

#[tokio::test]
async fn a_backlog_crosses_a_narrow_link_to_each_broker_once() {
    join_all(BROKERS.map(async |kind| {
        let (database, mut topic) =
            (Database::migrated(Engine::Postgres).await, Topic::open(kind).await);
        let (proxy, url) = match topic.url.strip_prefix("kafka://") {
            Some(server) => {
                let proxy = Proxy::start_kafka(server, &KafkaFaults::default()).await.unwrap();
                let url = format!("kafka://{}", proxy.address());
                (proxy, url)
            }
            None => behind_proxy(&topic.url).await,
        };
        topic.url = url;
        // Until a destination has been provisioned, what is sent to it must be sent again.
        database.enqueue([event("first", 0)]).await;
        topic.relay(&database).args(["--drain"]).run().await.exited(0);
        proxy.limit_rate(400_000);
        database.enqueue(events(600, 10_000)).await;
        let log = topic.relay(&database).args(["--drain"]).run().await.exited(0).stderr;
        assert_eq!(topic.receives(601).await.len(), 601, "{kind:?}: {log}");
        assert!(proxy.request_bytes() < 600 * 11_000, "{kind:?} was sent some again: {log}");
    }))
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sqlite_writer_that_never_pauses_does_not_keep_events_from_being_settled() {
    let database = Database::migrated(Engine::Sqlite).await;
    database.enqueue((0..20).map(|version| event("1", version))).await;
    let SqlxPool::Sqlite(pool) = database.pool.sqlx() else { unreachable!() };
    let mut connection = pool.acquire().await.unwrap();
    // Each transaction keeps the lock for some milliseconds, and the next follows at once.
    let transaction = "BEGIN IMMEDIATE; WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL \
        SELECT i + 1 FROM n WHERE i < 10000) SELECT count(*) FROM n; COMMIT;";
    let is_done = AtomicBool::new(false);
    let writing = async {
        while !is_done.load(Relaxed) {
            let script = sqlx::AssertSqlSafe(transaction.repeat(20));
            sqlx::raw_sql(script).execute(&mut *connection).await.unwrap();
        }
    };
    let draining = async {
        let relay = database.command(&["relay", "--broker", "stdout:", "--drain"]).run().await;
        is_done.store(true, Relaxed);
        relay.exited(0)
    };
    let (relay, ()) = tokio::join!(draining, writing);
    assert!(!relay.stderr.contains("locked"), "{}", relay.stderr);
    assert_eq!((relay.stdout.lines().count(), database.count("published").await), (20, 20));
}
