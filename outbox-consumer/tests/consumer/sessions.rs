//! Defaults of a server, role or URL, which must change nothing that the inbox reads or writes.

use std::time::Duration;

use outbox_consumer::{Failure, Outcome};
use outbox_core::Message;
use outbox_core::inbox::{Claim, InboxStore};
use outbox_sql::driver::IntoPool;
use outbox_sql::inbox::{Aggregate, Key, Version};

use crate::damage::{event, hold_up};
use crate::fixture::{Counted, GRANTS, Site, until};
use crate::variant::{Sql, Variant};

const AWKWARD: &str = "😀 é\\'\"?";

/// Uses all that the inbox does on one connection, after `settings`. `probe` fails unless they are
/// still in force.
async fn work_after<V: Variant>(site: &Site, counter: i64, settings: &str, probe: &str) {
    let (pool, probing) = (V::pool_after(&site.url, settings).await, probe.to_owned());
    let consumer = site.consumer_on::<V>(pool.clone()).park_after(1).version_guard();
    let consumer = consumer.on_fn(move |cx, event: Counted| {
        let probe = probing.clone();
        Box::pin(async move {
            cx.conn().run(&probe).await?;
            let body = cx.message().body.as_bytes();
            if event.step == 0 || !body.ends_with(r#"😀"}"#.as_bytes()) {
                return Err(Failure::permanent(AWKWARD));
            }
            event.apply(cx).await
        })
    });
    let message = |step: i64, version| {
        let body = format!(r#"{{"counter":{counter},"step":{step},"note":"😀"}}"#);
        let message = Message::bytes("counter", format!("{AWKWARD}{counter}"), "counted", body);
        let mut message = message.id(format!("{AWKWARD}{counter}-{step}"));
        message = message.aggregate_version(version).header("note", AWKWARD);
        site.aged(message, 0)
    };
    let deliver = async |step, version| consumer.deliver(message(step, version)).await.unwrap();
    assert_eq!(deliver(1, 5).await, Outcome::Handled, "{settings}: {:?}", site.parked().await);
    assert_eq!(deliver(1, 5).await, Outcome::Duplicate, "{settings}");
    assert_eq!(deliver(9, 4).await, Outcome::Outdated, "{settings}");
    let poison = message(0, 6);
    assert_eq!(consumer.deliver(poison.clone()).await.unwrap(), Outcome::Parked, "{settings}");
    assert_eq!(deliver(2, 7).await, Outcome::Parked, "{settings}");
    let head = site.parked().await.remove(0);
    assert_eq!(head.reason.as_deref(), Some(AWKWARD), "{settings}");
    assert_eq!(site.admin.message(head.number).await.unwrap(), Some(poison), "{settings}");
    site.admin.discard(&event(&head.event_id.unwrap())).await.unwrap();
    assert_eq!(consumer.deliver_retried().await.unwrap().handled, 1, "{settings}");

    let (id, aggregate) = (counter.to_string(), Aggregate { source: "", kind: "", id: settings });
    let key = Key::new("", &id).unwrap();
    let mut first = site.inbox.begin(&pool, key).await.unwrap().unwrap();
    assert_eq!(site.inbox.advance(&mut first, aggregate, 2).await.unwrap(), Version::Next);
    assert_eq!(site.inbox.advance(&mut first, aggregate, 1).await.unwrap(), Version::Older);
    first.conn().run(probe).await.unwrap();
    first.commit().await.unwrap();
    assert!(site.inbox.begin(&pool, key).await.unwrap().is_none(), "{settings}");
    assert_eq!(site.counters::<10>().await[counter as usize], 2, "{settings}");
}

pub async fn postgres_defaults_change_nothing<V: Variant>(site: &Site) {
    let settings = "SET bytea_output = escape; SET standard_conforming_strings = off; \
        SET default_transaction_isolation = serializable; SET timezone = 'Asia/Kathmandu'; \
        SET extra_float_digits = -15";
    let probe = "SELECT 1 / (current_setting('bytea_output') = 'escape' \
        AND current_setting('row_security') = 'on')::int";
    work_after::<V>(site, 0, settings, probe).await;
}

pub async fn mysql_defaults_change_nothing<V: Variant>(site: &Site) {
    let is_mariadb = site.number("SELECT version() LIKE '%MariaDB%'").await == 1;
    let modes = match is_mariadb {
        true => "'ANSI_QUOTES,NO_BACKSLASH_ESCAPES,EMPTY_STRING_IS_NULL'",
        false => "'ANSI_QUOTES,NO_BACKSLASH_ESCAPES'",
    };
    let cases = [
        ("SET NAMES latin1, sql_mode = '', time_zone = '+05:45'", "@@time_zone = '+05:45'"),
        ("SET NAMES utf8mb3, sql_safe_updates = 1", "@@character_set_client <> 'utf8mb4'"),
        (&format!("SET sql_mode = {modes}"), "@@sql_mode LIKE '%ANSI_QUOTES%'"),
        // diesel's pool replaces such a connection, since its ping gets no row.
        ("SET sql_select_limit = 0", "TRUE"),
        ("SET completion_type = 'CHAIN', autocommit = 0", "TRUE"),
    ];
    for (counter, (settings, condition)) in (0..).zip(cases) {
        // A subquery with two rows is an error.
        let probe =
            format!("SET @probe = (SELECT 1 UNION ALL SELECT 1 FROM DUAL WHERE NOT ({condition}))");
        work_after::<V>(site, counter, settings, &probe).await;
    }
}

pub async fn row_security_is_refused_and_lets_no_message_pass_its_head<V: Variant>(site: &Site) {
    hold_up::<V>(site, 0).await;
    site.sql("ALTER TABLE @inbox_holds ENABLE ROW LEVEL SECURITY").await;
    site.with_user(&GRANTS, async |url| {
        // What a loop that was already running would meet.
        let (store, idle_timeout) = (site.inbox.store(V::pool(url)), Duration::from_secs(60));
        let held =
            store.aggregate_key(Aggregate { source: &site.prefix, kind: "counter", id: "0" });
        let key = Key::new(&site.prefix, "0-2").unwrap();
        let claims = [Claim { key, stored_at: None, aggregate: &held }];
        let begun = store.begin(&claims, idle_timeout).await;
        let resumed = store.resume(&held, idle_timeout).await;
        for error in [begun.err(), resumed.err()] {
            let error = error.expect("it went ahead").to_string();
            assert!(error.contains("row-level security"), "{error}");
        }

        let starting = site.start(site.counting_on::<V>(V::pool(url)));
        until("it refuses to start", async || starting.task.is_finished()).await;
        let error = starting.task.await.unwrap().unwrap_err().to_string();
        assert!(error.contains("row-level security"), "{error}");
    })
    .await;
}

pub async fn a_table_rewrite_hides_no_hold_and_no_marker<V: Variant>(site: &Site) {
    hold_up::<V>(site, 0).await;
    let pool = V::pool_after(&site.url, "SET default_transaction_isolation = serializable").await;
    let running = site.start(site.counting_on::<V>(pool));
    site.publish(1, [1]).await;
    site.acknowledged().await;
    for (table, counter, step) in [("inbox_holds", 0, 2), ("inbox", 1, 1)] {
        let table = format!("{}{table}", site.prefix);
        let mut rewriting = site.pool.clone().into_pool().connect().await.unwrap();
        let rewrite = format!("BEGIN; ALTER TABLE {table} ADD x uuid DEFAULT gen_random_uuid()");
        rewriting.script(&rewrite).await.unwrap();
        site.publish(counter, [step]).await;
        let waiters = format!(
            "SELECT count(*) FROM pg_locks WHERE relation = '{table}'::regclass AND NOT granted"
        );
        until("the consumer waits for it", async || site.number(&waiters).await > 0).await;
        rewriting.script("COMMIT").await.unwrap();
        site.acknowledged().await;
    }
    running.stop().await;
    assert_eq!(site.counters().await, [0, 1]);
    assert_eq!(site.parked_line().await, "poison-0 parked, 0-1 waiting, 0-2 waiting");
}
