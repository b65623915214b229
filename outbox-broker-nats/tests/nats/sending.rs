//! `Broker::send` with one message at a time.

use std::slice::from_ref;
use std::sync::Arc;

use async_nats::ConnectOptions;
use async_nats::jetstream::stream::Config;
use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use outbox_broker_nats::Nats;
use outbox_core::{Outcome, Outgoing, Payload};
use outbox_testkit::conformance::broker::{Fixture, message, run};

use crate::relaying::{events, offer, round_trip, stored};
use crate::support::{Corner, Server, assert_unusable, variable, verdict};

async fn connected(nats: Nats) -> Nats {
    assert_eq!(verdict(&nats).await, Ok(()));
    nats
}

async fn send(nats: &Nats, message: &Outgoing) -> Option<Outcome> {
    offer(nats, &[Arc::new(message.clone())]).1.await
}

#[tokio::test]
async fn a_burst_is_taken_as_far_as_the_clients_queue_has_room_and_just_that_is_stored() {
    run(async |corner: &Corner| {
        let small = ConnectOptions::new().client_capacity(500);
        let small = Nats::from_client(small.connect(variable("TEST_NATS_URL")).await.unwrap());
        let mut expected = Vec::new();
        for (nats, numbers, room) in
            [(corner.direct(), 0..4_096, 4_096), (small, 5_000..6_000, 500)]
        {
            let nats = connected(nats).await;
            let burst = events(&corner.destination(), numbers.clone(), 10);
            let (taken, answers): (Vec<_>, Vec<_>) =
                burst.iter().map(|event| offer(&nats, from_ref(event))).unzip();
            assert_eq!(taken.iter().sum::<usize>(), room);
            for answer in &join_all(answers).await[..room] {
                assert_eq!(*answer, Some(Outcome::Acked));
            }
            expected.extend(numbers.take(room));
        }
        assert_eq!(stored(&corner.jetstream, &corner.stream_name("orders")).await, expected);
    })
    .await;
}

#[tokio::test]
async fn what_nats_cannot_carry_is_left_to_publish_and_a_streams_refusal_is_passed_on() {
    run(async |corner: &Corner| {
        let nats = connected(corner.direct()).await;
        let mut spoilers = corner.uncarriable();
        spoilers.push(|sent| sent.envelope.payload = Payload::Bytes(vec![0; (1 << 20) - 10]));
        for spoil in spoilers {
            let mut bad = message(&corner.destination(), 1);
            spoil(&mut bad);
            let answer = send(&nats, &bad).await;
            assert!(matches!(answer, None | Some(Outcome::Rejected { .. })), "{answer:?}");
        }
        assert!(stored(&corner.jetstream, &corner.stream_name("orders")).await.is_empty());

        corner.create("small", Config { max_message_size: 10, ..Config::default() }).await;
        let answer = send(&nats, &message(&corner.subject("small"), 1)).await;
        assert!(matches!(answer, Some(Outcome::Rejected { permanent: false, .. })), "{answer:?}");
    })
    .await;
}

#[tokio::test]
async fn a_sent_duplicate_is_acknowledged_only_once_the_stream_has_it() {
    let server = Server::with_jetstream("").await;
    let (nats, admin) = (connected(server.provisioning("")).await, server.admin("").await);
    let sent = message("orders", 1);
    for _ in 0..2 {
        assert_eq!(send(&nats, &sent).await, Some(Outcome::Acked));
        assert_eq!(stored(&admin, "ORDERS").await, [1]);
    }
    admin.get_stream("ORDERS").await.unwrap().purge().await.unwrap();
    assert_eq!(send(&nats, &sent).await, Some(Outcome::Acked));
    assert_eq!(stored(&admin, "ORDERS").await, [1]);
}

#[tokio::test]
async fn a_missing_stream_behind_a_listener_is_named_without_sending_again() {
    run(async |corner: &Corner| {
        let subject = corner.missing_destination();
        let mut listener = corner.jetstream.client().subscribe(subject.clone()).await.unwrap();
        round_trip(&corner.jetstream).await;
        let nats = connected(corner.direct()).await;
        assert_unusable(send(&nats, &message(&subject, 1)).await.unwrap(), "no JetStream stream");
        assert!(listener.next().await.is_some());
        assert!(listener.next().now_or_never().is_none());
        // From now on `publish` finds it out sooner.
        assert_eq!(send(&nats, &message(&subject, 2)).await, None);
    })
    .await;
}

#[tokio::test]
async fn a_message_sent_to_a_denied_subject_is_unusable() {
    let server = Server::with_jetstream(
        r#"authorization { users: [{ user: u, password: p, permissions: { publish: "other" } }] }"#,
    )
    .await;
    let nats = connected(server.nats("u:p@")).await;
    assert_unusable(send(&nats, &message("orders", 1)).await.unwrap(), "may not publish");
}
