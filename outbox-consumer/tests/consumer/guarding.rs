//! The guards alone: no broker, and no outbox tables.

use std::time::Duration;

use outbox_sql::inbox::{Aggregate, Inbox, Key, Version};

use crate::fixture::{Counted, Site};
use crate::variant::{Sql, Variant};

pub fn increment(site: &Site) -> String {
    format!("UPDATE {}counters SET n = n + 1 WHERE id = 0", site.prefix)
}

async fn handle<V: Variant>(site: &Site, pool: &V::Pool, inbox: &Inbox, key: Key<'_>) -> bool {
    let Some(mut first) = inbox.begin(pool, key).await.unwrap() else { return false };
    first.conn().run(&increment(site)).await.unwrap();
    first.commit().await.unwrap();
    true
}

pub async fn copies_handled_at_the_same_moment_have_one_effect<V: Variant>(site: &Site) {
    let (pool, effect) = (V::pool(&site.url), increment(site));
    for round in 0..10 {
        let id = round.to_string();
        let key = Key::new("psp", &id).unwrap();
        let begun = || handle::<V>(site, &pool, &site.inbox, key);
        let claimed = || V::claim(&pool, &site.inbox, key, &effect);
        let firsts: [bool; 4] = match round % 2 {
            0 => tokio::join!(begun(), begun(), claimed(), claimed()).into(),
            _ => tokio::join!(claimed(), claimed(), begun(), begun()).into(),
        };
        assert_eq!(firsts.iter().filter(|first| **first).count(), 1);
    }
    assert_eq!(site.counters().await, [10]);
}

pub async fn a_copy_waits_for_the_first_and_takes_over_if_that_is_dropped<V: Variant>(site: &Site) {
    let (pool, key) = (V::pool(&site.url), Key::new("psp", "1").unwrap());
    let mut first = site.inbox.begin(&pool, key).await.unwrap().unwrap();
    first.conn().run_nested(&Counted { counter: 1, step: 1 }.sql(&site.prefix)).await.unwrap();
    let giving_up = async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        assert_eq!(site.counters().await, [0, 0]);
        drop(first);
    };
    let ((), took_over) = tokio::join!(giving_up, handle::<V>(site, &pool, &site.inbox, key));
    assert!(took_over);
    assert_eq!(site.counters().await, [1, 0]);
}

pub async fn keys_that_differ_in_any_byte_are_different_events<V: Variant>(site: &Site) {
    let (pool, long) = (V::pool(&site.url), "é".repeat(5_000));
    let (long_a, long_b) = (format!("{long}a"), format!("{long}b"));
    let ids = ["a", "A", "a ", "á", "a\0", "%61", "'; --", "\\", "?", "$1", &long_a, &long_b];
    let other = Inbox::named("Counting").in_table(&format!("{}.inbox", site.schema)).unwrap();
    for is_new in [true, false] {
        for (inbox, source) in [(&site.inbox, "psp"), (&site.inbox, &long), (&other, "psp")] {
            for id in ids {
                let key = Key::new(source, id).unwrap();
                assert_eq!(handle::<V>(site, &pool, inbox, key).await, is_new, "{id:.9}");
            }
        }
    }
    assert_eq!(site.counters().await, [36]);
}

pub async fn the_version_guard_drops_older_versions_and_reports_gaps<V: Variant>(site: &Site) {
    use Version::{Gap, Next, Older, Same};

    let (pool, order) = (V::pool(&site.url), Aggregate { source: "shop", kind: "order", id: "1" });
    let steps = [(3, Next), (4, Next), (2, Older), (4, Same), (8, Gap(5..=7)), (7, Older)];
    for (index, (version, expected)) in steps.into_iter().enumerate() {
        let id = index.to_string();
        let begun = site.inbox.begin(&pool, Key::new("shop", &id).unwrap()).await;
        let mut first = begun.unwrap().unwrap();
        assert_eq!(site.inbox.advance(&mut first, order, version).await.unwrap(), expected);
        first.commit().await.unwrap();
    }
}

