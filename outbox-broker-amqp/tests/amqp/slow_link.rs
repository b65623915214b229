//! Deadlines measure silence. Each transfer here takes longer than the wait for one answer.

use std::ops::Range;
use std::time::Duration;

use outbox_broker_amqp::Amqp;
use outbox_core::{Broker, Outcome, Outgoing, Payload};
use outbox_testkit::Outage;
use outbox_testkit::conformance::broker::{Fixture, deliver};
use tokio::time::{sleep, timeout};

use crate::fixture::*;

fn sized(rabbit: &Rabbit, numbers: Range<i64>, bytes: usize) -> Vec<Outgoing> {
    let mut sized = messages(&rabbit.name, numbers);
    sized.iter_mut().for_each(|sent| sent.envelope.payload = Payload::Bytes(vec![0; bytes]));
    sized
}

const ROUND_TRIP: Duration = Duration::from_millis(60);
/// Enough to open each of an adapter's channels, so that later messages can overtake a first probe.
const WARM_UP: i64 = 8;

/// An adapter that has delivered some messages of 10 kB, before its link became slow.
async fn on_a_link(rabbit: &Rabbit, bytes_per_second: usize) -> Amqp {
    rabbit.proxy.add_latency(ROUND_TRIP);
    let amqp = rabbit.broker();
    for sent in sized(rabbit, -WARM_UP..0, 10_000) {
        deliver(&amqp, &sent).await;
    }
    rabbit.proxy.limit_rate(bytes_per_second);
    amqp
}

/// Publishes `sent` with a probe ahead of it and one behind.
async fn assert_sent_once(rabbit: &Rabbit, amqp: &Amqp, sent: &[Outgoing]) {
    let publishing = async {
        // Between the two round trips of the first probe.
        sleep(ROUND_TRIP / 4).await;
        publish_all(amqp, sent).await
    };
    let probing_behind = async {
        sleep(ROUND_TRIP * 2).await;
        amqp.probe().await
    };
    let (ahead, outcomes, behind) = tokio::join!(amqp.probe(), publishing, probing_behind);
    assert_eq!(outcomes, vec![Outcome::Acked; sent.len()]);
    assert_eq!((ahead, behind), (Ok(()), Ok(())));
    assert_eq!(rabbit.proxy.connections(), 1);
    assert_eq!(rabbit.count(&rabbit.name).await.0 as usize, sent.len() + WARM_UP as usize);
}

#[tokio::test]
async fn a_backlog_on_a_slow_link_is_sent_once_and_a_probe_waits_behind_it() {
    with_rabbit(async |rabbit| {
        let amqp = on_a_link(rabbit, 200_000).await;
        assert_sent_once(rabbit, &amqp, &sized(rabbit, 0..200, 10_000)).await;
    })
    .await;
}

#[tokio::test]
async fn a_large_event_gets_its_time_on_a_slow_link() {
    with_rabbit(async |rabbit| {
        // Under RabbitMQ 4's limit, and for longer than two heartbeats.
        let amqp = on_a_link(rabbit, 1_400_000).await;
        assert_sent_once(rabbit, &amqp, &sized(rabbit, 0..1, 15 << 20)).await;
    })
    .await;
}

/// The time that these bytes would take on the slowest link is not waited for.
#[tokio::test]
async fn a_slow_link_that_goes_silent_is_given_up_however_much_is_waiting() {
    let give_up = async |numbers, bytes| {
        with_rabbit(async |rabbit| {
            let amqp = on_a_link(rabbit, 400_000).await;
            rabbit.proxy.interrupt(Outage::Silent);
            let sent = sized(rabbit, numbers, bytes);
            // Missed heartbeats take up to 12.5 seconds, and a busy machine some more.
            let outcomes = timeout(Duration::from_secs(18), publish_all(&amqp, &sent)).await;
            for outcome in outcomes.unwrap() {
                assert!(matches!(outcome, Outcome::Unknown(_)), "{outcome:?}");
            }
        })
        .await;
    };
    tokio::join!(give_up(0..500, 10_000), give_up(0..1, 15 << 20));
}
