//! The relay's state machine: it decides when to fetch, publish, settle and hold.
//!
//! One [`Lane`] runs for each leased lane. It does no I/O. A driver calls [`Lane::poll`], carries
//! out each [`Command`], and hands the results back, with the time as an argument.
//!
//! Only [`Config`], [`RetryPolicy`] and [`Stuck`] are for users. The rest is public for the tokio
//! driver and the testkit, and may change in any release.

mod config;
mod destinations;
mod jitter;
mod lane;
mod notice;
mod pace;
mod publisher;
mod window;

pub use config::{Config, RetryPolicy};
pub use lane::{Command, Lane};
pub use notice::{Notice, Stuck};
pub use window::Ticket;
