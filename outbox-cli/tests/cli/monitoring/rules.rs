//! The files in `monitoring/`, against a real Prometheus that scrapes a real relay and consumer.

use std::collections::BTreeSet;
use std::process::Stdio;

use axum::routing::get as route;
use outbox_consumer::{Consumer, Metrics};
use outbox_store_sqlx::{Inbox, SqlxPool};
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::process::Command;
use ureq::http::Request;

use super::web::{Served, send};
use crate::support::{Database, Engine, eventually};

const ALERTS: &str = include_str!("../../../../monitoring/alerts.yml");
const GRAFANA: &str = include_str!("../../../../monitoring/grafana.json");
const RUNBOOK: &str = include_str!("../../../../docs/runbook.md");

/// Serves the series that a consumer has from its start, and returns the address.
async fn serve_consumer_metrics(database: &Database) -> String {
    let SqlxPool::Sqlite(pool) = database.pool.sqlx().clone() else { unreachable!() };
    let (mut registry, mut page) = (Registry::default(), String::new());
    let metrics = Metrics::register(&mut registry);
    drop(Consumer::new(Inbox::named("billing").store(pool)).metrics(&metrics));
    encode(&mut page, &registry).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let page = ([("content-type", "application/openmetrics-text; version=1.0.0")], page);
    tokio::spawn(
        axum::serve(listener, axum::Router::new().route("/metrics", route(page))).into_future(),
    );
    address
}

#[tokio::test]
async fn every_metric_in_the_rules_is_exported_and_every_panel_has_data() {
    let database = Database::migrated(Engine::Sqlite).await;
    let relay = Served::start(database.command(&["relay", "--broker", "stdout:"])).await;
    let targets = [relay.address.to_string(), serve_consumer_metrics(&database).await];

    let directory = tempfile::tempdir().unwrap();
    let job = json!({ "job_name": "shop", "scrape_interval": "1s", "static_configs": [{ "targets": targets }] });
    let config = json!({ "scrape_configs": [job] }).to_string();
    std::fs::write(directory.path().join("config.yml"), config).unwrap();
    let address = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap();
    let mut prometheus = Command::new("prometheus");
    prometheus.args(["--config.file=config.yml", "--storage.tsdb.path=data"]);
    prometheus.arg(format!("--web.listen-address={address}")).current_dir(&directory);
    let started = prometheus.stderr(Stdio::null()).kill_on_drop(true).spawn();
    let _running = started.expect("prometheus should be installed; run scripts/test");

    let has_data = async |query: &str| {
        let url = format!("http://{address}/api/v1/query");
        let url = url::Url::parse_with_params(&url, [("query", query)]).unwrap();
        let answer = send(Request::get(url.as_str()).body(String::new()).unwrap()).await.ok();
        let answer = answer.and_then(|it| serde_json::from_str::<Value>(it.body()).ok());
        answer.is_some_and(|answer| answer["data"]["result"][0].is_object())
    };
    let words = [ALERTS, GRAFANA, RUNBOOK].join(" ");
    let names = words.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names: BTreeSet<_> = names.filter(|word| word.starts_with("outbox_")).collect();
    assert!(names.len() > 10, "{names:?}");
    for name in names {
        eventually(&format!("{name} is exported"), async || has_data(name).await).await;
    }
    let dashboard: Value = serde_json::from_str(GRAFANA).unwrap();
    for panel in dashboard["panels"].as_array().unwrap() {
        for target in panel["targets"].as_array().unwrap() {
            let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
            let query = query.replace("$job", "shop").replace("$consumer", "billing");
            eventually(&format!("{query} has data"), async || has_data(&query).await).await;
        }
    }
}

#[test]
fn the_runbook_has_a_section_for_each_alert_and_no_other() {
    let after = |text: &'static str, prefix| -> BTreeSet<_> {
        text.lines().filter_map(|line| line.trim().strip_prefix(prefix)).collect()
    };
    let alerts = after(ALERTS, "- alert: Outbox");
    assert!(!alerts.is_empty());
    assert_eq!(alerts, after(RUNBOOK, "## Outbox"));
}
