//! Messages that need a service which is down.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use outbox_consumer::{Failure, Metrics};
use outbox_core::consumer::MOST_MESSAGES;
use outbox_sql::inbox::ParkedFilter;
use outbox_store_sqlx::Dialect;
use prometheus_client::registry::Registry;

use crate::fixture::{Counted, Site, days_ago, metric, until};
use crate::variant::{SqlxPostgres, Variant};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn more_waiting_aggregates_than_fit_in_memory_hold_up_no_other() {
    Site::run(Dialect::Postgres, async |site| {
        let waiting = MOST_MESSAGES as i64 + 50;
        let counters = format!("SELECT id, 0, 0 FROM generate_series(10, {waiting}) id");
        site.sql(&format!("INSERT INTO @counters {counters}")).await;
        for counter in 1..=waiting {
            site.publish(counter, 1..=if counter < 10 { 3 } else { 1 }).await;
        }
        site.publish(0, 1..=3).await;
        let is_up = Arc::new(AtomicBool::new(false));
        let bank = is_up.clone();
        let consumer = site.consumer::<SqlxPostgres>().park_after(1);
        let running = site.start(consumer.on_async(async move |cx, event: Counted| {
            match event.counter == 0 || bank.load(SeqCst) {
                true => event.apply(cx).await,
                false => Err(Failure::unavailable("the bank is down")),
            }
        }));
        site.acknowledged().await;
        assert_eq!(site.counters().await, [3, 0]);

        is_up.store(true, SeqCst);
        let all = ParkedFilter::default();
        until("all is applied", async || site.admin.count(&all).await.unwrap() == 0).await;
        running.stop().await;
        assert_eq!(site.counters().await, [3; 10]);
        assert_eq!(site.number("SELECT count(*) FROM @counters WHERE n = 1").await, waiting - 9);
    })
    .await;
}

pub async fn a_wait_and_the_count_of_tries_outlast_a_restart<V: Variant>(site: &Site) {
    let (tries, mut registry) = (Arc::new(Mutex::new(Vec::new())), Registry::default());
    let metrics = Metrics::register(&mut registry);
    let start = || {
        let tries = tries.clone();
        let consumer = site.consumer::<V>().park_after(1).metrics(&metrics);
        let consumer = consumer.on_async(async move |cx, event: Counted| {
            tries.lock().unwrap().push(format!("{} #{}", cx.id(), cx.attempt()));
            match (cx.id(), cx.attempt()) {
                ("0-1", 1) => Err(Failure::unavailable("the bank is down")),
                ("0-1", 2) => Err(Failure::retry_after(Duration::from_secs(2 * 86_400))),
                _ => event.apply(cx).await,
            }
        });
        (consumer.health(), site.start(consumer))
    };
    site.publish(0, 1..=2).await;
    let (health, running) = start();
    let waits_long = format!("SELECT count(*) FROM @inbox_holds WHERE due_at > {}", days_ago(-1));
    until("it waits for days", async || site.number(&waits_long).await == 1).await;
    site.acknowledged().await;
    assert!(health.alive() && health.database_up() && health.broker_up());
    running.stop().await;
    assert!(!health.alive());

    site.sql(&format!("UPDATE @inbox_parked SET parked_at = {}", days_ago(1))).await;
    let (health, running) = start();
    let age = || metric(&registry, "oldest_waiting_seconds{");
    until("its age shows", async || age() > 80_000).await;
    assert_eq!((health.oldest_waiting().as_secs() > 80_000, health.stuck()), (true, 0));
    site.publish(1, [1]).await;
    site.acknowledged().await;
    assert_eq!(site.parked_line().await, "0-1 retrying, 0-2 waiting");

    site.sql("UPDATE @inbox_holds SET due_at = 0").await;
    until("nothing waits", async || age() == 0).await;
    running.stop().await;
    assert_eq!(site.counters().await, [2, 1]);
    assert_eq!(tries.lock().unwrap().join(", "), "0-1 #1, 0-1 #2, 1-1 #1, 0-1 #3, 0-2 #1");
}
