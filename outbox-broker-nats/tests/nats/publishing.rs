use std::process::Command;

use async_nats::jetstream::stream::{Config, DiscardPolicy, RetentionPolicy, StorageType};
use futures_util::future::join_all;
use outbox_broker_nats::Nats;
use outbox_core::limits::MAX_PAYLOAD_BYTES;
use outbox_core::{Broker, Outcome, Outgoing, Payload};
use outbox_testkit::conformance::broker::{Fixture, deliver, message, run, within_a_minute};
use serde_json::json;

use crate::support::{Corner, Server, misconfigured, next, pause, variable, verdict};

/// The first outcome that says something about the message.
async fn outcome(nats: &Nats, message: &Outgoing) -> Outcome {
    within_a_minute("a known outcome", async {
        loop {
            match nats.publish(message).await {
                Outcome::Unknown(_) => pause().await,
                known => return known,
            }
        }
    })
    .await
}

fn assert_unusable(outcome: Outcome, cause: &str) {
    assert!(matches!(&outcome, Outcome::Unusable(why) if why.contains(cause)), "{outcome:?}");
}

#[tokio::test]
async fn a_resend_is_stored_once_but_a_replay_or_a_similar_id_is_not_dropped() {
    run(async |corner: &Corner| {
        let nats = corner.direct();
        let first = message(&corner.destination(), 1);
        let (mut replay, mut similar) = (first.clone(), first.clone());
        replay.row = 2;
        similar.envelope.id = "e1 ".into();
        for sent in [&first, &first, &replay, &similar] {
            deliver(&nats, sent).await;
        }
        assert_eq!(corner.stored(&corner.destination()).await.len(), 3);
    })
    .await;
}

#[tokio::test]
async fn an_aggregate_id_that_looks_like_a_server_header_loses_no_event() {
    run(async |corner: &Corner| {
        let nats = corner.direct();
        for number in 0..30 {
            let mut sent = message(&corner.destination(), number);
            sent.envelope.aggregate_id = "Nats-Msg-Id:same".into();
            deliver(&nats, &sent).await;
        }
        let stored = corner.stored(&corner.destination()).await;
        assert_eq!(stored.len(), 30);
        assert_eq!(stored[0].attribute("subject"), Some("Nats-Msg-Id:same"));
    })
    .await;
}

#[tokio::test]
async fn a_streams_size_limit_rejects_and_a_full_stream_is_unusable_until_it_has_room() {
    run(async |corner: &Corner| {
        let limits = Config {
            max_messages: 1,
            max_message_size: 1_000,
            discard: DiscardPolicy::New,
            ..Config::default()
        };
        let stream = corner.create("small", limits).await;
        let (nats, subject) = (corner.direct(), corner.subject("small"));
        let mut large = message(&subject, 0);
        large.envelope.payload = Payload::Bytes(vec![0; 1_000]);
        deliver(&nats, &message(&subject, 1)).await;
        // Twice, because a refused message must not be acknowledged as a duplicate of itself.
        for _ in 0..2 {
            let refused = outcome(&nats, &large).await;
            assert!(matches!(refused, Outcome::Rejected { permanent: true, .. }), "{refused:?}");
            assert_unusable(outcome(&nats, &message(&subject, 2)).await, "make room");
        }
        stream.purge().await.unwrap();
        deliver(&nats, &message(&subject, 2)).await;
        assert_eq!(corner.stored(&subject).await[0].attribute("id"), Some("e2"));
    })
    .await;
}

#[tokio::test]
async fn a_full_account_is_unusable_and_never_acknowledges_a_resend() {
    let server = Server::with_jetstream(
        "accounts { shop { jetstream { max_file: 1KB }, users: [{ user: u, password: p }] } }",
    )
    .await;
    let nats = server.nats("u:p@").provision(&"orders".parse().unwrap()).unwrap();
    deliver(&nats, &message("orders", 0)).await;
    let mut sent = message("orders", 1);
    sent.envelope.payload = Payload::Bytes(vec![0; 2_000]);
    for _ in 0..2 {
        assert_unusable(outcome(&nats, &sent).await, "make room");
    }
}

/// NATS 2.9 would acknowledge the larger one, and later versions answer as if the stream were full.
#[tokio::test]
async fn a_body_is_acknowledged_only_if_the_file_store_can_read_it_back() {
    let server = Server::with_jetstream("max_payload: 48MB").await;
    let nats = server.nats("").provision(&"orders".parse().unwrap()).unwrap();
    let mut sent = message("orders", 1);
    sent.envelope.payload = Payload::Bytes(vec![0; MAX_PAYLOAD_BYTES]);
    let refused = outcome(&nats, &sent).await;
    assert!(matches!(refused, Outcome::Rejected { permanent: true, .. }), "{refused:?}");

    sent.envelope.payload = Payload::Bytes(vec![0; 31 << 20]);
    deliver(&nats, &sent).await;
    let mut subscriber = nats.subscribe("billing", "orders").unwrap();
    assert!(next(&mut subscriber).await.1.body == sent.envelope.payload);
}

