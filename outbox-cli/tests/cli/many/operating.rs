use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{SERVERS, Tenants, name_of};
use crate::monitoring::browser::Browser;
use crate::monitoring::web::Served;
use crate::monitoring::write_doomed;
use crate::support::{Database, Engine, event};

fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

/// Two tenants, each with the dead event `same`, and the second with the dead event `own` too.
async fn with_dead_events(engine: Engine) -> (Tenants, [Database; 2]) {
    let tenants = Tenants::on(engine);
    let both = [tenants.add("a").await, tenants.add("b").await];
    for (tenant, id) in [(0, "same"), (1, "same"), (1, "own")] {
        write_doomed(&both[tenant], id, id).await;
    }
    tenants.relay().args(["--drain"]).run().await.exited(3);
    (tenants, both)
}

#[tokio::test]
async fn migrate_and_status_take_every_schema_and_go_on_past_a_broken_one() {
    let check = async |engine| {
        let tenants = Tenants::on(engine);
        assert!(tenants.command(&["status"]).fails().await.contains("no outbox matches"));
        assert_eq!(tenants.command(&["migrate"]).succeeds().await, "");
        let (first, second) = (tenants.schema("a").await, tenants.schema("b").await);
        let said = tenants.command(&["migrate"]).succeeds().await;
        assert!(said.contains(&format!("Created the outbox {}", name_of(&second))), "{said}");

        second.enqueue([event("a", 1)]).await;
        let status = parse(&tenants.command(&["status", "--json"]).succeeds().await);
        let pending = |at: usize| json!([status[at]["outbox"], status[at]["pending"]]);
        assert_eq!(
            [0, 1].map(pending),
            [json!([name_of(&first), 0]), json!([name_of(&second), 1])]
        );

        first.sql("DROP TABLE @outbox_lanes").await;
        let ended = tenants.command(&["status"]).run().await.exited(1);
        assert!(ended.stdout.contains(&name_of(&second)), "{ended:?}");
        assert!(ended.stderr.contains(&format!("error: {}: a table is missing", name_of(&first))));
    };
    join_all(SERVERS.map(check)).await;
}

#[tokio::test]
async fn held_names_each_outbox_and_changes_nothing_that_is_ambiguous_or_unconfirmed() {
    let check = async |engine| {
        let (tenants, [first, second]) = with_dead_events(engine).await;
        let held = |arguments: &[&str]| tenants.command(&["held"]).args(arguments);
        let list = held(&["list"]).succeeds().await;
        assert_eq!(list.matches(&name_of(&second)).count(), 2, "{list}");
        let summary = parse(&held(&["list", "--summary", "--json"]).succeeds().await);
        assert_eq!(
            json!([summary[1]["outbox"], summary[1]["heads"]]),
            json!([name_of(&second), 2])
        );
        let shown = held(&["show", "own"]).succeeds().await;
        assert!(shown.contains(&format!("--event-id own --table={}", name_of(&second))), "{shown}");

        let refusal = held(&["discard", "same", "--reason=test", "--yes"]).fails().await;
        assert!(refusal.contains("is held in both"), "{refusal}");
        let unasked = held(&["discard", "--all", "--reason=test"]).run().await.exited(1).stderr;
        for part in [&format!("{}: 2 events", name_of(&second)), "discard 3 events in 2 outboxes"] {
            assert!(unasked.contains(part), "{unasked}");
        }
        assert_eq!((first.count("dead").await, second.count("dead").await), (1, 2));

        assert_eq!(held(&["retry", "own"]).succeeds().await, "1 event retried.\n");
        let said = held(&["discard", "--all", "--reason=test", "--yes"]).succeeds().await;
        assert_eq!(said, "2 events discarded.\n");
        assert_eq!((first.count("discarded").await, second.count("retrying").await), (1, 1));
    };
    join_all(SERVERS.map(check)).await;
}

#[tokio::test]
async fn cleanup_says_what_each_would_lose_and_archives_each_apart() {
    let tenants = Tenants::on(Engine::Postgres);
    let both = [tenants.add("a").await, tenants.add("b").await];
    for tenant in &both {
        tenant.enqueue([event("a", 1), event("a", 2)]).await;
    }
    tenants.relay().args(["--drain"]).succeeds().await;
    for tenant in &both {
        tenant.sql("UPDATE @outbox_history SET settled_at = now() - interval '8 days' WHERE event_id = 'a-1'").await;
    }
    let unasked = tenants.command(&["cleanup"]).run().await.exited(1).stderr;
    for part in [&format!("{}: 1 expired event", name_of(&both[0])), "from history in 2 outboxes"] {
        assert!(unasked.contains(part), "{unasked}");
    }
    assert_eq!(both[0].count("published").await, 2);

    let archive = tempfile::tempdir().unwrap();
    tenants.command(&["cleanup", "--yes", "--archive"]).args([archive.path()]).succeeds().await;
    for tenant in &both {
        assert_eq!(tenant.count("published").await, 1);
        assert_eq!(archive.path().join(name_of(tenant)).read_dir().unwrap().count(), 1);
    }
}

#[tokio::test]
async fn a_source_that_two_tenants_share_is_a_problem_to_the_doctor_and_the_relay() {
    let tenants = Tenants::on(Engine::Postgres);
    let both = [tenants.add("a").await, tenants.add("b").await];
    let said = tenants.command(&["doctor"]).succeeds().await;
    assert_eq!(
        said.matches("no relay is running").count(),
        1,
        "alike findings go together: {said}"
    );

    for tenant in &both {
        tenant.command(&["configure", "--source", "urn:copied"]).succeeds().await;
    }
    let report = parse(&tenants.command(&["doctor", "--json"]).run().await.exited(3).stdout);
    let problems =
        report["findings"].as_array().unwrap().iter().filter(|it| it["severity"] == "problem");
    let problems = Vec::from_iter(problems.map(|it| json!([it["outbox"], it["check"]])));
    assert_eq!(problems, [json!([name_of(&both[1]), "source"])]);
    tenants.relay().start().logs("two outboxes have one source").await;
}

#[tokio::test]
async fn the_dashboard_lists_the_outboxes_and_opens_each() {
    let (tenants, [_first, second]) = with_dead_events(Engine::Postgres).await;
    let dashboard = Served::start(tenants.command(&["dashboard"])).await;
    let browser = Browser::open(&dashboard.url("/")).await;
    browser.shows("#outboxes li:last-child", "2\u{a0}dead").await;
    browser.evaluate("document.querySelector('#outboxes li:last-child a').click()").await;
    browser.shows("#name", &name_of(&second)).await;
    browser.shows("#stuck code", &format!("--event-id=own --table={}", name_of(&second))).await;
    assert_eq!(browser.complaints().await, json!([]));
    assert_eq!(dashboard.get("/data?public.outbox").await.status(), 404);
}
