//! Several messages of one aggregate at once. A server without batches must get them singly.

use std::sync::Arc;

use futures_util::{FutureExt, StreamExt};
use outbox_broker_nats::Nats;
use outbox_core::{Outcome, Payload};
use outbox_testkit::conformance::broker::{deliver, within_a_minute};
use outbox_testkit::{Outage, Proxy};
use serde_json::json;

use crate::relaying::*;
use crate::support::Server;

const LENGTH: i64 = SHORTEST as i64;

/// A server, and a stream `orders` that asks for batches.
struct Shop {
    server: Server,
    admin: async_nats::jetstream::Context,
}

impl Shop {
    async fn open() -> Self {
        let server = Server::with_jetstream("").await;
        let admin = server.admin("").await;
        configure(&admin, "CREATE", batching("orders")).await;
        Self { server, admin }
    }

    /// An adapter that knows the stream, which is empty again.
    async fn warm(&self, nats: Nats) -> Nats {
        warm_up(&nats, &self.admin, "orders", SHORTEST).await;
        self.purge().await;
        nats
    }

    async fn purge(&self) {
        self.admin.get_stream("orders").await.unwrap().purge().await.unwrap();
    }

    async fn stored(&self) -> Vec<i64> {
        stored(&self.admin, "orders").await
    }

    /// How much of a run of [`SHORTEST`] an adapter takes.
    fn whole_run(&self) -> usize {
        if knows_batches(&self.admin) { SHORTEST } else { 1 }
    }

    /// Checks that the stream has a prefix of the run from `start`, with all that was acknowledged.
    async fn assert_prefix(&self, start: i64, taken: usize, answer: Option<Outcome>) {
        let stored = self.stored().await;
        assert_eq!(stored, Vec::from_iter((start..).take(stored.len())));
        assert_eq!(taken, self.whole_run());
        assert!(answer != Some(Outcome::Acked) || stored.len() >= taken, "{stored:?}");
    }
}

#[tokio::test]
async fn a_provisioned_stream_takes_runs_where_the_server_can_and_another_stream_never_does() {
    let server = Server::with_jetstream("").await;
    let (nats, admin) = (server.provisioning(""), server.admin("").await);
    warm_up(&nats, &admin, "orders", SHORTEST_ON_DISK).await;
    let parts = relay(&nats, &events("orders", 0..2_020, 100)).await;
    let expected =
        if knows_batches(&admin) { [vec![1_000; 2], vec![1; 20]].concat() } else { vec![1; 2_020] };
    assert_eq!(parts, expected);
    assert_eq!(stored(&admin, "ORDERS").await, Vec::from_iter(0..2_020));

    configure(&admin, "CREATE", json!({ "name": "plain", "subjects": ["plain"] })).await;
    assert_eq!(relay(&nats, &events("plain", 0..400, 100)).await, [1; 400]);
}

/// On disk, a batch takes another way through the server than in the tests of every position.
#[tokio::test]
async fn a_duplicate_in_a_run_to_a_stream_on_disk_is_neither_skipped_nor_overtaken() {
    let server = Server::with_jetstream("").await;
    let (nats, admin) = (server.provisioning(""), server.admin("").await);
    let run = events("orders", 0..200, 10);
    deliver(&nats, &run[100]).await;
    warm_up(&nats, &admin, "orders", SHORTEST_ON_DISK).await;
    admin.get_stream("ORDERS").await.unwrap().purge().await.unwrap();
    relay(&nats, &run).await;
    assert_eq!(stored(&admin, "ORDERS").await, Vec::from_iter(0..200));
}

#[tokio::test]
async fn a_refused_message_at_any_position_lets_no_later_one_through() {
    let shop = Shop::open().await;
    let mut config = batching("orders");
    config["max_msg_size"] = 2_000.into();
    configure(&shop.admin, "UPDATE", config).await;
    for position in 0..SHORTEST {
        let nats = shop.warm(shop.server.nats("")).await;
        let start = position as i64 * 100;
        let mut run = events("orders", start..start + LENGTH, 10);
        Arc::make_mut(&mut run[position]).envelope.payload = Payload::Bytes(vec![0; 3_000]);
        let (taken, answer) = offer(&nats, &run);
        shop.assert_prefix(start, taken, answer.await).await;
        assert!(shop.stored().await.len() <= position);
    }
}

#[tokio::test]
async fn a_stream_that_fills_up_at_any_position_keeps_a_prefix() {
    let shop = Shop::open().await;
    for room in 1..LENGTH {
        configure(&shop.admin, "UPDATE", batching("orders")).await;
        let nats = shop.warm(shop.server.nats("")).await;
        let mut config = batching("orders");
        (config["max_msgs"], config["discard"]) = (room.into(), "new".into());
        configure(&shop.admin, "UPDATE", config).await;
        let start = room * 100;
        let (taken, answer) = offer(&nats, &events("orders", start..start + LENGTH, 10));
        shop.assert_prefix(start, taken, answer.await).await;
    }
}

