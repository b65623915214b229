//! What is particular to publishing on Kafka.

use std::time::Duration;

use futures_util::future::join_all;
use outbox_core::{Broker, Outcome, Payload};
use outbox_testkit::conformance::broker::{Fixture, deliver, message};
use rdkafka::admin::{AdminOptions, ResourceSpecifier};

use crate::fixture::{deliver_in_order, direct, eventually, messages, run, verdicts};

fn body(bytes: usize) -> Payload {
    Payload::Bytes(vec![b'x'; bytes])
}

#[tokio::test(flavor = "multi_thread")]
async fn an_oversized_record_condemns_none_of_the_records_in_its_batch() {
    run(async |corner| {
        let topic = corner.create("small", 1, &[("max.message.bytes", "10000")]).await;
        // Lingering puts good and bad records in one batch for certain.
        let kafka = direct().set("linger.ms", "200").unwrap();
        let mut sent = messages(&topic, 0..60);
        sent.iter_mut().step_by(20).for_each(|big| big.envelope.payload = body(10_000));
        for (number, outcome) in verdicts(&kafka, &sent).await.into_iter().enumerate() {
            match outcome {
                Outcome::Rejected { permanent: false, why } if number % 20 == 0 => {
                    assert!(why.contains(&topic) && why.contains("max.message.bytes"), "{why}");
                }
                Outcome::Acked if number % 20 != 0 => {}
                _ => panic!("record {number} was {outcome:?}"),
            }
        }
        let stored = corner.stored(&topic).await;
        for good in sent.iter().filter(|sent| sent.row % 20 != 0) {
            assert!(stored.iter().any(|found| found.body.as_bytes() == good.body()), "{good:?}");
        }
    })
    .await;
}

