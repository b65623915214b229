use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::{Tenants, relays_of};
use crate::support::{Database, Engine, Kind, Topic, Traffic, eventually};

const ORDERS: i64 = 3;

/// Writes versions of a tenant's orders until `is_over`, and returns how many of each. Some come in
/// bursts, which outgrow a small window, and some after a silence, in which its relay stops.
async fn write(tenant: &Database, seed: u64, is_over: impl Fn() -> bool) -> i64 {
    let (mut random, mut next) = (fastrand::Rng::with_seed(seed), 0);
    while next == 0 || !is_over() {
        let (versions, pause) = match random.u8(..40) {
            0 => (400, 0),
            1 => (1, 2300),
            _ => (1, random.u64(5..60)),
        };
        let events = (next..next + versions).flat_map(|version| {
            (0..ORDERS).map(move |n| Traffic::event(&format!("{}.{n}", tenant.schema), version))
        });
        tenant.enqueue_slowly(events, Duration::from_millis(random.u64(..20))).await;
        next += versions;
        sleep(Duration::from_millis(pause)).await;
    }
    next
}

/// How many versions of each order have arrived. It fails if one first came before its predecessor.
fn versions_in_order(topic: &Topic) -> HashMap<String, i64> {
    let mut next = HashMap::new();
    for message in topic.arrived() {
        let order = message.attribute("subject").unwrap().to_owned();
        let version: i64 = message.attribute("aggregateversion").unwrap().parse().unwrap();
        let expected = next.entry(order.clone()).or_insert(0);
        assert!(version <= *expected, "order {order}: {version} arrived before {expected}");
        *expected += i64::from(version == *expected);
    }
    next
}

#[tokio::test(flavor = "multi_thread")]
async fn killing_relays_while_tenants_come_and_go_loses_and_reorders_nothing() {
    let check = async |(engine, kind)| {
        let (tenants, topic) = (Tenants::on(engine), Topic::open(kind).await);
        let lasting = [tenants.add("a").await, tenants.add("b").await, tenants.add("c").await];
        lasting[0].command(&["configure", "--lanes", "4"]).succeeds().await;
        let start = || {
            let relay = topic.relay(&lasting[0]).env("OUTBOX_TABLE", &tenants.pattern());
            relay.args(["--lease", "1s", "--window", "512"]).start()
        };
        let (is_over, added) = (Cell::new(false), RefCell::new(Vec::new()));
        let killing = async {
            let mut relays = [start(), start()];
            for round in 0..6 {
                // Each kill comes after more has been delivered, however slow the machine is.
                let before = topic.ids().len();
                sleep(Duration::from_millis(1200)).await;
                eventually("events flow", async || topic.ids().len() > before).await;
                std::mem::replace(&mut relays[round % 2], start()).stop("KILL").await;
            }
            is_over.set(true);
            relays
        };
        let coming_and_going = async {
            for round in (0..).take_while(|round| *round < 2 || !is_over.get()) {
                let tenant = tenants.add(&format!("new{round}")).await;
                let is_served = Cell::new(false);
                let served = async {
                    let order = format!("{}.0", tenant.schema);
                    let has_arrived = async || versions_in_order(&topic).contains_key(&order);
                    eventually("a new tenant is served", has_arrived).await;
                    is_served.set(true);
                };
                let (versions, ()) =
                    tokio::join!(write(&tenant, round, || is_served.get()), served);
                if round % 2 == 0 {
                    // It is dropped with events in flight.
                    tokio::task::spawn_blocking(move || drop(tenant)).await.unwrap();
                } else {
                    added.borrow_mut().push((tenant, versions));
                }
            }
        };
        let writing = (10..).zip(&lasting).map(|(seed, it)| write(it, seed, || is_over.get()));
        let (relays, (), versions) = tokio::join!(killing, coming_and_going, join_all(writing));

        let added = added.into_inner();
        for (tenant, versions) in
            lasting.iter().zip(versions).chain(added.iter().map(|(a, b)| (a, *b)))
        {
            tenant.reaches((versions * ORDERS) as usize, "published").await;
            eventually("all that was committed has arrived", async || {
                let arrived = versions_in_order(&topic);
                (0..ORDERS)
                    .all(|n| arrived.get(&format!("{}.{n}", tenant.schema)) == Some(&versions))
            })
            .await;
        }
        for relay in relays {
            let log = relay.stop("KILL").await;
            assert_eq!(log.code, None, "no relay ends by itself: {}", log.stderr);
        }
    };
    join_all([(Engine::Postgres, Kind::Kafka), (Engine::MySql, Kind::Nats)].map(check)).await;
}

#[tokio::test]
async fn a_second_relay_is_given_its_share_of_busy_tenants() {
    let tenants = Tenants::on(Engine::Postgres);
    // The chance that one relay is the first choice of them all is 1 in 32,768.
    let all = tenants.add_several(16).await;
    let first = tenants.relay().args(["--name", "first"]).start();
    eventually("the first has started", async || relays_of(&all[0]).await == 1).await;
    let (mut second, mut version) = (None, 0);
    eventually("each relay owns some", async || {
        let mut owners = BTreeSet::new();
        for tenant in &all {
            let insert = format!(
                "INSERT INTO @outbox (event_id, aggregate_id, event_type) VALUES ('{}-{version}', 'a', 'paid'); \
                 SELECT split_part(owner, '-', 1) FROM @outbox_lanes",
                tenant.schema
            );
            owners.insert(all[0].sql(&tenant.expand(&insert)).await[0].text(0));
        }
        version += 1;
        sleep(Duration::from_millis(200)).await;
        if second.is_none() && !owners.contains(&None) {
            second = Some(tenants.relay().args(["--name", "second"]).start());
        }
        ["first", "second"].iter().all(|name| owners.contains(&Some(name.to_string())))
    })
    .await;
    for tenant in &all {
        tenant.reaches(version, "published").await;
    }
    let mut sent = 0;
    for relay in [first, second.unwrap()] {
        sent += relay.stop("TERM").await.exited(0).stdout.lines().count();
    }
    assert_eq!(sent, version * all.len(), "a handover repeats nothing");
}
