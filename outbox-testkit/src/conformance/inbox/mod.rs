//! What every [`InboxStore`] must do. Implement [`InboxFixture`], then call
//! [`inbox_conformance!`](crate::inbox_conformance).

mod harness;

#[doc(hidden)]
pub mod marking;
#[doc(hidden)]
pub mod parking;

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::time::Duration;

use futures_util::FutureExt;
use outbox_core::inbox::InboxStore;

/// An empty inbox, and somewhere in the same database to write effects.
pub trait InboxFixture {
    /// The adapter under test.
    type Store: InboxStore;

    /// A new instance of this consumer's store, which keeps markers for `retention`.
    fn store(&self, consumer: &str, retention: Duration) -> Self::Store;

    /// Writes one more effect, in the transaction that is open on `connection`.
    fn write_effect(
        &self,
        connection: &mut <Self::Store as InboxStore>::Connection,
    ) -> impl Future<Output = ()>;

    /// How many effects have committed.
    fn effects(&self) -> impl Future<Output = u64>;

    /// Removes what the case has left.
    fn clean_up(&self) -> impl Future<Output = ()>;
}

/// Runs one case, and cleans up even if it fails or hangs.
#[doc(hidden)]
pub async fn run<F: InboxFixture>(fixture: F, case: impl AsyncFnOnce(&F)) {
    let case = AssertUnwindSafe(Box::pin(case(&fixture))).catch_unwind();
    let outcome = tokio::time::timeout(Duration::from_secs(300), case).await;
    fixture.clean_up().await;
    outcome.expect("the case hangs").unwrap_or_else(|panic| resume_unwind(panic));
}

/// Expands to one `#[tokio::test]` for each case of the inbox suite. It needs tokio's `macros` and
/// `rt-multi-thread`.
///
/// Its argument is a future of an [`InboxFixture`], evaluated anew for each case.
#[macro_export]
macro_rules! inbox_conformance {
    (@cases $fixture:expr; $($subject:ident { $($case:ident)* })*) => {$($(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $case() {
            use $crate::conformance::inbox::{run, $subject::$case};
            run($fixture.await, async |fixture| $case(fixture).await).await;
        }
    )*)*};
    ($fixture:expr) => {
        $crate::inbox_conformance! { @cases $fixture;
            marking {
                markers_commit_with_their_effect_and_belong_to_one_consumer
                a_batch_marks_only_the_messages_that_it_admits
                overlapping_batches_admit_each_event_once
                a_message_from_before_a_deleted_marker_is_too_old_and_holds_nothing_up
                versions_rise_with_their_transaction
            }
            parking {
                parked_messages_come_back_whole_once_and_in_order
                a_message_is_stored_only_if_it_must_be
                a_head_keeps_its_wait_and_its_failures_and_the_next_starts_afresh
                a_survey_names_the_longest_due_first_and_no_head_is_tried_twice_at_once
            }
        }
    };
}
