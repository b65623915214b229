use std::net::TcpListener;

use futures_util::future::join_all;
use outbox_broker_nats::Nats;
use outbox_core::Subscriber;
use outbox_testkit::conformance::broker::{deliver, message};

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
