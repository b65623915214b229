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

/// The outbox, as a new role with an operator's grants, which is named after the schema.
async fn as_operator(database: &Database) -> outbox_sql::SqlStore {
    let role = &database.schema;
    let grants = database
        .outbox
        .grants_sql(outbox_sql::Dialect::Postgres, outbox_sql::Role::Operator, role)
        .unwrap();
    database.sql(&format!("CREATE ROLE {role} LOGIN PASSWORD 'x'; {grants}")).await;
    let mut url = url::Url::parse(&database.url).unwrap();
    url.set_username(role).and(url.set_password(Some("x"))).unwrap();
    database.outbox.store(AnyPool::open(url.as_str()).unwrap())
}

on!(postgres: rows_that_a_policy_hides_are_neither_truncated_nor_left_out_of_a_replay);
async fn rows_that_a_policy_hides_are_neither_truncated_nor_left_out_of_a_replay(
    database: &Database,
) {
    Relay::on(database).await.publish([event("a", 0)]).await;
    age(database, 21, "true").await;
    database.sql("UPDATE @outbox_history SET settled_at = now()").await;
    database.sql("ALTER TABLE @outbox_history ENABLE ROW LEVEL SECURITY").await;
    let store = as_operator(database).await;
    let cleaned = store.cleanup().await.unwrap().run(|_| async {}).await;
    let found = store.replay(&ReplayRequest::default()).await.unwrap().run(|_| async {}).await;
    database.sql(&format!("DROP OWNED BY {0}; DROP ROLE {0}", database.schema)).await;
    assert_eq!(count(database, "@outbox_history").await, 1);
    for outcome in [cleaned, found] {
        assert!(outcome.unwrap_err().to_string().contains("row-level security"));
    }
}

on!(postgres: a_partition_that_was_detached_is_not_truncated);
async fn a_partition_that_was_detached_is_not_truncated(database: &Database) {
    Relay::on(database).await.publish([event("a", 0)]).await;
    age(database, 21, "true").await;
    let week = database.sql("SELECT week FROM @outbox_history").await[0].int(0).unwrap();
    let partition = format!("@outbox_history_{week}");
    database.sql(&format!("ALTER TABLE @outbox_history DETACH PARTITION {partition}")).await;
    assert_eq!(clean(&database.store).await, (0, 0, 0));
    assert_eq!(count(database, &partition).await, 1);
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

    let (role, store) = (&database.schema, as_operator(database).await);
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
