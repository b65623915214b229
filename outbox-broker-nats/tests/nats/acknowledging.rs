//! An event counts as acknowledged only if a stream has stored it.

use futures_util::StreamExt;
use outbox_core::{Broker, Outcome, Outgoing, Payload, Timestamp};
use outbox_testkit::conformance::broker::{Fixture, deliver, message, run};

use crate::support::{Corner, Server, assert_unusable, outcome};

#[tokio::test]
async fn another_event_under_a_used_id_is_not_dropped_as_a_duplicate() {
    run(async |corner: &Corner| {
        let (nats, first) = (corner.direct(), message(&corner.destination(), 1));
        deliver(&nats, &first).await;
        let changes: [fn(&mut Outgoing); 3] = [
            |other| other.envelope.payload = Payload::Json("2".into()),
            |other| other.envelope.created_at = Timestamp::from_micros(1),
            |other| other.destination += ".moved",
        ];
        let stream = corner.jetstream.get_stream(corner.stream_name("orders")).await.unwrap();
        for change in changes {
            let before = stream.get_info().await.unwrap().state.messages;
            let mut other = first.clone();
            change(&mut other);
            deliver(&nats, &other).await;
            assert!(stream.get_info().await.unwrap().state.messages > before, "{other:?}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_resend_is_stored_if_its_first_copy_was_purged() {
    run(async |corner: &Corner| {
        let (nats, sent) = (corner.direct(), message(&corner.destination(), 1));
        deliver(&nats, &sent).await;
        let stream = corner.jetstream.get_stream(corner.stream_name("orders")).await.unwrap();
        stream.purge().await.unwrap();
        deliver(&nats, &sent).await;
        assert_eq!(corner.stored(&corner.destination()).await.len(), 1);
    })
    .await;
}

#[tokio::test]
async fn a_user_who_may_not_look_at_the_first_copy_stores_a_second() {
    let server = Server::with_jetstream(
        r#"authorization { users: [
            { user: admin, password: p }
            { user: blind, password: p, permissions: { publish: "orders" } }
            { user: relay, password: p, permissions: { publish: [orders, "$JS.API.STREAM.MSG.GET.ORDERS"] } }
        ] }"#,
    )
    .await;
    let admin = server.admin("admin:p@").await;
    for (login, copies) in [("admin:p@", 1), ("relay:p@", 1), ("blind:p@", 2)] {
        deliver(&server.provisioning(login), &message("orders", 1)).await;
        assert_eq!(admin.get_stream("ORDERS").await.unwrap().cached_info().state.messages, copies);
    }
}

#[tokio::test]
async fn an_answer_from_a_service_is_no_acknowledgement_and_hides_no_missing_stream() {
    run(async |corner: &Corner| {
        let (client, subject) = (corner.jetstream.client(), corner.missing_destination());
        let mut requests = client.subscribe(subject.clone()).await.unwrap();
        // It answers with the request's own body.
        let service = tokio::spawn(async move {
            while let Some(request) = requests.next().await {
                client.publish(request.reply.unwrap(), request.payload).await.unwrap();
            }
        });
        corner.jetstream.get_stream(corner.stream_name("orders")).await.unwrap();
        let (nats, mut sent) = (corner.direct(), message(&subject, 1));
        for answer in ["", "+OK", "{}", r#"{"stream":"S","seq":0}"#, r#"{"stream":"","seq":1}"#] {
            sent.envelope.payload = Payload::Bytes(answer.into());
            assert_ne!(nats.publish(&sent).await, Outcome::Acked, "{answer}");
            assert_unusable(outcome(&nats, &sent).await, "no JetStream stream");
        }
        service.abort();
    })
    .await;
}
