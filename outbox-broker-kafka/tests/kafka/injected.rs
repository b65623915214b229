//! What one shared server cannot be made to do, on librdkafka's mock cluster.

use outbox_broker_kafka::Kafka;
use outbox_core::{Broker, Outcome, Subscriber};
use outbox_testkit::conformance::broker::{deliver, message, within_a_minute};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::types::{RDKafkaApiKey as Api, RDKafkaRespErr as Error};

use crate::fixture::{eventually, messages, verdicts};
use crate::options::refusal;

const TOPIC: &str = "orders";

/// A cluster, and an adapter that has published to the topic's one partition, on server 1.
async fn cluster(servers: i32) -> (MockCluster<'static, DefaultProducerContext>, Kafka) {
    let cluster = MockCluster::new(servers).unwrap();
    cluster.create_topic(TOPIC, 1, servers).unwrap();
    cluster.partition_leader(TOPIC, 0, Some(1)).unwrap();
    let kafka = Kafka::from_url(&format!("kafka://{}", cluster.bootstrap_servers())).unwrap();
    deliver(&kafka, &message(TOPIC, 0)).await;
    (cluster, kafka)
}

/// The mock creates any topic that a client allows it to.
#[tokio::test]
async fn a_server_that_creates_topics_on_demand_is_not_asked_to() {
    let (_cluster, kafka) = cluster(1).await;
    let outcomes = verdicts(&kafka, &messages("mistyped", 0..1)).await;
    assert!(matches!(outcomes[..], [Outcome::Unusable(_)]), "{outcomes:?}");
}

#[tokio::test]
async fn a_denied_topic_is_unusable_until_it_is_granted() {
    let (cluster, kafka) = cluster(1).await;
    cluster.request_errors(Api::Produce, &[Error::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED]);
    let outcome = kafka.publish(&message(TOPIC, 1)).await;
    assert!(matches!(&outcome, Outcome::Unusable(why) if why.contains("denied")), "{outcome:?}");
    deliver(&kafka, &message(TOPIC, 1)).await;
}

#[tokio::test]
async fn a_record_is_rejected_only_if_it_is_also_invalid_alone() {
    let (cluster, kafka) = cluster(1).await;
    let invalid = Error::RD_KAFKA_RESP_ERR_INVALID_RECORD;
    cluster.request_errors(Api::Produce, &[invalid]);
    deliver(&kafka, &message(TOPIC, 1)).await;
    cluster.request_errors(Api::Produce, &[invalid, invalid]);
    let outcome = kafka.publish(&message(TOPIC, 2)).await;
    assert!(matches!(outcome, Outcome::Rejected { permanent: false, .. }), "{outcome:?}");
}

#[tokio::test]
async fn a_record_refused_for_its_neighbour_is_resent_at_once() {
    let (cluster, kafka) = cluster(1).await;
    cluster.request_errors(Api::Produce, &[Error::RD_KAFKA_RESP_ERR__INVALID_DIFFERENT_RECORD]);
    assert_eq!(kafka.publish(&message(TOPIC, 1)).await, Outcome::Acked);
}

#[tokio::test]
async fn throttling_by_policy_blames_no_record() {
    let (cluster, kafka) = cluster(1).await;
    cluster.request_errors(Api::Produce, &[Error::RD_KAFKA_RESP_ERR_POLICY_VIOLATION; 2]);
    let outcome = kafka.publish(&message(TOPIC, 1)).await;
    assert!(matches!(&outcome, Outcome::Unusable(why) if why.contains("quota")), "{outcome:?}");
    deliver(&kafka, &message(TOPIC, 1)).await;
}

#[tokio::test]
async fn a_client_that_failed_for_good_is_replaced() {
    let (cluster, kafka) = cluster(1).await;
    cluster.request_errors(Api::Produce, &[Error::RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER]);
    let outcome = kafka.publish(&message(TOPIC, 1)).await;
    assert!(matches!(outcome, Outcome::Unknown(_)), "{outcome:?}");
    deliver(&kafka, &message(TOPIC, 1)).await;
}

#[tokio::test]
async fn publishing_and_probing_go_on_with_one_server_of_three_down() {
    let (cluster, kafka) = cluster(3).await;
    cluster.broker_down(1).unwrap();
    cluster.partition_leader(TOPIC, 0, Some(2)).unwrap();
    deliver(&kafka, &message(TOPIC, 1)).await;
    let newcomer = Kafka::from_url(&format!("kafka://{}", cluster.bootstrap_servers())).unwrap();
    eventually("probes", async || kafka.probe().await.and(newcomer.probe().await).is_ok()).await;
}

#[tokio::test]
async fn a_denied_group_is_misconfigured() {
    let (cluster, kafka) = cluster(1).await;
    let denied = [Error::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED; 10];
    cluster.request_errors(Api::FindCoordinator, &denied);
    let mut subscriber = kafka.subscribe("billing", [TOPIC]).unwrap();
    assert!(refusal(within_a_minute("a refusal", subscriber.receive()).await).contains("ACLs"));
}
