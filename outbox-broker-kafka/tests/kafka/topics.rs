//! Topics that are missing, made, widened or described.

use std::process::Command;
use std::time::Duration;

use futures_util::future::join_all;
use outbox_broker_kafka::{ClientConfig, Kafka};
use outbox_core::{Broker, Outcome, Outgoing, Severity};
use outbox_testkit::conformance::broker::{Fixture, deliver, message};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use tempfile::TempDir;
use tokio::sync::mpsc::unbounded_channel;
use tokio::task::block_in_place;

use crate::fixture::{MINUTE, direct, eventually, messages, run, verdicts};

#[tokio::test(flavor = "multi_thread")]
async fn thousands_of_missing_topics_do_not_hold_up_one_that_works() {
    run(async |corner| {
        let kafka = corner.broker();
        // At this pace, a question about each topic would outlast the publishes' deadline.
        corner.proxy.slow_down(Duration::from_millis(10));
        let mut sent: Vec<_> =
            (0..3_000).map(|n| message(&corner.topic(&format!("missing-{n}")), n)).collect();
        sent.push(message(&corner.destination(), 0));
        let mut outcomes = join_all(sent.iter().map(|sent| kafka.publish(sent))).await;
        assert_eq!(outcomes.pop(), Some(Outcome::Acked));
        for (sent, outcome) in sent.iter().zip(outcomes) {
            let named =
                matches!(&outcome, Outcome::Unusable(why) if why.contains(&sent.destination));
            assert!(named, "{outcome:?}");
        }
        corner.create("missing-2999", 1, &[]).await;
        deliver(&kafka, &sent[2_999]).await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn more_topics_than_may_await_creation_are_all_provisioned() {
    run(async |corner| {
        let kafka = direct().provision(&corner.topic("made.{aggregate_type}").parse().unwrap());
        let sent: Vec<_> =
            (0..80).map(|n| message(&corner.topic(&format!("made.{n}")), n)).collect();
        join_all(sent.iter().map(|sent| deliver(&kafka, sent))).await;
        assert!(sent.iter().all(|sent| corner.end(&sent.destination, 0) >= Some(1)));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_moves_once_when_partitions_are_added() {
    run(async |corner| {
        let topic = corner.destination();
        // No producer learns of the change by itself.
        let kafka = corner.broker().set("topic.metadata.refresh.interval.ms", "600000").unwrap();
        let (seen, mut batches) = unbounded_channel();
        let watched = topic.clone();
        corner.faults.on_produce(move |batch| {
            if batch.topic == watched {
                seen.send(batch.partition).unwrap();
            }
            None
        });
        let mut keyed = message(&topic, 0);
        keyed.envelope.key = Some("abc".into());
        deliver(&kafka, &keyed).await;
        corner.widen(&topic, 7).await;

        // In a burst another producer takes over, and that one sees the new partitions.
        let others = messages(&corner.create("other", 1, &[]).await, 0..300);
        let burst: Vec<Outgoing> = [others, vec![keyed.clone()]].concat();
        verdicts(&kafka, &burst).await;
        tokio::time::sleep(Duration::from_millis(200)).await;
        deliver(&kafka, &keyed).await;

        let mut partitions = Vec::from_iter(std::iter::from_fn(|| batches.try_recv().ok()));
        partitions.dedup();
        assert_eq!(partitions.len(), 2, "{partitions:?}");
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_busy_producer_finds_added_partitions_by_itself() {
    run(async |corner| {
        let (kafka, topic) = (direct(), corner.destination());
        deliver(&kafka, &message(&topic, 0)).await;
        corner.widen(&topic, 2).await;
        eventually("a record in the new partition", async || {
            verdicts(&kafka, &messages(&topic, 0..10)).await;
            corner.end(&topic, 1) > Some(0)
        })
        .await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_recreated_with_fewer_partitions_takes_every_key() {
    run(async |corner| {
        let (kafka, topic) = (direct(), corner.create("wide", 4, &[]).await);
        let sent = messages(&topic, 0..20);
        assert_eq!(verdicts(&kafka, &sent).await, vec![Outcome::Acked; 20]);
        corner.delete(&[&topic]).await;
        eventually("the topic to go", async || !corner.exists(&topic)).await;
        corner.create("wide", 1, &[]).await;
        join_all(sent.iter().map(|sent| deliver(&kafka, sent))).await;
        assert!(corner.end(&topic, 0) >= Some(20));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn retention_is_the_topics_limit_by_age() {
    run(async |corner| {
        let kafka = direct();
        for (name, option, expected) in [
            ("hour", ("retention.ms", "3600000"), Duration::from_secs(3_600)),
            ("unlimited", ("retention.ms", "-1"), Duration::MAX),
            ("compacted", ("cleanup.policy", "compact"), Duration::MAX),
            ("both", ("cleanup.policy", "compact,delete"), Duration::from_secs(7 * 86_400)),
        ] {
            let topic = corner.create(name, 1, &[option]).await;
            assert_eq!(kafka.retention(&topic).await, Ok(Some(expected)), "{name}");
        }
        assert_eq!(kafka.retention(&corner.missing_destination()).await, Ok(None));
        assert_eq!(kafka.retention("a\0b").await, Ok(None));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_diagnosis_covers_thousands_of_topics() {
    run(async |corner| {
        let mut topics: Vec<_> = (0..3_000).map(|n| corner.topic(&n.to_string())).collect();
        topics.extend([corner.destination(), corner.destination(), "a\0b".into()]);
        let findings = direct().diagnose(&topics).await.unwrap();
        let count = |words| findings.iter().filter(|found| found.seen.contains(words)).count();
        assert_eq!([count("is missing"), count("one replica"), count("Invalid")], [3_000, 1, 1]);
    })
    .await;
}

/// Three private servers, which are stopped when it is dropped.
struct Cluster(TempDir);

impl Cluster {
    const SERVERS: [&str; 3] = ["kafka1", "kafka2", "kafka3"];

    fn script(&self, action: &str, servers: &[&str]) -> std::process::Output {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/servers"));
        script.arg(action).args(servers).env("TEST_SERVERS_DIR", self.0.path());
        block_in_place(|| script.output()).unwrap()
    }

    fn run(&self, action: &str, servers: &[&str]) -> String {
        let output = self.script(action, servers);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.script("stop", &Self::SERVERS);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_provisioned_while_one_of_three_servers_is_down_has_three_replicas() {
    let cluster = Cluster(tempfile::tempdir().unwrap());
    cluster.run("start", &Cluster::SERVERS);
    let variables = cluster.run("env", &["kafka1"]);
    let url = variables.lines().find_map(|line| line.strip_prefix("export TEST_KAFKA1_URL="));
    let url = url.unwrap();
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", url.replace("kafka://", ""));
    let observer: BaseConsumer = config.create().unwrap();
    let metadata = |topic| block_in_place(|| observer.fetch_metadata(topic, MINUTE / 12));
    let live = |servers| metadata(None).is_ok_and(|all| all.brokers().len() == servers);
    eventually("three servers", async || live(3)).await;
    cluster.run("crash", &["kafka3"]);
    eventually("one server to be missed", async || live(2)).await;

    let kafka = Kafka::from_url(url).unwrap().provision(&"orders".parse().unwrap());
    deliver(&kafka, &message("orders", 0)).await;
    let orders = metadata(Some("orders")).unwrap();
    assert_eq!(orders.topics()[0].partitions()[0].replicas().len(), 3);

    let admin: AdminClient<_> = config.create().unwrap();
    let pair = NewTopic::new("pair", 1, TopicReplication::Fixed(2));
    admin.create_topics([&pair], &AdminOptions::new()).await.unwrap();
    eventually("only the topic with two replicas to be found wanting", async || {
        let findings = kafka.diagnose(&["orders".into(), "pair".into()]).await.unwrap_or_default();
        findings.iter().map(|found| found.severity).eq([Severity::Ok, Severity::Warning])
    })
    .await;
}
