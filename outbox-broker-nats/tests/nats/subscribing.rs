use std::time::Duration;

use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::stream::{Config, RetentionPolicy};
use futures_util::StreamExt;
use outbox_core::{BrokerError, Payload, Subscriber, Timestamp};
use outbox_testkit::Outage;
use outbox_testkit::conformance::broker::{Fixture, deliver, message, run, within_a_minute};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::support::{
    Corner, Server, finish, join, misconfigured, next, pause, publish, try_next, variable,
};

#[tokio::test]
async fn a_standby_waits_for_an_idle_reader_and_takes_over_from_a_dead_one() {
    run(async |corner: &Corner| {
        publish(corner, "orders", 0..6).await;
        let mut reader = corner.proxied().subscribe(&corner.name, &corner.destination()).unwrap();
        finish(&mut reader, 0..2).await;
        let _unfinished = next(&mut reader).await;
        finish(&mut reader, 3..6).await;

        let mut standby = join(corner, "orders");
        let early = timeout(Duration::from_secs(8), next(&mut standby)).await;
        assert!(early.is_err(), "took over from a live reader");
        corner.proxy.interrupt(Outage::Silent);
        publish(corner, "orders", 6..8).await;
        finish(&mut standby, 2..8).await;
        standby.close().await;

        // The old reader wakes up, and neither repeats what is finished nor moves the group back.
        publish(corner, "orders", 8..9).await;
        corner.proxy.resume();
        finish(&mut reader, 8..9).await;
        reader.close().await;
        publish(corner, "orders", 9..10).await;
        let mut successor = join(corner, "orders");
        finish(&mut successor, 9..10).await;
        successor.close().await;
    })
    .await;
}

#[tokio::test]
async fn a_foreign_message_that_the_client_cannot_parse_is_delivered_in_its_place() {
    run(async |corner: &Corner| {
        publish(corner, "orders", 0..2).await;
        let address = variable("TEST_NATS_URL").replace("nats://", "");
        let subject = corner.destination();
        let headers =
            b"NATS/1.0\r\nCE-Id: 100%\r\nce-datacontenttype: a/b\r\nx: \xff\r\nno colon\r\n\r\n";
        let size = headers.len();
        let start = format!("CONNECT {{\"headers\":true}}\r\nHPUB {subject} {size} {size}\r\n");
        let end = format!("\r\nPUB {subject} 2\r\nhi\r\n");
        let mut producer = TcpStream::connect(address).await.unwrap();
        producer.write_all(&[start.as_bytes(), headers, end.as_bytes()].concat()).await.unwrap();

        let mut subscriber = join(corner, "orders");
        finish(&mut subscriber, 0..2).await;
        let (_, odd) = next(&mut subscriber).await;
        assert_eq!((odd.attribute("id"), odd.header("x")), (Some("100%"), Some(r"\xff")));
        assert_eq!((odd.content_type.as_deref(), odd.body.as_bytes()), (Some("a/b"), &[][..]));
        let (_, bare) = next(&mut subscriber).await;
        assert_eq!((bare.attributes.len(), bare.body.as_bytes()), (0, &b"hi"[..]));
        publish(corner, "orders", 2..3).await;
        finish(&mut subscriber, 2..3).await;
        subscriber.close().await;
    })
    .await;
}

#[tokio::test]
async fn messages_that_overflow_a_batch_are_not_skipped() {
    run(async |corner: &Corner| {
        let nats = corner.direct();
        for number in 0..20 {
            let mut large = message(&corner.destination(), number);
            large.envelope.payload = Payload::Bytes(vec![7; 1_000_000]);
            deliver(&nats, &large).await;
        }
        let mut subscriber = join(corner, "orders");
        finish(&mut subscriber, 0..20).await;
        subscriber.close().await;
    })
    .await;
}

