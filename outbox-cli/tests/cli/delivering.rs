//! What reaches the broker when nothing goes wrong.

use std::collections::HashSet;

use futures_util::future::join_all;
use tokio::process::Command;

use crate::support::{
    BROKERS, DATABASES, Database, Engine, Kind, Topic, Traffic, event, eventually,
};

const FROM_ANY_LANGUAGE: &str = r#"
INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload)
VALUES ('order', '42', 'OrderPaid', jsonb_build_object('order_id', 42));

INSERT INTO outbox (event_id, event_type, aggregate_id, payload, created_at)
VALUES ('evt_7f2c', 'order.confirmed', '481', '{"order_id":481}', CURRENT_TIMESTAMP);
"#;

async fn psql(database: &Database, sql: &str) {
    let mut psql = Command::new("psql");
    psql.args(["-X", "-v", "ON_ERROR_STOP=1", &database.url, "-c", sql]);
    psql.env("PGOPTIONS", format!("-c search_path={}", database.schema));
    let output = psql.output().await.expect("psql should be on PATH; run scripts/test");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
async fn plain_inserts_arrive_with_the_envelope_in_headers_and_a_rolled_back_one_never_does() {
    let (database, topic) =
        (Database::migrated(Engine::Postgres).await, Topic::open(Kind::Nats).await);
    psql(&database, &format!("BEGIN; {FROM_ANY_LANGUAGE} ROLLBACK")).await;
    psql(&database, FROM_ANY_LANGUAGE).await;
    let to_one_subject = ["relay", "--broker", &topic.url, "--destination", &topic.destination()];
    let log = database.command(&to_one_subject).args(["--provision", "--drain"]).run().await;
    assert!(log.exited(0).stderr.contains("published=2"));

    let arrived = topic.receives(2).await;
    let of = |order| arrived.iter().find(|m| m.attribute("subject") == Some(order)).unwrap();
    let (paid, confirmed) = (of("42"), of("481"));
    assert_eq!(paid.body.as_bytes(), br#"{"order_id": 42}"#);
    assert_eq!(confirmed.body.as_bytes(), br#"{"order_id":481}"#);
    assert_eq!(paid.attribute("id").unwrap().len(), 36);
    assert_eq!(confirmed.attribute("id"), Some("evt_7f2c"));
    let source = database.store().settings().await.unwrap().source;
    for (message, kind, aggregate) in
        [(paid, "OrderPaid", "order"), (confirmed, "order.confirmed", "event")]
    {
        let envelope = ["specversion", "source", "type", "aggregatetype"]
            .map(|name| message.attribute(name).unwrap());
        assert_eq!(envelope, ["1.0", &source, kind, aggregate]);
        assert!(message.attribute("time").unwrap().ends_with('Z'));
        assert_eq!(message.content_type.as_deref(), Some("application/json"));
    }
}

#[tokio::test]
async fn a_commit_stays_pending_until_a_relay_delivers_each_id_once() {
    let (database, topic) =
        (Database::migrated(Engine::Postgres).await, Topic::open(Kind::Amqp).await);
    database.enqueue((0..200).map(|n| event(&(n % 20).to_string(), n / 20))).await;
    assert_eq!((database.count("pending").await, topic.ids().len()), (200, 0));

    topic.relay(&database).args(["--drain"]).succeeds().await;
    // Whatever a second run repeated would be in the queue ahead of this event.
    database.enqueue([event("last", 0)]).await;
    topic.relay(&database).args(["--drain"]).succeeds().await;
    assert_eq!(topic.receives(201).await.len(), 201);
    assert_eq!((database.count("pending").await, database.count("published").await), (0, 201));
}

/// Two relays share two lanes while writers commit.
async fn deliver_under_contention(database: Database, kind: Kind) {
    let topic = Topic::open(kind).await;
    database.command(&["configure", "--lanes", "2"]).succeeds().await;
    let relays = [topic.relay(&database).start(), topic.relay(&database).start()];
    let owners = async || {
        let owners = database.sql("SELECT owner FROM @outbox_lanes").await;
        owners.iter().filter_map(|row| row.text(0)).collect::<HashSet<_>>().len()
    };
    let (traffic, ()) = Traffic::during(&database, async {
        eventually("each relay has a lane", async || owners().await == 2).await;
        topic.receives(topic.ids().len().min(500) + 100).await;
    })
    .await;
    traffic.arrives_at(&topic).await;
    database.reaches(traffic.events, "published").await;
    for relay in relays {
        relay.stop("TERM").await.exited(0);
    }
}

async fn deliver_to_every_broker(engine: Engine) {
    for kind in BROKERS {
        deliver_under_contention(Database::migrated(engine).await, kind).await;
    }
}

#[tokio::test]
async fn postgres_delivers_to_every_broker_in_order_and_byte_for_byte() {
    deliver_to_every_broker(Engine::Postgres).await;
}

#[tokio::test]
async fn mysql_delivers_to_every_broker_in_order_and_byte_for_byte() {
    deliver_to_every_broker(Engine::MySql).await;
}

#[tokio::test]
async fn sqlite_delivers_to_every_broker_in_order_and_byte_for_byte() {
    deliver_to_every_broker(Engine::Sqlite).await;
}

#[tokio::test]
async fn migrating_enqueueing_and_relaying_work_through_pgbouncer_under_contention() {
    let database = Database::empty(Engine::PgBouncer).await;
    let reports = join_all((0..6).map(|_| database.command(&["migrate"]).succeeds())).await;
    assert_eq!(reports.iter().filter(|report| report.starts_with("Created")).count(), 1);
    deliver_under_contention(database, Kind::Nats).await;
}

#[tokio::test]
async fn ids_that_differ_in_case_accent_or_a_trailing_space_stay_distinct() {
    for engine in DATABASES {
        let (database, topic) = (Database::migrated(engine).await, Topic::open(Kind::Nats).await);
        let ids = ["e", "E", "é", "e "];
        database.enqueue(ids.map(|id| event(id, 0).id(id))).await;
        topic.relay(&database).args(["--drain"]).succeeds().await;
        for message in topic.receives(ids.len()).await {
            assert_eq!(message.attribute("id"), message.attribute("subject"));
        }
        assert_eq!(HashSet::<String>::from_iter(topic.ids()), ids.map(String::from).into());
    }
}