/// The stream remembers the id of a purged message, and would skip that one alone.
#[tokio::test]
async fn a_duplicate_at_any_position_is_neither_skipped_nor_overtaken() {
    let shop = Shop::open().await;
    for position in 0..SHORTEST {
        let start = position as i64 * 100;
        let run = events("orders", start..start + LENGTH, 10);
        let nats = shop.server.nats("");
        deliver(&nats, &run[position]).await;
        let nats = shop.warm(nats).await;
        let (taken, answer) = offer(&nats, &run);
        let answer = answer.await;
        let acknowledged = if answer == Some(Outcome::Acked) { taken } else { 0 };
        shop.assert_prefix(start, taken, answer).await;
        deliver_singly(&nats, &run[acknowledged..]).await;
        assert_eq!(shop.stored().await, Vec::from_iter(start..start + LENGTH));
    }
}

#[tokio::test]
async fn a_connection_cut_at_any_position_leaves_a_prefix_and_the_rest_is_stored_once() {
    let shop = Shop::open().await;
    for position in 0..shop.whole_run() {
        let proxy = Proxy::start(&shop.server.address).await.unwrap();
        let nats = shop.warm(Nats::from_url(&format!("nats://{}", proxy.address())).unwrap()).await;
        let mut witness = shop.admin.client().subscribe("orders").await.unwrap();
        assert!(shop.stored().await.is_empty());

        let start = position as i64 * 100;
        let run = events("orders", start..start + LENGTH, 1_000);
        proxy.limit_rate(100_000);
        let (taken, answer) = offer(&nats, &run);
        within_a_minute("the message", witness.by_ref().skip(position).next()).await;
        proxy.interrupt(Outage::Cut);
        shop.assert_prefix(start, taken, answer.await).await;

        proxy.limit_rate(0);
        proxy.resume();
        deliver_singly(&nats, &run).await;
        assert_eq!(shop.stored().await, Vec::from_iter(start..start + LENGTH));
    }
}

#[tokio::test]
async fn a_run_ends_before_a_message_that_nats_cannot_carry() {
    let shop = Shop::open().await;
    let nats = shop.warm(shop.server.nats("")).await;
    let mut bad_header = events("orders", 0..50, 10);
    Arc::make_mut(&mut bad_header[SHORTEST]).envelope.headers.push(("a:b".into(), "c".into()));
    let mut too_large = events("orders", 100..150, 10);
    Arc::make_mut(&mut too_large[SHORTEST]).envelope.payload = Payload::Bytes(vec![0; 1 << 20]);
    for run in [bad_header, too_large] {
        let (taken, answer) = offer(&nats, &run);
        assert_eq!((taken, answer.await), (shop.whole_run(), Some(Outcome::Acked)));
    }
}

#[tokio::test]
async fn a_stream_that_stops_taking_batches_gets_its_events_singly_and_in_order() {
    let shop = Shop::open().await;
    let nats = shop.warm(shop.server.nats("")).await;
    shop.admin.delete_stream("orders").await.unwrap();
    configure(&shop.admin, "CREATE", json!({ "name": "orders", "subjects": ["orders"] })).await;
    relay(&nats, &events("orders", 0..50, 10)).await;
    assert_eq!(relay(&nats, &events("orders", 50..100, 10)).await, [1; 50]);
    assert_eq!(shop.stored().await, Vec::from_iter(0..100));
}

#[tokio::test]
async fn a_stream_that_has_moved_to_an_older_server_gets_only_the_first_of_a_run() {
    let shop = Shop::open().await;
    let nats = shop.warm(shop.server.nats("")).await;
    let client = shop.admin.client();
    let mut older_server = client.subscribe("orders").await.unwrap();
    shop.admin.delete_stream("orders").await.unwrap();

    let (taken, answer) = offer(&nats, &events("orders", 0..LENGTH, 10));
    let reply = older_server.next().await.unwrap().reply.unwrap();
    client.publish(reply, r#"{"stream":"orders","seq":1}"#.into()).await.unwrap();
    assert_eq!(answer.await, (taken == 1).then_some(Outcome::Acked));
    round_trip(&shop.admin).await;
    assert!(older_server.next().now_or_never().is_none());
}

#[tokio::test]
async fn runs_shrink_to_a_servers_lower_limit() {
    let mut server = Server::with_jetstream("").await;
    if knows_batches(&server.admin("").await) {
        let config = "jetstream { store_dir: $DIRECTORY, limits { batch { max_msgs: 40 } } }";
        server = Server::start(config).await;
    }
    let (nats, admin) = (server.nats(""), server.admin("").await);
    configure(&admin, "CREATE", batching("orders")).await;
    warm_up(&nats, &admin, "orders", SHORTEST).await;
    let parts = relay(&nats, &events("orders", 0..100, 10)).await;
    assert_eq!(parts.is_empty(), knows_batches(&admin));
    relay(&nats, &events("orders", 100..200, 10)).await;
    let parts = relay(&nats, &events("orders", 200..300, 10)).await;
    assert_eq!(parts[0], if knows_batches(&admin) { 25 } else { 1 });
    assert_eq!(stored(&admin, "orders").await, Vec::from_iter(0..300));
}
