//! Real consumer processes on real brokers, killed at random.

use std::process::Stdio;
use std::time::Duration;

use outbox_broker_amqp::Amqp;
use outbox_broker_kafka::Kafka;
use outbox_broker_nats::Nats;
use outbox_consumer::{Consumer, Failure};
use outbox_core::{Broker, Outcome, Subscriber, Template};
use outbox_store_sqlx::{Dialect, Inbox};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

use crate::batching::count_all;
use crate::fixture::{Counted, GROUP, Site, server, until};
use crate::variant::{SqlxPostgres, Variant};

/// Set in a child to its parent's schema, which also names the topic and the group.
const CHILD: &str = "OUTBOX_TEST_CONSUMER_OF";
/// Set in a child that has a batch handler.
const IN_BATCHES: &str = "OUTBOX_TEST_IN_BATCHES";
const KILLS: i64 = 4;
const STEPS_PER_KILL: i64 = 12;

/// Runs until it is killed, or its parent ends and so closes its input.
async fn consume(name: &str, subscriber: impl Subscriber) {
    let inbox = Inbox::named(GROUP).in_table(&format!("{name}.inbox")).unwrap();
    let pool = SqlxPostgres::pool(&server("TEST_POSTGRES_URL"));
    let pause = async || tokio::time::sleep(Duration::from_millis(fastrand::u64(0..30))).await;
    let consumer = Consumer::new(inbox.store(pool)).ignore("unhandled");
    let consumer = match std::env::var_os(IN_BATCHES) {
        Some(_) => consumer.batch_size(4).on_batch_async(async move |cx, batch| {
            count_all(cx, batch).await?;
            pause().await;
            Ok(())
        }),
        None => consumer.on_async(async move |cx, event: Counted| {
            event.apply(cx).await?;
            pause().await;
            // So that kills also fall on messages that wait in the inbox.
            if fastrand::u8(..20) == 0 { Err(Failure::unavailable("it is down")) } else { Ok(()) }
        }),
    };
    let orphaned = async { tokio::io::stdin().read_u8().await };
    consumer.run(subscriber, orphaned).await.unwrap();
}

fn spawn(test: &str, site: &Site, in_batches: bool) -> Child {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", &format!("killing::{test}"), "--nocapture"]).env(CHILD, &site.schema);
    command.envs(in_batches.then_some((IN_BATCHES, "1")));
    command.stdin(Stdio::piped()).stdout(Stdio::null()).kill_on_drop(true).spawn().unwrap()
}

/// Two consumers run at a time. Each round adds events, and kills while those are being applied.
/// They start with batch handlers, go over to single ones, and come back.
async fn survive(test: &str, site: &Site, broker: impl Broker) {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let mut children = [spawn(test, site, true), spawn(test, site, true)];
    let applied = async || site.counters::<10>().await.iter().sum::<i64>();
    let mut interrupted = 0;
    for round in 0..KILLS {
        let (from, to) = (round * STEPS_PER_KILL, (round + 1) * STEPS_PER_KILL);
        let publishing = (0..10).map(async |counter| {
            for step in from + 1..=to {
                let mut message = site.outgoing(Counted::message(counter, step));
                message.destination = format!("{}.events", site.schema);
                until("it is published", async || broker.publish(&message).await == Outcome::Acked)
                    .await;
            }
        });
        let moment = from * 10 + random.i64(1..STEPS_PER_KILL * 5);
        let killing = async {
            until("the moment to kill", async || applied().await >= moment).await;
            // On two brokers only one member is active. Killing both every other time is sure to hit it.
            let victims = if round % 2 == 0 { vec![0, 1] } else { vec![random.usize(0..2)] };
            for victim in victims {
                children[victim].kill().await.unwrap();
                children[victim] = spawn(test, site, round >= KILLS / 2);
            }
            interrupted += i32::from(applied().await < to * 10);
        };
        tokio::join!(futures_util::future::join_all(publishing), killing);
    }
    let total = KILLS * STEPS_PER_KILL;
    until("every event is applied", async || applied().await >= total * 10).await;
    for mut child in children {
        drop(child.stdin.take());
        assert!(child.wait().await.unwrap().success());
    }
    assert_eq!(site.counters().await, [total; 10]);
    assert_eq!(site.parked_line().await, "");
    assert!(interrupted > 0, "no kill fell in the middle of the work");
}

