//! What a [`Dispatcher`] is told, and what it asks for.
//!
//! `M` is a message and `R` its receipt, in whatever form the driver keeps them.

use std::time::Instant;

#[cfg(doc)]
use super::Dispatcher;
use super::Failed;
use crate::inbox::{AggregateKey, Cause, Deferral, Parked, Tries};

/// A message from the broker.
#[derive(Debug)]
pub struct Arrival<M, R> {
    /// The message.
    pub message: M,
    /// What acknowledges it.
    pub receipt: R,
    /// Its aggregate.
    pub aggregate: AggregateKey,
    /// The memory that it takes.
    pub bytes: usize,
    /// How it is handled.
    pub route: Route,
}

/// How a message is handled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// In a transaction of its own.
    Single,
    /// Together with other messages for the batch handler of this number.
    Batch(usize),
    /// Not at all, for want of a handler. It is kept in the inbox, and its aggregate goes on.
    Unhandled,
    /// Not at all, by choice.
    Ignored,
}

/// What a driver must do next.
#[derive(Debug)]
pub enum Command<M, R> {
    /// Start this job, and pass its report to [`Dispatcher::handle_report`].
    Start(Ticket, Job<M>),
    /// Count this outcome, and acknowledge its message. One from the inbox has no receipt.
    Conclude(Outcome, Option<R>),
    /// Survey the inbox for at most this many aggregates that are due, and pass them to
    /// [`Dispatcher::handle_survey`]. Pass none if it fails.
    Survey(usize),
    /// Poll again after the next message or result, or at this time if there is one.
    Wait(Option<Instant>),
    /// The dispatcher was told to stop, and no job is left.
    Finish,
}

/// Names the aggregates that a job works on, each with its number of messages there.
#[derive(Debug)]
pub struct Ticket(pub(super) Vec<(AggregateKey, usize)>);

/// One transaction in the inbox's database. Any job may end in [`Report::Failed`].
#[derive(Debug)]
pub enum Job<M> {
    /// Write these messages' markers, run their one handler, and commit.
    Apply(Vec<(M, Tries)>),
    /// Store this message in the inbox.
    Park(M, Cause),
    /// If this aggregate's parked head is due, apply it.
    Resume(AggregateKey),
    /// Record a failure of this aggregate's head, which is in this row.
    Defer(AggregateKey, i64, Deferral),
}

/// How a job ended.
#[derive(Debug)]
pub enum Report {
    /// [`Job::Apply`] has committed. It has an entry for each message: `None` if that one must be
    /// parked, because it is behind a parked message or too old.
    Applied(Vec<Option<Outcome>>),
    /// [`Job::Park`] has committed.
    Parked(Parked),
    /// [`Job::Resume`] has committed.
    Resumed {
        /// What became of the head.
        outcome: Outcome,
        /// Whether no message was behind it.
        was_last: bool,
    },
    /// [`Job::Resume`] found no head that was due and free.
    NotDue,
    /// [`Job::Resume`] found a head, and could not apply it.
    HeadFailed {
        /// The head's row.
        row: i64,
        /// Its failures before this one.
        tries: Tries,
        /// This one.
        failed: Failed,
    },
    /// [`Job::Defer`] has committed.
    Deferred,
    /// The job has rolled back, or is not known to have committed.
    Failed(Failed),
}

/// What became of a message. After any of these it is acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// Its effect has committed.
    Handled,
    /// Another copy has had the effect.
    Duplicate,
    /// It is stored in the inbox, for its own sake, behind an earlier message, or as too old.
    Parked,
    /// Its type is ignored, and nothing is stored.
    Ignored,
    /// The version guard has seen a later version of its aggregate.
    Outdated,
    /// Its type has no handler. It is kept in the inbox, and its aggregate goes on.
    Unhandled,
}
