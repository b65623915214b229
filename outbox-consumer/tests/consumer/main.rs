//! The guard and the loop, on real databases and brokers.
mod failing;
mod fixture;
mod guarding;
mod handling;
mod killing;
mod parking;
#[cfg(feature = "otel")]
mod tracing_through;
mod variant;

/// Runs the cases on each variant. Those after `+` need a server.
macro_rules! on_each {
    ($($module:ident: $variant:ident $(+ $subject:ident::$case:ident)*;)*) => {$(
        mod $module {
            on_each! { @cases $variant $($subject::$case)*
                guarding::copies_handled_at_the_same_moment_have_one_effect
                guarding::a_copy_waits_for_the_first_and_takes_over_if_that_is_dropped
                guarding::keys_that_differ_in_any_byte_are_different_events
                guarding::the_version_guard_drops_older_versions_and_reports_gaps
                guarding::cleanup_deletes_only_this_consumers_expired_markers
                failing::a_swallowed_error_that_ended_the_transaction_commits_nothing
                failing::a_swallowed_error_that_undid_only_its_statement_commits_the_rest
                failing::a_handler_that_panics_or_hangs_is_rolled_back_and_parked
                failing::a_cancelled_handler_is_not_acknowledged
                failing::a_crash_on_either_side_of_the_commit_leaves_one_effect
                handling::a_follow_up_commits_with_the_effect_and_names_its_cause
                parking::poison_holds_only_its_aggregate_and_a_retry_applies_all_in_order
                parking::overlapping_instances_park_and_resume_without_loss_or_disorder
                parking::discarding_a_head_releases_its_followers_and_drops_later_copies
                parking::a_message_with_no_id_is_parked_until_an_extractor_finds_one
            }
        }
    )*};
    (@cases $variant:ident $($subject:ident::$case:ident)*) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $case() {
            use crate::variant::{$variant as V, Variant};
            crate::fixture::Site::run(V::DIALECT, crate::$subject::$case::<V>).await;
        }
    )*};
}

on_each! {
    sqlx_postgres: SqlxPostgres
        + failing::a_database_restart_parks_nothing + failing::a_silent_database_parks_nothing;
    sqlx_pgbouncer: SqlxPgBouncer;
    sqlx_mysql: SqlxMySql
        + failing::a_database_restart_parks_nothing + failing::a_silent_database_parks_nothing;
    sqlx_sqlite: SqlxSqlite;
    diesel_postgres: DieselPostgres + failing::a_database_restart_parks_nothing;
    diesel_mysql: DieselMySql + failing::a_database_restart_parks_nothing;
    diesel_sqlite: DieselSqlite;
}
