//! An operator's commands, beside running relays.

use std::time::Instant;

use outbox_core::Message;
use outbox_sql::Job;
use serde_json::{Value, json};

use crate::support::{DATABASES, Database, Engine, Kind, Topic, Traffic, eventually};

async fn json(database: &Database, arguments: &[&str]) -> Value {
    database.command(arguments).args(["--json"]).succeeds().await.parse().unwrap()
}

async fn print_all(database: &Database) {
    database.command(&["relay", "--broker", "stdout:", "--drain"]).run().await;
}

/// Writes a dead event, and one more behind it, for each order.
async fn get_stuck(database: &Database, orders: &[&str]) {
    database
        .enqueue(orders.iter().flat_map(|order| [0, 1].map(|n| Traffic::event(order, n))))
        .await;
    database.sql("UPDATE @outbox SET headers = '[]' WHERE aggregate_version = 0").await;
    print_all(database).await;
    assert_eq!(database.count("dead").await, orders.len());
}

mod followers_flow_in_order_after_a_retry_and_a_discard_while_their_aggregate_is_busy {
    use super::{Engine, free_a_busy_aggregate};

    #[tokio::test]
    async fn postgres() {
        free_a_busy_aggregate(Engine::Postgres).await;
    }

    #[tokio::test]
    async fn mysql() {
        free_a_busy_aggregate(Engine::MySql).await;
    }

    #[tokio::test]
    async fn sqlite() {
        free_a_busy_aggregate(Engine::Sqlite).await;
    }
}

async fn free_a_busy_aggregate(engine: Engine) {
    let (database, topic) = (Database::migrated(engine).await, Topic::open(Kind::Nats).await);
    database.command(&["configure", "--lanes", "2"]).succeeds().await;
    let _relays = [(); 2].map(|()| topic.relay(&database).args(["--max-attempts", "1"]).start());
    // The first of the traffic's writers keeps adding to this order.
    let oversized = |id| Message::bytes("order", "0.0", "order.changed", vec![0; 2 << 20]).id(id);
    let mendable = Traffic::event("mended", 0).destination("no spaces allowed");
    database.enqueue([oversized("huge"), oversized("vast"), mendable]).await;

    let find = async |id: &str| {
        eventually(&format!("{id} is dead with followers"), async || {
            let heads = json(&database, &["held", "list", "--state", "dead", id]).await;
            heads[0]["behind"].as_u64() > Some(2)
        })
        .await;
    };
    let operate = async {
        database.enqueue((1..4).map(|n| Traffic::event("mended", n))).await;
        find("mended-0").await;
        find("huge").await;
        assert!(
            database.command(&["held", "retry", "vast"]).fails().await.contains("behind \"huge\"")
        );
        // Retrying what is still too large only makes it dead again.
        database.command(&["held", "retry", "--event-id", "huge"]).succeeds().await;
        for id in ["huge", "vast"] {
            find(id).await;
            database
                .command(&["held", "discard", id, "--reason", "junk", "--yes"])
                .succeeds()
                .await;
        }
    };
    let (mut traffic, ()) = Traffic::during(&database, operate).await;
    // By row id: on MySQL a search would lock the rows that a relay is settling, and may deadlock.
    let row = database.sql("SELECT id FROM @outbox_held WHERE event_id = 'mended-0'").await;
    let row = row[0].int(0).unwrap();
    database.sql(&format!("UPDATE @outbox_held SET destination = NULL WHERE id = {row}")).await;
    database.command(&["held", "retry", "mended-0"]).succeeds().await;
    traffic.events += 4;
    traffic.arrives_at(&topic).await;
    database.reaches(traffic.events, "published").await;
    assert_eq!(database.count("discarded").await, 2);
}

#[tokio::test]
async fn jetstream_stores_a_replay_right_after_publishing() {
    for engine in DATABASES {
        let (database, topic) = (Database::migrated(engine).await, Topic::open(Kind::Nats).await);
        let _relay = topic.relay(&database).start();
        database.enqueue((0..3).map(|n| Traffic::event("a", n))).await;
        database.reaches(3, "published").await;

        assert!(database.command(&["replay", "--yes"]).fails().await.contains("--all"));
        let replay =
            ["replay", "--aggregate-id", "a", "--since", "1h ago", "--until", "2999-01-01"];
        assert!(database.command(&replay).fails().await.contains("would replay 3 events"));
        let replayed = database.command(&replay).args(["--yes"]).run().await.exited(0);
        assert_eq!(replayed.stdout, "3 events replayed.\n");
        assert!(replayed.stderr.contains("will skip those they have seen"));
        eventually("the copies arrive", async || topic.ids().len() >= 6).await;
        assert_eq!(topic.ids(), ["a-0", "a-1", "a-2", "a-0", "a-1", "a-2"]);
    }
}

