//! `relay --drain`, and the `stdout:` sink.

use std::time::Duration;

use outbox_core::{Message, Payload};
use outbox_sql::DrainState;
use serde_json::{Value, json};

use crate::support::{DATABASES, Database, Engine, Kind, Topic, event};

const TO_STDOUT: [&str; 4] = ["relay", "--broker", "stdout:", "--drain"];

#[tokio::test]
async fn a_drain_ends_well_once_only_future_events_are_left() {
    for engine in DATABASES {
        let database = Database::migrated(engine).await;
        database.command(&["configure", "--lanes", "4"]).succeeds().await;
        let later = event("later", 0).deliver_after(Duration::from_secs(3600));
        database.enqueue((0..40).map(|order| event(&order.to_string(), 0)).chain([later])).await;
        assert_eq!(database.command(&TO_STDOUT).succeeds().await.lines().count(), 40);
        assert_eq!((database.count("published").await, database.count("scheduled").await), (40, 1));
    }
}

#[tokio::test]
async fn a_paused_outbox_ends_a_drain_with_3_only_if_events_are_due() {
    let database = Database::migrated(Engine::Sqlite).await;
    database.store().set_paused(true).await.unwrap();
    database.command(&TO_STDOUT).succeeds().await;
    database.enqueue([event("1", 0)]).await;
    let paused = database.command(&TO_STDOUT).run().await.exited(3);
    assert!(paused.stderr.contains("outbox resume") && paused.stdout.is_empty(), "{paused:?}");
}

#[tokio::test]
async fn an_unusable_destination_ends_a_drain_with_3_and_the_next_drain_tries_it_again() {
    for engine in DATABASES {
        let (database, topic) = (Database::migrated(engine).await, Topic::missing(Kind::Nats));
        database.command(&["configure", "--lanes", "64"]).succeeds().await;
        database.enqueue((0..300).map(|n| event(&(n % 100).to_string(), n / 100))).await;
        let stuck = topic.bare_relay(&database).args(["--drain"]).run().await.exited(3).stderr;
        let verdict = format!("events=300 dead=0 unusable=[{:?}]", topic.destination());
        assert!(stuck.contains(&verdict), "{stuck}");

        // The small window makes the reopened destination's backlog come back a little at a time.
        topic.relay(&database).args(["--drain", "--window", "16"]).succeeds().await;
        assert_eq!(database.count("published").await, 300);
    }
}

#[tokio::test]
async fn a_destination_is_stuck_only_if_every_relay_has_failed_since_anything_got_through() {
    let (database, topic) =
        (Database::migrated(Engine::Postgres).await, Topic::missing(Kind::Nats));
    database.command(&["configure", "--lanes", "4"]).succeeds().await;
    database.enqueue((0..40).map(|order| event(&order.to_string(), 0))).await;
    topic.bare_relay(&database).args(["--drain"]).run().await.exited(3);
    // The relay may have stopped in the middle of a probe.
    database.sql("UPDATE @outbox_held SET due_at = NULL, awaits = 'closed'").await;
    database.sql("UPDATE @outbox_lanes SET owner = 'relay-' || lane % 2").await;
    let fail_in = async |lane: u8| {
        let now = "(date_part('epoch', clock_timestamp()) * 1000000)::bigint";
        let in_lane = format!("(hashtext(aggregate_id) & 2147483647) % 4 = {lane}");
        database.sql(&format!("UPDATE @outbox_held SET changed_at = {now} WHERE {in_lane}")).await;
    };

    let mut watch = database.store().watch_drain();
    assert_eq!(
        watch.look().await.unwrap(),
        DrainState::Working,
        "the failures are an earlier run's"
    );
    fail_in(0).await;
    assert_eq!(watch.look().await.unwrap(), DrainState::Working, "one relay has not tried yet");
    fail_in(1).await;
    database.sql("DELETE FROM @outbox_held WHERE aggregate_id = '0'").await;
    assert_eq!(watch.look().await.unwrap(), DrainState::Working, "an event has just got through");
    fail_in(0).await;
    fail_in(1).await;
    let stuck = DrainState::Stuck { events: 39, dead: 0, unusable: vec!["closed".into()] };
    assert_eq!(watch.look().await.unwrap(), stuck);
}

#[tokio::test]
async fn an_interrupted_drain_does_not_report_success() {
    let database = Database::migrated(Engine::Sqlite).await;
    database.enqueue([event("1", 0)]).await;
    let (proxy, url) = crate::support::behind_proxy(&Kind::Nats.url()).await;
    proxy.interrupt(outbox_testkit::Outage::Cut);
    let drain = database.command(&["relay", "--drain", "--broker", &url]).start();
    drain.logs("waiting for the broker").await;
    assert!(drain.stop("TERM").await.exited(1).stderr.contains("before the outbox was drained"));
}

#[tokio::test]
async fn stdout_gets_one_json_line_for_each_event_and_logs_go_to_stderr() {
    let database = Database::migrated(Engine::Sqlite).await;
    let with = |payload| Message::new("order", "4\"2\n", "paid", payload);
    let pretty = Payload::Json("{\r\n  \"cents\": 123456789012345678901234567890\n}".into());
    let binary = Payload::Bytes(vec![0, 255]);
    database
        .enqueue([
            with(pretty).id("e1").header("tenant", "acme"),
            with(binary),
            with(Payload::None),
        ])
        .await;
    let run = database.command(&TO_STDOUT).args(["--log-format", "json"]).run().await.exited(0);

    let parse = |text: &str| -> Vec<Value> {
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let [first, second, third] = &parse(&run.stdout)[..] else { panic!("{}", run.stdout) };
    assert_eq!(
        [&first["id"], &first["subject"], &first["destination"]],
        ["e1", "4\"2\n", "outbox.event.order"]
    );
    assert_eq!(first["headers"], json!({"tenant": "acme"}));
    assert!(run.stdout.contains("\"cents\": 123456789012345678901234567890 }"));
    assert_eq!(second["data_base64"], "AP8=");
    assert_eq!((third.get("data"), third.get("data_base64")), (None, None));
    assert_eq!(parse(&run.stderr).last().unwrap()["published"], 3);
}

#[tokio::test]
async fn a_closed_pipe_stops_the_relay_and_loses_nothing() {
    let database = Database::migrated(Engine::Sqlite).await;
    database.enqueue((0..50).map(|order| event(&order.to_string(), 0))).await;
    // Unlike a dropped reader, which a forking test may hold for a moment, this end is shut for good.
    let (ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
    ours.shutdown(std::net::Shutdown::Both).unwrap();
    let run = database
        .command(&TO_STDOUT)
        .stdout(std::os::fd::OwnedFd::from(theirs))
        .run()
        .await
        .exited(1);
    assert!(run.stderr.contains("stdout cannot be written to"), "{}", run.stderr);
    assert_eq!(database.count("published").await, 0);
    assert_eq!(database.command(&TO_STDOUT).succeeds().await.lines().count(), 50);
}
