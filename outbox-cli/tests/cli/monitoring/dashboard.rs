use outbox_testkit::Outage;
use serde_json::{Value, json};
use tokio::process::Command;
use ureq::http::Request;

use super::browser::Browser;
use super::web::{Served, send};
use super::write_doomed;
use crate::support::{DATABASES, Database, Engine, behind_proxy, event, eventually};

const MARKUP: &str = r#"<img src=x onerror="document.title='owned'"></code><script>x()</script>"#;

#[tokio::test]
async fn markup_quotes_and_escapes_stay_text_and_each_command_frees_its_aggregate() {
    let database = Database::migrated(Engine::Postgres).await;
    let ids = [MARKUP, "--it's  $(exit 1) `exit 2` \\ !!", "red\u{1b}[31m\nline\u{202e}'é"];
    for id in ids {
        write_doomed(&database, id, id).await;
    }
    database.enqueue([event(MARKUP, 2)]).await;
    let _relay =
        database.command(&["relay", "--broker", "stdout:", "--name", "<b>one</b>"]).start();
    database.reaches(3, "dead").await;
    let cause = format!("{MARKUP}\u{1b}[2J").replace('\'', "''");
    database
        .sql(&format!("UPDATE @outbox_held SET last_error = '{cause}' WHERE state = 'dead'"))
        .await;

    let dashboard = Served::start(database.command(&["dashboard"])).await;
    let browser = Browser::open(&dashboard.url("/")).await;
    browser.shows("#verdict", "Dead events").await;
    browser.shows("#stuck strong", &format!("order/{MARKUP}")).await;
    browser.shows("#stuck .cause", MARKUP).await;
    browser.shows("#stuck li", "1 behind it").await;
    browser.shows("#relays li", "1 lane<b>one</b>").await;
    assert_eq!(browser.texts("main img, main script, main b").await, [""; 0]);
    let shown = browser.texts("#stuck").await.concat();
    assert!(!shown.contains(|c: char| c.is_control() || c == '\u{202e}'), "{shown:?}");
    assert!(!dashboard.get("/data").await.body().contains("secret payload"));

    let commands = browser.texts("#stuck code").await;
    let discards = Vec::from_iter(commands.iter().filter(|it| it.contains("held discard")));
    assert_eq!(discards.len(), ids.len());
    for command in discards {
        let script = format!("outbox() {{ \"$0\" \"$@\" --yes; }}; {command}");
        let mut shell = Command::new("bash");
        shell
            .args(["-c", &script, env!("CARGO_BIN_EXE_outbox")])
            .env("OUTBOX_DATABASE", &database.url);
        let output = shell.output().await.unwrap();
        assert!(output.status.success(), "{command}: {output:?}");
    }
    assert_eq!(database.count("discarded").await, ids.len());
    browser.shows("#verdict", "Healthy").await;
    browser.shows("#stuck-summary", "None.").await;

    let origins =
        "[...new Set(performance.getEntriesByType('resource').map(it => new URL(it.name).origin))]";
    assert_eq!(browser.evaluate(origins).await, json!([dashboard.url("")]));
    assert_eq!(browser.complaints().await, json!([]));
}

#[tokio::test]
async fn the_page_follows_the_backlog_and_owns_up_to_an_outage() {
    let database = Database::migrated(Engine::Postgres).await;
    let (proxy, url) = behind_proxy(&database.url).await;
    let dashboard =
        Served::start(database.command(&["dashboard"]).env("OUTBOX_DATABASE", &url)).await;
    let browser = Browser::open(&dashboard.url("/")).await;
    browser.shows("#verdict", "No relay").await;
    database.enqueue((0..1234).map(|version| event("a", version))).await;
    browser.shows("#backlog", "1,234").await;
    assert_eq!(browser.texts(".chart .line").await.len(), 3);

    proxy.interrupt(Outage::Cut);
    browser.shows("#notice", "Cannot read the outbox").await;
    assert_eq!(browser.texts("#verdict, .figure").await, ["Unknown", "–", "–", "–"]);

    proxy.resume();
    browser.shows("#backlog", "1,234").await;
    assert_eq!(browser.texts("#backlog-chart .line").await.len(), 2, "an outage is a gap");

    dashboard.process.stop("TERM").await.exited(0);
    browser.shows("#notice", "does not answer").await;
}

#[tokio::test]
async fn the_rate_counts_deliveries_that_no_reading_saw_waiting() {
    let check = async |engine| {
        let database = Database::migrated(engine).await;
        database.command(&["configure", "--retention", "0"]).succeeds().await;
        let _relay = database.command(&["relay", "--broker", "stdout:"]).start();
        let dashboard = Served::start(database.command(&["dashboard"])).await;
        let rate = async || {
            let data: Value = serde_json::from_str(dashboard.get("/data").await.body()).unwrap();
            data["samples"].as_array().unwrap().last().unwrap()["rate"].as_f64()
        };
        eventually("the rate is zero", async || rate().await == Some(0.0)).await;
        // One statement and no relay's help: these are never in any count.
        let unseen = "BEGIN; INSERT INTO @outbox (aggregate_id, event_type) VALUES ('a', 'b'); \
                      DELETE FROM @outbox; COMMIT";
        database.sql(unseen).await;
        eventually("the rate rises", async || rate().await > Some(0.0)).await;
        assert_eq!(database.store().last_row_id().await.unwrap(), 1);
        eventually("the rate falls", async || rate().await == Some(0.0)).await;
    };
    futures_util::future::join_all(DATABASES.map(check)).await;
}

#[tokio::test]
async fn on_loopback_it_answers_only_reads_and_only_by_a_local_name() {
    let database = Database::migrated(Engine::Sqlite).await;
    let dashboard = Served::start(database.command(&["dashboard"])).await;
    for (method, host, status) in [
        ("GET", "localhost:9999", 200),
        ("GET", "[::1]:8470", 200),
        ("GET", "rebound.example", 403),
        ("GET", "127.0.0.1.rebound.example", 403),
        ("POST", "localhost", 405),
    ] {
        let request = Request::builder().method(method).uri(dashboard.url("/data"));
        let response =
            send(request.header("host", host).body(String::new()).unwrap()).await.unwrap();
        assert_eq!(response.status(), status, "{method} {host}");
        let policy = response.headers()["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
    }
}

#[tokio::test]
async fn an_outbox_that_is_missing_is_named_instead_of_served() {
    let database = Database::empty(Engine::Postgres).await;
    let refusal = database.command(&["dashboard", "--listen", "0"]).fails().await;
    assert!(refusal.contains("outbox migrate"), "{refusal}");
}
