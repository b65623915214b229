//! A group's position, when the log changes under it.

use std::ops::Range;
use std::time::Duration;

use outbox_broker_kafka::KafkaSubscriber;
use outbox_core::{BrokerError, Subscriber};
use outbox_testkit::Outage;
use outbox_testkit::conformance::broker::{Fixture, within_a_minute};
use outbox_testkit::conformance::subscriber::Fixture as _;
use rdkafka::admin::AdminOptions;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};
use tokio::task::block_in_place;

use crate::fixture::{
    Corner, MINUTE, client_config, deliver_in_order, direct, eventually, first_partition, messages,
    run, take, verdicts,
};

async fn fill(topic: &str, numbers: Range<i64>) {
    deliver_in_order(&direct(), &messages(topic, numbers)).await;
}

/// Checks that exactly these messages come next, and acknowledges them.
async fn handle(member: &mut KafkaSubscriber, numbers: Range<i64>) {
    for number in numbers {
        let (receipt, found) = take(member, 1).await.remove(0);
        assert_eq!(found.key, Some(number.to_string()));
        member.acknowledge(receipt);
    }
}

/// Fills the main topic, and lets a member handle it all and leave.
async fn fill_and_handle(corner: &Corner, numbers: Range<i64>) {
    fill(&corner.destination(), numbers.clone()).await;
    let mut member = corner.member(&corner.destination());
    handle(&mut member, numbers).await;
    member.close().await;
}

async fn recreate(corner: &Corner) {
    let topic = corner.destination();
    corner.delete(&[&topic]).await;
    eventually("the topic to go", async || !corner.exists(&topic)).await;
    corner.create("main", 1, &[]).await;
}

/// Empties the main topic, but leaves the group its position, as a restore of the log does.
async fn lose_the_log(corner: &Corner) {
    let position = corner.position(&corner.destination());
    recreate(corner).await;
    commit(corner, &position).await;
}

async fn commit(corner: &Corner, position: &TopicPartitionList) {
    let tool: BaseConsumer = client_config().set("group.id", &corner.name).create().unwrap();
    let done = async || block_in_place(|| tool.commit(position, CommitMode::Sync)).is_ok();
    eventually("a commit", done).await;
}

