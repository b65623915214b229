//! The consumer loop: it turns at-least-once delivery into one effect for each event.
//!
//! A [`Consumer`] reads from any [`Subscriber`](outbox_core::Subscriber), and runs a marker, a
//! [`Handler`] and its follow-up events in one transaction of any
//! [`InboxStore`](outbox_core::inbox::InboxStore). `docs/consuming.md` is the manual.

mod attempt;
mod consumer;
mod context;
mod deadline;
mod decoders;
mod delivery;
mod failure;
mod handler;
mod metadata;
mod metrics;
mod outage;
mod queues;
mod run;
mod testing;
mod trace;
mod upkeep;
mod workers;

pub use async_trait::async_trait;
pub use consumer::Consumer;
pub use context::Context;
pub use decoders::Decoders;
pub use failure::{Error, Failure};
pub use handler::Handler;
pub use metadata::Metadata;
pub use metrics::{Counts, Metrics, Outcome};
pub use testing::Crash;
