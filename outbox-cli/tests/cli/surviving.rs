//! Crashes, restarts and outages.

use std::collections::VecDeque;

use outbox_broker_nats::async_nats::{self, jetstream};
use outbox_core::Message;
use outbox_store_sqlx::SqlxPool;
use outbox_testkit::{KafkaFaults, Outage, Proxy};
use sqlx::AssertSqlSafe;

use crate::support::{
    BROKERS, Database, Engine, Kind, Topic, Traffic, behind_proxy, event, eventually,
};

const SHORT_LEASE: [&str; 2] = ["--lease", "1s"];

#[tokio::test]
async fn a_crash_between_publish_and_settle_resends_the_same_id() {
    for kind in BROKERS {
        let (database, topic) =
            (Database::migrated(Engine::Postgres).await, Topic::open(kind).await);
        database.enqueue([event("1", 0)]).await;
        // The relay can read the locked row, but cannot settle it.
        let SqlxPool::Postgres(pool) = database.pool.sqlx() else { unreachable!() };
        let mut lock = pool.begin().await.unwrap();
        let sql = AssertSqlSafe(database.expand("SELECT 1 FROM @outbox FOR UPDATE"));
        sqlx::raw_sql(sql).execute(&mut *lock).await.unwrap();
        let relay = topic.relay(&database).args(SHORT_LEASE).start();
        topic.receives(1).await;
        relay.stop("KILL").await;
        lock.rollback().await.unwrap();
        assert_eq!(database.count("pending").await, 1);

        database.enqueue([event("1", 1)]).await;
        let second = topic.relay(&database).args(["--drain"]).run().await.exited(0);
        assert!(second.stderr.contains("published=2"), "{}", second.stderr);
        topic.receives(2).await;
        // JetStream recognises the resend, and stores it once.
        let expected: &[&str] =
            if kind == Kind::Nats { &["1-0", "1-1"] } else { &["1-0", "1-0", "1-1"] };
        assert_eq!(topic.ids(), expected);
    }
}

async fn kill_relays_under_load(lanes: &str) {
    let (database, topic) =
        (Database::migrated(Engine::Postgres).await, Topic::open(Kind::Nats).await);
    database.command(&["configure", "--lanes", lanes]).succeeds().await;
    let start = || topic.relay(&database).args(SHORT_LEASE).start();
    let first = start();
    first.logs("acquired").await;
    let mut relays = VecDeque::from([first, start()]);
    let (traffic, ()) = Traffic::during(&database, async {
        for _ in 0..4 {
            let victim = relays.pop_front().unwrap();
            topic.receives(topic.ids().len() + 50).await;
            victim.stop("KILL").await;
            // A newcomer must not win the lane from the relay that is next in line to be killed.
            relays[0].logs("acquired").await;
            relays.push_back(start());
        }
    })
    .await;
    traffic.arrives_at(&topic).await;
    database.reaches(traffic.events, "published").await;
}

#[tokio::test]
async fn killing_relays_on_one_lane_loses_and_reorders_nothing() {
    kill_relays_under_load("1").await;
}

#[tokio::test]
async fn killing_relays_on_four_lanes_loses_and_reorders_nothing() {
    kill_relays_under_load("4").await;
}

#[tokio::test]
async fn a_rolling_restart_of_three_relays_repeats_nothing() {
    // Not Postgres: unoptimised, its password hashing is so slow that on an overloaded machine a
    // step can time out while the pool connects, and that rightly repeats events.
    let (database, topic) =
        (Database::migrated(Engine::MySql).await, Topic::open(Kind::Amqp).await);
    database.command(&["configure", "--lanes", "4"]).succeeds().await;
    // On an overloaded machine a lease or a shutdown must not run out, which would repeat events.
    let start =
        || topic.relay(&database).args(["--lease", "60s", "--shutdown-timeout", "60s"]).start();
    let mut relays = VecDeque::from([start(), start(), start()]);
    let mut logs = String::new();
    let (mut traffic, ()) = Traffic::during(&database, async {
        for signal in ["TERM", "INT", "TERM"] {
            for relay in &relays {
                relay.logs("the relay has started").await;
            }
            topic.receives(topic.ids().len() + 100).await;
            logs += &relays.pop_front().unwrap().stop(signal).await.exited(0).stderr;
            relays.push_back(start());
        }
    })
    .await;
    database.reaches(traffic.events, "published").await;
    // Any repeat would be in the queue ahead of this event.
    database.enqueue([Traffic::event("last", 0)]).await;
    traffic.events += 1;
    assert_eq!(traffic.arrives_at(&topic).await, 0, "{logs}");
}

