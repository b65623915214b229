//! What the loop does with each kind of message. None of it depends on the driver.

use std::sync::Arc;
use std::time::Duration;

use outbox_consumer::{Context, Decoders, Failure, Handler, Metrics, Outcome, async_trait};
use outbox_core::{Broker, Message};
use outbox_sql::inbox::ParkedState;
use outbox_store_sqlx::{Dialect, Inbox};
use prometheus_client::registry::Registry;
use tokio::sync::Semaphore;

use crate::fixture::{Counted, GROUP, Site, metric, until};
use crate::variant::{Sql, SqlxPostgres, SqlxSqlite, Variant};

pub async fn a_follow_up_commits_with_the_effect_and_names_its_cause<V: Variant>(site: &Site) {
    let outbox = site.outbox().await;
    let consumer = site.consumer::<V>().emit_to(outbox).on_fn(|cx, event: Counted| {
        Box::pin(async move {
            cx.emit(Counted { counter: 9, ..event }).await?;
            if event.step == 2 { Err(Failure::permanent("no")) } else { event.apply(cx).await }
        })
    });
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let first = Counted::message(0, 1).correlation_id("chat").header("traceparent", trace);
    for message in [first.clone(), first, Counted::message(0, 2)] {
        consumer.deliver(site.incoming(message)).await.unwrap();
    }
    let rows = site.sql("SELECT causation_id, correlation_id, headers FROM @outbox").await;
    let [row] = &rows[..] else { panic!("{} events were emitted", rows.len()) };
    assert_eq!([0, 1].map(|column| row.text(column).unwrap()), ["0-1", "chat"]);
    assert!(row.text(2).unwrap().contains(&trace[..35]));
}

pub struct Count;

#[async_trait]
impl<C: Sql> Handler<Counted, C> for Count {
    async fn handle(&self, cx: &mut Context<'_, C>, event: Counted) -> Result<(), Failure> {
        event.apply(cx).await
    }
}

#[tokio::test]
async fn known_schema_versions_are_decoded_and_an_unknown_one_is_parked() {
    let site = Site::new(Dialect::Sqlite).await;
    let decoders = Decoders::json().upgrade(0, |step: i64| Counted { counter: 0, step });
    let consumer = site.consumer::<SqlxSqlite>().on_with(decoders, Count);
    let old = Message::bytes("counter", "0", "counted", "1").schema_version(0);
    for message in [old, Counted::message(0, 2), Counted::message(0, 3).schema_version(2)] {
        consumer.deliver(site.incoming(message)).await.unwrap();
    }
    assert_eq!(site.counters().await, [2]);
    assert!(site.parked().await[0].reason.as_ref().unwrap().contains("schema version 2"));
}

#[tokio::test]
async fn the_loop_drops_outdated_events_and_counts_gaps() {
    let (site, mut registry) = (Site::new(Dialect::Sqlite).await, Registry::default());
    let consumer = site.counting::<SqlxSqlite>().version_guard();
    let consumer = consumer.metrics(&Metrics::register(&mut registry));
    for (step, version, outcome) in
        [(1, 1, Outcome::Handled), (2, 5, Outcome::Handled), (3, 4, Outcome::Outdated)]
    {
        let message = site.incoming(Counted::message(0, step).aggregate_version(version));
        assert_eq!(consumer.deliver(message).await.unwrap(), outcome);
    }
    assert_eq!((site.counters().await, metric(&registry, "version_gaps_total")), ([2], 1));
}

#[tokio::test]
async fn a_consumer_refuses_to_start_without_its_tables() {
    let site = Site::new(Dialect::Sqlite).await;
    let store = Inbox::named(GROUP).store(SqlxSqlite::pool(&site.url));
    let error = site.start(outbox_consumer::Consumer::new(store)).task.await.unwrap().unwrap_err();
    assert!(error.to_string().contains("has no inbox named inbox"), "{error}");
}

#[tokio::test]
async fn memory_is_bounded_and_shutdown_finishes_the_running_handler() {
    for (max_bytes, body, held) in [(usize::MAX, 0, 1_000), (950_000, 100_000, 10)] {
        let (site, mut registry) = (Site::new(Dialect::Sqlite).await, Registry::default());
        for counter in 0..held + 50 {
            let message = format!(r#"{{"counter":0,"step":1}}{}"#, " ".repeat(body));
            let message = Message::bytes("counter", counter.to_string(), "counted", message);
            site.broker.publish(&site.outgoing(message)).await;
        }
        let (gate, entered) = (Arc::new(Semaphore::new(0)), Arc::new(Semaphore::new(0)));
        let signals = (gate.clone(), entered.clone());
        let consumer = site.consumer::<SqlxSqlite>().max_bytes(max_bytes);
        let consumer = consumer.metrics(&Metrics::register(&mut registry));
        let running = site.start(consumer.on_fn(move |cx, event: Counted| {
            let (gate, entered) = signals.clone();
            Box::pin(async move {
                entered.add_permits(1);
                gate.acquire().await?.forget();
                event.apply(cx).await
            })
        }));
        let in_memory = || metric(&registry, "unacknowledged{");
        until("memory is full", async || in_memory() >= held && entered.available_permits() > 0)
            .await;
        tokio::time::sleep(Duration::from_millis(100)).await;
        assert_eq!(in_memory(), held);
        tokio::join!(biased; running.stop(), async { gate.add_permits(1) });
        assert_eq!(
            (site.counters().await, site.broker.unacknowledged(GROUP) as u64),
            ([1], held + 49)
        );
    }
}

#[tokio::test]
async fn an_aggregate_that_fills_the_memory_is_set_aside_and_still_applied_in_order() {
    Site::run(Dialect::Postgres, async |site| {
        site.publish(0, 1..=30).await;
        // It has no handler, so in the aggregate's line it would wait for an operator.
        site.broker.publish(&site.outgoing(Message::bytes("counter", "0", "viewed", ""))).await;
        site.publish(0, 31..=60).await;
        site.publish(1, 1..=3).await;
        let gate = Arc::new(Semaphore::new(0));
        let passes = gate.clone();
        let consumer = site.consumer::<SqlxPostgres>().max_bytes(5_000);
        let running = site.start(consumer.on_async(async move |cx, event: Counted| {
            if event.counter == 0 && passes.available_permits() == 0 {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            event.apply(cx).await
        }));
        until("the other aggregate is through", async || site.counters::<2>().await[1] == 3).await;
        assert!(site.parked_line().await.contains("0-20 waiting"));
        gate.add_permits(1);
        until("it catches up by itself", async || site.counters().await == [60, 3]).await;
        running.stop().await;
        let left = site.parked().await.into_iter().map(|message| message.state);
        assert_eq!(Vec::from_iter(left), [ParkedState::Unhandled]);
    })
    .await;
}
