//! A slow server is waited for, and a silent one is not. Each case takes ten seconds or more, so
//! several share a test.

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use outbox_broker_kafka::Kafka;
use outbox_core::{Broker, Outcome};
use outbox_testkit::conformance::broker::{Fixture, deliver, message, within_a_minute};
use outbox_testkit::{Outage, ProduceFault};
use rdkafka::error::RDKafkaErrorCode as Code;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::fixture::{Corner, run, server};
use crate::sending::{ACKED, KEYS, events, offer, offer_all, warm_up};

/// Counts the records that reach the server from now on, resends included.
fn count_records(corner: &Corner) -> Arc<AtomicI32> {
    let count = Arc::new(AtomicI32::new(0));
    let counting = Arc::clone(&count);
    corner.faults.on_produce(move |batch| {
        counting.fetch_add(batch.records, Relaxed);
        None
    });
    count
}

/// Probes again and again until `work` is done.
async fn while_probing<T>(kafka: &Kafka, work: impl Future<Output = T>) -> T {
    let probing = async {
        loop {
            sleep(Duration::from_millis(200)).await;
            assert_eq!(kafka.probe().await, Ok(()));
        }
    };
    tokio::select! {
        done = within_a_minute("a slow server", work) => done,
        never = probing => never,
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_given_up_or_resent_while_a_slow_server_keeps_answering() {
    tokio::join!(
        run(async |corner| single_events_on_a_slow_link(corner, 400_000).await),
        // Here a probe's question waits behind the records for longer than the probe does.
        run(async |corner| single_events_on_a_slow_link(corner, 120_000).await),
        run(a_run_on_a_slow_link),
        run(a_large_event_on_a_slow_link),
        run(events_under_a_quota),
    );
}

/// Few enough to go by the producer that probes use.
async fn send_250_at_once(corner: &Corner, kafka: &Kafka, topic: &str, bytes: usize) {
    let arrived = count_records(corner);
    let sent = Vec::from_iter((0..250).map(|n| events(topic, &n.to_string(), n..n + 1, bytes)));
    let answers = while_probing(kafka, join_all(sent.iter().map(|one| offer(kafka, one)))).await;
    assert_eq!(answers, vec![(1, ACKED); 250]);
    assert_eq!(arrived.load(Relaxed), 250);
}

async fn single_events_on_a_slow_link(corner: &Corner, bytes_per_second: usize) {
    let (kafka, topic) = (corner.broker(), corner.create("wide", 8, &[]).await);
    deliver(&kafka, &message(&topic, 0)).await;
    corner.proxy.limit_rate(bytes_per_second);
    send_250_at_once(corner, &kafka, &topic, bytes_per_second / 20).await;
}

async fn a_run_on_a_slow_link(corner: &Corner) {
    let (kafka, topic) = (corner.broker(), corner.destination());
    warm_up(&kafka, &topic, "a").await;
    corner.proxy.limit_rate(400_000);
    let (arrived, sent) = (count_records(corner), events(&topic, "a", 0..250, 20_000));
    assert_eq!(while_probing(&kafka, offer_all(&kafka, &sent)).await, 250);
    assert_eq!(arrived.load(Relaxed), 250);
}

async fn a_large_event_on_a_slow_link(corner: &Corner) {
    let topic = corner.create("large", 1, &[("max.message.bytes", "40000000")]).await;
    let kafka = corner.broker();
    deliver(&kafka, &message(&topic, 0)).await;
    corner.proxy.limit_rate(1_800_000);
    let arrived = count_records(corner);
    let sent = [20 << 20, 1].map(|bytes| events(&topic, "a", 0..1, bytes).remove(0));
    let outcomes = while_probing(&kafka, join_all(sent.iter().map(|one| kafka.publish(one)))).await;
    assert_eq!(outcomes, [Outcome::Acked, Outcome::Acked]);
    assert_eq!(arrived.load(Relaxed), 2);
}

async fn events_under_a_quota(corner: &Corner) {
    let (kafka, topic) =
        (corner.broker().set("client.id", &corner.name).unwrap(), corner.destination());
    set_quota(&corner.name, Some(400_000.0)).await;
    deliver(&kafka, &message(&topic, 0)).await;
    // The server lets the first ten seconds' worth through at once.
    send_250_at_once(corner, &kafka, &topic, 32_000).await;
    set_quota(&corner.name, None).await;
}

/// Sends AlterClientQuotas in version 0, which librdkafka lacks.
async fn set_quota(client_id: &str, bytes_per_second: Option<f64>) {
    let string = |text: &str| [&(text.len() as i16).to_be_bytes(), text.as_bytes()].concat();
    let one = 1_i32.to_be_bytes().to_vec();
    let header = [vec![0, 49, 0, 0], one.clone(), string("test")].concat();
    let entity = [one.clone(), string("client-id"), string(client_id)].concat();
    let rate = bytes_per_second.unwrap_or_default().to_be_bytes().to_vec();
    let remove = vec![u8::from(bytes_per_second.is_none())];
    let change = [one.clone(), string("producer_byte_rate"), rate, remove].concat();
    let validate_only = vec![0];
    let request = [header, one, entity, change, validate_only].concat();
    let mut socket = TcpStream::connect(server()).await.unwrap();
    socket.write_u32(request.len() as u32).await.unwrap();
    socket.write_all(&request).await.unwrap();
    let mut up_to_the_error = [0; 16];
    socket.read_exact(&mut up_to_the_error).await.unwrap();
    assert_eq!(socket.read_i16().await.unwrap(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_gets_no_answer_is_given_up_and_then_not_sent_any_more() {
    tokio::join!(run(a_dead_connection), run(one_stuck_partition));
}

async fn a_dead_connection(corner: &Corner) {
    let (kafka, topic) = (corner.broker(), corner.destination());
    warm_up(&kafka, &topic, "a").await;
    corner.proxy.interrupt(Outage::Silent);
    let sent = events(&topic, "a", 0..3, 1);
    let (single, run) = tokio::join!(offer(&kafka, &sent[..1]), offer(&kafka, &sent));
    assert!(matches!(single, (1, Some(Outcome::Unknown(_)))), "{single:?}");
    assert_eq!(run.1, None);
    corner.proxy.resume();
    warm_up(&kafka, &topic, "a").await;
}

async fn one_stuck_partition(corner: &Corner) {
    let topic = corner.create("pair", 2, &[]).await;
    let kafka = corner.broker().set("retry.backoff.max.ms", "100").unwrap();
    warm_up(&kafka, &topic, KEYS[0]).await;
    let tries = Arc::new(AtomicUsize::new(0));
    let counting = Arc::clone(&tries);
    corner.faults.on_produce(move |batch| {
        counting.fetch_add(usize::from(batch.partition == 0), Relaxed);
        (batch.partition == 0).then_some(ProduceFault::Refuse(Code::NotEnoughReplicas as i16))
    });
    let [stuck, healthy] = KEYS.map(|key| events(&topic, key, 0..3, 1));
    let traffic = async {
        loop {
            assert_eq!(kafka.publish(&healthy[0]).await, Outcome::Acked);
            sleep(Duration::from_millis(50)).await;
        }
    };
    let (single, run) = tokio::select! {
        answers = async { tokio::join!(offer(&kafka, &stuck[..1]), offer(&kafka, &stuck)) } => answers,
        never = traffic => never,
    };
    assert!(matches!(single, (1, Some(Outcome::Unknown(_)))), "{single:?}");
    assert_eq!(run.1, None);
    within_a_minute("the retries to stop", async {
        while tries.swap(0, Relaxed) > 0 {
            sleep(Duration::from_millis(500)).await;
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_event_that_the_server_hangs_up_on_fails_alone_and_its_size_is_named() {
    run(async |corner| {
        let (kafka, topic) = (corner.broker(), corner.destination());
        corner.faults.hang_up_over(1_000_000);
        let sent = [events(&topic, "a", 0..1, 1_200_000), events(&topic, "b", 1..21, 1)].concat();
        for _ in 0..3 {
            let outcomes = join_all(sent.iter().map(|sent| kafka.publish(sent)));
            let outcomes = within_a_minute("outcomes", outcomes).await;
            let Outcome::Unknown(why) = &outcomes[0] else { panic!("{outcomes:?}") };
            let words = ["closed the connection", "1200000 bytes", "size is the likely cause"];
            assert!(words.iter().all(|words| why.contains(words)), "{why}");
            assert_eq!(outcomes[1..], vec![Outcome::Acked; 20]);
        }
        corner.faults.clear();
        assert_eq!(corner.end(&topic, 0), Some(60));
    })
    .await;
}
