//! URLs and options.

use outbox_broker_kafka::{ClientConfig, Kafka};
use outbox_core::{Broker, BrokerError};
use outbox_testkit::conformance::broker::Fixture;

use crate::fixture::{direct, run};
use crate::security::assert_round_trip;

/// The one line of a `Misconfigured`, which must hold no secret.
#[track_caller]
pub fn refusal<T: std::fmt::Debug>(result: Result<T, BrokerError>) -> String {
    let Err(BrokerError::Misconfigured(why)) = result else { panic!("{result:?}") };
    assert!(!why.contains('\n') && !why.contains("hunter2"), "{why}");
    why
}

fn kafka() -> Kafka {
    Kafka::from_url("kafka://127.0.0.1:9092").unwrap()
}

#[test]
fn urls_work_as_people_type_them() {
    for (url, servers) in [
        ("kafka://a:1,b:2", "a:1,b:2"),
        (" KAFKA://a:1, kafka://b_2.example/,\n", "a:1,b_2.example:9092"),
        ("kafka://[::1]:1,[::1]/", "[::1]:1,[::1]:9092"),
    ] {
        let shown = format!("{:?}", Kafka::from_url(url).unwrap());
        assert!(shown.contains(&format!("kafka://{servers} ")), "{shown}");
    }
}

#[test]
fn a_bad_url_is_explained_and_never_quoted() {
    for (url, cause) in [
        ("a:9092", "does not start"),
        ("kafka:/é", "does not start"),
        ("kafka://", "host"),
        ("kafka://a,,b", "host"),
        ("kafka://::1", "host"),
        ("kafka://a:hunter2", "port"),
        ("kafka://a:65536", "port"),
        ("kafka://me:hunter2@a", "sasl.password"),
        ("kafka://a?sasl.password=hunter2", "query"),
        ("kafka://a/orders", "path"),
    ] {
        assert!(refusal(Kafka::from_url(url)).contains(cause), "{url}");
    }
}

#[test]
fn an_option_that_weakens_a_guarantee_is_refused_under_each_of_its_names() {
    for (key, value) in [
        ("acks", "1"),
        ("acks", " 0"),
        ("request.required.acks", "1"),
        ("topic.acks", "1"),
        ("topic.request.required.acks", "0x1"),
        ("enable.idempotence", "false"),
        ("enable.idempotence", "F"),
        ("partitioner", "consistent_random"),
        ("topic.partitioner", "fnv1a"),
        ("retries", "0"),
        ("max.in.flight.requests.per.connection", "6"),
        ("transactional.id", "t"),
        ("delivery.report.only.error", "true"),
        ("topic.delivery.timeout.ms", "0"),
        ("allow.auto.create.topics", "true"),
        ("enable.ssl.certificate.verification", "false"),
        ("enable.auto.offset.store", "true"),
        ("topic.auto.commit.enable", "false"),
        ("auto.offset.reset", "latest"),
        ("topic.auto.offset.reset", "end"),
        ("isolation.level", "read_uncommitted"),
        ("metadata.broker.list", "b:1"),
        ("test.mock.num.brokers", "1"),
        ("api.version.request", "false"),
        ("auto.commit.interval.ms", "0"),
        ("topic.metadata.refresh.interval.ms", "-1"),
        ("queue.buffering.max.ms", "6500"),
    ] {
        let why = refusal(kafka().set(key, value));
        assert!(why.contains(&format!("{key:?} is refused")), "{why}");
    }
}

#[test]
fn safe_options_pass_and_debug_hides_their_values() {
    let options = [
        ("topic.request.required.acks", "-1"),
        ("enable.idempotence", "TRUE"),
        ("topic.metadata.refresh.interval.ms", "9000"),
        ("compression.codec", "lz4"),
        ("sasl.password", "hunter2"),
    ];
    let kafka = options.iter().fold(kafka(), |kafka, (key, value)| kafka.set(key, value).unwrap());
    let shown = format!("{kafka:?} {:?}", kafka.subscribe("g", ["t"]).unwrap());
    assert!(shown.contains("sasl.password") && !shown.contains("hunter2"), "{shown}");
}

