use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use outbox_capture_postgres::Capture;
use outbox_relay::{Config, Relay};
use outbox_store_sqlx::{Message, Outbox};
use outbox_testkit::MemoryBroker;
use sqlx::PgPool;

use crate::server::{Server, until};

const STREAMING: &str = "SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming'";

/// With an hour's lease, an idle relay that is not woken stays idle for longer than any test.
async fn relay(server: &Server, broker: &MemoryBroker) -> (Relay, Capture) {
    let config = Config { lease: Duration::from_secs(3600), ..Config::default() };
    let relay =
        Relay::builder(server.store.clone(), broker.clone()).config(config).start().await.unwrap();
    let capture = Capture::start(server.url.as_str(), "outbox", relay.nudger()).await.unwrap();
    until("the stream starts", async || server.number(STREAMING).await == 1).await;
    (relay, capture)
}

async fn write(pool: &PgPool, aggregate: usize, version: i64) {
    let mut tx = pool.begin().await.unwrap();
    let event =
        Message::bytes("order", aggregate.to_string(), "changed", []).aggregate_version(version);
    Outbox::default().enqueue(&mut tx, event).await.unwrap();
    tx.commit().await.unwrap();
}

/// Each aggregate's versions, in the order in which they first arrived.
fn arrivals(broker: &MemoryBroker) -> BTreeMap<String, Vec<i64>> {
    let (mut seen, mut arrivals) = (HashSet::new(), BTreeMap::<_, Vec<_>>::new());
    for event in broker.messages().into_iter().map(|message| message.envelope) {
        if seen.insert(event.id) {
            arrivals.entry(event.aggregate_id).or_default().extend(event.aggregate_version);
        }
    }
    arrivals
}

#[tokio::test(flavor = "multi_thread")]
async fn killing_the_stream_again_and_again_under_load_loses_and_reorders_nothing() {
    let (server, broker) = (Server::publishing().await, MemoryBroker::new());
    let _running = relay(&server, &broker).await;
    let (stop, stopped) = tokio::sync::watch::channel(false);
    let writers = (0..6).map(|aggregate| {
        let (pool, stopped) = (server.pool.clone(), stopped.clone());
        tokio::spawn(async move {
            let mut versions = Vec::new();
            while !*stopped.borrow() {
                versions.push(versions.len() as i64);
                write(&pool, aggregate, versions.len() as i64 - 1).await;
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            (aggregate.to_string(), versions)
        })
    });
    let writers: Vec<_> = writers.collect();
    for _ in 0..5 {
        until("the stream is back", async || server.number(STREAMING).await == 1).await;
        server.run("SELECT pg_terminate_backend(pid) FROM pg_stat_replication WHERE state = 'streaming'").await;
        until("the stream is gone", async || server.number(STREAMING).await == 0).await;
    }
    stop.send_replace(true);
    let mut written = BTreeMap::new();
    for writer in writers {
        written.extend([writer.await.unwrap()]);
    }
    until("all is settled", async || server.number("SELECT count(*) FROM outbox").await == 0).await;
    assert_eq!(arrivals(&broker), written);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_that_is_in_the_log_but_not_yet_visible_is_delivered_once_it_is() {
    let (server, broker) = (Server::publishing().await, MemoryBroker::new());
    server.set("synchronous_commit", "local").await;
    server.set("synchronous_standby_names", "absent").await;
    let _running = relay(&server, &broker).await;
    write(&server.pool, 1, 1).await;

    let pool = server.pool.clone();
    let stalls = "BEGIN; SET LOCAL synchronous_commit = on; \
        INSERT INTO outbox (aggregate_type, aggregate_id, event_type, aggregate_version) \
        VALUES ('order', '1', 'changed', 2); COMMIT";
    let stalled = tokio::spawn(async move { sqlx::raw_sql(stalls).execute(&pool).await });
    let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    until("the commit stalls", async || server.number(waiting).await == 1).await;
    // Others go on for long enough that the scan floor passes the stalled row.
    for version in 0..30 {
        write(&server.pool, 2, version).await;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    until("the others arrive", async || broker.messages().len() == 31).await;
    assert_eq!(arrivals(&broker)["1"], [1]);

    // Becoming visible writes nothing more to the log, so no signal comes.
    server
        .run("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
        .await;
    stalled.await.unwrap().unwrap();
    until("it arrives", async || broker.messages().len() == 32).await;
    write(&server.pool, 1, 3).await;
    until("the next arrives", async || broker.messages().len() == 33).await;
    assert_eq!(arrivals(&broker)["1"], [1, 2, 3]);
}