#[tokio::test]
async fn one_unknown_id_among_several_is_named_and_nothing_is_changed() {
    let database = Database::migrated(Engine::Sqlite).await;
    get_stuck(&database, &["a", "b"]).await;
    for verb in [&["retry"][..], &["discard", "--reason", "x"]] {
        let command = database.command(&["held"]).args(verb).args(["a-0", "typo", "--yes"]);
        assert!(command.fails().await.contains("no event \"typo\""));
        assert_eq!(database.count("dead").await, 2);
    }
    let done = json(&database, &["held", "retry", "a-0", "b-0", "--yes"]).await;
    assert_eq!(done, json!({ "matched": 2, "retried": 2 }));
}

#[tokio::test]
async fn nothing_is_discarded_without_a_choice_a_reason_and_consent() {
    let database = Database::migrated(Engine::Sqlite).await;
    get_stuck(&database, &["a", "b", "c"]).await;
    database.command(&["held", "retry", "c-0"]).succeeds().await;
    let discard = |more: &[&str]| database.command(&["held", "discard"]).args(more);
    assert!(discard(&["--reason", "x", "--yes"]).fails().await.contains("--all"));
    assert!(discard(&["--all", "--yes"]).fails().await.contains("--reason"));
    assert!(discard(&["--all", "--reason", "x"]).fails().await.contains("would discard 2 events"));
    assert!(
        discard(&["typo", "--reason", "x", "--yes"]).fails().await.contains("no event \"typo\"")
    );
    assert!(database.command(&["held", "retry", "--all"]).fails().await.contains("--yes"));
    let dry = discard(&["--all", "--dry-run", "--yes"]).run().await.exited(0);
    assert!(dry.stdout.starts_with("2 events would be") && dry.stderr.contains("gap"), "{dry:?}");
    assert_eq!(database.count("discarded").await, 0);

    let done = json(&database, &["held", "discard", "--all", "--reason", "x", "--yes"]).await;
    assert_eq!(done, json!({ "matched": 2, "discarded": 2 }));
    assert_eq!(database.count("retrying").await, 1, "a head that is not dead is spared");
}

#[tokio::test]
async fn escapes_bidi_controls_and_newlines_stay_text() {
    const NASTY: &str = "\u{1b}[2J\u{9b}31m\u{202e}\u{2066}\u{2028}\u{7f}\r\n<b>\"é";
    let database = Database::migrated(Engine::Postgres).await;
    get_stuck(&database, &["a"]).await;
    let texts = ["event_id", "event_type", "aggregate_id", "last_error"];
    let texts = texts.map(|column| format!("{column} = {column} || '{NASTY}'")).join(", ");
    database.sql(&format!("UPDATE @outbox_held SET {texts}")).await;
    database.sql(&format!("INSERT INTO @outbox_relays VALUES ('{NASTY}', {})", i64::MAX)).await;

    let (head, follower) = (format!("a-0{NASTY}"), format!("a-1{NASTY}"));
    let commands: [&[&str]; 6] = [
        &["status"],
        &["held", "list"],
        &["held", "list", "--summary"],
        &["held", "show", &follower],
        &["held", "retry", &follower],
        &["replay", "--all", "--destination", NASTY],
    ];
    for command in commands {
        for format in [None, Some("--json")] {
            let finished = database.command(command).args(format).run().await;
            let output = finished.stdout + &finished.stderr;
            assert!(output.chars().all(|c| matches!(c, ' '..='~' | '\n' | 'é')), "{output:?}");
            assert!(output.contains("[2J") && !output.contains("\n<b>"), "{output:?}");
        }
    }
    let quoting = ["status", "--database", "sqlite://a\u{202e}b\u{2028}.db"];
    let error = database.command(&quoting).fails().await;
    assert!(error.is_ascii() && error.contains(r"a\u{202e}b"), "{error:?}");
    assert_eq!(database.command(&["held", "list"]).succeeds().await.lines().count(), 2);
    assert_eq!(json(&database, &["held", "list"]).await[0]["event_id"], head);

    let shown = database.command(&["held", "show", &head]).succeeds().await;
    let word = shown.lines().find_map(|line| line.split_once("retry --event-id ")).unwrap().1;
    let pasted =
        std::process::Command::new("bash").args(["-c", &format!("printf %s {word}")]).output();
    assert_eq!(pasted.unwrap().stdout, head.as_bytes());
}

