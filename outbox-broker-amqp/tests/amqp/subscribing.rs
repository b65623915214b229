use std::time::Duration;

use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};
use outbox_core::{BrokerError, Subscriber};
use outbox_testkit::Outage;
use outbox_testkit::conformance::broker::{Fixture, deliver, message, run, within_a_minute};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy};
use tokio::net::{TcpListener, TcpStream};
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
async fn a_queue_that_is_missing_or_deleted_is_reported() {
    with_rabbit(async |rabbit| {
        let (amqp, queue) = (rabbit.broker(), rabbit.queue_name("later"));
        assert_misconfigured(amqp.subscribe("").receive().await, "empty");
        assert_misconfigured(amqp.subscribe("q".repeat(256)).receive().await, "255");
        let mut subscriber = amqp.subscribe(&queue);
        assert_misconfigured(subscriber.receive().await, "create it");

        rabbit.create_queue(&queue, &[]).await;
        deliver(&amqp, &message(&queue, 1)).await;
        next(&mut subscriber).await;
        rabbit.admin.queue_delete(queue.into(), Default::default()).await.unwrap();
        let ended = within_a_minute("the end", subscriber.receive()).await;
        assert!(matches!(ended, Err(BrokerError::Unavailable(_))), "{ended:?}");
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
            let (exchange, key) = ("".into(), rabbit.name.as_str().into());
            rabbit
                .admin
                .basic_publish(exchange, key, Default::default(), &[], properties)
                .await
                .unwrap();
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

/// Publishes a message with a header name that is not UTF-8, which lapin cannot be made to write.
async fn publish_unreadable(rabbit: &Rabbit<true>, queue: &str) {
    const NAME: &str = "to-be-spoilt";
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let amqp = rabbit.through(listener.local_addr().unwrap().port());
    let spoil = async {
        let (mut from_client, mut to_client) = listener.accept().await?.0.into_split();
        let (mut from_server, mut to_server) =
            TcpStream::connect(address(&rabbit.url)).await?.into_split();
        tokio::spawn(async move { copy(&mut from_server, &mut to_client).await });
        let mut bytes = Vec::with_capacity(65_536);
        while from_client.read_buf(&mut bytes).await? > 0 {
            if let Some(at) = bytes.windows(NAME.len()).position(|part| part == NAME.as_bytes()) {
                bytes[at] = 0xff;
            }
            to_server.write_all(&bytes).await?;
            bytes.clear();
        }
        std::io::Result::Ok(())
    };
    let mut sent = message(queue, 9);
    sent.envelope.headers.push((NAME.into(), "value".into()));
    tokio::select! {
        () = deliver(&amqp, &sent) => {}
        ended = spoil => panic!("{ended:?}"),
    }
}

#[tokio::test]
async fn an_unreadable_message_does_not_use_up_its_neighbours_delivery_limit() {
    run(async |rabbit: &Rabbit<true>| {
        let (amqp, queue) = (rabbit.broker(), rabbit.queue_name("limited"));
        rabbit.create_queue(&queue, &[("x-delivery-limit", 5.into())]).await;
        deliver(&amqp, &message(&queue, 1)).await;
        publish_unreadable(rabbit, &queue).await;
        deliver(&amqp, &message(&queue, 2)).await;

        // Like the consumer loop, this goes on for as long as waiting may help.
        let mut subscriber = amqp.subscribe(&queue);
        let ended = within_a_minute("the subscriber to give up", async {
            loop {
                match subscriber.receive().await {
                    Err(BrokerError::Unavailable(why)) => eprintln!("{why}"),
                    Err(error) => break error,
                    Ok(_) => {}
                }
            }
        });
        assert_misconfigured::<()>(Err(ended.await), "not UTF-8");
        eventually("all three are back", async || rabbit.count(&queue).await.0 == 3).await;
    })
    .await;
}
