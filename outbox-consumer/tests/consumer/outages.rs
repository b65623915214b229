//! Databases and instances that go away, and messages that only make it look so.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use outbox_consumer::{Consumer, Metrics};
use outbox_core::inbox::{AggregateKey, Claim, InboxStore, InboxTransaction, Key};
use outbox_sql::Dialect;
use outbox_testkit::{Outage, Proxy};
use prometheus_client::registry::Registry;

use crate::fixture::{Counted, GROUP, Site, metric, until};
use crate::variant::{Sql, Variant};

/// The outage strikes while a handler is at work, and one failed attempt would park its message.
async fn outlast<V: Variant>(site: &Site, outage: Outage, failures: u64) {
    let mut url = url::Url::parse(&site.url).unwrap();
    let upstream = format!("{}:{}", url.host_str().unwrap(), url.port().unwrap());
    let proxy = Arc::new(Proxy::start(upstream).await.unwrap());
    url.set_port(Some(proxy.address().port())).unwrap();
    let (mut registry, calls, striker) = (Registry::default(), AtomicUsize::new(0), proxy.clone());
    let consumer = Consumer::new(site.inbox.store(V::pool(url.as_str())))
        .metrics(&Metrics::register(&mut registry))
        .park_after(1)
        .handler_timeout(Duration::from_secs(4))
        .on_fn(move |cx, event: Counted| {
            if calls.fetch_add(1, SeqCst) == 3 {
                striker.interrupt(outage);
            }
            Box::pin(async move {
                tokio::time::sleep(Duration::from_millis(20)).await;
                event.apply(cx).await
            })
        });
    site.publish(0, 1..=5).await;
    site.publish(1, 1..=5).await;
    let running = site.start(consumer);
    let cause = if outage == Outage::Cut { "cause=\"database\"" } else { "cause=\"handler\"" };
    until("the outage has told", async || metric(&registry, cause) >= failures).await;
    assert!(site.broker.unacknowledged(GROUP) > 0);
    proxy.resume();
    site.acknowledged().await;
    running.stop().await;
    assert_eq!((site.counters().await, site.parked_line().await), ([5, 5], String::new()));
}

pub async fn a_database_restart_parks_nothing<V: Variant>(site: &Site) {
    outlast::<V>(site, Outage::Cut, 2).await;
}

pub async fn a_silent_database_parks_nothing<V: Variant>(site: &Site) {
    outlast::<V>(site, Outage::Silent, 1).await;
}

pub async fn the_server_ends_the_transaction_of_a_frozen_instance<V: Variant>(site: &Site) {
    let (store, key) =
        (site.inbox.store(V::pool(&site.url)), Key::new(&site.prefix, "0-1").unwrap());
    let claim = Claim { key, stored_at: None, aggregate: &AggregateKey("0".into()) };
    let frozen = store.begin(&[claim], Duration::from_secs(3)).await.unwrap().transaction.unwrap();
    site.publish(0, 1..=2).await;
    let running = site.start(site.counting::<V>());
    site.acknowledged().await;
    running.stop().await;
    assert!(frozen.commit().await.is_err());
    assert_eq!(site.counters().await, [2]);
}

pub async fn a_handler_that_ends_its_own_connection_shows_as_retrying<V: Variant>(site: &Site) {
    let hang_up = match site.dialect {
        Dialect::Postgres => "SELECT pg_terminate_backend(pg_backend_pid())",
        _ => "KILL CONNECTION_ID()",
    };
    let fixed = Arc::new(AtomicBool::new(false));
    let is_fixed = fixed.clone();
    let consumer = site.consumer::<V>().park_after(1).on_fn(move |cx, event: Counted| {
        let is_broken = event.step == 1 && !is_fixed.load(SeqCst);
        Box::pin(async move {
            if is_broken {
                cx.conn().run(hang_up).await?;
            }
            event.apply(cx).await
        })
    });
    site.publish(0, 1..=2).await;
    let running = site.start(consumer);
    site.acknowledged().await;
    assert_eq!(site.parked_line().await, "0-1 retrying, 0-2 waiting");
    let reason = site.parked().await.remove(0).reason.unwrap();
    assert!(reason.contains("ends its own connection"), "{reason}");
    fixed.store(true, SeqCst);
    until("it catches up by itself", async || site.counters().await == [2]).await;
    running.stop().await;
}
