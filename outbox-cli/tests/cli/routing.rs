//! Routes and retry policies by event type.

use outbox_core::{Message, Payload};
use serde_json::Value;

use crate::support::{Database, Engine, Kind, Topic};

const MANUAL: &str = include_str!("../../../docs/relay.md");

fn event(id: &str, event_type: &str) -> Message {
    Message::new("order", id, event_type, Payload::None).id(id)
}

/// The manual's own example.
fn example() -> &'static str {
    let (_, section) = MANUAL.split_once("## Routes and retries by type").unwrap();
    section.split("```").nth(1).unwrap().trim_start_matches("toml")
}

#[tokio::test]
async fn a_route_takes_its_type_and_a_flag_replaces_only_its_own_in_the_file() {
    let database = Database::migrated(Engine::Sqlite).await;
    let types = ["order.paid", "order.sent", "order.lost", "order.paid.late"];
    database.enqueue(types.map(|name| event(name, name))).await;
    database.enqueue([event("own", "order.paid").destination("chosen")]).await;
    let file = example().replace("[route]", "[route]\norder.sent = 'overruled'");
    let relay = ["relay", "--broker", "stdout:", "--drain", "--route", "order.sent={event_type}s"];
    let printed = database.command(&relay).file("outbox.toml", file).succeeds().await;

    let mut sent = Vec::from_iter(printed.lines().map(|line| {
        let line: Value = serde_json::from_str(line).unwrap();
        format!("{} to {}", line["id"], line["destination"]).replace('"', "")
    }));
    sent.sort();
    let expected = [
        "order.lost to shop.order",
        "order.paid to payments.order",
        "order.paid.late to shop.order",
        "order.sent to order.sents",
        "own to chosen",
    ];
    assert_eq!(sent, expected);
}

#[tokio::test]
async fn the_doctor_checks_and_provisioning_creates_a_routes_destination() {
    for kind in [Kind::Kafka, Kind::Nats] {
        let database = Database::migrated(Engine::Sqlite).await;
        let (usual, routed) = (Topic::open(kind).await, Topic::open(kind).await);
        database.enqueue([event("1", "order.paid"), event("2", "order.sent")]).await;
        let route = ["--route".into(), format!("order.paid={}", routed.destination())];
        let doctor = database.command(&["doctor", "--broker", &usual.url]).args(&route);
        assert!(doctor.run().await.exited(3).stdout.contains(&routed.destination()));

        usual.relay(&database).args(route).args(["--drain"]).succeeds().await;
        tokio::join!(usual.receives(1), routed.receives(1));
        assert_eq!([routed.ids(), usual.ids()], [["1"], ["2"]]);
    }
}

#[tokio::test]
async fn a_route_inside_the_destinations_stream_gets_no_stream_of_its_own() {
    let database = Database::migrated(Engine::Sqlite).await;
    let topic = Topic::open(Kind::Nats).await;
    let route = format!("order.paid={}.payments.{{event_type}}", topic.name);
    for (id, event_type) in [("1", "order.paid"), ("2", "order.sent")] {
        database.enqueue([event(id, event_type)]).await;
        topic.relay(&database).args(["--route", &route, "--drain"]).succeeds().await;
    }
    assert_eq!(database.count("published").await, 2);
}

#[tokio::test]
async fn a_types_policy_differs_from_the_general_one_only_in_what_it_names() {
    let database = Database::migrated(Engine::Sqlite).await;
    let topic = Topic::missing(Kind::Kafka);
    // The topic refuses these, which only a retry could change.
    let too_large =
        |name| Message::new("order", name, name, Payload::Bytes(vec![0; 1_500_000])).id(name);
    database.enqueue(["page.viewed", "order.paid", "order.sent"].map(too_large)).await;
    let flags = "--drain --retry-delay 1ms --max-attempts 2 --retry-for order.paid.max_attempts=3";
    let relay = topic.relay(&database).args(flags.split(' '));
    relay.file("outbox.toml", example().replace("payments", &topic.name)).run().await.exited(3);

    let query = "SELECT event_id || ' ' || state || ' ' || publish_attempts FROM @outbox_events \
                 ORDER BY event_id";
    let rows = database.sql(query).await;
    let ends = Vec::from_iter(rows.iter().map(|row| row.text(0).unwrap()));
    assert_eq!(ends, ["order.paid dead 3", "order.sent dead 2", "page.viewed discarded 1"]);
}

#[tokio::test]
async fn a_route_or_policy_that_could_not_do_what_it_says_is_refused() {
    let database = Database::migrated(Engine::Sqlite).await;
    for (flags, cause) in [
        ("--route payments", "TYPE=TEMPLATE"),
        ("--route =payments", "no event type"),
        ("--route order.*=payments", "exactly"),
        ("--route a={type}", "unknown placeholder"),
        ("--route a=b --route a=c", "two routes"),
        ("--retry-for max_attempts=3", "TYPE.KEY=VALUE"),
        ("--retry-for a.attempts=3", "max_attempts, retry_delay"),
        ("--retry-for a.max_attempts=0", "from 1"),
        ("--retry-for a.retry_delay=5", "a unit"),
        ("--retry-for a.skip_dead=maybe", "true or false"),
    ] {
        let relay = database.command(&["relay", "--broker", "stdout:", "--drain"]);
        let line = relay.args(flags.split(' ')).fails().await;
        assert!(line.contains(cause), "{flags}: {line}");
    }
}
