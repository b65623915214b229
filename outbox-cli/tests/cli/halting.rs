//! A relay that cannot go on says why, once, and reports no success.

use outbox_sql::{Dialect, Role};

use crate::support::{Database, Engine, Kind, Topic, event, eventually};

const TO_STDOUT: [&str; 3] = ["relay", "--broker", "stdout:"];

#[tokio::test]
async fn a_drain_whose_settling_is_swallowed_sends_each_event_once_and_fails() {
    let database = Database::migrated(Engine::Sqlite).await;
    let trigger = "CREATE TRIGGER keep BEFORE DELETE ON @outbox BEGIN SELECT RAISE(IGNORE); END";
    database.sql(trigger).await;
    database.enqueue([event("1", 0), event("2", 0)]).await;
    let drain = database.command(&TO_STDOUT).args(["--drain"]).run().await.exited(1);
    assert!(drain.stderr.lines().last().unwrap().contains("trigger"), "{}", drain.stderr);
    assert_eq!((drain.stdout.lines().count(), database.count("published").await), (2, 0));
}

#[tokio::test]
async fn a_running_relay_stops_at_a_sequence_set_back_and_goes_on_in_order_once_it_is_cured() {
    let database = Database::migrated(Engine::Postgres).await;
    let relay = database.command(&TO_STDOUT).start();
    let unsendable = "INSERT INTO @outbox (event_id, aggregate_type, aggregate_id, event_type, headers) \
        VALUES ('1-0', 'order', '1', 'order.changed', '7')";
    database.sql(unsendable).await;
    database.enqueue([event("1", 1), event("1", 2)]).await;
    database.reaches(2, "waiting").await;
    database.sql("SELECT setval('@outbox_id_seq', 1, false)").await;
    database.enqueue([event("1", 3)]).await;
    relay.logs("waiting for the database").await;

    let doctor = database.command(&["doctor", "--json"]).run().await.exited(3).stdout;
    let doctor: serde_json::Value = serde_json::from_str(&doctor).unwrap();
    let mut findings = doctor["findings"].as_array().unwrap().iter();
    let cure = findings.find(|it| it["check"] == "sequence").unwrap()["fix"].as_str().unwrap();
    assert!(relay.stderr().contains(cure), "{}", relay.stderr());
    database.sql(cure).await;
    database.store().discard("1-0", "a test").await.unwrap();
    database.reaches(3, "published").await;
    let printed = relay.stop("TERM").await.exited(0).stdout;
    let id = |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["id"].clone();
    assert_eq!(Vec::from_iter(printed.lines().map(id)), ["1-1", "1-2", "1-3"]);
}

#[tokio::test]
async fn a_relay_whose_sqlite_file_is_replaced_ends_and_says_so() {
    let database = Database::migrated(Engine::Sqlite).await;
    let relay = database.command(&TO_STDOUT).start();
    relay.logs("acquired").await;
    let file = database.url.strip_prefix("sqlite://").unwrap();
    database.sql(&format!("VACUUM INTO '{file}.new'")).await;
    std::fs::rename(format!("{file}.new"), file).unwrap();
    let stderr = relay.finish().await.exited(1).stderr;
    assert!(stderr.lines().last().unwrap().contains("replaced or removed"), "{stderr}");
}

#[tokio::test]
async fn thousands_of_missing_destinations_are_summarised() {
    let (database, topic) = (Database::migrated(Engine::Sqlite).await, Topic::missing(Kind::Nats));
    let to_its_own = |n| event(&format!("{n}"), 0).destination(format!("{}.{n}", database.schema));
    database.enqueue((0..3000).map(to_its_own)).await;
    let relay = topic.bare_relay(&database).start();
    database.reaches(3000, "retrying").await;
    let stderr = relay.stop("TERM").await.stderr;
    assert!(stderr.lines().count() < 60 && stderr.contains("more times"), "{stderr}");
}

#[tokio::test]
async fn a_revoked_grant_is_logged_once_and_repeats_nothing() {
    let database = Database::migrated(Engine::Postgres).await;
    let role = &database.schema;
    database.sql(&format!("CREATE ROLE {role} LOGIN PASSWORD 'relay'")).await;
    database.sql(&database.outbox.grants_sql(Dialect::Postgres, Role::Relay, role).unwrap()).await;
    let url = format!("postgres://{role}:relay@{}", database.url.rsplit_once('@').unwrap().1);
    let relay = database.command(&TO_STDOUT).env("OUTBOX_DATABASE", &url).start();
    relay.logs("acquired").await;
    database.sql(&format!("REVOKE INSERT ON @outbox_history FROM {role}")).await;
    database.enqueue([event("1", 0)]).await;
    relay.logs("permission denied").await;
    // Time for several more tries.
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    let denials = relay.stderr().matches("permission denied").count();

    database.sql(&format!("GRANT INSERT ON @outbox_history TO {role}")).await;
    eventually("it is settled", async || database.count("published").await == 1).await;
    let printed = relay.stop("TERM").await.stdout;
    database.sql(&format!("DROP OWNED BY {role}; DROP ROLE {role}")).await;
    // The failed step, the wait that follows, and perhaps cleanup.
    assert!(denials <= 3, "{denials}");
    assert_eq!(printed.lines().count(), 1);
}

#[tokio::test]
async fn the_followers_of_a_head_that_was_deleted_by_hand_are_mentioned_and_then_sent() {
    let database = Database::migrated(Engine::Sqlite).await;
    let unsendable = "INSERT INTO @outbox (aggregate_type, aggregate_id, event_type, headers) \
        VALUES ('order', '1', 'order.changed', '7')";
    database.sql(unsendable).await;
    database.enqueue([event("1", 1)]).await;
    database.command(&TO_STDOUT).args(["--drain"]).run().await.exited(3);
    database.sql("DELETE FROM @outbox_held WHERE state = 'dead'").await;
    assert!(database.command(&["held", "list"]).succeeds().await.contains("was deleted"));
    assert_eq!(database.command(&TO_STDOUT).args(["--drain"]).succeeds().await.lines().count(), 1);
}
