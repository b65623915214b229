use std::collections::HashSet;
use std::net::TcpListener;

use futures_util::StreamExt;
use futures_util::future::join_all;
use outbox_broker_nats::Nats;
use outbox_core::Subscriber;
use outbox_testkit::Proxy;
use outbox_testkit::conformance::broker::{deliver, message, within_a_minute};
use serde_json::{Value, json};

use crate::relaying::{SHORTEST, events, relay, round_trip, stored, warm_up};
use crate::support::{Server, next, verdict};

async fn three_servers() -> Vec<Server> {
    let reserved = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let addresses = reserved.map(|listener| listener.local_addr().unwrap());
    let routes = addresses.map(|address| format!("nats://{address}"));
    let configs = addresses.map(|address| {
        let name = address.port();
        format!(
            "server_name: n{name}\ncluster {{ name: c, listen: \"{address}\", routes: {routes:?} }}"
        )
    });
    join_all(configs.iter().map(|config| Server::with_jetstream(config))).await
}

#[tokio::test]
async fn a_provisioned_stream_and_its_group_outlive_the_streams_leader() {
    let mut servers = three_servers().await;
    let addresses: Vec<_> = servers.iter().map(|server| server.address.as_str()).collect();
    let nats = Nats::from_url(&format!("nats://{}", addresses.join(","))).unwrap();
    let nats = nats.provision(&"orders".parse().unwrap()).unwrap();
    assert_eq!(verdict(&nats).await, Ok(()));
    let mut subscriber = nats.subscribe("billing", "orders").unwrap();
    let mut pass_on = async |number: i64| {
        deliver(&nats, &message("orders", number)).await;
        let (receipt, found) = next(&mut subscriber).await;
        assert_eq!(found.attribute("id"), Some(format!("e{number}").as_str()));
        subscriber.acknowledge(receipt);
    };
    for number in 0..10 {
        pass_on(number).await;
    }

    let admin = async_nats::jetstream::new(async_nats::connect(addresses[0]).await.unwrap());
    let info = admin.get_stream("ORDERS").await.unwrap().cached_info().clone();
    assert_eq!(info.config.num_replicas, 3);
    let leader = info.cluster.unwrap().leader.unwrap();
    servers.retain(|server| !server.log().contains(&format!("Name:     {leader}\n")));
    assert_eq!(servers.len(), 2);
    for number in 10..20 {
        pass_on(number).await;
    }
}

#[tokio::test]
async fn runs_stay_whole_and_in_order_when_the_leader_steps_down_or_dies() {
    let mut servers = three_servers().await;
    let proxy = Proxy::start(&servers[0].address).await.unwrap();
    let nats = Nats::from_url(&format!("nats://{}", proxy.address())).unwrap();
    let nats = nats.provision(&"orders".parse().unwrap()).unwrap();
    let mut admin = servers[0].admin("").await;
    for (numbers, dies) in [(0..100, false), (100..200, true)] {
        warm_up(&nats, &admin, "orders", SHORTEST).await;
        let info = admin.get_stream("ORDERS").await.unwrap().cached_info().clone();
        let name = format!("Name:     {}\n", info.cluster.unwrap().leader.unwrap());
        let leader = servers.iter().position(|server| server.log().contains(&name)).unwrap();
        let follower = &servers[(leader + 1) % 3];
        admin = follower.admin("").await;
        proxy.redirect(&follower.address);
        let mut witness = admin.client().subscribe("orders").await.unwrap();
        round_trip(&admin).await;

        proxy.limit_rate(100_000);
        let run = events("orders", numbers, 1_000);
        tokio::join!(relay(&nats, &run), async {
            within_a_minute("part of the run", witness.by_ref().skip(20).next()).await;
            if dies {
                servers.remove(leader);
            } else {
                let call = "STREAM.LEADER.STEPDOWN.ORDERS";
                let answer: Value = admin.request(call, &json!({})).await.unwrap();
                assert_eq!(answer["success"], true, "{answer}");
            }
        });
        proxy.limit_rate(0);
    }
    // Nothing that was acknowledged was sent again, so a gap is a loss. A late copy is allowed.
    let mut seen = HashSet::new();
    let mut first_copies = stored(&admin, "ORDERS").await;
    first_copies.retain(|number| seen.insert(*number));
    assert_eq!(first_copies, Vec::from_iter(0..200));
}
