//! Deadlines measure silence. Each transfer here takes longer than the wait for one answer.

use std::slice::from_ref;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use outbox_broker_nats::Nats;
use outbox_core::{Broker, Outcome, Outgoing};
use outbox_testkit::{Outage, Proxy};
use tokio::time::{sleep, timeout};

use crate::relaying::*;
use crate::support::Server;

struct Link {
    nats: Nats,
    proxy: Proxy,
    admin: async_nats::jetstream::Context,
    _server: Server,
}

impl Link {
    async fn at(bytes_per_second: usize) -> Self {
        let server = Server::with_jetstream("max_payload: 24MB").await;
        let admin = server.admin("").await;
        configure(&admin, "CREATE", batching("orders")).await;
        let proxy = Proxy::start(&server.address).await.unwrap();
        let nats = Nats::from_url(&format!("nats://{}", proxy.address())).unwrap();
        warm_up(&nats, &admin, "orders", SHORTEST).await;
        proxy.limit_rate(bytes_per_second);
        Self { nats, proxy, admin, _server: server }
    }

    /// Even numbers go through `send`, and odd ones through `publish`.
    async fn carry(&self, events: &[Arc<Outgoing>]) -> Vec<Outcome> {
        let outcomes = events.iter().map(async |event| match event.row % 2 {
            0 => offer(&self.nats, from_ref(event)).1.await.unwrap(),
            _ => self.nats.publish(event).await,
        });
        join_all(outcomes).await
    }

    /// Probes behind `work`, and checks that all goes over the first connection.
    async fn probing<T>(&self, work: impl Future<Output = T>) -> T {
        let (done, probed) = tokio::join!(work, async {
            sleep(Duration::from_millis(200)).await;
            self.nats.probe().await
        });
        assert_eq!(probed, Ok(()));
        assert_eq!(self.proxy.connections(), 1);
        done
    }
}

#[tokio::test]
async fn a_backlog_on_a_slow_link_is_sent_once_and_a_probe_waits_behind_it() {
    let link = Link::at(400_000).await;
    let outcomes = link.probing(link.carry(&events("orders", 0..420, 10_000))).await;
    assert_eq!(outcomes, vec![Outcome::Acked; 420]);
    assert!(link.proxy.request_bytes() < 420 * 10_600);
    assert_eq!(stored(&link.admin, "orders").await.len(), 420);
}

#[tokio::test]
async fn a_large_event_gets_its_time_on_a_slow_link() {
    let through = async |number| {
        let link = Link::at(2_000_000).await;
        let large = events("orders", number..number + 1, 20 << 20);
        assert_eq!(link.probing(link.carry(&large)).await, [Outcome::Acked]);
    };
    tokio::join!(through(0), through(1));
}

#[tokio::test]
async fn the_first_copy_of_a_large_duplicate_gets_its_time_to_come_back() {
    let link = Link::at(0).await;
    let large = events("orders", 0..1, 700_000);
    assert_eq!(link.carry(&large).await, [Outcome::Acked]);
    link.proxy.limit_rate(150_000);
    assert_eq!(link.probing(link.carry(&large)).await, [Outcome::Acked]);
    assert_eq!(stored(&link.admin, "orders").await, [0]);
}

#[tokio::test]
async fn a_long_run_gets_its_time_on_a_slow_link() {
    let link = Link::at(400_000).await;
    let (taken, answer) = offer(&link.nats, &events("orders", 0..300, 10_000));
    assert_eq!(taken, if knows_batches(&link.admin) { 300 } else { 1 });
    assert_eq!(link.probing(answer).await, Some(Outcome::Acked));
    assert_eq!(stored(&link.admin, "orders").await.len(), taken);
}

/// The time that all these bytes would take on the slowest link is not waited for.
#[tokio::test]
async fn a_slow_link_that_goes_silent_is_given_up_however_much_is_waiting() {
    let link = Link::at(400_000).await;
    let (_, run) = offer(&link.nats, &events("orders", 1_000..1_300, 10_000));
    sleep(Duration::from_millis(300)).await;
    link.proxy.interrupt(Outage::Silent);
    let singles = events("orders", 0..300, 10_000);
    // Ten seconds, and some for a busy machine.
    let ended = timeout(Duration::from_secs(14), async { tokio::join!(run, link.carry(&singles)) });
    let (run, outcomes) = ended.await.unwrap();
    assert!(run.is_none() || !knows_batches(&link.admin), "{run:?}");
    assert!(outcomes.iter().all(|outcome| matches!(outcome, Outcome::Unknown(_))), "{outcomes:?}");
}

#[tokio::test]
async fn answers_to_newer_messages_do_not_keep_an_ignored_one_waiting() {
    let link = Link::at(0).await;
    let _listener = link.admin.client().subscribe("ignored").await.unwrap();
    round_trip(&link.admin).await;
    let (_, ignored) = offer(&link.nats, &events("ignored", 0..1, 10));
    let busy = async {
        for number in 0.. {
            assert_eq!(
                link.carry(&events("orders", number..number + 1, 10)).await,
                [Outcome::Acked]
            );
            sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        outcome = ignored => assert!(matches!(outcome, Some(Outcome::Unusable(_))), "{outcome:?}"),
        () = busy => {}
    }
    assert_eq!(link.proxy.connections(), 1);
}
