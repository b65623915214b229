//! Three nodes, of which one dies.

use std::time::Duration;

use outbox_broker_amqp::AmqpSubscriber;
use outbox_core::Severity::Warning;
use outbox_core::Subscriber;
use outbox_testkit::conformance::broker::{deliver, message};
use tokio::time::timeout;

use crate::diagnosing::assert_found;
use crate::fixture::*;
use crate::private_servers::PrivateServers;

const DONE: u32 = 100;
/// More than a subscriber fetches ahead.
const TOTAL: u32 = 1_600;

async fn assert_stands_by(subscriber: &mut AmqpSubscriber) {
    let received = timeout(Duration::from_secs(1), patiently(subscriber)).await;
    assert!(received.is_err(), "{received:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_standby_takes_over_in_order_when_the_active_consumers_node_dies() {
    let cluster =
        PrivateServers::start(&["rabbitmq1", "rabbitmq2", "rabbitmq3"], "rabbitmq_management");
    let rabbit: Rabbit = Rabbit::at(cluster.url("TEST_AMQP2_URL")).await;
    let through = |variable| rabbit.adapter(&cluster.url(variable));
    let (doomed, surviving) = (through("TEST_AMQP1_URL"), through("TEST_AMQP3_URL"));

    // The queue that `bind` makes is led by the node that dies. The other two live on the second.
    let (bound, plain_quorum) = (rabbit.queue_name("bound"), rabbit.queue_name("plain"));
    let mut creator = doomed.subscribe(&bound).bind("created");
    let first = message("created", 0);
    let ((receipt, _), ()) = tokio::join!(next(&mut creator), deliver(&doomed, &first));
    creator.acknowledge(receipt);
    creator.close().await;
    rabbit.create_queue(&plain_quorum, &[("x-queue-type", text("quorum"))]).await;
    let mut active = Vec::new();
    for queue in [&bound, &rabbit.name, &plain_quorum] {
        let mut subscriber = doomed.subscribe(queue);
        rabbit.fill(queue, 0..TOTAL).await;
        expect(&mut subscriber, 0..1_000, DONE).await;
        let all_acknowledged = async || rabbit.count(queue).await.0 == TOTAL - DONE - 1_280;
        eventually("the acknowledgements", all_acknowledged).await;
        active.push(subscriber);
    }
    let mut on_bound = surviving.subscribe(&bound);
    let mut on_classic = surviving.subscribe(&rabbit.name);
    let mut on_plain_quorum = surviving.subscribe(&plain_quorum);
    tokio::join!(
        assert_stands_by(&mut on_bound),
        assert_stands_by(&mut on_classic),
        assert_stands_by(&mut on_plain_quorum),
    );

    let management = &cluster.variables["TEST_RABBITMQ2_MANAGEMENT_URL"];
    let doctor = through("TEST_AMQP2_URL").set("management_url", management).unwrap();
    let findings = doctor.diagnose().await.unwrap();
    assert_found(&findings, Warning, "plain\" has no single active consumer");
    assert_found(&findings, Warning, "lives on one node");
    assert!(!findings.iter().any(|found| found.seen.contains(&bound)), "{findings:#?}");

    cluster.command("crash", "rabbitmq1").await;
    tokio::join!(
        expect(&mut on_bound, DONE..TOTAL, TOTAL),
        expect(&mut on_classic, DONE..TOTAL, TOTAL),
    );
    // This queue keeps the dead consumer, and would deal it messages again when the node returned.
    assert_stands_by(&mut on_plain_quorum).await;

    cluster.command("restart", "rabbitmq1").await;
    expect(&mut on_plain_quorum, DONE..TOTAL, TOTAL).await;

    // The first lock is free again, and must not make a second subscriber active.
    let mut returned = doomed.subscribe(&rabbit.name);
    rabbit.fill(&rabbit.name, TOTAL..TOTAL + 10).await;
    assert_stands_by(&mut returned).await;
    expect(&mut on_classic, TOTAL..TOTAL + 10, 0).await;
    on_classic.close().await;
    expect(&mut returned, TOTAL..TOTAL + 10, 0).await;
}
