//! Truncating weeks of history, which only Postgres does.

use outbox_sql::{HeldFilter, Job, ReplayRequest};
use outbox_store_sqlx::AnyPool;
use outbox_testkit::conformance::store::StoreFixture;

use super::{Relay, age, count, event, run};
use crate::fixture::{Database, Writer, on};

/// The events deleted, and the weeks truncated and busy.
async fn clean(store: &outbox_sql::SqlStore) -> (u64, u32, u32) {
    let mut cleanup = store.cleanup().await.unwrap();
    (cleanup.run(|_| async {}).await.unwrap(), cleanup.weeks_truncated(), cleanup.weeks_busy())
}

on!(postgres: a_week_in_use_is_left_for_later_and_one_recent_row_prevents_truncation);
async fn a_week_in_use_is_left_for_later_and_one_recent_row_prevents_truncation(
    database: &Database,
) {
    Relay::on(database).await.publish((0..3).flat_map(|n| [event("a", n), event("b", n)])).await;
    age(database, 21, "aggregate_id = 'a'").await;
    age(database, 35, "aggregate_id = 'b'").await;
    database.sql("UPDATE @outbox_history SET settled_at = now() WHERE event_id = 'b-2'").await;

    let Writer::Postgres(mut backup) = database.writer().await else { unreachable!() };
    let read = format!("SELECT count(*) FROM {}.outbox_history", database.schema);
    sqlx::raw_sql(sqlx::AssertSqlSafe(read)).execute(&mut *backup).await.unwrap();
    assert_eq!(clean(&database.store).await, (2, 0, 1));
    database.commit(Writer::Postgres(backup)).await;
    assert_eq!(clean(&database.store).await, (0, 1, 0));
    assert_eq!(count(database, "@outbox_history").await, 1);
}

on!(postgres: the_documented_grants_are_enough_for_a_role_that_owns_nothing);
async fn the_documented_grants_are_enough_for_a_role_that_owns_nothing(database: &Database) {
    let mut relay = Relay::on(database).await;
    relay.publish([event("old", 0), event("stray", 0), event("new", 0)]).await;
    relay.hold([event("a", 0), event("a", 1)], outbox_core::store::Until::OperatorActs, "no").await;
    age(database, 21, "aggregate_id = 'old'").await;
    database
        .sql("UPDATE @outbox_history SET settled_at = '2020-01-01' WHERE event_id = 'stray-0'")
        .await;

    let role = &database.schema;
    let grants = database
        .outbox
        .grants_sql(outbox_sql::Dialect::Postgres, outbox_sql::Role::Operator, role)
        .unwrap();
    database.sql(&format!("CREATE ROLE {role} LOGIN PASSWORD 'x'; {grants}")).await;
    let mut url = url::Url::parse(&database.url).unwrap();
    url.set_username(role).and(url.set_password(Some("x"))).unwrap();
    let store = database.outbox.store(AnyPool::open(url.as_str()).unwrap());

    assert_eq!(clean(&store).await, (1, 1, 0));
    assert_eq!(store.status().await.unwrap().dead.value, 1);
    assert_eq!(store.held(&HeldFilter::default(), 5).await.unwrap().len(), 1);
    assert_eq!(
        (store.retry("a-0").await.unwrap(), store.discard("a-0", "junk").await.unwrap()),
        (1, 1)
    );
    assert_eq!(
        run(store.replay(&ReplayRequest::default()).await.unwrap().finish().await.unwrap()).await,
        1
    );
    store.set_paused(true).await.unwrap();
    let directory = tempfile::tempdir().unwrap();
    run(store.cleanup_to_archive(directory.path()).await.unwrap()).await;
    database.sql(&format!("DROP OWNED BY {role}; DROP ROLE {role}")).await;
}