#[tokio::test]
async fn status_follows_a_pause_and_a_resume() {
    let database = Database::migrated(Engine::Postgres).await;
    get_stuck(&database, &["a"]).await;
    database.command(&["pause"]).succeeds().await;
    database.enqueue([Traffic::event("b", 0)]).await;
    let _relay = database.command(&["relay", "--broker", "stdout:", "--name", "night"]).start();
    // One reading is judged, because on an overloaded machine the lease can lapse before another.
    let mut status = Value::Null;
    eventually("the lane is owned", async || {
        status = json(&database, &["status"]).await;
        status["owners"][0].is_string() && status["relays"][0].is_string()
    })
    .await;
    assert!(status["oldest_undelivered_seconds"].take().as_f64() > Some(0.0));
    let relay = status["relays"][0].as_str().filter(|name| name.starts_with("night")).unwrap();
    let expected = json!({
        "pending": 1, "held": 1, "dead": 1, "scheduled": 0, "estimated": [], "paused": true,
        "oldest_undelivered_seconds": null, "relays": [relay], "lanes": 1, "owners": [relay],
    });
    assert_eq!(status, expected);
    database.command(&["resume"]).succeeds().await;
    database.reaches(1, "published").await;
}

#[tokio::test]
async fn a_relay_removes_expired_history_unaided() {
    for engine in DATABASES {
        let database = Database::migrated(engine).await;
        database.enqueue([Traffic::event("old", 0), Traffic::event("new", 0)]).await;
        print_all(&database).await;
        database
            .sql("UPDATE @outbox_history SET settled_at = '2020-01-01' WHERE event_id = 'old-0'")
            .await;
        let _relay = database.command(&["relay", "--broker", "stdout:"]).start();
        database.reaches(1, "published").await;
    }
}

#[tokio::test]
async fn cleanup_asks_first_and_once_it_has_archived_refuses_to_just_delete() {
    let (database, directory) =
        (Database::migrated(Engine::Sqlite).await, tempfile::tempdir().unwrap());
    database.enqueue((0..2).map(|n| Traffic::event("a", n))).await;
    print_all(&database).await;
    database.sql("UPDATE @outbox_history SET settled_at = '2020-01-01'").await;
    assert!(database.command(&["cleanup"]).fails().await.contains("remove 2 expired events"));

    let archive = ["cleanup", "--yes", "--archive", directory.path().to_str().unwrap()];
    assert_eq!(json(&database, &archive).await["removed"], 2);
    assert_eq!(std::fs::read_dir(&directory).unwrap().count(), 1);
    assert!(database.command(&["cleanup", "--yes"]).fails().await.contains("must be archived"));
    database.command(&["configure", "--archive", "false"]).succeeds().await;
    database.command(&["cleanup", "--yes"]).succeeds().await;
}

/// Fills history with 20,000 expired events that were settled `apart` seconds from each other, and
/// one that is recent. Tells for each rest of its cleanup whether it was longer than the work.
async fn rests_longer(engine: Engine, apart: &str) -> Vec<bool> {
    let database = Database::migrated(engine).await;
    let seconds = format!("1500000000 + n * {apart}");
    let then = match engine {
        Engine::MySql => format!("FROM_UNIXTIME({seconds})"),
        Engine::Sqlite => format!("datetime({seconds}, 'unixepoch')"),
        _ => format!("to_timestamp({seconds})"),
    };
    let hundred = Vec::from_iter((0..100).map(|n| format!("SELECT {n} AS n"))).join(" UNION ALL ");
    // Postgres steps by blocks, so the rows must be of a usual size.
    let padding = "x".repeat(300);
    let fill = format!(
        "INSERT INTO @outbox_history (id, size_bytes, created_at, event_id, aggregate_type, \
         aggregate_id, event_type, state, attempts, reason, settled_at) \
         SELECT n, 0, CURRENT_TIMESTAMP, 'e', 'a', 'a', 't', 'published', 1, '{padding}', \
         CASE n WHEN 777 THEN CURRENT_TIMESTAMP ELSE {then} END \
         FROM (SELECT a.n + 100 * b.n + 10000 * c.n AS n FROM ({hundred}) a, ({hundred}) b, \
         ({hundred}) c WHERE c.n < 3) numbers WHERE n <= 20000 ORDER BY n"
    );
    database.sql(&fill).await;
    let (mut cleanup, mut longer) = (database.store().cleanup().await.unwrap(), Vec::new());
    let mut start = Instant::now();
    while let Some(rest) = cleanup.step().await.unwrap() {
        longer.extend((!rest.is_zero()).then(|| rest > start.elapsed()));
        start = Instant::now();
    }
    assert_eq!((cleanup.done(), database.count("published").await), (20_000, 1));
    longer
}

