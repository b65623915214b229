use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use outbox_core::{Broker, Outcome, Outgoing};
use outbox_testkit::Outage;
use outbox_testkit::conformance::broker::{Fixture, deliver, message};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use crate::fixture::*;

/// Every third message has no queue.
fn mixed(rabbit: &Rabbit, count: i64) -> Vec<Outgoing> {
    let mut mixed = messages(&rabbit.name, 0..count);
    mixed.iter_mut().step_by(3).for_each(|sent| sent.destination = rabbit.missing_destination());
    mixed
}

#[track_caller]
fn assert_acked_only_if_routable(rabbit: &Rabbit, sent: &Outgoing, outcome: &Outcome) {
    match sent.destination == rabbit.name {
        true => assert_eq!(*outcome, Outcome::Acked),
        false => assert_unusable(outcome, "no queue is bound"),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn under_load_no_unroutable_message_is_acked_and_a_later_queue_gets_them_in_order() {
    with_rabbit(async |rabbit| {
        let (amqp, mixed) = (rabbit.broker(), mixed(rabbit, 6_000));
        for (sent, outcome) in mixed.iter().zip(publish_all(&amqp, &mixed).await) {
            assert_acked_only_if_routable(rabbit, sent, &outcome);
        }
        assert_eq!(rabbit.count(&rabbit.name).await.0, 4_000);

        rabbit.create_missing_destination().await;
        let unroutable: Vec<_> = mixed.iter().step_by(3).take(50).collect();
        for sent in &unroutable {
            assert_eq!(amqp.publish(sent).await, Outcome::Acked);
        }
        let stored = rabbit.stored(&rabbit.missing_destination()).await;
        let ids = stored.iter().map(|found| found.attribute("id").unwrap());
        assert!(ids.eq(unroutable.iter().map(|sent| sent.envelope.id.as_str())));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_that_share_an_event_id_keep_their_own_outcomes() {
    with_rabbit(async |rabbit| {
        let mut mixed = mixed(rabbit, 1_500);
        mixed.iter_mut().for_each(|sent| sent.envelope.id = "same".into());
        for (sent, outcome) in mixed.iter().zip(publish_all(&rabbit.broker(), &mixed).await) {
            assert_acked_only_if_routable(rabbit, sent, &outcome);
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_publish_dropped_in_flight_takes_no_return_with_it() {
    with_rabbit(async |rabbit| {
        let (amqp, mixed) = (rabbit.broker(), mixed(rabbit, 3_000));
        deliver(&amqp, &message(&rabbit.name, 9_999)).await;
        for round in mixed.chunks(150) {
            join_all(round.iter().map(async |sent| {
                let mut publish = Box::pin(amqp.publish(sent));
                let outcome = match sent.row % 4 {
                    0 => publish.now_or_never(),
                    1 => timeout(Duration::from_millis(sent.row as u64 % 23), &mut publish)
                        .await
                        .ok(),
                    _ => Some(publish.await),
                };
                outcome.inspect(|outcome| assert_acked_only_if_routable(rabbit, sent, outcome));
            }))
            .await;
        }
    })
    .await;
}

#[tokio::test]
async fn unroutable_messages_are_acked_only_by_explicit_option() {
    with_rabbit(async |rabbit| {
        let amqp = rabbit.broker().set("accept_unroutable", "true").unwrap();
        assert_eq!(publish_all(&amqp, &mixed(rabbit, 30)).await, vec![Outcome::Acked; 30]);
        assert_eq!(rabbit.count(&rabbit.name).await.0, 20);
    })
    .await;
}

#[tokio::test]
async fn a_message_is_persistent_and_carries_its_envelope_where_amqp_clients_look() {
    with_rabbit(async |rabbit| {
        deliver(&rabbit.broker(), &message(&rabbit.name, 7)).await;
        let got = rabbit.admin.basic_get(rabbit.name.as_str().into(), Default::default()).await;
        let properties = got.unwrap().unwrap().delivery.properties;
        assert_eq!(*properties.delivery_mode(), Some(2));
        assert_eq!(*properties.message_id(), Some("e7".into()));
        assert_eq!(*properties.content_type(), Some("application/json".into()));
        assert_eq!(properties.headers().as_ref().unwrap().inner()["ce-subject"], text("7"));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_exchange_is_unusable_on_one_connection_until_it_is_created() {
    with_rabbit(async |rabbit| {
        rabbit.delete_exchange().await;
        let (amqp, sent) = (rabbit.broker(), messages(&rabbit.name, 0..50));
        for outcome in publish_all(&amqp, &sent).await {
            assert_unusable(&outcome, "no exchange");
        }
        assert_eq!(amqp.probe().await, Ok(()));

        rabbit.create_exchange().await;
        rabbit.create_queue(&rabbit.name, &[]).await;
        assert_eq!(publish_all(&amqp, &sent).await, vec![Outcome::Acked; 50]);

        rabbit.delete_exchange().await;
        for outcome in publish_all(&amqp, &messages(&rabbit.name, 0..2_000)).await {
            assert_unusable(&outcome, "no exchange");
        }
        assert_eq!(rabbit.proxy.connections(), 1);
    })
    .await;
}

#[tokio::test]
async fn provisioning_creates_the_exchange_on_connecting_and_after_it_is_deleted() {
    with_rabbit(async |rabbit| {
        rabbit.delete_exchange().await;
        let amqp = rabbit.broker().provision();
        assert_eq!(amqp.probe().await, Ok(()));
        // Binding needs the exchange, and declaring it again needs it to be a durable topic one.
        rabbit.create_queue(&rabbit.name, &[]).await;
        rabbit.create_exchange().await;

        rabbit.delete_exchange().await;
        assert_unusable(&amqp.publish(&message(&rabbit.name, 1)).await, "no queue is bound");
    })
    .await;
}

#[tokio::test]
async fn the_default_exchange_routes_by_queue_name_and_is_known_to_exist() {
    with_rabbit(async |rabbit| {
        let amqp = rabbit.broker().set("exchange", "").unwrap();
        let sent = [message(&rabbit.name, 1), message(&rabbit.missing_destination(), 2)];
        for (sent, outcome) in sent.iter().zip(publish_all(&amqp, &sent).await) {
            assert_acked_only_if_routable(rabbit, sent, &outcome);
        }
        let findings = amqp.diagnose().await.unwrap();
        assert!(findings[0].fix.is_none(), "{findings:?}");
    })
    .await;
}

#[tokio::test]
async fn a_full_queue_is_unusable_and_stops_no_other() {
    with_rabbit(async |rabbit| {
        let full = rabbit.queue_name("full");
        let limits = [("x-max-length", 1.into()), ("x-overflow", text("reject-publish"))];
        rabbit.create_queue(&full, &limits).await;
        let amqp = rabbit.broker();
        deliver(&amqp, &message(&full, 0)).await;
        let outcomes = publish_all(&amqp, &[message(&full, 1), message(&rabbit.name, 2)]).await;
        assert_unusable(&outcomes[0], "is full");
        assert_eq!(outcomes[1], Outcome::Acked);
    })
    .await;
}

#[tokio::test]
async fn headers_fit_up_to_frame_max_exactly_and_never_cost_the_connection() {
    with_rabbit(async |rabbit| {
        let amqp = rabbit.broker().set("frame_max", "8192").unwrap();
        let mut sent = messages(&rabbit.name, 1_000..1_400);
        for (padding, sent) in (7_600..).zip(&mut sent) {
            sent.envelope.headers.push(("padding".into(), "x".repeat(padding)));
        }
        let outcomes = publish_all(&amqp, &sent).await;
        let fitting = outcomes.iter().take_while(|outcome| **outcome == Outcome::Acked).count();
        assert!(fitting > 0, "{:?}", outcomes[0]);
        for (bytes, outcome) in (8_193..).zip(&outcomes[fitting..]) {
            let expected = format!("the headers take {bytes} bytes");
            assert!(
                matches!(outcome, Outcome::Rejected { why, .. } if why.starts_with(&expected)),
                "{outcome:?}"
            );
        }
        assert!(fitting < sent.len());
        assert_eq!(rabbit.proxy.connections(), 1);
    })
    .await;
}

#[tokio::test]
async fn headers_that_rabbitmq_sets_itself_do_no_harm_as_text() {
    outbox_testkit::conformance::broker::run(async |rabbit: &Rabbit<true>| {
        let names = ["x-death", "x-delivery-count", "x-received-from", "cc", ""];
        let mut sent = messages(&rabbit.name, 0..names.len() as i64);
        for (name, sent) in names.iter().zip(&mut sent) {
            sent.envelope.headers.push(((*name).into(), "text".into()));
        }
        assert_eq!(publish_all(&rabbit.broker(), &sent).await, vec![Outcome::Acked; names.len()]);
        assert_eq!(rabbit.stored(&rabbit.name).await.len(), names.len());
    })
    .await;
}

#[tokio::test]
async fn a_crowd_of_callers_shares_one_failed_connection_attempt() {
    with_rabbit(async |rabbit| {
        rabbit.proxy.interrupt(Outage::Silent);
        let amqp = rabbit.broker().set("connection_timeout", "3000").unwrap();
        for outcome in publish_all(&amqp, &messages(&rabbit.name, 0..8_192)).await {
            assert!(matches!(&outcome, Outcome::Unknown(why) if why.contains("does not answer")));
        }
        assert_eq!(rabbit.proxy.connections(), 1);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_publish_or_probe_times_out_for_waiting_its_turn_while_confirms_keep_coming() {
    with_rabbit(async |rabbit| {
        let amqp = rabbit.broker();
        rabbit.proxy.limit_rate(200_000);
        let sent = messages(&rabbit.name, 0..8_192);
        let started = std::time::Instant::now();
        let probing = async {
            loop {
                assert_eq!(amqp.probe().await, Ok(()));
                sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::select! {
            () = probing => {}
            outcomes = publish_all(&amqp, &sent) => {
                assert_eq!(outcomes.iter().find(|outcome| **outcome != Outcome::Acked), None);
            }
        }
        assert!(started.elapsed() > Duration::from_secs(10), "nothing waited long enough");
    })
    .await;
}

#[tokio::test]
async fn a_connection_that_is_given_up_is_closed_though_the_server_is_silent() {
    with_rabbit(async |rabbit| {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let amqp = rabbit.through(listener.local_addr().unwrap().port());
        // Too slow a heartbeat to close the socket within this test.
        let amqp = amqp.set("heartbeat", "60").unwrap();
        let accepting = async {
            let server = TcpStream::connect(address(&rabbit.url)).await.unwrap();
            (listener.accept().await.unwrap().0, server)
        };
        let mut probe = Box::pin(amqp.probe());
        assert!((&mut probe).now_or_never().is_none());
        let (mut client, mut server) = accepting.await;
        tokio::select! {
            probed = probe => assert_eq!(probed, Ok(())),
            ended = tokio::io::copy_bidirectional(&mut client, &mut server) => panic!("{ended:?}"),
        }
        assert!(amqp.probe().await.is_err());
        let closed = timeout(Duration::from_secs(60), client.read_to_end(&mut Vec::new())).await;
        assert!(closed.is_ok(), "the socket stayed open");
    })
    .await;
}
