//! Several events of one aggregate at once: whatever fails, the server stores a prefix.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use outbox_broker_kafka::Kafka;
use outbox_testkit::ProduceFault::{self, FailAfterStoring, Refuse};
use outbox_testkit::conformance::broker::{Fixture, deliver};
use outbox_testkit::{KafkaFaults, Proxy};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::types::RDKafkaRespErr;

use crate::fixture::{Corner, direct, eventually, run, server, take};
use crate::sending::{ACKED, KEYS, events, offer, offer_all, warm_up};

/// The highest error code of Kafka 4.1. The lowest is -1, and 0 is no error.
const LAST_ERROR: i16 = 133;

/// Each event is a batch of its own, so there is a first, a middle and a last.
const RUN: usize = 3;

/// The errors that a server gives for a batch that it has stored.
const AFTER_STORING: [Code; 5] = [
    Code::Unknown,
    Code::NotLeaderForPartition,
    Code::RequestTimedOut,
    Code::NotEnoughReplicasAfterAppend,
    Code::KafkaStorageError,
];

#[derive(Clone, Copy, Debug)]
struct Case {
    fault: ProduceFault,
    position: usize,
    /// Whether the producer has written to the run's partition before.
    is_used: bool,
}

/// Sends a run of events that are numbered from `first`. Returns how many were acknowledged.
async fn send_through_fault(topic: String, case: Case, first: i64) -> usize {
    let faults = KafkaFaults::default();
    let proxy = Proxy::start_kafka(server(), &faults).await.unwrap();
    // The later batches leave before the first is answered.
    proxy.add_latency(Duration::from_millis(5));
    let kafka = Kafka::from_url(&format!("kafka://{}", proxy.address())).unwrap();
    let kafka = kafka.set("batch.num.messages", "1").unwrap();
    warm_up(&kafka, &topic, KEYS[usize::from(!case.is_used)]).await;
    let mut positions = 0..;
    faults.on_produce(move |_| (positions.next() == Some(case.position)).then_some(case.fault));
    let acknowledged =
        offer_all(&kafka, &events(&topic, KEYS[0], first..first + RUN as i64, 1)).await;
    assert_eq!(faults.injected(), 1, "{case:?}");
    acknowledged
}