#[test]
fn an_unknown_or_invalid_option_is_named() {
    for (key, value) in
        [("sasl.pasword", "hunter2"), ("linger.ms", "soon"), ("sasl.password", "hunter2\0")]
    {
        assert!(refusal(kafka().set(key, value)).contains(key));
    }
}

#[test]
fn files_and_whole_configurations_get_the_same_checks() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "1\n").unwrap();
    assert!(refusal(kafka().set_from_file("acks", &file)).contains("\"acks\" is refused"));
    let absent = file.path().with_extension("absent");
    assert!(refusal(kafka().set_from_file("sasl.password", absent)).contains(".absent"));

    let mut config = ClientConfig::new();
    assert!(refusal(Kafka::from_config(&config)).contains("bootstrap.servers"));
    config.set("metadata.broker.list", "a:1").set("topic.acks", "1");
    assert!(refusal(Kafka::from_config(&config)).contains("\"topic.acks\" is refused"));
}

#[test]
fn a_subscription_needs_a_group_and_valid_topics() {
    assert!(refusal(kafka().subscribe(" ", ["t"])).contains("consumer group"));
    assert!(refusal(kafka().subscribe("g", [""; 0])).contains("at least one topic"));
    assert!(refusal(kafka().subscribe("g", ["a\0"])).contains("not a Kafka topic name"));
}

#[tokio::test]
async fn credentials_without_their_protocol_never_connect_in_the_clear() {
    for key in ["sasl.password", "ssl.ca.location"] {
        let why = refusal(direct().set(key, "hunter2").unwrap().probe().await);
        assert!(why.contains(key) && why.contains("security.protocol"), "{why}");
    }
}

#[test]
fn a_number_that_librdkafka_would_misread_is_refused() {
    for (key, value, misread) in [
        ("session.timeout.ms", "45s", "45"),
        ("batch.size", "1MB", "1"),
        ("request.timeout.ms", "30,000", "30"),
        ("linger.ms", "1s", "1"),
        ("retries", "010", "8"),
    ] {
        let why = refusal(kafka().set(key, value));
        assert!(why.contains(key) && why.contains(&format!("as {misread};")), "{why}");
    }
    for (key, value) in [("linger.ms", "0.50"), ("sasl.password", "007"), ("client.id", "1st")] {
        kafka().set(key, value).unwrap();
    }
}

#[test]
fn a_configuration_that_gives_one_option_two_values_is_refused() {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", "a:1").set("linger.ms", "1").set("queue.buffering.max.ms", "1");
    Kafka::from_config(&config).unwrap();
    assert!(refusal(Kafka::from_config(config.set("linger.ms", "2"))).contains("linger.ms"));
}

#[tokio::test]
async fn a_sasl_login_that_cannot_work_names_the_option() {
    for (options, named) in [
        (&[][..], "sasl.mechanism"),
        (&[("sasl.mechanism", "GSSAPI")], "sasl.mechanism"),
        (&[("sasl.mechanism", "OAUTHBEARER")], "sasl.mechanism"),
        (&[("sasl.mechanism", "AWS_MSK_IAM")], "sasl.mechanism"),
        (&[("sasl.mechanism", "plain")], "sasl.mechanism"),
        (&[("sasl.mechanism", "PLAIN")], "sasl.username"),
        (&[("sasl.mechanism", "PLAIN"), ("sasl.kerberos.keytab", "k")], "sasl.kerberos.keytab"),
    ] {
        let kafka = direct().set("security.protocol", "SASL_PLAINTEXT").unwrap();
        let kafka =
            options.iter().fold(kafka, |kafka, (key, value)| kafka.set(key, value).unwrap());
        let why = refusal(kafka.probe().await);
        assert!(why.contains(named) && !why.contains("recompile"), "{why}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_option_clashes_with_a_default_of_ours() {
    let options = [
        ("session.timeout.ms", "45000"),
        ("heartbeat.interval.ms", "15000"),
        ("max.poll.interval.ms", "8000"),
        ("reconnect.backoff.ms", "2000"),
        ("debug", "cgrp"),
    ];
    run(async |corner| {
        for ((key, value), number) in options.into_iter().zip(0..) {
            assert_round_trip(corner, corner.broker().set(key, value).unwrap(), number).await;
        }
    })
    .await;
}
