//! `Broker::send` for single messages, and how the other tests call it.

use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use outbox_broker_kafka::Kafka;
use outbox_core::run::{Answers, Run, Ticket};
use outbox_core::{Broker, Outcome, Outgoing, Payload};
use outbox_testkit::ProduceFault;
use outbox_testkit::conformance::broker::{Fixture, deliver, message, within_a_minute};
use rdkafka::error::RDKafkaErrorCode as Code;
use tokio::time::sleep;

use crate::fixture::{direct, eventually, run};

pub const ACKED: Option<Outcome> = Some(Outcome::Acked);

/// Keys for the partitions of a topic that has two.
pub const KEYS: [&str; 2] = ["a", "d"];

/// One aggregate's events, with bodies of this size.
pub fn events(topic: &str, key: &str, numbers: Range<i64>, bytes: usize) -> Vec<Arc<Outgoing>> {
    let event = |number| {
        let mut event = message(topic, number);
        event.envelope.key = Some(key.into());
        event.envelope.payload = Payload::Bytes(vec![b'x'; bytes]);
        Arc::new(event)
    };
    numbers.map(event).collect()
}

/// Offers a run once. Returns how many messages were taken, and their answer.
pub async fn offer(kafka: &Kafka, messages: &[Arc<Outgoing>]) -> (usize, Option<Outcome>) {
    let answers = Answers::default();
    let taken = kafka.send(Run::new(messages, Ticket(7), &answers));
    if taken == 0 {
        return (0, None);
    }
    let answered =
        within_a_minute("an answer", poll_fn(|context| answers.poll_take(context))).await;
    let [(Ticket(7), outcome)] = &answered[..] else { panic!("{answered:?}") };
    (taken, outcome.clone())
}

/// Offers what is left of a run until some of it fails. Returns how many were acknowledged.
pub async fn offer_all(kafka: &Kafka, messages: &[Arc<Outgoing>]) -> usize {
    let mut acknowledged = 0;
    while acknowledged < messages.len() {
        match offer(kafka, &messages[acknowledged..]).await {
            (taken, ACKED) => acknowledged += taken,
            _ => break,
        }
    }
    acknowledged
}

/// Sends events with negative numbers until the adapter takes a run for this key's partition.
pub async fn warm_up(kafka: &Kafka, topic: &str, key: &str) {
    let pair = events(topic, key, -2..0, 1);
    within_a_minute("a run to be taken", async {
        loop {
            match offer(kafka, &pair).await {
                (2, ACKED) => break,
                (1, ACKED) => sleep(Duration::from_millis(20)).await,
                _ => deliver(kafka, &pair[0]).await,
            }
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_of_thousands_of_sends_is_answered_and_stored_once() {
    run(async |corner| {
        let (kafka, topic) = (direct(), corner.destination());
        let sent = events(&topic, "a", 0..4_096, 10);
        let mut acknowledged = 0;
        for _ in 0..8 {
            let answers = join_all(sent.chunks(1).map(|one| offer(&kafka, one))).await;
            for (event, answer) in sent.iter().zip(answers) {
                match answer {
                    (0, None) => deliver(&kafka, event).await,
                    (1, ACKED) => acknowledged += 1,
                    other => panic!("{other:?}"),
                }
            }
        }
        assert!(acknowledged > 0);
        assert_eq!(corner.end(&topic, 0), Some(8 * 4_096));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_send_leaves_lookups_rejections_and_resends_to_publish() {
    run(async |corner| {
        let (kafka, topic) = (corner.broker(), corner.destination());
        let one = events(&topic, "a", 0..1, 10);
        assert_eq!(offer(&kafka, &one).await, (0, None));
        deliver(&kafka, &one[0]).await;
        assert_eq!(offer(&kafka, &one).await, (1, ACKED));

        let mut forged = message(&topic, 1);
        forged.envelope.headers.push(("ce_id\0".into(), "forged".into()));
        assert_eq!(offer(&kafka, &[Arc::new(forged)]).await, (0, None));

        corner.faults.refuse_next([Code::InvalidRecord as i16]);
        assert_eq!(offer(&kafka, &one).await, (1, None));

        corner.faults.refuse_next([Code::DuplicateSequenceNumber as i16]);
        let unstored = offer(&kafka, &one).await;
        assert!(matches!(unstored, (1, Some(Outcome::Unknown(_)))), "{unstored:?}");

        corner.faults.on_produce(|_| Some(ProduceFault::Refuse(Code::PolicyViolation as i16)));
        eventually("the topic to be blamed", async || {
            kafka.publish(&one[0]).await;
            matches!(offer(&kafka, &one).await, (1, Some(Outcome::Unusable(_))))
        })
        .await;
    })
    .await;
}
