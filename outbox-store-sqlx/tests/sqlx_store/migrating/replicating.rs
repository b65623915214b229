//! A database with an outbox and an inbox, published `FOR ALL TABLES` to a real subscriber.

use std::panic::{AssertUnwindSafe, resume_unwind};

use futures_util::FutureExt;
use outbox_core::Payload;
use outbox_sql::Job;
use outbox_sql::driver::Row;
use outbox_store_sqlx::{Dialect, Inbox, Key, Message, SqlxPool};
use outbox_testkit::conformance::store::StoreFixture;

use super::{create_version_1, eventually, in_own_database, number, version_1};
use crate::fixture::{Database, MINUTE, server};

/// Two databases at version 1, with the publisher's names in both.
struct Pair<'a> {
    publisher: &'a Database,
    subscriber: &'a Database,
}

async fn with_pair(publication_options: &str, case: impl AsyncFnOnce(&Pair)) {
    let url = server("TEST_POSTGRES_URL");
    in_own_database(&url, "", async |publisher| {
        in_own_database(&url, "", async |subscriber| {
            let name = &publisher.schema;
            create_version_1(publisher).await;
            subscriber.sql(version_1(&publisher.outbox.migration_sql(Dialect::Postgres, 0))).await;
            for db in [publisher, subscriber] {
                db.sql(version_1(&inbox().migration_sql(Dialect::Postgres, 0))).await;
                db.sql("CREATE TABLE orders (id serial PRIMARY KEY)").await;
            }
            publisher
                .sql(&format!("CREATE PUBLICATION p FOR ALL TABLES {publication_options}"))
                .await;
            // On one server, a subscription that made its own slot would wait for itself.
            publisher
                .sql(&format!(
                    "SELECT 1 FROM pg_create_logical_replication_slot('{name}', 'pgoutput')"
                ))
                .await;
            let subscribe = format!(
                "CREATE SUBSCRIPTION {name} CONNECTION '{}' PUBLICATION p \
                 WITH (create_slot = false, copy_data = false)",
                publisher.url
            );
            subscriber.sql(&subscribe).await;
            let pair = Pair { publisher, subscriber };
            let outcome = AssertUnwindSafe(case(&pair)).catch_unwind().await;
            let unsubscribe = format!("DROP SUBSCRIPTION {name}");
            eventually("the slot is free", async || subscriber.try_sql(&unsubscribe).await.is_ok())
                .await;
            outcome.unwrap_or_else(|panic| resume_unwind(panic));
        })
        .await;
    })
    .await;
}

fn inbox() -> Inbox {
    Inbox::named("billing")
}

