//! What every [`Store`] must do. Implement [`StoreFixture`], then call
//! [`store_conformance!`](crate::store_conformance).

mod fixture;
mod harness;

#[doc(hidden)]
pub mod content;
#[doc(hidden)]
pub mod fetching;
#[doc(hidden)]
pub mod holding;
#[doc(hidden)]
pub mod leasing;
#[doc(hidden)]
pub mod model;
#[doc(hidden)]
pub mod settling;
#[doc(hidden)]
pub mod waiting;

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::time::Duration;

use futures_util::FutureExt;
#[cfg(doc)]
use outbox_core::Store;

pub use fixture::{Capabilities, StoreFixture};

/// Runs one case, and cleans up even if it fails or hangs.
#[doc(hidden)]
pub async fn run<F: StoreFixture>(fixture: F, case: impl AsyncFnOnce(&F)) {
    let case = AssertUnwindSafe(Box::pin(case(&fixture))).catch_unwind();
    let outcome = tokio::time::timeout(Duration::from_secs(300), case).await;
    fixture.clean_up().await;
    outcome.expect("the case hangs").unwrap_or_else(|panic| resume_unwind(panic));
}

/// Expands to one `#[tokio::test]` for each case of the store suite.
///
/// Its argument is a future of a [`StoreFixture`] on an empty outbox, evaluated anew for each case.
///
/// ```
/// mod memory {
///     outbox_testkit::store_conformance!(async { outbox_testkit::MemoryStore::new() });
/// }
/// ```
#[macro_export]
macro_rules! store_conformance {
    (@cases $fixture:expr; $($subject:ident { $($case:ident)* })*) => {$($(
        #[tokio::test]
        async fn $case() {
            use $crate::conformance::store::{run, $subject::$case};
            run($fixture.await, async |fixture| $case(fixture).await).await;
        }
    )*)*};
    ($fixture:expr) => {
        $crate::store_conformance! { @cases $fixture;
            fetching {
                an_empty_outbox_passes_its_check_and_yields_nothing
                pending_rows_come_in_the_order_they_were_enqueued
                rows_in_memory_are_skipped_and_forgotten_ones_come_again
                rows_in_memory_take_up_no_room
                a_fetch_is_bounded_by_rows
                a_fetch_is_bounded_by_bytes_but_takes_at_least_one_row
                headers_count_towards_the_size
                a_fetch_that_is_not_thorough_finds_new_events_and_passes_no_held_one
                events_of_very_different_sizes_come_whole_and_in_order
                a_lower_id_that_commits_later_is_fetched
                looking_past_a_hot_aggregate_keeps_every_order_and_misses_nothing
                a_transaction_left_open_is_neither_waited_for_nor_missed
                a_row_kept_in_memory_for_long_comes_again_once_forgotten
                a_rolled_back_event_never_appears
                a_pause_stops_fetching_but_not_settling_or_leasing
            }
            content {
                payloads_are_kept_byte_for_byte_also_when_held
                every_envelope_field_is_kept_also_when_held
                a_scheduled_event_comes_back_intact
                an_event_gets_a_fresh_id_and_the_current_time
                aggregates_that_only_look_alike_are_not_held_together
                event_ids_that_only_look_alike_are_different_events
                destinations_that_only_look_alike_are_woken_apart
                no_error_text_makes_a_step_fail
                a_long_destination_can_be_awaited
            }
            settling {
                a_settled_row_is_never_fetched_again
                settling_takes_no_row_that_lies_between_those_it_names
                one_write_settles_pending_and_held_rows
                thousands_of_rows_are_skipped_held_and_settled_at_once
                a_held_backlog_that_is_settled_while_it_is_fetched_keeps_its_order
                settling_under_another_event_id_settles_nothing
                two_rows_with_one_event_id_are_settled_apart
                settling_a_row_that_was_discarded_meanwhile_is_harmless
                a_cancelled_write_is_all_or_nothing_and_leaves_no_lock
            }
            holding {
                a_dead_head_holds_its_aggregate_and_no_other
                a_backlog_behind_a_dead_head_hides_no_other_event
                a_hot_aggregate_is_read_back_in_runs_and_in_order
                held_and_pending_rows_share_one_room
                a_head_keeps_its_failures_and_the_next_starts_afresh
                one_write_settles_a_head_and_holds_the_next
                one_write_holds_aggregates_for_different_reasons
                a_skipped_head_is_discarded_and_the_next_is_due
                an_operator_frees_a_head_by_retrying_or_discarding_it
                the_setback_of_a_discarded_head_spares_the_next
                a_late_commit_with_a_lower_id_queues_behind_the_head
            }
            waiting {
                a_head_comes_back_after_its_delay_and_no_sooner
                a_wake_frees_the_heads_that_have_waited_longest
                a_new_owner_learns_which_destinations_are_awaited
                a_wake_does_not_revive_a_head_that_has_since_died
                a_future_event_is_set_aside_and_holds_up_nothing
                a_scheduled_event_comes_once_when_due_and_no_sooner
                a_future_event_of_a_held_aggregate_keeps_its_time
            }
            leasing {
                a_leased_lane_is_given_to_nobody_else
                relays_that_ask_at_once_never_get_the_same_lane
                a_lane_its_owner_no_longer_lists_gets_a_new_fence
                a_lease_is_lost_with_any_one_of_its_lanes
                a_lapsed_lease_is_taken_over_with_all_that_was_unsettled
                a_lease_that_is_renewed_does_not_lapse
                a_fenced_step_writes_nothing
                a_released_lane_is_free_at_once
                releasing_a_lane_that_has_changed_hands_does_nothing
                lanes_are_shared_evenly_and_return_when_a_relay_leaves
                a_silent_relay_stops_counting_towards_the_shares
                changing_the_lane_count_fences_every_lease
                each_aggregate_is_in_exactly_one_lane_pending_or_held
                a_wake_leaves_the_heads_of_other_lanes_alone
                a_settle_leaves_the_rows_of_other_lanes_alone
            }
            model {
                random_histories_end_as_they_do_in_memory
            }
        }
    };
}
