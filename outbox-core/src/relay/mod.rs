//! The relay's state machine: it decides when to fetch, publish, settle and hold.
//!
//! One [`Pipeline`] works on all of a relay's lanes. It does no I/O. A driver calls
//! [`Pipeline::poll`], carries out each [`Command`], and hands the results back, with the time as an
//! argument.
//!
//! Only [`Config`], [`RetryPolicy`] and [`Stuck`] are for users. The rest is public for the tokio
//! driver and the testkit, and may change in any release.

mod command;
mod config;
mod destinations;
mod flight;
mod lease;
mod notice;
mod pace;
mod pipeline;
mod publisher;
mod unsettled;
mod window;

pub use command::Command;
pub use config::{Config, RetryPolicy};
pub use notice::{Notice, Stuck};
pub use pipeline::Pipeline;