pub async fn cleanup_deletes_only_this_consumers_expired_markers<V: Variant>(site: &Site) {
    let (pool, key) = (V::pool(&site.url), Key::new("psp", "fresh").unwrap());
    assert!(handle::<V>(site, &pool, &site.inbox, key).await);
    let old: Vec<_> = (0..2_500).map(|id| format!("('counting', 'psp', '{id}', 1)")).collect();
    let insert = "INSERT INTO @inbox (consumer, source, event_id, handled_at) VALUES";
    site.sql(&format!("{insert} ('other', 'psp', '1', 1), {}", old.join(", "))).await;
    assert_eq!(site.inbox.clean_up(site.pool.clone()).await.unwrap(), 2_500);
    assert!(!handle::<V>(site, &pool, &site.inbox, key).await);

    site.sql(&format!("{insert} {}", old.join(", "))).await;
    let running = site.start(site.counting::<V>());
    let left = async || site.number("SELECT count(*) FROM @inbox").await;
    crate::fixture::until("the loop has cleaned up", async || left().await == 2).await;
    running.stop().await;
}

/// Blocking diesel, on threads that have no runtime.
macro_rules! blocking {
    ($($name:ident: $dialect:ident, $connection:ty;)*) => {$(
        #[tokio::test]
        async fn $name() {
            use diesel::connection::SimpleConnection;
            use diesel::r2d2::{ConnectionManager, Pool};
            use outbox_store_diesel::prelude::*;

            Site::run(outbox_sql::Dialect::$dialect, async |site| {
                let manager = ConnectionManager::<$connection>::new(&site.url);
                let pool = Pool::builder().max_size(4).build(manager).unwrap();
                let (inbox, effect) = (&site.inbox, &increment(site));
                let begun = |key| {
                    let Some(mut first) = inbox.begin_blocking(&pool, key).unwrap() else { return };
                    first.conn().batch_execute(effect).unwrap();
                    first.commit().unwrap();
                };
                let claimed = |key| {
                    let mut connection = pool.get().unwrap();
                    assert!(inbox.claim_blocking(&mut connection, key).is_err(), "no transaction");
                    let outbox = Outbox::default();
                    let ended = outbox.transaction(&mut connection, |tx| {
                        match inbox.claim_blocking(tx.conn(), key).unwrap() {
                            true => tx.conn().batch_execute(effect),
                            false => Ok(()),
                        }
                    });
                    ended.unwrap();
                };
                for (source, id) in [("psp", "1"), ("psp", "2"), ("bank", "1")] {
                    let key = Key::new(source, id).unwrap();
                    let mut dropped = inbox.begin_blocking(&pool, key).unwrap().unwrap();
                    let order = Aggregate { source, kind: "order", id };
                    let version = inbox.advance_blocking(dropped.conn(), order, 1).unwrap();
                    assert_eq!(version, Version::Next);
                    dropped.conn().batch_execute(effect).unwrap();
                    drop(dropped);
                    // Waits for the server to notice, since MySQL may deadlock three waiters.
                    inbox.begin_blocking(&pool, key).unwrap().unwrap().roll_back().unwrap();
                    std::thread::scope(|threads| {
                        for _ in 0..2 {
                            threads.spawn(|| begun(key));
                            threads.spawn(|| claimed(key));
                        }
                    });
                }
                assert_eq!(site.counters().await, [3]);
            })
            .await;
        }
    )*};
}

blocking! {
    blocking_postgres_gives_concurrent_copies_one_effect: Postgres, diesel::PgConnection;
    blocking_mysql_gives_concurrent_copies_one_effect: MySql, diesel::MysqlConnection;
    blocking_sqlite_gives_concurrent_copies_one_effect: Sqlite, diesel::SqliteConnection;
}
