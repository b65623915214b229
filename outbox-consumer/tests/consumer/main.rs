//! The guard and the loop, on real databases and brokers.
mod batching;
mod conformance;
mod damage;
mod emitting;
mod failing;
mod fixture;
mod guarding;
mod handling;
mod killing;
mod outages;
mod parking;
mod reading;
mod rebuilding;
mod rereading;
mod sessions;
mod simulation;
#[cfg(feature = "otel")]
mod tracing_through;
mod unhandled;
mod upgrading;
mod variant;
mod waiting;

/// Runs the cases on each variant. Those in brackets are for that variant alone.
macro_rules! on_each {
    ($($module:ident: $variant:ident $(on a $server:ident)? $([$subject:ident::$case:ident])*;)*) => {$(
        mod $module {
            outbox_testkit::inbox_conformance!(crate::conformance::Fixture::<crate::variant::$variant>::new());
            $(on_each! { @$server $variant })?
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
                batching::a_failing_batch_is_split_and_only_its_culprit_is_parked
                batching::the_guard_claims_many_events_at_once
                waiting::a_wait_and_the_count_of_tries_outlast_a_restart
                damage::an_unreadable_parked_message_waits_for_an_operator_alone
                rereading::a_message_older_than_the_markers_is_parked_and_holds_nothing_up
                unhandled::a_type_with_no_handler_is_kept_and_a_retry_applies_it
                parking::a_message_with_no_id_is_parked_until_an_extractor_finds_one
            }
        }
    )*};
    (@server $variant:ident) => {
        on_each! { @cases $variant
            outages::a_database_restart_parks_nothing
            outages::the_server_ends_the_transaction_of_a_frozen_instance
            outages::a_handler_that_ends_its_own_connection_shows_as_retrying
        }
    };
    (@cases $variant:ident $($subject:ident::$case:ident)*) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $case() {
            use crate::variant::{$variant as V, Variant};
            crate::fixture::Site::run(V::DIALECT, crate::$subject::$case::<V>).await;
        }
    )*};
}

on_each! {
    sqlx_postgres: SqlxPostgres on a server
        [outages::a_silent_database_parks_nothing]
        [sessions::postgres_defaults_change_nothing]
        [sessions::row_security_is_refused_and_lets_no_message_pass_its_head]
        [sessions::a_table_rewrite_hides_no_hold_and_no_marker]
        [upgrading::all_that_version_1_stored_is_whole_and_its_grants_suffice]
        [upgrading::markers_that_were_deleted_with_no_record_are_allowed_for]
        [rereading::a_marker_outlasts_every_copy_whatever_the_brokers_clock_says];
    sqlx_pgbouncer: SqlxPgBouncer;
    sqlx_mysql: SqlxMySql on a server
        [damage::a_message_larger_than_a_packet_is_parked_whole]
        [sessions::mysql_defaults_change_nothing]
        [upgrading::all_that_version_1_stored_is_whole_and_its_grants_suffice]
        [upgrading::markers_that_were_deleted_with_no_record_are_allowed_for]
        [rereading::a_marker_outlasts_every_copy_whatever_the_brokers_clock_says];
    sqlx_sqlite: SqlxSqlite
        [damage::deleting_a_parked_head_by_hand_releases_its_followers]
        [upgrading::all_that_version_1_stored_is_whole_and_its_grants_suffice]
        [upgrading::markers_that_were_deleted_with_no_record_are_allowed_for]
        [rereading::a_marker_outlasts_every_copy_whatever_the_brokers_clock_says]
        [rereading::an_old_message_is_handled_unless_a_later_marker_was_deleted]
        [unhandled::ignoring_stores_nothing_and_parking_holds_the_aggregate]
        [unhandled::a_kept_message_expires_with_the_markers];
    diesel_postgres: DieselPostgres on a server
        [sessions::postgres_defaults_change_nothing]
        [sessions::row_security_is_refused_and_lets_no_message_pass_its_head];
    diesel_mysql: DieselMySql on a server
        [outages::a_silent_database_parks_nothing]
        [damage::a_message_larger_than_a_packet_is_parked_whole]
        [sessions::mysql_defaults_change_nothing];
    diesel_sqlite: DieselSqlite;
}