fn template(site: &Site) -> Template {
    format!("{}.{{aggregate_type}}", site.schema).parse().unwrap()
}

#[tokio::test]
async fn killed_kafka_consumers_count_exactly_and_in_order() {
    use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};

    let url = server("TEST_KAFKA_URL");
    let kafka = Kafka::from_url(&url).unwrap();
    if let Ok(name) = std::env::var(CHILD) {
        let kafka = kafka.set("session.timeout.ms", "6000").unwrap();
        let kafka = kafka.set("heartbeat.interval.ms", "500").unwrap();
        return consume(&name, kafka.subscribe(&name, [format!("{name}.events")]).unwrap()).await;
    }
    Site::run(Dialect::Postgres, async |site| {
        let mut config = rdkafka::ClientConfig::new();
        config.set("bootstrap.servers", url.trim_start_matches("kafka://"));
        let (admin, options): (AdminClient<_>, _) = (config.create().unwrap(), AdminOptions::new());
        let topic = format!("{}.events", site.schema);
        let new = NewTopic::new(&topic, 4, TopicReplication::Fixed(1));
        admin.create_topics([&new], &options).await.unwrap().remove(0).unwrap();
        survive("killed_kafka_consumers_count_exactly_and_in_order", site, kafka).await;
        admin.delete_topics(&[&topic], &options).await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn killed_rabbitmq_consumers_count_exactly_and_in_order() {
    use outbox_broker_amqp::lapin::Connection;

    let url = server("TEST_AMQP_URL");
    let amqp = |name: &str| Amqp::from_url(&url).unwrap().set("exchange", name).unwrap();
    if let Ok(name) = std::env::var(CHILD) {
        return consume(&name, amqp(&name).subscribe(&name).bind("#")).await;
    }
    Site::run(Dialect::Postgres, async |site| {
        let name = site.schema.as_str();
        survive("killed_rabbitmq_consumers_count_exactly_and_in_order", site, amqp(name)).await;
        let connection = Connection::connect(&url, Default::default()).await.unwrap();
        let channel = connection.create_channel().await.unwrap();
        channel.queue_delete(name.into(), Default::default()).await.unwrap();
        channel.exchange_delete(name.into(), Default::default()).await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn killed_jetstream_consumers_count_exactly_and_in_order() {
    use outbox_broker_nats::async_nats;

    let url = server("TEST_NATS_URL");
    let nats = Nats::from_url(&url).unwrap();
    if let Ok(name) = std::env::var(CHILD) {
        return consume(&name, nats.subscribe(&name, &format!("{name}.>")).unwrap()).await;
    }
    Site::run(Dialect::Postgres, async |site| {
        // The stream must exist before a consumer starts.
        let nats = nats.provision(&template(site)).unwrap();
        let mut other = site.outgoing(outbox_core::Message::bytes("x", "x", "unhandled", ""));
        other.destination = format!("{}.events", site.schema);
        until("there is a stream", async || nats.publish(&other).await == Outcome::Acked).await;
        survive("killed_jetstream_consumers_count_exactly_and_in_order", site, nats).await;
        let jetstream = async_nats::jetstream::new(async_nats::connect(&url).await.unwrap());
        jetstream.delete_stream(site.schema.to_uppercase()).await.unwrap();
        let groups = jetstream.get_stream("KV_outbox_groups").await.unwrap();
        groups.purge().filter(format!("$KV.outbox_groups.{}.>", site.schema)).await.unwrap();
    })
    .await;
}
