//! Blocking diesel and diesel-async against real Postgres, MySQL and SQLite.

mod connections;
mod enqueueing;
mod failing;
mod fixture;
mod tls;
mod variant;

/// Runs the store suite and the writer's cases on each variant.
macro_rules! on_each {
    ($($variant:ident)*) => {$(
        mod $variant {
            use crate::fixture::Database;
            use crate::variant::$variant as variant;

            outbox_testkit::store_conformance!(Database::new(variant()));

            on_each! { @cases
                enqueueing::events_commit_and_roll_back_with_the_business_write
                enqueueing::a_nested_transaction_is_a_savepoint
                enqueueing::an_invalid_event_writes_none_of_its_batch
                enqueueing::a_swallowed_enqueue_failure_commits_nothing
                enqueueing::writers_that_read_first_all_commit
                failing::errors_are_classed_and_quote_no_payload
            }
        }
    )*};
    (@cases $($subject:ident::$case:ident)*) => {$(
        #[tokio::test]
        async fn $case() {
            Database::run(variant(), crate::$subject::$case).await;
        }
    )*};
}

on_each!(postgres pgbouncer mysql sqlite async_postgres async_mysql async_sqlite);
