//! Real TLS and SASL handshakes.

use outbox_broker_kafka::{ClientConfig, Kafka};
use outbox_core::{Broker, BrokerError, Subscriber};
use outbox_testkit::conformance::broker::{Fixture, deliver, message};

use crate::fixture::{Corner, eventually, run, setting, take};
use crate::options::refusal;

const PASSWORD: &str = "outbox-secret";
const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

pub fn pem(name: &str) -> String {
    format!("{}/{name}", setting("TEST_TLS_DIR"))
}

fn tls(authority: &str) -> Kafka {
    let kafka = Kafka::from_url(&setting("TEST_KAFKA_TLS_URL")).unwrap();
    kafka.set("security.protocol", "SSL").unwrap().set("ssl.ca.location", &pem(authority)).unwrap()
}

fn with_certificate(kafka: Kafka, name: &str) -> Kafka {
    let kafka = kafka.set("ssl.certificate.location", &pem(&format!("{name}.pem"))).unwrap();
    kafka.set_from_file("ssl.key.pem", pem(&format!("{name}.key"))).unwrap()
}

fn sasl(mechanism: &str, password: &str) -> Kafka {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", setting("TEST_KAFKA_SASL_URL").replace("kafka://", ""))
        .set("security.protocol", "SASL_SSL")
        .set("ssl.ca.location", pem("ca.pem"))
        .set("sasl.mechanism", mechanism)
        .set("sasl.username", "outbox")
        .set("sasl.password", password);
    Kafka::from_config(&config).unwrap()
}

/// The first error that is not `Unavailable`, which a slow machine may give at any time.
pub async fn turned_down<T>(mut call: impl AsyncFnMut() -> Result<T, BrokerError>) -> String {
    let mut result = Ok(());
    eventually("a verdict", async || {
        result = call().await.map(drop);
        !matches!(result, Err(BrokerError::Unavailable(_)))
    })
    .await;
    refusal(result)
}

async fn assert_refused(kafka: Kafka, cause: &str) {
    let mut subscriber = kafka.subscribe("refused", ["refused"]).unwrap();
    let (probing, receiving) = tokio::join!(
        turned_down(async || kafka.probe().await),
        turned_down(async || subscriber.receive().await)
    );
    assert!(probing.contains(cause) && receiving.contains(cause), "{probing}\n{receiving}");
}

pub async fn assert_round_trip(corner: &Corner, kafka: Kafka, number: i64) {
    let sent = message(&corner.destination(), number);
    deliver(&kafka, &sent).await;
    let mut subscriber = kafka.subscribe(&corner.name, [corner.destination()]).unwrap();
    let (receipt, found) = take(&mut subscriber, 1).await.remove(0);
    assert_eq!(found.body.as_bytes(), sent.body());
    subscriber.acknowledge(receipt);
    subscriber.close().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn tls_works_with_a_private_authority_and_a_client_certificate() {
    let kafka = with_certificate(tls("ca.pem"), "client");
    run(async |corner| assert_round_trip(corner, kafka, 1).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sasl_works_with_plain_and_scram() {
    run(async |corner| {
        for (mechanism, number) in MECHANISMS.into_iter().zip(1..) {
            assert_round_trip(corner, sasl(mechanism, PASSWORD), number).await;
        }
    })
    .await;
}

/// Settings of the kind that Confluent Cloud, Event Hubs and MSK hand out with a login.
#[tokio::test(flavor = "multi_thread")]
async fn the_settings_that_providers_recommend_work_as_they_are() {
    let confluent = "session.timeout.ms=45000 client.id=ccloud-client acks=all \
        client.dns.lookup=use_all_dns_ips ssl.endpoint.identification.algorithm=https \
        api.version.request=true broker.version.fallback=0.10.0.0 api.version.fallback.ms=0";
    let event_hubs = "socket.keepalive.enable=true metadata.max.age.ms=180000 retries=2 \
        request.timeout.ms=60000 compression.codec=none heartbeat.interval.ms=3000 \
        session.timeout.ms=30000 max.poll.interval.ms=300000 connections.max.idle.ms=180000";
    let msk = "sasl.mechanisms=SCRAM-SHA-512 client.rack=use1-az1 retry.backoff.ms=200 \
        linger.ms=25 session.timeout.ms=60000 auto.offset.reset=earliest";
    run(async |corner| {
        for (settings, number) in [confluent, event_hubs, msk].into_iter().zip(0..) {
            let options = settings.split(' ').map(|option| option.split_once('=').unwrap());
            let set = |kafka: Kafka, (key, value)| kafka.set(key, value).unwrap();
            assert_round_trip(corner, options.fold(sasl("PLAIN", PASSWORD), set), number).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_diagnosis_warns_if_the_servers_name_is_not_verified() {
    let option = "ssl.endpoint.identification.algorithm";
    let kafka = sasl("PLAIN", PASSWORD).set(option, "none").unwrap();
    eventually("the warning", async || {
        let findings = kafka.diagnose(&[]).await.unwrap_or_default();
        findings.iter().any(|found| found.fix.as_ref().is_some_and(|fix| fix.contains(option)))
    })
    .await;
}

#[tokio::test]
async fn a_server_of_another_authority_is_refused() {
    let kafka = with_certificate(tls("wrong-ca.pem"), "client");
    assert_refused(kafka, "certificate verify failed").await;
}

#[tokio::test]
async fn a_missing_client_certificate_is_misconfigured() {
    assert_refused(tls("ca.pem"), "certificate").await;
}

#[tokio::test]
async fn a_plaintext_client_of_a_tls_listener_is_pointed_to_the_protocol() {
    let kafka = Kafka::from_url(&setting("TEST_KAFKA_TLS_URL")).unwrap();
    let hinted = |error: BrokerError| error.to_string().contains("security.protocol");
    eventually("the hint", async || kafka.probe().await.is_err_and(hinted)).await;
}

#[tokio::test]
async fn an_unreadable_authority_is_misconfigured() {
    assert_refused(tls("absent.pem"), "ssl.ca.location").await;
}

#[tokio::test]
async fn a_wrong_password_is_misconfigured() {
    for mechanism in MECHANISMS {
        assert_refused(sasl(mechanism, "hunter2"), "Authentication failed").await;
    }
}

#[tokio::test]
async fn a_corrected_password_file_takes_effect_without_a_restart() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "hunter2\n").unwrap();
    let kafka = sasl("PLAIN", "unused").set_from_file("sasl.password", &file).unwrap();
    turned_down(async || kafka.probe().await).await;
    std::fs::write(&file, format!("\u{feff}{PASSWORD}\r\n")).unwrap();
    eventually("a probe to succeed", async || kafka.probe().await.is_ok()).await;
}

#[tokio::test]
async fn a_replaced_client_certificate_takes_effect_without_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name| directory.path().join(name).display().to_string();
    let install = |name| {
        std::fs::copy(pem(&format!("{name}.pem")), path("own.pem")).unwrap();
        std::fs::copy(pem(&format!("{name}.key")), path("own.key")).unwrap();
    };
    install("wrong-ca");
    let kafka = tls("ca.pem").set("ssl.certificate.location", &path("own.pem")).unwrap();
    let kafka = kafka.set("ssl.key.location", &path("own.key")).unwrap();
    turned_down(async || kafka.probe().await).await;
    install("client");
    eventually("a probe to succeed", async || kafka.probe().await.is_ok()).await;
}