/// librdkafka reports a batch with several refused timestamps as so many invalid records.
#[tokio::test(flavor = "multi_thread")]
async fn a_clock_that_the_topic_disbelieves_blames_no_record() {
    run(async |corner| {
        let topic = corner.create("strict", 1, &[("message.timestamp.before.max.ms", "0")]).await;
        // Lingering makes each record too old, unless it is resent alone within a millisecond.
        let kafka = direct().set("linger.ms", "200").unwrap();
        let names_the_clock =
            |outcome: &Outcome| matches!(outcome, Outcome::Unusable(why) if why.contains("clock"));
        let alone = verdicts(&kafka, &messages(&topic, 0..1)).await;
        assert!(names_the_clock(&alone[0]), "{alone:?}");
        for outcome in verdicts(&kafka, &messages(&topic, 1..6)).await {
            assert!(names_the_clock(&outcome) || outcome == Outcome::Acked, "{outcome:?}");
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_that_allows_large_records_takes_them_under_our_defaults() {
    run(async |corner| {
        let topic = corner.create("large", 1, &[("max.message.bytes", "40000000")]).await;
        let mut sent = message(&topic, 1);
        sent.envelope.payload = body(outbox_core::limits::MAX_PAYLOAD_BYTES);
        deliver(&direct(), &sent).await;
        assert!(corner.stored(&topic).await[0].body == sent.envelope.payload);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_over_the_clients_own_limit_names_that_option() {
    run(async |corner| {
        let mut sent = messages(&corner.destination(), 0..1);
        sent[0].envelope.payload = body(2_000);
        let outcome = verdicts(&direct().set("message.max.bytes", "1000").unwrap(), &sent).await;
        let [Outcome::Rejected { why, .. }] = &outcome[..] else { panic!("{outcome:?}") };
        assert!(why.contains("option message.max.bytes"), "{why}");
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_client_queue_delays_publishes_and_fails_none() {
    run(async |corner| {
        let kafka = direct().set("queue.buffering.max.messages", "20").unwrap();
        deliver(&kafka, &message(&corner.destination(), 0)).await;
        let sent = messages(&corner.destination(), 1..101);
        let outcomes = join_all(sent.iter().map(|sent| kafka.publish(sent))).await;
        assert_eq!(outcomes, vec![Outcome::Acked; 100]);
        assert_eq!(corner.end(&corner.destination(), 0), Some(101));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_window_shares_a_few_connections_and_keeps_each_aggregates_order() {
    run(async |corner| {
        let (kafka, topic) = (corner.broker(), corner.destination());
        let aggregates: Vec<_> = (0..8_192).map(|n| messages(&topic, 2 * n..2 * n + 2)).collect();
        assert!(size_of_val(&kafka.publish(&aggregates[0][0])) <= 512);
        join_all(aggregates.iter().map(|events| deliver_in_order(&kafka, events))).await;
        assert!(corner.proxy.connections() < 30, "{}", corner.proxy.connections());
        let mut seen = vec![false; 2 * aggregates.len()];
        for found in corner.stored(&topic).await {
            let number: usize = found.key.unwrap().parse().unwrap();
            seen[number] = true;
            assert!(seen[number & !1], "{number} passed the event before it");
        }
        assert!(!seen.contains(&false));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_payload_is_a_null_value_and_an_empty_payload_is_not() {
    run(async |corner| {
        let mut sent = messages(&corner.destination(), 0..2);
        (sent[0].envelope.payload, sent[1].envelope.payload) = (Payload::None, body(0));
        deliver_in_order(&direct(), &sent).await;
        let stored = corner.stored(&corner.destination()).await;
        assert!(matches!(stored[0].body, Payload::None));
        assert_eq!(stored.last().unwrap().body, body(0));
    })
    .await;
}

/// Left to itself librdkafka answers at its next scan, and that is a second after the last.
#[tokio::test(flavor = "multi_thread")]
async fn a_missing_topic_is_unusable_without_waiting_for_a_timer() {
    run(async |corner| {
        let kafka = direct();
        deliver(&kafka, &message(&corner.destination(), 0)).await;
        eventually("a prompt answer for three new topics in a row", async || {
            let names = [0; 3].map(|_| corner.topic(&fastrand::u64(..).to_string()));
            let asking = async {
                for topic in &names {
                    let outcome = kafka.publish(&message(topic, 1)).await;
                    assert!(matches!(&outcome, Outcome::Unusable(why) if why.contains(topic)));
                }
            };
            tokio::time::timeout(Duration::from_millis(500), asking).await.is_ok()
        })
        .await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deleted_topic_is_unusable_until_it_is_back() {
    run(async |corner| {
        let (kafka, topic) = (direct(), corner.destination());
        deliver(&kafka, &message(&topic, 0)).await;
        corner.delete(&[&topic]).await;
        eventually("the topic to go", async || !corner.exists(&topic)).await;
        let outcomes = verdicts(&kafka, &messages(&topic, 1..2)).await;
        assert!(matches!(outcomes[..], [Outcome::Unusable(_)]), "{outcomes:?}");
        corner.create("main", 1, &[]).await;
        deliver(&kafka, &message(&topic, 1)).await;
        assert_eq!(corner.stored(&topic).await[0].attribute("id"), Some("e1"));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn provisioning_creates_the_templates_topics_and_no_others() {
    run(async |corner| {
        let template = corner.topic("made.{aggregate_type}").parse().unwrap();
        let (made, other) = (corner.topic("made.order"), corner.topic("other"));
        let (first, second) = (direct().provision(&template), direct().provision(&template));
        let sent = messages(&made, 0..600);
        let (one, two) = tokio::join!(verdicts(&first, &sent), verdicts(&second, &sent));
        assert_eq!([one, two].concat(), vec![Outcome::Acked; 1_200]);
        let resource = ResourceSpecifier::Topic(&made);
        let described = corner.admin.describe_configs([&resource], &AdminOptions::new()).await;
        let config = described.unwrap().remove(0).unwrap();
        assert!(!config.get("min.insync.replicas").unwrap().is_default);

        let outcomes = verdicts(&first, &messages(&other, 0..1)).await;
        assert!(matches!(outcomes[..], [Outcome::Unusable(_)]), "{outcomes:?}");
        assert!(!corner.exists(&other));
    })
    .await;
}
