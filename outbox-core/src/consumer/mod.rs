//! The consumer's state machine: it decides when to apply, retry, park and acknowledge.
//!
//! One [`Dispatcher`] works for one running consumer. It does no I/O. A driver calls
//! [`Dispatcher::poll`], carries out each [`Command`], and hands the results back, with the time as
//! an argument.
//!
//! Only [`Outcome`] is for users. The rest is public for the tokio driver, and may change in any
//! release.

mod command;
mod config;
mod dispatcher;
mod queue;
mod retry;
#[cfg(test)]
mod simulation;
mod surveys;
#[cfg(test)]
mod tests;

pub use command::{Arrival, Command, Job, Outcome, Report, Route, Ticket};
pub use config::{Config, MOST_MESSAGES, OUTAGE_BACKOFF};
pub use dispatcher::Dispatcher;
pub use retry::{Failed, Fault};
