use std::time::{Duration, SystemTime};

use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};
use outbox_core::{BrokerError, Subscriber, Timestamp};
use outbox_testkit::Outage;
use outbox_testkit::conformance::broker::{Fixture, deliver, message, run, within_a_minute};
use tokio::time::timeout;

use crate::fixture::*;

/// The first subscriber dies with a full prefetch, while the second stands by.
async fn takes_over_in_order<const QUORUM: bool>(rabbit: &Rabbit<QUORUM>) {
    let single = rabbit.queue_name("single");
    rabbit.create_queue(&single, &[("x-single-active-consumer", true.into())]).await;
    for queue in [&rabbit.name, &single] {
        rabbit.proxy.resume();
        let direct = rabbit.adapter(&rabbit.url);
        publish_all(&direct, &messages(queue, 0..1_500)).await;
        let mut first = rabbit.broker().subscribe(queue);
        let mut order = Vec::new();
        for _ in 0..1_000 {
            order.push(next(&mut first).await.1.attributes);
        }
        let mut second = direct.subscribe(queue);
        assert!(timeout(Duration::from_secs(1), second.receive()).await.is_err());

        rabbit.proxy.interrupt(Outage::Cut);
        for expected in order {
            assert_eq!(next(&mut second).await.1.attributes, expected);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_standby_takes_over_a_classic_queue_in_order() {
    run(takes_over_in_order::<false>).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_standby_takes_over_a_quorum_queue_in_order() {
    run(takes_over_in_order::<true>).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn of_subscribers_that_start_together_only_one_consumes() {
    run(async |rabbit: &Rabbit<true>| {
        let mut subscribers: Vec<_> =
            (0..8).map(|_| rabbit.broker().subscribe(&rabbit.name)).collect();
        let starting =
            subscribers.iter_mut().map(|one| timeout(Duration::from_secs(2), one.receive()));
        futures_util::future::join_all(starting).await;
        eventually("a consumer", async || rabbit.count(&rabbit.name).await.1 > 0).await;
        assert_eq!(rabbit.count(&rabbit.name).await.1, 1);
    })
    .await;
}

#[tokio::test]
async fn bind_makes_a_queue_that_keeps_a_message_through_any_number_of_reconnects() {
    with_rabbit(async |rabbit| {
        rabbit.delete_exchange().await;
        let (amqp, queue) = (rabbit.broker(), rabbit.queue_name("billing"));
        let subscribe = || amqp.subscribe(&queue).bind("order.*").bind("refund.#");
        let mut subscriber = subscribe();
        let sent = message("refund.eu.7", 1);
        tokio::join!(next(&mut subscriber), deliver(&amqp, &sent));
        // RabbitMQ 4's default limit is 20.
        for _ in 0..22 {
            subscriber.close().await;
            eventually("no consumer", async || rabbit.count(&queue).await.1 == 0).await;
            subscriber = subscribe();
            assert_eq!(next(&mut subscriber).await.1.destination, sent.destination);
        }
    })
    .await;
}

#[tokio::test]
async fn redeliveries_are_reported_well_before_the_default_limit_drops_a_message() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let logger = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
    let _logging = tracing::subscriber::set_default(logger);
    // With only one logger in the process, tracing turns a log line off for every thread if it is
    // first reached on a thread that has none, as it is by the test above.
    let _second_logger = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    run(async |rabbit: &Rabbit<true>| {
        rabbit.fill(&rabbit.name, 0..1).await;
        for redeliveries in 0..=10 {
            let mut subscriber = rabbit.broker().subscribe(&rabbit.name);
            expect(&mut subscriber, 0..1, 0).await;
            subscriber.close().await;
            let reported = std::fs::read_to_string(&log).unwrap().contains("delivery-limit");
            assert_eq!(reported, redeliveries == 10);
        }
    })
    .await;
}

#[tokio::test]
async fn bind_leaves_an_existing_queue_as_it_was_declared() {
    with_rabbit(async |rabbit| {
        let (amqp, sent) = (rabbit.broker(), message("order.paid", 1));
        let mut subscriber = amqp.subscribe(&rabbit.name).bind("order.*");
        let ((_, found), ()) = tokio::join!(next(&mut subscriber), deliver(&amqp, &sent));
        assert_eq!(found.destination, "order.paid");
    })
    .await;
}

#[tokio::test]
async fn a_queue_that_was_never_there_is_misconfigured() {
    with_rabbit(async |rabbit| {
        let (amqp, queue) = (rabbit.broker(), rabbit.queue_name("later"));
        assert_misconfigured(amqp.subscribe("").receive().await, "empty");
        assert_misconfigured(amqp.subscribe("q".repeat(256)).receive().await, "255");
        assert_misconfigured(amqp.subscribe(&queue).receive().await, "create it");
    })
    .await;
}

#[tokio::test]
async fn a_foreign_producers_messages_arrive_with_what_can_be_read_of_them() {
    with_rabbit(async |rabbit| {
        let headers = table(&[
            ("CE-Type", text("paid")),
            ("binary", text([0xff, 0xfe])),
            ("attempt", 3.into()),
            ("nested", AMQPValue::FieldTable(FieldTable::default())),
            ("éé", true.into()),
        ]);
        let full = BasicProperties::default().with_message_id("m1".into()).with_headers(headers);
        for properties in [BasicProperties::default(), full] {
            rabbit.send(&rabbit.name, &[], properties).await;
        }
        let mut subscriber = rabbit.broker().subscribe(&rabbit.name);
        let (_, bare) = next(&mut subscriber).await;
        assert_eq!(
            (bare.attributes.len(), bare.headers.len(), bare.body.as_bytes().len()),
            (0, 0, 0)
        );
        let (_, full) = next(&mut subscriber).await;
        assert_eq!(full.attribute("type"), Some("paid"));
        assert_eq!(full.header("message-id"), Some("m1"));
        assert_eq!(full.header("binary"), Some(r"\xff\xfe"));
        assert_eq!((full.header("attempt"), full.header("nested")), (Some("3"), None));
    })
    .await;
}

async fn resumes_on_a_new_queue<const QUORUM: bool>(rabbit: &Rabbit<QUORUM>) {
    let mut subscriber = rabbit.broker().subscribe(&rabbit.name);
    rabbit.fill(&rabbit.name, 0..1).await;
    expect(&mut subscriber, 0..1, 0).await;
    rabbit.admin.queue_delete(rabbit.name.as_str().into(), Default::default()).await.unwrap();
    // First the consumer is cancelled, and then the queue is missing.
    for _ in 0..2 {
        let ended = within_a_minute("an error", subscriber.receive()).await;
        assert!(matches!(ended, Err(BrokerError::Unavailable(_))), "{ended:?}");
    }
    rabbit.create_queue(&rabbit.name, &[]).await;
    rabbit.fill(&rabbit.name, 1..4).await;
    expect(&mut subscriber, 1..4, 4).await;
}

#[tokio::test]
async fn a_subscriber_waits_for_a_deleted_queue_to_be_declared_again() {
    tokio::join!(run(resumes_on_a_new_queue::<false>), run(resumes_on_a_new_queue::<true>));
}

#[tokio::test]
async fn a_stream_is_refused() {
    with_rabbit(async |rabbit| {
        let stream = rabbit.queue_name("stream");
        rabbit.create_queue(&stream, &[("x-queue-type", text("stream"))]).await;
        let mut subscriber = rabbit.broker().subscribe(&stream);
        let ended = within_a_minute("a refusal", patiently(&mut subscriber)).await;
        assert_misconfigured(ended, "is a stream");
    })
    .await;
}

#[tokio::test]
async fn stored_at_is_the_servers_stamp_or_the_relays_and_never_the_events_time() {
    run(async |rabbit: &Rabbit<true>| {
        let now = || Timestamp::from(SystemTime::now()).as_micros() / 1_000;
        let mut subscriber = rabbit.broker().subscribe(&rabbit.name);
        let mut sent = message(&rabbit.name, 1);
        sent.envelope.headers = vec![("timestamp_in_ms".into(), "5".into())];
        let before = now();
        deliver(&rabbit.broker(), &sent).await;
        let after = now();
        let (_, ours) = next(&mut subscriber).await;
        assert!((before..=after).contains(&(ours.stored_at.unwrap().as_micros() / 1_000)));
        assert_eq!(ours.header("x-outbox-sent-ms"), None);

        let both = table(&[("timestamp_in_ms", 7_i64.into()), ("x-outbox-sent-ms", 6_i64.into())]);
        for (properties, expected) in [
            (BasicProperties::default().with_timestamp(1_700_000_000), None),
            (BasicProperties::default().with_headers(both), Some(Timestamp::from_micros(7_000))),
        ] {
            rabbit.send(&rabbit.name, &[], properties).await;
            assert_eq!(next(&mut subscriber).await.1.stored_at, expected);
        }
    })
    .await;
}
