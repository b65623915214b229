//! Handlers that go wrong.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use outbox_consumer::{Crash, Failure, Outcome};
use outbox_sql::Dialect;
use outbox_sql::inbox::Key;
use tokio::sync::{Barrier, Semaphore};

use crate::fixture::{Counted, GROUP, Site, until};
use crate::variant::{Sql, SqlxMySql, SqlxSqlite, Variant};

pub async fn a_swallowed_error_that_ended_the_transaction_commits_nothing<V: Variant>(site: &Site) {
    let ruin = match site.dialect {
        Dialect::Postgres => "SELECT 1 / 0".into(),
        // What a deadlock does to its victim. A real one is in a test of its own.
        Dialect::MySql => "ROLLBACK".into(),
        Dialect::Sqlite => {
            format!("INSERT OR ROLLBACK INTO {}counters VALUES (0, 0, 0)", site.prefix)
        }
    };
    let consumer = site.consumer::<V>().park_after(2).on_fn(move |cx, event: Counted| {
        let ruin = ruin.clone();
        Box::pin(async move {
            let _ = cx.conn().run(&ruin).await;
            let _ = event.apply(cx).await;
            Ok(())
        })
    });
    let outcome = consumer.deliver(site.incoming(Counted::message(0, 1))).await.unwrap();
    assert_eq!(outcome, Outcome::Parked);
    assert_eq!(site.counters().await, [0]);
    assert_eq!(site.number("SELECT count(*) FROM @inbox").await, 0);
    let reason = site.parked().await.remove(0).reason.unwrap();
    assert!(reason.contains("cannot commit"), "{reason}");
}

pub async fn a_swallowed_error_that_undid_only_its_statement_commits_the_rest<V: Variant>(
    site: &Site,
) {
    let repeat = format!("INSERT INTO {}counters VALUES (0, 0, 0)", site.prefix);
    let is_postgres = site.dialect == Dialect::Postgres;
    let consumer = site.consumer::<V>().on_fn(move |cx, event: Counted| {
        let repeat = repeat.clone();
        Box::pin(async move {
            match is_postgres {
                true => cx.conn().run_nested(&repeat).await.unwrap_err(),
                false => cx.conn().run(&repeat).await.unwrap_err(),
            };
            event.apply(cx).await
        })
    });
    let outcome = consumer.deliver(site.incoming(Counted::message(0, 1))).await.unwrap();
    assert_eq!((outcome, site.counters().await), (Outcome::Handled, [1]));
}

/// A connection that goes silent looks like this.
#[tokio::test]
async fn one_timeout_does_not_park_a_message_that_is_applied_from_the_inbox() {
    let (site, calls) = (Site::new(Dialect::Sqlite).await, AtomicUsize::new(0));
    let consumer = site.consumer::<SqlxSqlite>().park_after(1);
    let consumer =
        consumer.handler_timeout(Duration::from_secs(2)).on_fn(move |cx, event: Counted| {
            let call = calls.fetch_add(1, SeqCst);
            Box::pin(async move {
                match call {
                    0 => Err(Failure::permanent("not yet")),
                    1 => std::future::pending().await,
                    _ => event.apply(cx).await,
                }
            })
        });
    consumer.deliver(site.incoming(Counted::message(0, 1))).await.unwrap();
    assert_eq!(site.admin.retry(&Default::default()).await.unwrap(), 1);
    consumer.deliver_retried().await.unwrap();
    assert_eq!((site.counters().await, site.parked_line().await), ([1], String::new()));
}

#[tokio::test]
async fn the_victim_of_a_swallowed_mysql_deadlock_commits_nothing() {
    Site::run(Dialect::MySql, async |site| {
        let (pool, barrier) = (SqlxMySql::pool(&site.url), Barrier::new(2));
        let bump =
            |id: i64| format!("UPDATE {}counters SET n = n + 1 WHERE id = {id}", site.prefix);
        let cross = async |id: &str, mine: i64| {
            let begun = site.inbox.begin(&pool, Key::new("psp", id).unwrap()).await;
            let mut first = begun.unwrap().unwrap();
            first.conn().run(&bump(mine)).await.unwrap();
            barrier.wait().await;
            let _ = first.conn().run(&bump(1 - mine)).await;
            first.conn().run(&bump(2)).await.unwrap();
            first.commit().await.is_ok()
        };
        let (a, b) = tokio::join!(cross("a", 0), cross("b", 1));
        assert_ne!(a, b);
        assert_eq!(site.counters().await, [1, 1, 1]);
    })
    .await;
}

pub async fn a_handler_that_panics_or_hangs_is_rolled_back_and_parked<V: Variant>(site: &Site) {
    let consumer = site.consumer::<V>().park_after(1).handler_timeout(Duration::from_secs(2));
    let consumer = consumer.on_fn(|cx, event: Counted| {
        Box::pin(async move {
            event.apply(cx).await?;
            match event.counter {
                0 => std::panic::resume_unwind(Box::new("secret")),
                _ => std::future::pending().await,
            }
        })
    });
    site.publish(0, [1]).await;
    site.publish(1, [1]).await;
    let running = site.start(consumer);
    site.acknowledged().await;
    running.stop().await;
    assert_eq!(site.counters().await, [0, 0]);
    let mut reasons: Vec<_> = site.parked().await.into_iter().flat_map(|m| m.reason).collect();
    reasons.sort();
    assert!(reasons[0].contains("panicked") && reasons[1].contains("took over"), "{reasons:?}");
}

pub async fn a_cancelled_handler_is_not_acknowledged<V: Variant>(site: &Site) {
    site.publish(0, 1..=2).await;
    for by_shutdown in [true, false] {
        let entered = Arc::new(Semaphore::new(0));
        let signal = entered.clone();
        let consumer = site.consumer::<V>().shutdown_timeout(Duration::from_millis(50));
        let running = site.start(consumer.on_fn(move |cx, event: Counted| {
            let signal = signal.clone();
            Box::pin(async move {
                event.apply(cx).await?;
                signal.add_permits(1);
                std::future::pending().await
            })
        }));
        until("the handler runs", async || entered.available_permits() > 0).await;
        match by_shutdown {
            true => running.stop().await,
            false => running.task.abort(),
        }
        assert_eq!((site.broker.unacknowledged(GROUP), site.counters().await), (2, [0]));
    }
    let running = site.start(site.counting::<V>());
    site.acknowledged().await;
    running.stop().await;
    assert_eq!(site.counters().await, [2]);
}

pub async fn a_crash_on_either_side_of_the_commit_leaves_one_effect<V: Variant>(site: &Site) {
    let (consumer, message) = (site.counting::<V>(), || site.incoming(Counted::message(0, 1)));
    assert_eq!(consumer.deliver_until(message(), Crash::BeforeCommit).await.unwrap(), None);
    assert_eq!(site.counters().await, [0]);
    assert_eq!(consumer.deliver_until(message(), Crash::AfterCommitBeforeAck).await.unwrap(), None);
    assert_eq!(consumer.deliver(message()).await.unwrap(), Outcome::Duplicate);
    assert_eq!(site.counters().await, [1]);
}