#[tokio::test]
async fn cleanup_rests_less_only_where_it_would_fall_behind_the_relays() {
    for engine in DATABASES {
        let (busy, quiet) = (rests_longer(engine, "0").await, rests_longer(engine, "60").await);
        assert!(!busy.is_empty() && !busy.contains(&true), "{engine:?}: {busy:?}");
        assert!(quiet.contains(&true), "{engine:?}: {quiet:?}");
    }
}

#[tokio::test]
async fn settings_that_have_lost_their_row_are_not_taken_for_defaults() {
    let database = Database::migrated(Engine::Sqlite).await;
    database.sql("DELETE FROM @outbox_settings").await;
    for words in [&["status"][..], &["pause"], &["configure"], &["cleanup", "--yes"]] {
        assert!(database.command(words).fails().await.contains("has lost its row"), "{words:?}");
    }
}

#[tokio::test]
async fn configure_asks_before_it_has_history_deleted_and_a_fresh_setup_is_not_asked() {
    for engine in DATABASES {
        let database = Database::migrated(engine).await;
        let configure = |words: &[&str]| database.command(&["configure"]).args(words);
        let retention = async || database.store().settings().await.unwrap().retention.as_secs();
        let fresh = configure(&["--retention", "6m"]).run().await.exited(0);
        assert!(fresh.stderr.contains("kept for 6 minutes"), "{fresh:?}");
        configure(&["--retention", "100years"]).succeeds().await;
        database.enqueue([Traffic::event("old", 0), Traffic::event("new", 0)]).await;
        print_all(&database).await;
        database
            .sql("UPDATE @outbox_history SET settled_at = '2020-01-01' WHERE event_id = 'old-0'")
            .await;
        configure(&["--retention", "90years"]).succeeds().await;

        let kept = retention().await;
        let refusal = configure(&["--retention", "6m"]).fails().await;
        assert!(
            ["1 event ", "6 minutes", "--yes"].iter().all(|it| refusal.contains(it)),
            "{refusal}"
        );
        let dry = configure(&["--retention", "0", "--dry-run", "--yes"]).succeeds().await;
        assert!(dry.contains("delete 2 events"), "{dry}");
        assert_eq!(retention().await, kept);

        configure(&["--retention", "1d", "--archive", "true"]).succeeds().await;
        assert!(configure(&["--archive", "false"]).fails().await.contains("delete 1 event "));
        configure(&["--archive", "false", "--yes"]).succeeds().await;
        configure(&["--retention", "1d", "--lanes", "2"]).succeeds().await;
    }
}

#[tokio::test]
async fn configure_asks_before_it_changes_a_source_that_consumers_know_even_with_no_history() {
    for engine in DATABASES {
        let database = Database::migrated(engine).await;
        let source = |uri| database.command(&["configure", "--source", uri]);
        source("urn:a").args(["--retention", "0", "--lanes", "2"]).succeeds().await;
        database.enqueue([Traffic::event("a", 0)]).await;
        source("urn:b").succeeds().await;
        print_all(&database).await;
        source("urn:b").succeeds().await;
        assert!(source("urn:c").fails().await.contains("--yes"));
        assert_eq!(database.store().settings().await.unwrap().source, "urn:b");
        assert!(source("urn:c").agreed_after(async {}).await.contains("source     urn:c"));
    }
}

#[tokio::test]
async fn what_a_command_cannot_do_as_it_was_meant_is_refused() {
    let database = Database::migrated(Engine::Sqlite).await;
    database.enqueue([Traffic::event("a", 0)]).await;
    print_all(&database).await;
    assert!(
        database.command(&["replay", "a-0", "typo", "--yes"]).fails().await.contains("\"typo\"")
    );
    assert_eq!(database.count("pending").await, 0);
    for place in ["false", "s3://bucket/outbox", "~/archive"] {
        let cleanup = database.command(&["cleanup", "--yes", "--archive", place]);
        assert!(cleanup.fails().await.contains("name a directory"), "{place}");
    }
    database
        .sql("CREATE TRIGGER frozen BEFORE UPDATE ON @outbox_settings BEGIN SELECT RAISE(IGNORE); END")
        .await;
    for words in [&["pause"][..], &["configure", "--retention", "30d"]] {
        assert!(database.command(words).fails().await.contains("has no effect"), "{words:?}");
    }
}
