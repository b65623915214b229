//! What the member's thread and the subscriber's caller share.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use outbox_broker_common::lock;
use outbox_core::{BrokerError, Incoming};
use tokio::sync::Notify;

use super::offsets::{KafkaReceipt, OffsetTracker};
use crate::threads;

#[derive(Default)]
pub(super) struct Mailbox {
    pub(super) state: Mutex<State>,
    /// There is a message or an error, or the mailbox has closed.
    pub(super) wake_caller: Notify,
    /// There is room for messages again, or the mailbox has closed.
    wake_member: Condvar,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) tracker: OffsetTracker,
    /// For the next `receive` to return.
    error: Option<BrokerError>,
    wants_room: bool,
    pub(super) closed: bool,
}

impl Mailbox {
    pub(super) async fn next(&self) -> Result<(KafkaReceipt, Incoming), BrokerError> {
        loop {
            if let Some(result) = self.take() {
                return result;
            }
            self.wake_caller.notified().await;
        }
    }

    fn take(&self) -> Option<Result<(KafkaReceipt, Incoming), BrokerError>> {
        let mut state = lock(&self.state);
        if let Some(error) = state.error.take().or_else(|| state.closed.then(threads::stopped)) {
            return Some(Err(error));
        }
        let delivery = state.tracker.pop()?;
        if state.wants_room && state.tracker.is_low() {
            state.wants_room = false;
            self.wake_member.notify_one();
        }
        Some(Ok(delivery))
    }

    /// Whether another message fits, after blocking for at most `limit`.
    pub(super) fn wait_for_room(&self, limit: Duration) -> bool {
        let mut state = lock(&self.state);
        state.wants_room = state.tracker.is_full();
        let (state, _) = self
            .wake_member
            .wait_timeout_while(state, limit, |state| state.wants_room && !state.closed)
            .unwrap_or_else(PoisonError::into_inner);
        !state.tracker.is_full()
    }

    /// Makes the next `receive` fail, while the session goes on.
    pub(super) fn report(&self, error: BrokerError) {
        lock(&self.state).error = Some(error);
        self.wake_caller.notify_one();
    }

    /// Ends the session. One lock covers both changes, or the caller could take the error, keep
    /// the session, and fail a second time.
    pub(super) fn fail(&self, error: BrokerError) {
        let mut state = lock(&self.state);
        state.error = Some(error);
        state.closed = true;
        self.wake_caller.notify_one();
    }

    pub(super) fn close(&self) {
        lock(&self.state).closed = true;
        self.wake_member.notify_one();
        self.wake_caller.notify_one();
    }

    pub(super) fn is_closed(&self) -> bool {
        lock(&self.state).closed
    }
}