/// The numbers of the topic's events, in the order of their first copies and without warm-ups.
async fn first_copies(corner: &Corner, topic: &str, partitions: i32) -> Vec<usize> {
    let count: i64 = (0..partitions).map(|partition| corner.end(topic, partition).unwrap()).sum();
    let mut seen = HashSet::new();
    let records = take(&mut corner.member(topic), count as usize).await;
    let numbers = records.iter().filter_map(|(_, found)| found.attribute("id")?[1..].parse().ok());
    numbers.filter(|number| seen.insert(*number)).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn with_any_error_at_any_position_a_prefix_is_stored_and_it_has_all_that_was_acknowledged() {
    run(async |corner| {
        let topic = corner.create("runs", 2, &[]).await;
        // rdkafka crashes on a code that it has no name for. Kafka gives none of those to a producer.
        let is_named = |error: &i16| RDKafkaRespErr::try_from(i32::from(*error)).is_ok();
        let refusals = (-1..=LAST_ERROR).filter(|error| *error != 0).filter(is_named).map(Refuse);
        let mut cases = Vec::new();
        for fault in refusals.chain(AFTER_STORING.map(|error| FailAfterStoring(error as i16))) {
            for position in 0..RUN {
                cases.extend([false, true].map(|is_used| Case { fault, position, is_used }));
            }
        }
        let sending = stream::iter(cases.iter().enumerate()).map(|(nth, case)| {
            let task = tokio::spawn(send_through_fault(topic.clone(), *case, (nth * RUN) as i64));
            async move { (nth, task.await.unwrap()) }
        });
        let acknowledged: HashMap<_, _> = sending.buffer_unordered(96).collect().await;

        let mut stored = vec![Vec::new(); cases.len()];
        for number in first_copies(corner, &topic, 2).await {
            stored[number / RUN].push(number % RUN);
        }
        let mut wrong = Vec::new();
        for (nth, (case, stored)) in cases.iter().zip(stored).enumerate() {
            let acknowledged = acknowledged[&nth];
            if !stored.iter().copied().eq(0..stored.len()) || stored.len() < acknowledged {
                wrong.push(format!("{case:?}: {acknowledged} acknowledged, {stored:?} stored"));
            }
        }
        assert!(wrong.is_empty(), "{} of {} cases: {wrong:#?}", wrong.len(), cases.len());
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_low_number_of_retries_leaves_no_gap() {
    run(async |corner| {
        let topic = corner.destination();
        corner.proxy.add_latency(Duration::from_millis(5));
        let kafka = corner.broker().set("batch.num.messages", "1").unwrap();
        let kafka = kafka.set("retries", "1").unwrap();
        warm_up(&kafka, &topic, "a").await;
        // Refuses the run's first batch twice. After that it has the sequence number 0.
        let (mut first, mut refusals) = (None, 0..2);
        corner.faults.on_produce(move |batch| {
            let is_first = [0, *first.get_or_insert(batch.sequence)].contains(&batch.sequence);
            (is_first && refusals.next().is_some())
                .then_some(Refuse(Code::NotEnoughReplicas as i16))
        });
        assert_eq!(offer_all(&kafka, &events(&topic, "a", 0..3, 1)).await, 3);
        assert_eq!(first_copies(corner, &topic, 1).await, [0, 1, 2]);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn long_runs_of_many_aggregates_keep_each_ones_order() {
    run(async |corner| {
        let (kafka, topic) = (direct(), corner.create("wide", 4, &[]).await);
        let aggregates =
            (0..8).map(|n| events(&topic, &n.to_string(), n * 2_000..(n + 1) * 2_000, 500));
        let aggregates = Vec::from_iter(aggregates);
        let sending = aggregates.iter().map(async |events| {
            let (mut left, mut longest) = (&events[..], 0);
            while let Some(first) = left.first() {
                let (taken, outcome) = offer(&kafka, left).await;
                match taken {
                    0 => deliver(&kafka, first).await,
                    _ => assert_eq!(outcome, ACKED),
                }
                left = &left[taken.max(1)..];
                longest = taken.max(longest);
            }
            longest
        });
        assert!(join_all(sending).await.into_iter().any(|longest| longest > 1));
        let mut stored = first_copies(corner, &topic, 4).await;
        stored.sort_by_key(|number| number / 2_000);
        assert!(stored.into_iter().eq(0..16_000));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_ends_before_the_first_event_that_cannot_be_queued() {
    run(async |corner| {
        let (kafka, topic) =
            (direct().set("message.max.bytes", "2000").unwrap(), corner.destination());
        let too_large = events(&topic, "a", 2..3, 3_000);
        let mut forged = events(&topic, "a", 2..3, 1);
        Arc::make_mut(&mut forged[0]).envelope.headers.push(("ce_id\0".into(), "forged".into()));
        for bad in [too_large, forged] {
            let sent = [events(&topic, "a", 0..2, 1), bad, events(&topic, "a", 3..5, 1)].concat();
            warm_up(&kafka, &topic, "a").await;
            assert_eq!(offer_all(&kafka, &sent).await, 2);
        }
        assert_eq!(first_copies(corner, &topic, 1).await, [0, 1]);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_whose_runs_keep_failing_goes_without_them_and_disturbs_no_single_event() {
    run(async |corner| {
        let (kafka, good) = (corner.broker(), corner.destination());
        let small = corner.create("small", 1, &[("max.message.bytes", "2000")]).await;
        warm_up(&kafka, &small, "a").await;
        warm_up(&kafka, &good, "a").await;
        let (too_long, single) = (events(&small, "a", 0..100, 1_000), events(&good, "a", 0..1, 1));
        let (started, mut failed) = (Instant::now(), 0);
        while failed == 0 || started.elapsed() < Duration::from_secs(2) {
            let (run, single) = tokio::join!(offer(&kafka, &too_long), offer(&kafka, &single));
            assert_eq!(single, (1, ACKED));
            failed += u32::from(run.1 != ACKED);
        }
        // The pauses last 1, 4, 16… seconds.
        assert!(failed <= 2 + started.elapsed().as_secs().ilog(4), "{failed} runs failed");
        warm_up(&kafka, &good, "a").await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_aggregate_that_sends_only_runs_finds_added_partitions() {
    run(async |corner| {
        let topic = corner.destination();
        let kafka = direct().set("topic.metadata.refresh.interval.ms", "100").unwrap();
        warm_up(&kafka, &topic, KEYS[1]).await;
        corner.widen(&topic, 2).await;
        eventually("a run in the new partition", async || {
            offer(&kafka, &events(&topic, KEYS[1], 0..5, 1)).await;
            corner.end(&topic, 1) > Some(5)
        })
        .await;
    })
    .await;
}