#[tokio::test]
async fn a_diagnosis_names_each_setting_under_which_a_stream_drops_or_ignores_events() {
    run(async |corner: &Corner| {
        let plain = Config::default;
        for (token, config, seen) in [
            ("interest", Config { retention: RetentionPolicy::Interest, ..plain() }, "no consumer"),
            ("latest", Config { max_messages_per_subject: 5, ..plain() }, "only the latest"),
            ("mute", Config { no_ack: true, ..plain() }, "acknowledges nothing"),
        ] {
            corner.create(token, config).await;
            let mut findings = corner.direct().diagnose(&[corner.subject(token)]).await.unwrap();
            findings.retain(|found| !found.seen.contains("num_replicas=1"));
            assert!(matches!(&findings[..], [found] if found.seen.contains(seen)), "{findings:?}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_missing_stream_is_unusable_even_when_something_else_listens() {
    run(async |corner: &Corner| {
        let subject = corner.missing_destination();
        let _listener = corner.jetstream.client().subscribe(subject.clone()).await.unwrap();
        // A round trip, so that the server knows of the listener.
        corner.jetstream.get_stream(corner.stream_name("orders")).await.unwrap();
        assert_unusable(
            outcome(&corner.direct(), &message(&subject, 1)).await,
            "no JetStream stream",
        );
    })
    .await;
}

#[tokio::test]
async fn a_denied_subject_is_unusable_and_stops_no_other() {
    let server = Server::with_jetstream(
        r#"authorization { users: [
            { user: admin, password: a }
            { user: relay, password: r, permissions: { publish: "shop.order" } }
            { user: deaf, password: d, permissions: { subscribe: "mine.>" } }
        ] }"#,
    )
    .await;
    let admin = server.nats("admin:a@").provision(&"shop.{event_type}".parse().unwrap()).unwrap();
    deliver(&admin, &message("shop.order", 0)).await;

    let relay = server.nats("relay:r@");
    assert_eq!(verdict(&relay).await, Ok(()));
    let denied: Vec<_> = (1..300).map(|n| message(&format!("shop.\"é{}", n % 3), n)).collect();
    let allowed = message("shop.order", 300);
    let (outcomes, ()) = tokio::join!(
        join_all(denied.iter().map(|sent| outcome(&relay, sent))),
        deliver(&relay, &allowed)
    );
    outcomes.into_iter().for_each(|outcome| assert_unusable(outcome, "may not publish"));

    assert!(misconfigured(verdict(&server.nats("deaf:d@")).await).contains("inbox_prefix"));
    deliver(&server.nats("deaf:d@").set("inbox_prefix", "mine").unwrap(), &allowed).await;
}

#[tokio::test]
async fn provisioning_makes_one_durable_stream_over_one_connection_and_again_if_it_is_deleted() {
    run(async |corner: &Corner| {
        let template = corner.subject("shop.all-{aggregate_type}").parse().unwrap();
        let nats = corner.proxied().provision(&template).unwrap();
        let sent: Vec<_> =
            (0..500).map(|n| message(&corner.subject("shop.all-order"), n)).collect();
        join_all(sent.iter().map(|sent| deliver(&nats, sent))).await;
        assert_eq!(corner.proxy.connections(), 1);

        let name = corner.stream_name("shop").to_uppercase();
        let info = corner.jetstream.get_stream(&name).await.unwrap().cached_info().clone();
        assert_eq!(info.config.subjects, [corner.subject("shop.>")]);
        assert_eq!((info.config.storage, info.state.messages), (StorageType::File, 500));
        assert_unusable(
            outcome(&nats, &message(&corner.subject("shops"), 0)).await,
            "no JetStream",
        );

        corner.jetstream.delete_stream(&name).await.unwrap();
        deliver(&nats, &sent[0]).await;
    })
    .await;
}

#[tokio::test]
async fn provisioning_says_why_it_cannot() {
    let provision = |template: &str| {
        Nats::from_url("nats://127.0.0.1").unwrap().provision(&template.parse().unwrap())
    };
    for template in ["{aggregate_type}.events", "shop-{aggregate_type}"] {
        assert!(misconfigured(provision(template)).contains("no fixed first part"));
    }
    assert!(misconfigured(provision("shop.*.{event_type}")).contains("wildcard"));
    run(async |corner: &Corner| {
        let template = corner.subject("{aggregate_type}").parse().unwrap();
        let nats = corner.direct().provision(&template).unwrap();
        assert_unusable(outcome(&nats, &message(&corner.subject("other"), 1)).await, "overlap");
    })
    .await;
}

#[tokio::test]
async fn the_cloudevents_sdk_for_go_reads_our_messages() {
    run(async |corner: &Corner| {
        let mut sent = message(&corner.destination(), 7);
        sent.envelope.aggregate_version = Some(3);
        sent.envelope.content_type = Some("application/json; charset=utf-8".into());
        sent.envelope.headers.push(("ce-tenant".into(), "acme".into()));
        deliver(&corner.direct(), &sent).await;

        let mut reader = Command::new("go");
        reader
            .args(["run", ".", &variable("TEST_NATS_URL"), &corner.stream_name("orders")])
            .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cloudevents"));
        let output = tokio::task::spawn_blocking(move || reader.output()).await.unwrap();
        let output = output.expect("go on PATH; run the tests with scripts/test");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let expected = json!({
            "specversion": "1.0",
            "id": "e7",
            "source": "urn:outbox:conformance",
            "type": "order.paid",
            "subject": "7",
            "time": "2023-11-14T22:13:20.123456Z",
            "datacontenttype": "application/json; charset=utf-8",
            "aggregatetype": "order",
            "aggregateversion": "3",
            "tenant": "acme",
            "data": { "n": 7 },
        });
        assert_eq!(serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap(), expected);
    })
    .await;
}