async fn a_live_member_follows_a_recreated_topic(protocol: &str) {
    run(async |corner| {
        let topic = corner.destination();
        fill(&topic, 0..3).await;
        let kafka = corner.broker().set("group.protocol", protocol).unwrap();
        let mut member = kafka.subscribe(&corner.name, [&topic]).unwrap();
        handle(&mut member, 0..3).await;
        // Each frame is held back for longer than the change takes, so the member never sees the
        // topic missing or short.
        corner.proxy.slow_down(Duration::from_secs(2));
        recreate(corner).await;
        fill(&topic, 10..16).await;
        corner.proxy.slow_down(Duration::ZERO);
        handle(&mut member, 10..16).await;
        member.close().await;
        assert_eq!(corner.committed(&topic), Offset::Offset(6));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_recreated_and_refilled_under_a_live_member_is_read_from_its_start() {
    a_live_member_follows_a_recreated_topic("classic").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recreated_topic_is_read_from_its_start_under_the_server_side_protocol_too() {
    a_live_member_follows_a_recreated_topic("consumer").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_recreated_while_a_member_is_cut_off_is_read_from_its_start() {
    run(async |corner| {
        let topic = corner.destination();
        fill(&topic, 0..3).await;
        let mut member = corner.subscriber();
        handle(&mut member, 0..3).await;
        corner.proxy.interrupt(Outage::Cut);
        recreate(corner).await;
        fill(&topic, 10..16).await;
        corner.proxy.resume();
        handle(&mut member, 10..16).await;
        member.close().await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_replaced_under_a_stopped_group_is_read_from_its_start_whatever_its_length() {
    run(async |corner| {
        fill_and_handle(corner, 0..3).await;
        // Longer than the position, as long, one record shorter, and much shorter.
        for numbers in [10..15, 20..25, 30..34, 40..41] {
            lose_the_log(corner).await;
            fill_and_handle(corner, numbers.clone()).await;
            let length = numbers.end - numbers.start;
            assert_eq!(corner.committed(&corner.destination()), Offset::Offset(length));
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hole_at_the_position_rewinds_a_replaced_log_but_not_a_compacted_one() {
    run(async |corner| {
        let topic = corner.destination();
        fill_and_handle(corner, 0..2).await;
        lose_the_log(corner).await;
        // The transaction's marker takes offset 1, where the last handled record was.
        let producer: FutureProducer =
            client_config().set("transactional.id", &corner.name).create().unwrap();
        block_in_place(|| producer.init_transactions(MINUTE)).unwrap();
        producer.begin_transaction().unwrap();
        producer.send(FutureRecord::<_, ()>::to(&topic).key("10"), MINUTE).await.unwrap();
        block_in_place(|| producer.commit_transaction(MINUTE)).unwrap();
        eventually("the marker", async || corner.end(&topic, 0) == Some(2)).await;
        fill(&topic, 11..13).await;
        let mut member = corner.member(&topic);
        handle(&mut member, 10..13).await;
        member.close().await;

        // As if the last handled record had been there, and was compacted away.
        let position = first_partition(&topic, Offset::Offset(2));
        let now = rdkafka::Timestamp::now().to_millis().unwrap();
        position.elements()[0].set_metadata(format!("outbox:1:{now}:0"));
        commit(corner, &position).await;
        let mut member = corner.member(&topic);
        handle(&mut member, 11..13).await;
        member.close().await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_intact_log_is_not_read_again_even_if_the_handled_records_have_expired() {
    run(async |corner| {
        fill_and_handle(corner, 0..3).await;
        fill_and_handle(corner, 3..5).await;
        let handled = first_partition(&corner.destination(), Offset::End);
        corner.admin.delete_records(&handled, &AdminOptions::new()).await.unwrap();
        fill_and_handle(corner, 5..7).await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_position_that_an_operator_sets_is_followed() {
    run(async |corner| {
        let topic = corner.destination();
        fill_and_handle(corner, 0..6).await;
        // A tool may or may not keep what was committed beside the offset.
        let mut kept = corner.position(&topic);
        kept.set_all_offsets(Offset::Offset(2)).unwrap();
        for position in [kept, first_partition(&topic, Offset::Offset(2))] {
            commit(corner, &position).await;
            let mut member = corner.member(&topic);
            handle(&mut member, 2..6).await;
            member.close().await;
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn partitions_added_under_a_member_are_read_from_their_start() {
    run(async |corner| {
        let topic = corner.destination();
        fill(&topic, 0..1).await;
        let mut member = corner.member(&topic);
        handle(&mut member, 0..1).await;
        corner.widen(&topic, 4).await;
        verdicts(&direct(), &messages(&topic, 1..41)).await;
        let mut missing: Vec<_> = (1..41).map(|number: i64| Some(number.to_string())).collect();
        while !missing.is_empty() {
            let (receipt, found) = take(&mut member, 1).await.remove(0);
            missing.retain(|key| *key != found.key);
            member.acknowledge(receipt);
        }
        member.close().await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_that_is_damaged_on_its_way_is_neither_delivered_nor_skipped() {
    run(async |corner| {
        let topic = corner.destination();
        fill(&topic, 0..2).await;
        corner.faults.corrupt_fetches(br#"{"n":0}"#, br#"{"n":9"#);
        let mut member = corner.broker().subscribe(&corner.name, [&topic]).unwrap();
        let received = within_a_minute("a verdict", member.receive()).await;
        assert!(matches!(received, Err(BrokerError::Unavailable(_))), "{received:?}");
        corner.faults.clear();
        handle(&mut member, 0..2).await;
        member.close().await;
    })
    .await;
}
