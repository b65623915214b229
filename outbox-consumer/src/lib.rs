//! The consumer loop: it turns at-least-once delivery into one effect for each event.
//!
//! A [`Consumer`] reads from any [`Subscriber`](outbox_core::Subscriber), and runs a marker, a
//! [`Handler`] and its follow-up events in one transaction of any
//! [`InboxStore`](outbox_core::inbox::InboxStore). `docs/consuming.md` is the manual.
//!
//! What happens when is decided by [`outbox_core::consumer`]. This crate carries that out on tokio.

mod apply;
mod batch;
mod consumer;
mod context;
mod deadline;
mod decoders;
mod delivery;
mod failure;
mod follow_up;
mod handler;
mod health;
mod jobs;
mod metadata;
mod metrics;
mod received;
mod routes;
mod run;
mod structured;
mod testing;
mod throttle;
mod trace;
mod upkeep;

pub use async_trait::async_trait;
pub use batch::{Batch, BatchContext, BatchHandler};
pub use consumer::Consumer;
pub use context::Context;
pub use decoders::Decoders;
pub use failure::{Error, Failure};
pub use handler::{AsyncHandlerFn, Handler};
pub use health::Health;
pub use metadata::Metadata;
pub use metrics::{Counts, Metrics};
pub use outbox_core::consumer::Outcome;
pub use received::Received;
pub use testing::Crash;
