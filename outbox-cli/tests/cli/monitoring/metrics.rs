use outbox_testkit::Outage;

use super::web::Served;
use super::write_doomed;
use crate::support::{DATABASES, Database, Engine, Kind, Topic, behind_proxy, event, eventually};

pub async fn value(relay: &Served, series: &str) -> Option<f64> {
    let page = relay.get("/metrics").await.into_body();
    page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

pub async fn reads(relay: &Served, series: &str, expected: f64) {
    let what = format!("{series} is {expected}");
    eventually(&what, async || value(relay, series).await == Some(expected)).await;
}

#[tokio::test]
async fn metrics_count_each_state_and_a_held_event_keeps_its_age() {
    let check = async |engine| {
        let database = Database::migrated(engine).await;
        write_doomed(&database, "doomed", "stuck").await;
        database.sql("UPDATE @outbox SET created_at = '2020-01-02 00:00:00'").await;
        database.enqueue([event("stuck", 1), event("stuck", 2), event("free", 1)]).await;
        let later = "INSERT INTO @outbox (aggregate_id, event_type, deliver_at) \
                     VALUES ('later', 'reminder', '2037-01-01 00:00:00')";
        database.sql(later).await;
        let relay = Served::start(database.command(&["relay", "--broker", "stdout:"])).await;

        for (state, count) in [("dead", 1.0), ("held", 2.0), ("scheduled", 1.0), ("pending", 0.0)] {
            reads(&relay, &format!("outbox_backlog_events{{state=\"{state}\"}}"), count).await;
        }
        for series in ["published_total", "delivery_seconds_count", "lanes_owned", "relays"] {
            reads(&relay, &format!("outbox_{series}"), 1.0).await;
        }
        assert!(value(&relay, "outbox_backlog_oldest_seconds").await > Some(365.0 * 86_400.0));
        assert_eq!(value(&relay, "outbox_backlog_estimated").await, Some(0.0));
        relay.process.stop("TERM").await.exited(0);
    };
    futures_util::future::join_all(DATABASES.map(check)).await;
}

#[tokio::test]
async fn a_silent_database_hides_the_backlog_but_stalls_neither_scrapes_nor_health() {
    let database = Database::migrated(Engine::Postgres).await;
    let (proxy, url) = behind_proxy(&database.url).await;
    let relay = database.command(&["relay", "--broker", "stdout:"]).env("OUTBOX_DATABASE", &url);
    let relay = Served::start(relay).await;
    reads(&relay, "outbox_backlog_up", 1.0).await;

    proxy.interrupt(Outage::Silent);
    let before = proxy.connections();
    for _ in 0..300 {
        assert_eq!(relay.get("/metrics").await.status(), 200);
    }
    assert!(proxy.connections() - before < 100, "scrapes must not reach for the database");
    reads(&relay, "outbox_backlog_up", 0.0).await;
    let page = relay.get("/metrics").await.into_body();
    assert!(!page.contains("outbox_backlog_events") && !page.contains("oldest"), "{page}");
    assert_eq!(relay.get("/healthz").await.status(), 200);

    proxy.resume();
    reads(&relay, "outbox_backlog_events{state=\"pending\"}", 0.0).await;
}

#[tokio::test]
async fn a_broker_outage_shows_in_the_metrics_and_not_in_health() {
    let database = Database::migrated(Engine::Sqlite).await;
    let mut topic = Topic::missing(Kind::Nats);
    let proxy;
    (proxy, topic.url) = behind_proxy(&topic.url).await;
    let relay = Served::start(topic.relay(&database)).await;
    reads(&relay, "outbox_broker_up", 1.0).await;

    proxy.interrupt(Outage::Cut);
    reads(&relay, "outbox_broker_up", 0.0).await;
    reads(&relay, "outbox_lanes_owned", 0.0).await;
    database.enqueue([event("a", 1)]).await;
    reads(&relay, "outbox_backlog_events{state=\"pending\"}", 1.0).await;
    assert_eq!(relay.get("/healthz").await.status(), 200);
}

#[tokio::test]
async fn an_address_that_cannot_be_used_is_refused_before_anything_is_sent() {
    let database = Database::migrated(Engine::Sqlite).await;
    database.enqueue([event("a", 1)]).await;
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for address in [&taken.local_addr().unwrap().to_string(), "127.0.0.1:99999", "metrics"] {
        let relay = database.command(&["relay", "--broker", "stdout:", "--listen", address]);
        assert!(relay.fails().await.contains("--listen"));
    }
    assert_eq!(database.count("pending").await, 1);
}
