//! Batch handlers, and the guard's batch form.

use std::sync::{Arc, Mutex};

use outbox_consumer::{Batch, BatchContext, Failure, Metrics};
use outbox_core::Broker;
use outbox_sql::inbox::Key;
use outbox_store_sqlx::Dialect;
use prometheus_client::registry::Registry;

use crate::fixture::{Counted, GROUP, Site, metric};
use crate::variant::{Sql, SqlxSqlite, Variant};

pub async fn count_all<C: Sql>(
    cx: &mut BatchContext<'_, C>,
    batch: Batch<Counted>,
) -> Result<(), Failure> {
    for (received, event) in batch {
        cx.conn().run(&event.sql(&received.metadata().source)).await?;
    }
    Ok(())
}

pub async fn a_failing_batch_is_split_and_only_its_culprit_is_parked<V: Variant>(site: &Site) {
    let outbox = site.outbox().await;
    for counter in 0..4 {
        site.publish(counter, (1..=6).chain(3..=8)).await;
    }
    let sizes = Arc::new(Mutex::new(Vec::new()));
    let seen = sizes.clone();
    let consumer = site.consumer::<V>().emit_to(outbox).park_after(2).batch_size(20);
    let running = site.start(consumer.on_batch_async(async move |cx, batch: Batch<Counted>| {
        seen.lock().unwrap().push(batch.len());
        for (received, event) in &batch {
            cx.emit(received, Counted { counter: 9, step: event.counter })?;
        }
        let is_poisoned = batch.iter().any(|(received, _)| received.id() == "2-7");
        count_all(cx, batch).await?;
        if is_poisoned { Err(Failure::transient("a bug")) } else { Ok(()) }
    }));
    site.acknowledged().await;
    site.broker.redeliver(GROUP);
    site.acknowledged().await;
    running.stop().await;

    assert_eq!(site.counters().await, [8, 8, 6, 8]);
    assert_eq!(site.parked_line().await, "2-7 parked, 2-8 waiting");
    assert_eq!(site.parked().await[0].attempts, 2);
    let largest = sizes.lock().unwrap().iter().copied().max().unwrap();
    assert!((10..=20).contains(&largest), "{sizes:?}");
    for counted in ["*", "DISTINCT event_id", "DISTINCT causation_id"] {
        assert_eq!(site.number(&format!("SELECT count({counted}) FROM @outbox")).await, 30);
    }

    site.admin.retry(&Default::default()).await.unwrap();
    let fixed = site.consumer::<V>().on_batch_async(count_all);
    assert_eq!(fixed.deliver_retried().await.unwrap().handled, 2);
    assert_eq!(site.counters().await, [8; 4]);
}

pub async fn the_guard_claims_many_events_at_once<V: Variant>(site: &Site) {
    let pool = V::pool(&site.url);
    let claim_all = async |ids: &[String]| {
        let keys = Vec::from_iter(ids.iter().map(|id| Key::new("", id).unwrap()));
        V::claim_all(&pool, &site.inbox, &keys).await
    };
    let long = "é".repeat(300);
    let ids = ["7", "'\\", "7", &long].map(String::from);
    assert_eq!(claim_all(&ids).await, [true, true, false, true]);
    assert_eq!(claim_all(&ids).await, [false; 4]);
    assert!(claim_all(&[]).await.is_empty());
    let more_than_a_statement = Vec::from_iter((0..600).map(|id| id.to_string()));
    assert_eq!(claim_all(&more_than_a_statement).await, Vec::from_iter((0..600).map(|id| id != 7)));
    assert!(site.inbox.begin(&pool, Key::new("", "599").unwrap()).await.unwrap().is_none());
}

#[tokio::test]
async fn a_batch_leaves_out_outdated_events_and_parks_an_unreadable_one_alone() {
    let (site, mut registry) = (Site::new(Dialect::Sqlite).await, Registry::default());
    for message in [
        Counted::message(0, 1).aggregate_version(5),
        Counted::message(0, 9).aggregate_version(4),
        Counted::message(1, 1).schema_version(9),
        Counted::message(0, 2).aggregate_version(7),
    ] {
        site.broker.publish(&site.outgoing(message)).await;
    }
    let consumer = site.consumer::<SqlxSqlite>().version_guard().on_batch_async(count_all);
    let running = site.start(consumer.metrics(&Metrics::register(&mut registry)));
    site.acknowledged().await;
    running.stop().await;
    assert_eq!((site.counters().await, &*site.parked_line().await), ([2, 0], "1-1 parked"));
    assert_eq!(["\"outdated\"", "version_gaps_total"].map(|it| metric(&registry, it)), [1, 1]);
}
