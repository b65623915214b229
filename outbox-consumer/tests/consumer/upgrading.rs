//! Inboxes that were filled under schema version 1, by consumers that may still be running.

use outbox_consumer::Outcome;
use outbox_core::Message;
use outbox_sql::Dialect;
use outbox_sql::driver::{IntoPool, Param, Statement};
use outbox_sql::inbox::{InboxAdmin, ParkedFilter};
use outbox_store_sqlx::AnyPool;

use crate::fixture::{Counted, GRANTS, GROUP, Site, days_ago};
use crate::variant::Variant;

async fn script(site: &Site, sql: &str) {
    site.pool.clone().into_pool().connect().await.unwrap().script(sql).await.unwrap();
}

async fn start_over_at_version_1(site: &Site) {
    for suffix in ["", "_migrations", "_versions", "_holds", "_parked"] {
        site.sql(&format!("DROP TABLE @inbox{suffix}")).await;
    }
    let sql = site.inbox.migration_sql(site.dialect, 0);
    script(site, sql.split_inclusive("VALUES (1, 1);").next().unwrap()).await;
}

async fn insert_marker(site: &Site, id: &str, days: i64) {
    let values = format!("'{GROUP}', '{}', '{id}', {}", site.prefix, days_ago(days));
    site.sql(&format!(
        "INSERT INTO @inbox (consumer, source, event_id, handled_at) VALUES ({values})"
    ))
    .await;
}

/// Writes the row that version 1 wrote for an event of a counter.
async fn insert_parked(site: &Site, counter: i64, step: i64) {
    let source = &site.prefix;
    let envelope = format!(
        r#"{{"attributes":[["id","{counter}-{step}"],["source","{source}"],["type","counted"],["subject","{counter}"],["aggregatetype","counter"]],"content_type":null,"destination":"counters","headers":[["note","😀"]],"key":null}}"#
    );
    let body = format!(r#"{{"counter":{counter},"step":{step}}}"#);
    let sql = format!(
        "INSERT INTO {source}inbox_parked (parked_at, body_bytes, consumer, aggregate_key, source, \
         event_id, event_type, aggregate_type, aggregate_id, reason, envelope, body) \
         VALUES (1, {}, '{GROUP}', '{source},counter,{counter}', '{source}', '{counter}-{step}', \
         'counted', 'counter', '{counter}', 'a bug', {})",
        body.len(),
        if site.dialect == Dialect::Postgres { "$1, $2" } else { "?, ?" }
    );
    let params = [&envelope, &body].map(|text| Param::Bytes(Some(text.as_bytes()))).into();
    let mut connection = site.pool.clone().into_pool().connect().await.unwrap();
    connection.execute(&Statement { sql: sql.into(), params }).await.unwrap();
}

pub async fn all_that_version_1_stored_is_whole_and_its_grants_suffice<V: Variant>(site: &Site) {
    start_over_at_version_1(site).await;
    let key = |counter| format!("'{GROUP}', '{},counter,{counter}'", site.prefix);
    for (counter, step) in [(0, 1), (0, 2), (1, 1)] {
        insert_parked(site, counter, step).await;
    }
    site.sql(&format!(
        "INSERT INTO @inbox_holds (consumer, aggregate_key, head, due_at, attempts) \
         VALUES ({}, 1, NULL, 10), ({}, 3, 1, 2)",
        key(0),
        key(1)
    ))
    .await;
    let version = "INSERT INTO @inbox_versions (consumer, aggregate_key, version) VALUES";
    site.sql(&format!("{version} ({}, 7)", key(2))).await;
    insert_marker(site, "2-1", 1).await;
    insert_marker(site, "expired", 40).await;

    site.with_user(&GRANTS, async |url| {
        let migrated = site.inbox.migrate(site.pool.clone()).await.unwrap();
        assert_eq!((migrated.from, migrated.to), (1, 2));
        if site.dialect == Dialect::MySql {
            script(site, &site.inbox.migration_sql(site.dialect, 0)).await;
        }
        let breaking = "SELECT count(*) FROM @inbox_migrations WHERE version > 1 AND breaking <> 0";
        assert_eq!(site.number(breaking).await, 0);
        assert_eq!(site.parked_line().await, "0-1 parked, 0-2 waiting, 1-1 retrying");
        let head = site.parked().await.remove(0);
        assert_eq!((head.attempts, head.reason.as_deref()), (10, Some("a bug")));
        assert_eq!(site.admin.message(1).await.unwrap().unwrap().header("note"), Some("😀"));

        let pool = AnyPool::open(url).unwrap();
        assert_eq!(site.inbox.clean_up(pool.clone()).await.unwrap(), 1);
        let consumer = site.counting_on::<V>(V::pool(url)).version_guard();
        for (message, days, outcome) in [
            (Counted::message(2, 1), 2, Outcome::Duplicate),
            (Counted::message(2, 2).aggregate_version(6), 0, Outcome::Outdated),
            (Counted::message(0, 3), 0, Outcome::Parked),
            (Counted::message(3, 1).id("expired"), 50, Outcome::Parked),
            (Message::bytes("counter", "0", "viewed", "").id("viewed"), 0, Outcome::Unhandled),
        ] {
            assert_eq!(consumer.deliver(site.aged(message, days)).await.unwrap(), outcome);
        }
        // Version 1 reaches a parked row only through its aggregate's key, and its hold.
        let in_its_reach = "SELECT count(*) FROM @inbox_parked WHERE aggregate_key LIKE '%,%' \
            OR aggregate_key IN (SELECT aggregate_key FROM @inbox_holds)";
        assert_eq!(site.number(in_its_reach).await, 4);

        let admin = InboxAdmin::new(&format!("{}.inbox", site.schema), pool).unwrap();
        admin.retry(&ParkedFilter::default()).await.unwrap();
        consumer.deliver_retried().await.unwrap();
    })
    .await;
    assert_eq!(site.counters().await, [3, 1, 0, 0]);
    assert_eq!(site.parked_line().await, "expired too-old, viewed unhandled");
}

pub async fn markers_that_were_deleted_with_no_record_are_allowed_for<V: Variant>(site: &Site) {
    start_over_at_version_1(site).await;
    site.sql("UPDATE @inbox_migrations SET applied_at = '2020-01-01 00:00:00'").await;
    insert_marker(site, "oldest", 29).await;
    insert_marker(site, "newer", 20).await;
    site.inbox.migrate(site.pool.clone()).await.unwrap();
    let consumer = site.counting::<V>();
    for (counter, days, outcome) in [(0, 31, Outcome::Parked), (1, 29, Outcome::Handled)] {
        let message = site.aged(Counted::message(counter, 1), days);
        assert_eq!(consumer.deliver(message).await.unwrap(), outcome);
    }

    // With markers kept for 10 days, an instance of version 1 is the first to clean up.
    site.sql(&format!("DELETE FROM @inbox WHERE handled_at < {}", days_ago(10))).await;
    let shorter = site.inbox.clone().retention(std::time::Duration::from_secs(10 * 86_400));
    assert_eq!(shorter.clean_up(site.pool.clone()).await.unwrap(), 0);
    for (counter, days, outcome) in [(2, 20, Outcome::Parked), (3, 9, Outcome::Handled)] {
        let message = site.aged(Counted::message(counter, 1), days);
        assert_eq!(consumer.deliver(message).await.unwrap(), outcome);
    }
}
