use std::net::TcpListener;

use async_nats::jetstream::stream::{Config, StorageType};
use futures_util::future::join_all;
use outbox_broker_nats::Nats;
use outbox_core::Outcome;
use outbox_testkit::conformance::broker::{deliver, message, run};

use crate::support::{Corner, Server, assert_unusable, finish, misconfigured, outcome, verdict};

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

/// A server for the domain `hub`, and a leaf node for the domain `leaf`.
async fn hub_and_leaf() -> (Server, Server) {
    let link = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let start = async |name: &str, link: String| {
        let jetstream = format!("jetstream {{ store_dir: $DIRECTORY, domain: {name} }}");
        Server::start(&format!("server_name: {name}\n{jetstream}\nleafnodes {{ {link} }}")).await
    };
    let hub = start("hub", format!("listen: \"{link}\"")).await;
    (hub, start("leaf", format!("remotes: [{{ url: \"nats://{link}\" }}]")).await)
}

#[tokio::test]
async fn a_leaf_node_provisions_and_subscribes_in_its_own_domain_or_the_hubs() {
    let (hub, leaf) = hub_and_leaf().await;
    for (nats, subject, home) in
        [(leaf.nats(""), "near", &leaf), (leaf.nats("").set("domain", "hub").unwrap(), "far", &hub)]
    {
        let nats = nats.provision(&subject.parse().unwrap()).unwrap();
        deliver(&nats, &message(subject, 0)).await;
        finish(&mut nats.subscribe("billing", subject).unwrap(), [0]).await;
        // With no domain named, a resend is still recognised.
        deliver(&leaf.nats(""), &message(subject, 0)).await;
        let stream = home.admin("").await.get_stream(subject.to_uppercase()).await.unwrap();
        assert_eq!(stream.cached_info().state.messages, 1);

        let findings = nats.diagnose(&[subject.into()]).await.unwrap();
        let warned = findings.iter().any(|found| found.seen.contains("leaf node's link"));
        assert_eq!(warned, subject == "far", "{findings:?}");
    }
}

#[tokio::test]
async fn a_stream_in_another_domain_does_not_answer_for_the_one_that_was_named() {
    let (_hub, leaf) = hub_and_leaf().await;
    let orders =
        Config { name: "EDGE".into(), subjects: vec!["orders".into()], ..Config::default() };
    leaf.admin("").await.create_stream(orders).await.unwrap();
    let nats = leaf.nats("").set("domain", "hub").unwrap();
    assert_eq!(verdict(&nats).await, Ok(()));
    assert_unusable(outcome(&nats, &message("orders", 0)).await, "not in the domain \"hub\"");
}

#[tokio::test]
async fn an_account_that_requires_max_bytes_names_the_option_and_works_with_it() {
    let server = Server::with_account("max_file: 4MB, max_bytes_required: true").await;
    let sent = message("orders", 0);
    let with = |key, value| server.provisioning("u:p@").set(key, value).unwrap();
    assert_unusable(outcome(&server.provisioning("u:p@"), &sent).await, "option max_bytes");
    assert_unusable(outcome(&with("max_bytes", "9000000"), &sent).await, "max_bytes");
    let nats = with("max_bytes", "2000000");
    assert_eq!(outcome(&nats, &sent).await, Outcome::Acked);
    finish(&mut nats.subscribe("billing", "orders").unwrap(), [0]).await;
    let stream = server.admin("u:p@").await.get_stream("ORDERS").await.unwrap();
    assert_eq!(stream.cached_info().config.max_bytes, 2_000_000);
}

#[tokio::test]
async fn replicas_that_were_asked_for_are_never_lowered() {
    let server = Server::with_jetstream("").await;
    let nats = server.provisioning("").set("replicas", "3").unwrap();
    assert_unusable(outcome(&nats, &message("orders", 0)).await, "option replicas");
}