#[tokio::test]
async fn each_subject_has_its_own_position_within_a_group() {
    run(async |corner: &Corner| {
        for (number, token) in (0..).zip(["orders", "orders.a", "orders.b", "orders.a"]) {
            publish(corner, token, [number]).await;
        }
        for (filter, numbers) in [("orders.a", vec![1, 3]), ("orders.*", vec![1, 2, 3])] {
            let mut subscriber = join(corner, filter);
            finish(&mut subscriber, numbers).await;
            subscriber.close().await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_stream_made_anew_is_read_from_its_start() {
    run(async |corner: &Corner| {
        let remake = async |numbers| {
            corner.jetstream.delete_stream(corner.stream_name("orders")).await.unwrap();
            corner.create("orders", Config::default()).await;
            publish(corner, "orders", numbers).await;
        };
        publish(corner, "orders", 0..3).await;
        let mut running = join(corner, "orders");
        finish(&mut running, 0..3).await;
        remake(10..15).await;
        finish(&mut running, 10..15).await;
        running.close().await;

        remake(20..30).await;
        let mut successor = join(corner, "orders");
        finish(&mut successor, 20..30).await;
        successor.close().await;
    })
    .await;
}

#[tokio::test]
async fn reading_goes_on_after_the_server_has_removed_the_temporary_consumer() {
    run(async |corner: &Corner| {
        publish(corner, "orders", 0..2).await;
        let mut subscriber = join(corner, "orders");
        finish(&mut subscriber, 0..2).await;
        let stream = corner.jetstream.get_stream(corner.stream_name("orders")).await.unwrap();
        within_a_minute("the consumer to be deleted", async {
            while let Some(name) = stream.consumer_names().next().await {
                stream.delete_consumer(&name.unwrap()).await.unwrap();
                pause().await;
            }
        })
        .await;
        publish(corner, "orders", 2..5).await;
        finish(&mut subscriber, 2..5).await;
        subscriber.close().await;
    })
    .await;
}

#[tokio::test]
async fn a_subscriber_waits_for_its_stream_but_refuses_one_that_would_lose_messages() {
    run(async |corner: &Corner| {
        let mut early = join(corner, "missing");
        let why = early.receive().await.unwrap_err().to_string();
        assert!(why.contains("no JetStream stream"), "{why}");
        corner.create_missing_destination().await;
        publish(corner, "missing", 0..1).await;
        finish(&mut early, 0..1).await;
        early.close().await;

        let interest = Config { retention: RetentionPolicy::Interest, ..Config::default() };
        corner.create("interest", interest).await;
        for (token, cause) in [("interest", "limits retention"), (">", "spans the streams")] {
            let why = misconfigured(try_next(&mut join(corner, token)).await);
            assert!(why.contains(cause), "{why}");
        }
        assert!(misconfigured(corner.direct().subscribe("billing", "a..b")).contains("empty part"));
    })
    .await;
}

#[tokio::test]
async fn the_documented_permissions_suffice_and_a_missing_one_is_named() {
    let needed = [
        "$JS.API.STREAM.NAMES",
        "$JS.API.STREAM.INFO.ORDERS",
        "$JS.API.STREAM.MSG.GET.ORDERS",
        "$JS.API.CONSUMER.CREATE.ORDERS",
        "$JS.API.CONSUMER.MSG.NEXT.ORDERS.*",
        "$KV.outbox_groups.*.orders",
        "$JS.API.STREAM.MSG.GET.KV_outbox_groups",
        "$JS.API.STREAM.CREATE.KV_outbox_groups",
    ];
    let user = |name: &str, without: &str| {
        let allowed: Vec<_> = needed.iter().filter(|subject| **subject != without).collect();
        format!("{{ user: {name}, password: p, permissions: {{ publish: {allowed:?} }} }}")
    };
    let users = [user("whole", ""), user("lookup", needed[1]), user("pull", needed[4])].join(",");
    let users = format!("authorization {{ users: [{{ user: admin, password: p }}, {users}] }}");
    let server = Server::with_jetstream(&users).await;
    let admin = server.provisioning("admin:p@");
    let join = |user: &str| server.nats(&format!("{user}:p@")).subscribe(user, "orders").unwrap();

    deliver(&admin, &message("orders", 0)).await;
    deliver(&admin, &message("orders", 1)).await;
    finish(&mut join("whole"), 0..2).await;
    for (user, cause) in [("lookup", "STREAM.INFO"), ("pull", "MSG.NEXT")] {
        let mut subscriber = join(user);
        let why = loop {
            if let failed @ Err(_) = try_next(&mut subscriber).await {
                break misconfigured(failed);
            }
        };
        assert!(why.contains("may not publish") && why.contains(cause), "{why}");
    }
}

#[tokio::test]
async fn a_stream_with_no_room_for_a_consumer_is_waited_for() {
    run(async |corner: &Corner| {
        let stream = corner.create("busy", Config { max_consumers: 1, ..Config::default() }).await;
        let other = pull::Config { durable_name: Some("other".into()), ..Default::default() };
        stream.create_consumer(other).await.unwrap();
        publish(corner, "busy", 0..2).await;
        let mut subscriber = join(corner, "busy");
        let refused = within_a_minute("a refusal", subscriber.receive()).await;
        assert!(matches!(refused, Err(BrokerError::Unavailable(_))), "{refused:?}");
        stream.delete_consumer("other").await.unwrap();
        finish(&mut subscriber, 0..2).await;
    })
    .await;
}

#[tokio::test]
async fn a_full_account_is_waited_for() {
    let server = Server::with_account("max_file: 4KB").await;
    let (nats, admin) = (server.provisioning("u:p@"), server.admin("u:p@").await);
    deliver(&nats, &message("orders", 0)).await;
    let filler = admin.create_stream("filler").await.unwrap();
    while admin.publish("filler", "x".into()).await.unwrap().await.is_ok() {}

    let mut subscriber = nats.subscribe("billing", "orders").unwrap();
    within_a_minute("a refusal", async {
        loop {
            match subscriber.receive().await {
                Err(BrokerError::Unavailable(why)) if why.contains("make room") => break,
                Err(BrokerError::Unavailable(_)) => {}
                other => panic!("{other:?}"),
            }
        }
    })
    .await;
    filler.purge().await.unwrap();
    finish(&mut subscriber, [0]).await;
}

#[tokio::test]
async fn a_second_stream_for_the_subject_does_not_go_unnoticed() {
    run(async |corner: &Corner| {
        publish(corner, "orders", [0]).await;
        let mut subscriber = join(corner, ">");
        finish(&mut subscriber, [0]).await;
        corner.create_missing_destination().await;
        assert!(misconfigured(try_next(&mut subscriber).await).contains("spans the streams"));
    })
    .await;
}

#[tokio::test]
async fn a_message_says_when_the_stream_stored_it() {
    run(async |corner: &Corner| {
        publish(corner, "orders", 0..2).await;
        let stream = corner.jetstream.get_stream(corner.stream_name("orders")).await.unwrap();
        let mut subscriber = join(corner, "orders");
        // The first comes through the API, and the second through the temporary consumer.
        for sequence in 1..=2 {
            let time = stream.get_raw_message(sequence).await.unwrap().time;
            let time = Timestamp::from_micros((time.unix_timestamp_nanos() / 1_000) as i64);
            assert_eq!(next(&mut subscriber).await.1.stored_at, Some(time));
        }
        subscriber.close().await;
    })
    .await;
}

#[tokio::test]
async fn pulls_keep_within_the_servers_batch_limit() {
    let config = "jetstream { store_dir: $DIRECTORY, limits { max_request_batch: 4 } }";
    let server = Server::start(config).await;
    let nats = server.provisioning("");
    for number in 0..20 {
        deliver(&nats, &message("orders", number)).await;
    }
    finish(&mut nats.subscribe("billing", "orders").unwrap(), 0..20).await;
    // A refused pull makes it start again, with a new consumer for each message.
    let admin = server.admin("").await;
    let consumers = admin.get_stream("ORDERS").await.unwrap().cached_info().state.consumer_count;
    assert!(consumers < 10, "{consumers}");
}
