//! The harness counts what it should and notices what is wrong. Nothing here depends on speed.

mod debezium_wire;

use clap::Parser;
use outbox_bench::{Broker, Destination, Events, Headers, Lab, Ledger, Options};
use serde_json::Value;

/// Runs a command once, and returns how it ended, its JSON report and the directory of its reports.
async fn bench(arguments: &str) -> (anyhow::Result<()>, Value, tempfile::TempDir) {
    let out = tempfile::tempdir().unwrap();
    let fixed =
        ["outbox-bench", "--repeats=1", "--no-warmup", "--out", out.path().to_str().unwrap()];
    let options = Options::parse_from(fixed.into_iter().chain(arguments.split(' ')));
    let ended = outbox_bench::run(options).await;
    let report = std::fs::read(out.path().join("report.json")).unwrap();
    (ended, serde_json::from_slice(&report).unwrap(), out)
}

async fn passing(arguments: &str) -> (Value, tempfile::TempDir) {
    let (ended, report, out) = bench(arguments).await;
    assert!(ended.is_ok(), "{ended:?}: {}", report["failures"]);
    (report, out)
}

fn medians(report: &Value, metric: &str) -> Vec<f64> {
    let results = report["results"].as_array().unwrap().iter();
    results.filter(|r| r["metric"] == metric).map(|r| r["median"].as_f64().unwrap()).collect()
}

fn verdict(events: &Events, bodies: impl IntoIterator<Item = String>) -> Result<usize, String> {
    let ledger = Ledger::new(events);
    bodies.into_iter().for_each(|body| ledger.note(body.as_bytes()));
    ledger.check().map_err(|error| error.to_string())
}

#[test]
fn bodies_are_json_of_exactly_the_size_asked_for() {
    for bytes in (128..400).chain([10_000]) {
        let body = Events::new(3, bytes, 2).body(2);
        assert_eq!(body.len(), bytes);
        assert!(serde_json::from_str::<Value>(&body).unwrap()["lines"].is_array());
    }
}

#[test]
fn the_ledger_allows_repeats_but_no_loss_disorder_or_change() {
    let events = Events::new(4, 256, 2);
    let of = |numbers: &[usize]| verdict(&events, numbers.iter().map(|&n| events.body(n)));
    assert_eq!(of(&[1, 0, 3, 2, 0]), Ok(1));
    assert_eq!(of(&[0, 1, 1, 3]).unwrap_err(), "1 of 4 events are missing; the first is 2");
    assert!(of(&[2, 1, 0, 3]).unwrap_err().contains("after a later one"));
    let changed = (0..4).map(|n| events.body(n).replace("EUR", "USD"));
    assert!(verdict(&events, changed).unwrap_err().contains("changed"));
}

#[test]
fn a_trial_that_was_cut_short_may_lack_only_the_last_events_of_an_aggregate() {
    let events = Events::new(6, 256, 2);
    let of = |numbers: &[usize]| {
        let ledger = Ledger::new(&events);
        numbers.iter().for_each(|&n| ledger.note(events.body(n).as_bytes()));
        ledger.check_so_far().map_err(|error| error.to_string())
    };
    assert_eq!(of(&[0, 2, 4, 1, 1]), Ok(1));
    assert!(of(&[0, 1, 4]).unwrap_err().starts_with("event 2 is missing"));
    assert!(of(&[2, 0]).unwrap_err().contains("after a later one"));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_event_that_a_broker_never_stored_is_noticed() {
    let lab = Lab::new(Options::parse_from(["outbox-bench"]));
    let (sent, expected) = (Events::new(49, 256, 7), Events::new(50, 256, 7));
    for broker in [Broker::Kafka, Broker::Nats, Broker::Amqp] {
        let trial = lab.scope(async {
            let destination = Destination::create(&lab, broker).await?;
            destination.publish_bare(&sent, Headers::Ours).await?;
            destination.verify(&expected).await
        });
        let error = trial.await.unwrap_err().to_string();
        assert_eq!(error, "1 of 50 events are missing; the first is 49", "{broker:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_contender_is_measured_and_each_target_is_a_ratio_of_medians() {
    let (report, out) = passing("sink --events=250 --aggregates=20 --driver=sqlx").await;
    let rates = medians(&report, "events/s");
    assert_eq!(rates.len(), 3 * 3, "three contenders on three databases");
    assert!(rates.iter().all(|rate| rate.is_normal()));
    let (target, ratio) = (&report["targets"][0], rates[0] / rates[2]);
    assert_eq!(target["goal"], "at least 5 × textbook loop");
    assert!((target["value"].as_f64().unwrap() / ratio - 1.0).abs() < 1e-9);
    assert_eq!(target["met"], ratio >= 5.0);
    let read = |name| std::fs::read_to_string(out.path().join(name)).unwrap();
    assert!(read("report.md").contains("| outbox, retention 0 | 1 |"));
    assert!(read("counting-sink-postgres-on-sqlx-events-s.svg").contains(">textbook loop<"));
}

#[tokio::test(flavor = "multi_thread")]
async fn each_consumer_gives_every_event_one_effect_also_after_a_dead_endpoint() {
    let (report, _) = passing("consumer waiting --broker=nats --events=50").await;
    assert_eq!(medians(&report, "duplicates"), [0.0; 5]);
}

#[tokio::test(flavor = "multi_thread")]
async fn latency_is_taken_at_a_consumer() {
    let arguments = "latency --only=embedded --broker=nats --rate=20 --duration=500ms --writers=2";
    let (report, _) = passing(arguments).await;
    let [p50, p99, with_commit] =
        ["p50, ms", "p99, ms", "p99 with the commit, ms"].map(|name| medians(&report, name)[0]);
    assert!(p50 <= p99 && p99 < with_commit, "{report}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relay_that_fails_gets_no_figure_and_fails_the_run() {
    let arguments = "drain --events=10 --database=sqlite --broker=nats --outbox=/bin/false";
    let (ended, report, _) = bench(arguments).await;
    assert!(ended.is_err());
    assert!(
        report["failures"][0]["error"].as_str().unwrap().contains("exit status: 1"),
        "{report}"
    );
    assert!(medians(&report, "events/s").is_empty());
}
