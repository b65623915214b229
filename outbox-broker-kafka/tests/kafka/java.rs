//! The real Java client and the official CloudEvents SDK, as witnesses.

use std::collections::HashSet;

use outbox_core::{Outcome, Outgoing, Payload};
use outbox_testkit::conformance::broker::within_a_minute;
use tokio::process::Command;

use crate::fixture::{Corner, direct, messages, run, server, setting, verdicts};

const PARTITIONS: i32 = 7;

async fn output(program: &str, arguments: &[&str]) -> String {
    let running = Command::new(program).args(arguments).kill_on_drop(true).output();
    let output = within_a_minute(program, running).await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Publishes, and returns what `Peer.java` prints: our partition, Java's, and the event.
async fn witness(corner: &Corner, sent: &[Outgoing]) -> Vec<[String; 3]> {
    let topic = corner.create("ours", PARTITIONS, &[]).await;
    let echo = corner.create("theirs", PARTITIONS, &[]).await;
    assert_eq!(verdicts(&direct(), sent).await, vec![Outcome::Acked; sent.len()]);

    let directory = tempfile::tempdir().unwrap();
    let classes = directory.path().to_str().unwrap();
    let path = format!("{}:{classes}", setting("TEST_KAFKA_CLASSPATH"));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kafka/java/Peer.java");
    output("javac", &["-Xlint:all", "-Werror", "-cp", &path, "-d", classes, source]).await;
    let count = sent.len().to_string();
    let quick = "-XX:TieredStopAtLevel=1";
    let seen =
        output("java", &[quick, "-cp", &path, "Peer", &server(), &topic, &count, &echo]).await;
    let fields = |line: &str| line.split('\t').map(String::from).collect::<Vec<_>>().try_into();
    seen.lines().map(|line| fields(line).unwrap()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_lands_on_the_partition_that_the_java_client_picks() {
    run(async |corner| {
        let odd = ["", " ", "0", "ab", "abc", "abcd", "é", "注文-42", "🦀", "\u{7f}\u{80}\u{ff}"];
        let long = ["k".repeat(255), "é".repeat(255), "🦀".repeat(255)];
        let mut sent = messages(&corner.topic("ours"), 0..100);
        for (message, key) in sent.iter_mut().zip(odd.map(String::from).into_iter().chain(long)) {
            message.envelope.key = Some(key);
        }
        let seen = witness(corner, &sent).await;
        assert!(seen.len() >= sent.len());
        for [ours, javas, event] in &seen {
            assert_eq!(ours, javas, "{event}");
        }
        let used: HashSet<_> = seen.iter().map(|[partition, ..]| partition).collect();
        assert_eq!(used.len(), PARTITIONS as usize);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_official_cloudevents_sdk_reads_our_records() {
    run(async |corner| {
        let mut sent = messages(&corner.topic("ours"), 1..3);
        let full = &mut sent[0].envelope;
        (full.aggregate_id, full.aggregate_version) = ("注文 50%".into(), Some(7));
        (full.correlation_id, full.causation_id) = (Some("talk".into()), Some("e0".into()));
        full.schema_version = Some(2);
        full.headers = vec![("traceparent".into(), "00-1-2-01".into())];
        sent[1].envelope.payload = Payload::None;
        let mut events: Vec<_> =
            witness(corner, &sent).await.into_iter().map(|[.., e]| e).collect();
        events.sort();
        let source = "source=urn:outbox:conformance specversion=1.0";
        let rest = "time=2023-11-14T22:13:20.123456Z type=order.paid aggregatetype=order";
        let expected = [
            format!(
                "datacontenttype=application/json id=e1 {source} subject=注文 50% {rest} \
                 aggregateversion=7 causationid=e0 correlationid=talk schemaversion=2 {{\"n\":1}}"
            ),
            format!("id=e2 {source} subject=2 {rest} no data"),
        ];
        assert_eq!(events, expected);
    })
    .await;
}