impl Pair<'_> {
    async fn migrate(&self, db: &Database) {
        let store = self.publisher.outbox.store(db.pool.clone());
        assert_eq!(store.migrate().await.unwrap().from, 1);
        assert_eq!(inbox().migrate(db.pool.clone()).await.unwrap().from, 1);
    }

    async fn errors(&self) -> i64 {
        let errors = "SELECT apply_error_count FROM pg_stat_subscription_stats WHERE subname";
        number(self.subscriber, &format!("{errors} = '{}'", self.publisher.schema)).await
    }

    async fn await_an_error(&self) {
        eventually("the subscriber fails", async || self.errors().await > 0).await;
    }

    async fn await_a_business_write(&self) {
        let id = number(self.publisher, "INSERT INTO orders DEFAULT VALUES RETURNING id").await;
        let arrived = format!("SELECT 1 FROM orders WHERE id = {id}");
        eventually("it replicates", async || !self.subscriber.sql(&arrived).await.is_empty()).await;
    }

    /// Publishes events, ages two of them, and cleans up: one is deleted and one truncated.
    async fn publish_and_clean_up(&self) {
        let db = self.publisher;
        let event = |id| Message::new("order", id, "paid", Payload::Json("{}".into())).id(id);
        let later = event("later").deliver_after(60 * MINUTE);
        db.enqueue(vec![event("deleted"), event("truncated"), event("kept"), later]).await;
        let lease = db.lease("relay", MINUTE).await.unwrap();
        let rows = db.step(&lease, &[]).await.unwrap();
        db.step(&lease, &rows).await.unwrap();
        db.sql(
            "UPDATE @outbox_history SET id = 1; \
             UPDATE @outbox_history SET settled_at = '2020-01-01' WHERE event_id <> 'kept'; \
             UPDATE @outbox_history SET week = (week + 4) % 8 WHERE event_id = 'truncated'; \
             UPDATE @outbox_settings SET paused = 0",
        )
        .await;
        let mut cleanup = db.store.cleanup().await.unwrap();
        assert_eq!((cleanup.run(|_| async {}).await.unwrap(), cleanup.weeks_truncated()), (1, 1));

        let SqlxPool::Postgres(pool) = db.pool.sqlx() else { unreachable!() };
        let first = inbox().begin(pool, Key::new("shop", "1").unwrap()).await.unwrap();
        first.unwrap().commit().await.unwrap();
        let expiring = inbox().retention(std::time::Duration::ZERO);
        assert_eq!(expiring.clean_up(pool.clone()).await.unwrap(), 1);
    }

    async fn assert_replication_goes_on(&self) {
        self.publish_and_clean_up().await;
        self.await_a_business_write().await;
        // A table with no key either refuses deletes, or has its whole rows compared.
        let tables = "SELECT oid::regclass::text, (pg_get_replica_identity_index(oid) IS NOT NULL)::int \
            FROM pg_class WHERE relkind = 'r' AND oid >= 16384";
        for row in self.publisher.sql(tables).await {
            let table = row.text(0).unwrap();
            assert_eq!(row.int(1), Some(1), "{table} has no key");
            if !table.ends_with("_migrations") {
                let all = format!("SELECT t::text FROM {table} t ORDER BY 1");
                let texts = |rows: Vec<Row>| Vec::from_iter(rows.iter().map(|row| row.text(0)));
                let theirs = texts(self.subscriber.sql(&all).await);
                assert_eq!(texts(self.publisher.sql(&all).await), theirs, "{table}");
            }
        }
    }
}

#[tokio::test]
async fn replication_never_stops_if_the_subscriber_is_migrated_first() {
    with_pair("", async |pair| {
        pair.migrate(pair.subscriber).await;
        pair.publisher.sql(SETTLE_AND_DELETE).await;
        pair.publisher.sql("UPDATE @outbox_lanes SET fence = 9").await;
        pair.migrate(pair.publisher).await;
        pair.assert_replication_goes_on().await;
        assert_eq!(pair.errors().await, 0);
    })
    .await;
}

const SETTLE_AND_DELETE: &str = "INSERT INTO @outbox_history (id, created_at, event_id, \
    aggregate_type, aggregate_id, event_type, payload, state, attempts) \
    VALUES (7, now(), 'old', 'order', '1', 'paid', '{}', 'published', 1); DELETE FROM @outbox_history";

#[tokio::test]
async fn a_subscriber_that_version_1_has_stopped_goes_on_once_it_is_migrated() {
    with_pair("", async |pair| {
        pair.publisher.sql(SETTLE_AND_DELETE).await;
        pair.await_an_error().await;
        pair.migrate(pair.subscriber).await;
        pair.await_a_business_write().await;
    })
    .await;
}

#[tokio::test]
async fn a_subscriber_that_is_migrated_last_catches_up() {
    with_pair("", async |pair| {
        pair.migrate(pair.publisher).await;
        pair.await_an_error().await;
        pair.migrate(pair.subscriber).await;
        pair.assert_replication_goes_on().await;
    })
    .await;
}

#[tokio::test]
async fn deletes_replicate_by_way_of_the_partitions_parent_too() {
    with_pair("WITH (publish_via_partition_root)", async |pair| {
        pair.migrate(pair.subscriber).await;
        pair.migrate(pair.publisher).await;
        pair.publish_and_clean_up().await;
        pair.await_a_business_write().await;
        // With this option, Postgres does not send a partition's truncation.
        let history = format!("{}.outbox_history", pair.publisher.schema);
        let rows = pair.subscriber.sql(&format!("SELECT event_id FROM {history} ORDER BY 1")).await;
        assert_eq!(
            Vec::from_iter(rows.iter().filter_map(|row| row.text(0))),
            ["kept", "truncated"]
        );
    })
    .await;
}
