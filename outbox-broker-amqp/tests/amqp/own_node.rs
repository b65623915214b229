//! Tests that reconfigure the server, and so have one to themselves.

use outbox_broker_amqp::Amqp;
use outbox_core::{Broker, BrokerError, Outcome, Payload, Subscriber};
use outbox_testkit::conformance::broker::{Fixture, deliver, message, within_a_minute};
use url::Url;

use crate::fixture::*;
use crate::private_servers::Node;

#[tokio::test(flavor = "multi_thread")]
async fn a_body_past_the_servers_limit_is_rejected_alone_and_repeats_no_neighbour() {
    let node = Node::borrow().await;
    for limit in [16 << 20, 3_000] {
        node.configure(&[("max_message_size", limit)]).await;
        let rabbit: Rabbit = Rabbit::at(node.url.clone()).await;
        let mut sent = messages(&rabbit.name, 0..600);
        for (index, size) in [(0, limit + 1), (200, limit), (400, limit + 1)] {
            sent[index].envelope.payload = Payload::Bytes(vec![0; size]);
        }
        for (sent, outcome) in sent.iter().zip(publish_all(&rabbit.broker(), &sent).await) {
            match &outcome {
                Outcome::Acked if sent.body().len() <= limit => {}
                Outcome::Rejected { why, permanent: false } if sent.body().len() > limit => {
                    assert!(why.contains(&limit.to_string()), "{why}");
                }
                _ => panic!("{sent:?} was {outcome:?}"),
            }
        }
        assert_eq!((rabbit.count(&rabbit.name).await.0, rabbit.proxy.connections()), (598, 1));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_denied_exchange_or_routing_key_is_unusable_and_stops_no_other() {
    let node = Node::borrow().await;
    let rabbit: Rabbit = Rabbit::at(node.url.clone()).await;
    node.control(&["add_user", "limited", rabbit.url.password().unwrap()]).await;
    node.control(&["set_permissions", "limited", "^$", "^test-", "^$"]).await;
    node.control(&["set_topic_permissions", "limited", &rabbit.name, "^test-", "^$"]).await;
    let limited = || rabbit.broker().set("username", "limited").unwrap();

    let (amqp, mut mixed) = (limited(), messages(&rabbit.name, 0..900));
    mixed.iter_mut().skip(1).step_by(3).for_each(|sent| sent.destination = "denied".into());
    let mut stored = Vec::new();
    for _ in 0..2 {
        for (sent, outcome) in mixed.iter().zip(publish_all(&amqp, &mixed).await) {
            match sent.destination == "denied" {
                true => assert_unusable(&outcome, "topic permissions"),
                false => assert_eq!(outcome, Outcome::Acked),
            }
        }
        stored.push(rabbit.count(&rabbit.name).await.0);
    }
    assert_eq!(stored[1] - stored[0], 600, "a key known to be denied made others repeat");
    assert_eq!(rabbit.proxy.connections(), 1);

    let elsewhere = limited().set("exchange", "amq.topic").unwrap();
    for outcome in publish_all(&elsewhere, &mixed[..20]).await {
        assert_unusable(&outcome, "write to the exchange");
    }
    let absent = limited().set("exchange", "test-absent").unwrap().provision();
    assert_unusable(&absent.publish(&mixed[0]).await, "cannot create the exchange");
    assert_misconfigured(amqp.subscribe(&rabbit.name).receive().await, "permissions");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_alarm_fails_the_probe_blames_no_message_and_ends_on_the_same_connection() {
    let node = Node::borrow().await;
    let rabbit: Rabbit = Rabbit::at(node.url.clone()).await;
    let (amqp, sent) = (rabbit.broker(), messages(&rabbit.name, 0..5_000));
    deliver(&amqp, &sent[0]).await;

    node.control(&["set_vm_memory_high_watermark", "absolute", "1"]).await;
    eventually("the alarm", async || amqp.publish(&sent[0]).await != Outcome::Acked).await;
    let (outcomes, probed) = (publish_all(&amqp, &sent).await, amqp.probe().await);
    node.control(&["set_vm_memory_high_watermark", "0.4"]).await;

    assert!(
        matches!(&probed, Err(BrokerError::Unavailable(why)) if why.contains("alarm")),
        "{probed:?}"
    );
    for outcome in outcomes {
        assert!(matches!(&outcome, Outcome::Unknown(why) if why.contains("alarm")), "{outcome:?}");
    }
    eventually("the alarm to clear", async || amqp.probe().await.is_ok()).await;
    assert_eq!(publish_all(&amqp, &sent[..100]).await, vec![Outcome::Acked; 100]);
    assert_eq!(rabbit.proxy.connections(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_of_your_own_is_refused_without_a_heartbeat() {
    let node = Node::borrow().await;
    node.configure(&[("heartbeat", 0)]).await;
    let url = node.url.clone();
    assert_eq!(Amqp::from_url(url.as_str()).unwrap().probe().await, Ok(()));
    let own = Amqp::from_connector(move || {
        lapin::Connection::connect_uri(url.as_str().parse().unwrap(), Default::default())
    });
    assert_misconfigured(own.probe().await, "no heartbeat");
}

async fn outlives_the_consumer_timeout<const QUORUM: bool>(url: Url) {
    let rabbit = Rabbit::<QUORUM>::at(url).await;
    let amqp = rabbit.broker();
    for sent in messages(&rabbit.name, 0..3) {
        deliver(&amqp, &sent).await;
    }
    let mut subscriber = amqp.subscribe(&rabbit.name);
    for _ in 0..2 {
        let mut receipts = Vec::new();
        for number in 0..3 {
            let (receipt, found) = next(&mut subscriber).await;
            assert_eq!(found.body.as_bytes(), message("", number).body());
            receipts.push(receipt);
        }
        let ended = within_a_minute("the timeout", subscriber.receive()).await;
        assert!(matches!(ended, Err(BrokerError::Unavailable(_))), "{ended:?}");
        receipts.into_iter().for_each(|stale| subscriber.acknowledge(stale));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_subscriber_outlives_the_servers_consumer_timeout_in_order() {
    let node = Node::borrow().await;
    node.configure(&[("consumer_timeout", 2_000), ("channel_tick_interval", 500)]).await;
    tokio::join!(
        outlives_the_consumer_timeout::<false>(node.url.clone()),
        outlives_the_consumer_timeout::<true>(node.url.clone()),
    );
}
