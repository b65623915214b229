use std::process::Command;
use std::time::Duration;

use async_nats::jetstream::stream::{Config, DiscardPolicy, RetentionPolicy};
use futures_util::future::join_all;
use outbox_core::limits::MAX_PAYLOAD_BYTES;
use outbox_core::{Broker, Outcome, Payload};
use outbox_testkit::conformance::broker::{Fixture, deliver, message, run, within_a_minute};
use serde_json::json;

use crate::support::{
    Corner, Server, assert_unusable, misconfigured, next, outcome, pause, variable, verdict,
};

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
            assert!(matches!(refused, Outcome::Rejected { permanent: false, .. }), "{refused:?}");
            assert_unusable(outcome(&nats, &message(&subject, 2)).await, "make room");
        }
        stream.purge().await.unwrap();
        deliver(&nats, &message(&subject, 2)).await;
        assert_eq!(corner.stored(&subject).await[0].attribute("id"), Some("e2"));
    })
    .await;
}

#[tokio::test]
async fn a_raised_max_payload_is_noticed_without_a_restart() {
    let server = Server::with_jetstream("max_payload: 2000").await;
    let nats = server.provisioning("");
    let mut sent = message("orders", 1);
    sent.envelope.payload = Payload::Bytes(vec![0; 3_000]);
    let refused = outcome(&nats, &sent).await;
    assert!(matches!(refused, Outcome::Rejected { permanent: true, .. }), "{refused:?}");
    server.reload("max_payload: 2000", "max_payload: 9000");
    within_a_minute("the new limit", async {
        while nats.publish(&sent).await != Outcome::Acked {
            pause().await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_full_account_is_unusable_and_never_acknowledges_a_resend() {
    let server = Server::with_account("max_file: 1KB").await;
    let nats = server.provisioning("u:p@");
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
    let nats = server.provisioning("");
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
async fn a_diagnosis_names_a_full_account_a_sealed_stream_and_a_bucket_that_forgets() {
    let server = Server::with_account("max_file: 1KB").await;
    let admin = server.admin("u:p@").await;
    let orders =
        Config { name: "ORDERS".into(), subjects: vec!["orders".into()], ..Config::default() };
    admin.create_stream(&orders).await.unwrap();
    admin.publish("orders", vec![0; 950].into()).await.unwrap().await.unwrap();
    admin.update_stream(Config { sealed: true, ..orders }).await.unwrap();
    let max_age = Duration::from_secs(600);
    let bucket = Config { name: "KV_outbox_groups".into(), max_age, ..Config::default() };
    admin.create_stream(bucket).await.unwrap();

    let findings = server.nats("u:p@").diagnose(&["orders".into()]).await.unwrap();
    for seen in ["of its 1024 bytes", "is sealed", "has a TTL"] {
        assert!(findings.iter().any(|found| found.seen.contains(seen)), "{seen}: {findings:?}");
    }
}

#[tokio::test]
async fn retention_is_the_streams_max_age() {
    run(async |corner: &Corner| {
        let max_age = Duration::from_secs(86_400);
        corner.create("daily", Config { max_age, ..Config::default() }).await;
        let nats = corner.direct();
        for (token, kept) in
            [("daily", Some(max_age)), ("orders", Some(Duration::MAX)), ("missing", None)]
        {
            assert_eq!(nats.retention(&corner.subject(token)).await, Ok(kept));
        }
    })
    .await;
}

/// Were the subjects looked up in turn, most would run into the limit on a publish.
#[tokio::test]
async fn many_missing_subjects_behind_a_listener_are_all_found_out_over_a_slow_link() {
    run(async |corner: &Corner| {
        let listener = corner.jetstream.client();
        let _listening = listener.subscribe(corner.subject("missing.*")).await.unwrap();
        corner.jetstream.get_stream(corner.stream_name("orders")).await.unwrap();
        corner.proxy.slow_down(Duration::from_millis(200));
        let nats = corner.proxied();
        let missing = |n| message(&corner.subject(&format!("missing.{n}")), n);
        // The second round no longer waits for its timeouts.
        for round in [0..2, 2..1_000] {
            let sent: Vec<_> = round.map(missing).collect();
            let working = message(&corner.destination(), sent[0].row);
            let (outcomes, ()) = tokio::join!(
                join_all(sent.iter().map(|sent| outcome(&nats, sent))),
                deliver(&nats, &working)
            );
            outcomes.into_iter().for_each(|found| assert_unusable(found, "no JetStream stream"));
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

    assert_eq!(relay.retention("shop.order").await, Ok(None));

    assert!(misconfigured(verdict(&server.nats("deaf:d@")).await).contains("inbox_prefix"));
    deliver(&server.nats("deaf:d@").set("inbox_prefix", "mine").unwrap(), &allowed).await;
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
