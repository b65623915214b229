//! A real server that refuses chosen batches.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;
use outbox_broker_kafka::Kafka;
use outbox_core::{Broker, Outcome, Outgoing};
use outbox_testkit::ProduceFault;
use outbox_testkit::conformance::broker::{Fixture, deliver, message};
use rdkafka::error::RDKafkaErrorCode as Code;

use crate::fixture::{Corner, eventually, messages, run, verdicts};

/// Publishes all at once, and checks that whatever was acknowledged is in the topic.
async fn assert_acknowledged_means_stored(corner: &Corner, kafka: &Kafka, sent: &[Outgoing]) {
    let outcomes = join_all(sent.iter().map(|sent| kafka.publish(sent))).await;
    let stored = corner.stored(&sent[0].destination).await;
    let stored: HashSet<_> = stored.iter().filter_map(|found| found.attribute("id")).collect();
    for (sent, outcome) in sent.iter().zip(outcomes) {
        let id = sent.envelope.id.as_str();
        assert!(outcome != Outcome::Acked || stored.contains(id), "{id} was acknowledged and lost");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_producers_refused_first_batch_is_not_acknowledged_by_its_second() {
    run(async |corner| {
        let kafka = corner.broker().set("batch.num.messages", "1").unwrap();
        // The retry comes before the second batch's answer, and waits in the queue for it.
        let kafka = kafka.set("retry.backoff.ms", "1").unwrap();
        let other = corner.create("other", 1, &[]).await;
        deliver(&kafka, &message(&other, 0)).await;
        corner.proxy.slow_down(Duration::from_millis(100));
        corner.faults.refuse_next([Code::NotLeaderForPartition as i16]);
        let sent = messages(&corner.destination(), 1..3);
        assert_acknowledged_means_stored(corner, &kafka, &sent).await;
        assert_eq!(corner.faults.injected(), 1);
        deliver(&kafka, &sent[0]).await;
    })
    .await;
}

/// librdkafka numbers such a batch's records from -1, so all but the first seem to have an offset.
#[tokio::test(flavor = "multi_thread")]
async fn no_record_of_a_batch_that_is_called_a_duplicate_is_acknowledged() {
    run(async |corner| {
        let kafka = corner.broker().set("linger.ms", "200").unwrap();
        corner.faults.refuse_next([Code::DuplicateSequenceNumber as i16]);
        let sent = messages(&corner.destination(), 0..5);
        assert_acknowledged_means_stored(corner, &kafka, &sent).await;
        assert_eq!(corner.faults.injected(), 1);
        assert_eq!(verdicts(&kafka, &sent).await, vec![Outcome::Acked; 5]);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_that_is_stored_but_reported_as_failed_is_acknowledged_and_stored_once() {
    run(async |corner| {
        let mut fault = Some(ProduceFault::FailAfterStoring(Code::RequestTimedOut as i16));
        let topic = corner.destination();
        corner.faults.on_produce(move |batch| {
            let is_first = (batch.partition, batch.sequence, batch.records) == (0, 0, 1);
            fault.take_if(|_| batch.topic == topic && is_first)
        });
        deliver(&corner.broker(), &message(&corner.destination(), 0)).await;
        assert_eq!(corner.faults.injected(), 1);
        assert_eq!(corner.end(&corner.destination(), 0), Some(1));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_that_the_server_refuses_is_left_to_the_retry_policy() {
    run(async |corner| {
        let (kafka, sent) = (corner.broker(), messages(&corner.destination(), 0..1));
        for error in [Code::InvalidRecord, Code::MessageSizeTooLarge, Code::MessageBatchTooLarge] {
            corner.faults.on_produce(move |_| Some(ProduceFault::Refuse(error as i16)));
            let outcomes = verdicts(&kafka, &sent).await;
            assert!(
                matches!(outcomes[..], [Outcome::Rejected { permanent: false, .. }]),
                "{error}: {outcomes:?}"
            );
        }
        corner.faults.clear();
        deliver(&kafka, &sent[0]).await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_that_refuses_the_format_or_the_compression_is_unusable() {
    run(async |corner| {
        let (kafka, sent) = (corner.broker(), message(&corner.destination(), 0));
        for error in [Code::UnsupportedForMessageFormat, Code::UnsupportedCompressionType] {
            corner.faults.on_produce(move |_| Some(ProduceFault::Refuse(error as i16)));
            let unusable = async || matches!(kafka.publish(&sent).await, Outcome::Unusable(_));
            eventually("the topic to be blamed", unusable).await;
        }
    })
    .await;
}
