//! One aggregate's messages in memory, and what is being done for it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{Job, Outcome, Route};
use crate::inbox::{Cause, Deferral, Tries};

/// An unacknowledged message.
#[derive(Debug)]
pub(super) struct Pending<M, R> {
    pub message: M,
    pub receipt: R,
    pub bytes: usize,
    pub route: Route,
    pub received: Instant,
    pub tries: Tries,
    /// The largest batch that it may be in. Each batch that fails with it halves this.
    pub batch_limit: usize,
}

/// An aggregate has at most one job at a time, which is what keeps its messages in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// Its first message waits for a worker.
    Ready,
    /// Its first message has failed, and waits until this time.
    BackingOff(Instant),
    /// Its first messages are being applied.
    Applying,
    /// Its first message is being stored. If that succeeds, this is the outcome.
    Parking(Outcome),
    /// Its parked head is being applied, in a turn that began at this time.
    Resuming(Instant),
    /// A failure of its parked head is being recorded, with this wait.
    Deferring(Option<Duration>),
}

#[derive(Debug)]
pub(super) struct Queue<M, R> {
    pub messages: VecDeque<Pending<M, R>>,
    pub phase: Phase,
    /// Why the first message is to be parked. With `None` it is to be applied.
    pub cause: Option<Cause>,
    /// It keeps other aggregates out of memory, so it moves to the inbox.
    pub is_crowding: bool,
    /// If its parked head is due, how many of `messages` go first. Taking turns keeps a long queue
    /// in the inbox and a stream of new messages from starving each other.
    pub resumes_after: Option<usize>,
    /// How often in a row the inbox has failed for the first message.
    pub outages: u32,
}

impl<M: Clone, R> Queue<M, R> {
    pub fn new(phase: Phase) -> Self {
        Self {
            messages: VecDeque::new(),
            phase,
            cause: None,
            is_crowding: false,
            resumes_after: None,
            outages: 0,
        }
    }

    /// Starts parking the first message, if that is what it needs.
    pub fn start_parking(&mut self) -> Option<Job<M>> {
        let cause = self.cause_to_park()?;
        let outcome = if cause == Cause::Unhandled { Outcome::Unhandled } else { Outcome::Parked };
        self.phase = Phase::Parking(outcome);
        Some(Job::Park(self.messages.front()?.message.clone(), cause))
    }

    fn cause_to_park(&self) -> Option<Cause> {
        let first = self.messages.front()?;
        // In its aggregate's queue in the inbox, it would come to wait for an operator.
        if first.route == Route::Unhandled {
            return Some(Cause::Unhandled);
        }
        let set_aside = || {
            let why = "its aggregate is slow, and was set aside to let others pass".into();
            Cause::Deferred(Deferral { why, tries: first.tries, retry_in: Some(Duration::ZERO) })
        };
        self.cause.clone().or_else(|| self.is_crowding.then(set_aside))
    }

    /// Adds its first messages to `batch`, for as long as they have this `route` and fit. `limit` is
    /// the lowest limit of the batch's messages. Returns how many it added.
    pub fn join_batch(
        &mut self,
        route: Route,
        batch: &mut Vec<(M, Tries)>,
        limit: &mut usize,
    ) -> usize {
        if self.cause.is_some() || self.is_crowding {
            return 0;
        }
        let before = batch.len();
        for pending in &self.messages {
            if pending.route != route || batch.len() >= pending.batch_limit.min(*limit) {
                break;
            }
            *limit = pending.batch_limit.min(*limit);
            batch.push((pending.message.clone(), pending.tries));
            self.phase = Phase::Applying;
        }
        batch.len() - before
    }

    /// Takes out a message that may be acknowledged.
    pub fn remove(&mut self, index: usize) -> Option<Pending<M, R>> {
        self.outages = 0;
        self.resumes_after = self.resumes_after.map(|left| left.saturating_sub(1));
        self.messages.remove(index)
    }

    pub fn bytes(&self) -> usize {
        self.messages.iter().map(|pending| pending.bytes).sum()
    }
}
