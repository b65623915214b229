//! What is particular to consuming from Kafka.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use outbox_broker_kafka::{KafkaReceipt, KafkaSubscriber};
use outbox_core::{BrokerError, Incoming, Outcome, Payload, Subscriber, Timestamp};
use outbox_testkit::conformance::broker::{Fixture, deliver, within_a_minute};
use rdkafka::Offset;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};

use crate::fixture::{
    MINUTE, client_config, deliver_in_order, direct, eventually, messages, run, take, verdicts,
};

fn acknowledge(
    subscriber: &mut KafkaSubscriber,
    deliveries: impl IntoIterator<Item = (KafkaReceipt, Incoming)>,
) {
    deliveries.into_iter().for_each(|(receipt, _)| subscriber.acknowledge(receipt));
}

fn keys(deliveries: &[(KafkaReceipt, Incoming)]) -> Vec<&str> {
    deliveries.iter().map(|(_, found)| found.key.as_deref().unwrap()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn offsets_advance_over_holes_but_never_past_an_unacknowledged_message() {
    run(async |corner| {
        let topic = corner.destination();
        let producer: FutureProducer =
            client_config().set("transactional.id", &corner.name).create().unwrap();
        block_in_place(|| producer.init_transactions(MINUTE)).unwrap();
        // With its marker each takes two offsets: a is at 0, b at 4, c at 6 and d at 8.
        for key in ["a", "aborted", "b", "c", "d"] {
            producer.begin_transaction().unwrap();
            producer.send(FutureRecord::<_, ()>::to(&topic).key(key), MINUTE).await.unwrap();
            block_in_place(|| match key {
                "aborted" => producer.abort_transaction(MINUTE).unwrap(),
                _ => producer.commit_transaction(MINUTE).unwrap(),
            });
        }
        let mut member = corner.member(&topic);
        let mut taken = take(&mut member, 4).await;
        assert_eq!(keys(&taken), ["a", "b", "c", "d"]);
        let slow = taken.remove(2);
        acknowledge(&mut member, taken.into_iter().rev());
        eventually("a commit up to c", async || corner.committed(&topic) == Offset::Offset(6))
            .await;
        acknowledge(&mut member, [slow]);
        member.close().await;
        assert_eq!(corner.committed(&topic), Offset::Offset(9));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_receipt_from_before_a_rebalance_is_ignored() {
    run(async |corner| {
        let (topic, other) = (corner.destination(), corner.create("other", 1, &[]).await);
        deliver_in_order(&direct(), &messages(&topic, 0..3)).await;
        deliver_in_order(&direct(), &messages(&other, 0..1)).await;
        let mut member = corner.member(&topic);
        let stale = take(&mut member, 3).await;

        // A member for another topic makes the group rebalance, and the partition comes back.
        let mut newcomer = corner.member(&other);
        take(&mut newcomer, 1).await;
        let mut again = take(&mut member, 3).await;
        assert_eq!(keys(&again), ["0", "1", "2"]);
        acknowledge(&mut member, stale);
        acknowledge(&mut member, [again.remove(0)]);
        member.close().await;
        newcomer.close().await;
        assert_eq!(corner.committed(&topic), Offset::Offset(1));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_that_stops_receiving_keeps_its_place_and_misses_nothing() {
    run(async |corner| {
        let topic = corner.destination();
        let sent = messages(&topic, 0..1_000);
        assert!(verdicts(&direct(), &sent).await.iter().all(|outcome| *outcome == Outcome::Acked));
        let stored = corner.records(&topic).await;
        let kafka = direct().set("session.timeout.ms", "4000").unwrap();
        let kafka = kafka.set("max.poll.interval.ms", "4000").unwrap();
        let mut member = kafka.subscribe(&corner.name, [&topic]).unwrap();
        let mut taken = take(&mut member, 10).await;
        sleep(Duration::from_secs(6)).await;
        taken.extend(take(&mut member, stored.len() - 10).await);
        // Had it lost the partition, it would have started again.
        assert!(taken.iter().map(|(_, found)| found).eq(&stored));
        member.close().await;
    })
    .await;
}

async fn a_stalled_member_shares_and_takes_back(strategy: &str) {
    run(async |corner| {
        let topic = corner.create("wide", 4, &[]).await;
        verdicts(&direct(), &messages(&topic, 0..2_000)).await;
        let kafka = direct().set("partition.assignment.strategy", strategy).unwrap();
        let join = || kafka.subscribe(&corner.name, [&topic]).unwrap();
        let mut stalled = join();
        let first = take(&mut stalled, 1).await;
        // Long enough for it to pause its partitions.
        sleep(Duration::from_secs(2)).await;

        let mut helper = join();
        let mut finished = take(&mut helper, 300).await;
        // It leaves with its oldest message unfinished, and all the later ones done.
        finished.remove(0);
        let seen = [keys(&first), keys(&finished)].concat();
        let mut seen: HashSet<_> = seen.into_iter().map(String::from).collect();
        acknowledge(&mut helper, finished);
        helper.close().await;

        // Each rebalance takes back what was not acknowledged, so all the rest must come.
        within_a_minute("every message", async {
            while seen.len() < 2_000 {
                let (receipt, found) = take(&mut stalled, 1).await.remove(0);
                seen.insert(found.key.unwrap());
                stalled.acknowledge(receipt);
            }
        })
        .await;
        stalled.close().await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_member_shares_its_partitions_and_takes_them_back_without_gaps() {
    a_stalled_member_shares_and_takes_back("range").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_member_resumes_the_partitions_that_it_keeps_through_a_rebalance() {
    a_stalled_member_shares_and_takes_back("cooperative-sticky").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_topic_is_named_and_read_once_it_exists() {
    run(async |corner| {
        let topic = corner.missing_destination();
        let mut member = corner.member(&topic);
        eventually("the topic to be named", async || {
            let received = timeout(MINUTE, member.receive()).await;
            matches!(received, Ok(Err(BrokerError::Unavailable(why))) if why.contains(&topic))
        })
        .await;
        corner.create_missing_destination().await;
        deliver_in_order(&direct(), &messages(&topic, 0..1)).await;
        assert_eq!(keys(&take(&mut member, 1).await), ["0"]);
        member.close().await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_server_side_group_protocol_works_too() {
    run(async |corner| {
        let topic = corner.destination();
        let kafka = direct().set("group.protocol", "consumer").unwrap();
        deliver_in_order(&kafka, &messages(&topic, 0..2)).await;
        let mut member = kafka.subscribe(&corner.name, [&topic]).unwrap();
        let first = take(&mut member, 2).await.remove(0);
        acknowledge(&mut member, [first]);
        member.close().await;
        assert_eq!(corner.committed(&topic), Offset::Offset(1));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_is_stored_at_the_time_of_its_sending_and_not_of_its_event() {
    run(async |corner| {
        let before = Timestamp::from(SystemTime::now() - Duration::from_millis(1));
        deliver_in_order(&direct(), &messages(&corner.destination(), 0..1)).await;
        let stored_at = corner.records(&corner.destination()).await[0].stored_at.unwrap();
        assert!((before..SystemTime::now().into()).contains(&stored_at), "{stored_at}");
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_foreign_producers_records_are_read_whatever_they_hold() {
    run(async |corner| {
        let topic = corner.destination();
        let producer: FutureProducer = client_config().create().unwrap();
        let headers = OwnedHeaders::new()
            .insert(Header { key: "CE_Id", value: Some(b"\xff\x01") })
            .insert(Header { key: "é", value: None::<&str> })
            .insert(Header { key: "Content-Type", value: Some("text/plain") });
        let odd = FutureRecord::to(&topic).key(b"\xfe").payload("hi").headers(headers);
        let now = Timestamp::from(SystemTime::now()).as_micros() / 1_000;
        producer.send(odd.timestamp(now), MINUTE).await.unwrap();
        producer.send(FutureRecord::<(), ()>::to(&topic).timestamp(now), MINUTE).await.unwrap();
        let stored_at = Some(Timestamp::from_micros(now * 1_000));
        let bare = Incoming { destination: topic.clone(), stored_at, ..Incoming::default() };
        let odd = Incoming {
            key: Some(r"\xfe".into()),
            attributes: vec![("id".into(), r"\xff\x01".into())],
            headers: vec![("é".into(), String::new())],
            content_type: Some("text/plain".into()),
            body: Payload::Bytes(b"hi".into()),
            ..bare.clone()
        };
        assert_eq!(corner.records(&topic).await, [odd, bare]);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_header_whose_name_is_not_utf8_is_left_out() {
    run(async |corner| {
        let mut sent = messages(&corner.destination(), 0..1);
        let headers = [("spoilt-on-the-way", "1"), ("kept", "2")];
        sent[0].envelope.headers = headers.map(|(name, value)| (name.into(), value.into())).into();
        deliver_in_order(&direct(), &sent).await;
        // No safe API can send such a name.
        corner.faults.corrupt_fetches(b"spoilt-on-the-way", b"\xff");
        let kafka = corner.broker().set("check.crcs", "false").unwrap();
        let mut member = kafka.subscribe(&corner.name, [corner.destination()]).unwrap();
        assert_eq!(take(&mut member, 1).await[0].1.headers, [("kept".into(), "2".into())]);
        member.close().await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_compression_is_written_and_read() {
    run(async |corner| {
        let mut sent = messages(&corner.destination(), 0..4);
        for (message, codec) in sent.iter_mut().zip(["gzip", "snappy", "lz4", "zstd"]) {
            message.envelope.payload = Payload::Bytes(codec.repeat(1_000).into());
            deliver(&direct().set("compression.type", codec).unwrap(), message).await;
        }
        let mut stored = corner.stored(&corner.destination()).await;
        stored.dedup();
        assert!(stored.iter().map(|found| found.body.as_bytes()).eq(sent.iter().map(|m| m.body())));
    })
    .await;
}