#[tokio::test]
async fn an_oversized_event_holds_only_its_aggregate() {
    for kind in BROKERS {
        let (database, topic) =
            (Database::migrated(Engine::Postgres).await, Topic::open(kind).await);
        let oversized = Message::bytes("order", "big", "order.changed", vec![0; 2 << 20]);
        // RabbitMQ 3 takes any body that the outbox does, so there it is the headers that are over.
        let oversized = oversized.id("oversized").header("note", "x".repeat(10_000));
        let limit: &[&str] =
            if kind == Kind::Amqp { &["--broker-option", "frame_max=8192"] } else { &[] };
        database
            .enqueue([
                event("big", 0),
                oversized,
                event("big", 2),
                event("other", 0),
                event("other", 1),
            ])
            .await;
        let drain = topic.relay(&database).args(limit).args(["--drain", "--max-attempts", "1"]);
        let drain = drain.run().await.exited(3);
        assert!(drain.stderr.contains("events=2 dead=1"), "{}", drain.stderr);
        topic.receives(3).await;
        let mut ids = topic.ids();
        ids.sort();
        assert_eq!(ids, ["big-0", "other-0", "other-1"]);
        assert_eq!((database.count("dead").await, database.count("waiting").await), (1, 1));
    }
}

#[tokio::test]
async fn a_missing_stream_dead_letters_nothing_and_delivery_resumes_once_it_exists() {
    let (database, topic) =
        (Database::migrated(Engine::Postgres).await, Topic::open(Kind::Nats).await);
    let relay = topic.bare_relay(&database).args(["--max-attempts", "1"]).start();
    let (traffic, ()) = Traffic::during(&database, relay.logs("a destination is unusable")).await;
    database.reaches(0, "pending").await;
    assert_eq!((database.count("dead").await, database.count("published").await), (0, 0));

    let stream = jetstream::stream::Config {
        name: topic.name.to_uppercase(),
        subjects: vec![topic.destination()],
        ..Default::default()
    };
    jetstream::new(async_nats::connect(&topic.url).await.unwrap())
        .create_stream(stream)
        .await
        .unwrap();
    traffic.arrives_at(&topic).await;
}

#[tokio::test]
async fn unroutable_events_wait_beside_routable_ones_and_arrive_in_order_once_a_queue_is_bound() {
    let (database, mut unbound) =
        (Database::migrated(Engine::Postgres).await, Topic::missing(Kind::Amqp));
    let relay = unbound.relay(&database).args(["--max-attempts", "1"]).start();
    relay.logs("acquired").await;
    unbound.bind_another_key("routable").await;
    let (traffic, ()) = Traffic::during(&database, async {
        for version in 0..20 {
            database
                .enqueue(
                    (0..5)
                        .map(|order| event(&format!("r{order}"), version).destination("routable")),
                )
                .await;
        }
        relay.logs("a destination is unusable").await;
    })
    .await;
    database.reaches(0, "pending").await;
    database.reaches(100, "published").await;
    assert_eq!(database.count("dead").await, 0);

    unbound.listen().await;
    traffic.arrives_at(&unbound).await;
}

#[tokio::test]
async fn a_broker_that_is_down_at_the_start_or_later_is_waited_out() {
    for kind in BROKERS {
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
        proxy.interrupt(Outage::Cut);
        let relay = topic.relay(&database).args(["--max-attempts", "1"]).start();
        let (traffic, ()) = Traffic::during(&database, async {
            relay.logs("waiting for the broker").await;
            proxy.resume();
            topic.receives(50).await;
            proxy.interrupt(Outage::Cut);
            let tries = proxy.connections();
            eventually("the relay has tried again", async || proxy.connections() > tries + 2).await;
            proxy.resume();
        })
        .await;
        traffic.arrives_at(&topic).await;
        database.reaches(traffic.events, "published").await;
    }
}

#[tokio::test]
async fn a_relay_outlasts_its_database_and_still_stops_when_that_is_frozen() {
    let (database, topic) =
        (Database::migrated(Engine::Postgres).await, Topic::open(Kind::Nats).await);
    let (proxy, url) = behind_proxy(&database.url).await;
    let relay = topic.relay(&database).args(["--database", &url, "--shutdown-timeout", "1s"]);
    let relay = relay.args(SHORT_LEASE).start();
    relay.logs("acquired").await;
    proxy.interrupt(Outage::Cut);
    relay.logs("waiting for the database").await;
    database.enqueue([event("1", 0)]).await;
    proxy.resume();
    database.reaches(1, "published").await;

    proxy.interrupt(Outage::Silent);
    assert!(relay.stop("TERM").await.exited(1).stderr.contains("stopped before it had settled"));
}
