//! The heart of the outbox: what an event is, the ports that adapters implement, and the state
//! machines that decide what a relay and a consumer do next.
//!
//! This crate has no required dependency, does no I/O and reads no clock. A service meets it
//! through [`Event`] and [`Message`]; the author of an adapter through [`Store`], [`Broker`] and
//! [`Subscriber`].

pub mod backoff;
mod broker;
mod commit_listener;
pub mod consumer;
mod emitter;
mod envelope;
mod finding;
mod hash;
mod id_set;
pub mod inbox;
mod jitter;
pub mod limits;
mod message;
pub mod relay;
pub mod run;
pub mod scan;
mod secret;
pub mod silence;
pub mod store;
pub mod store_set;
mod subscriber;
mod template;
mod timestamp;
#[cfg(feature = "otel")]
pub mod trace;
pub mod wire;

pub use broker::{Broker, BrokerError, Outcome};
pub use commit_listener::CommitListener;
pub use emitter::{EmitError, Emitter};
pub use envelope::{Envelope, EventId, InvalidEvent, Payload};
pub use finding::{Finding, Severity};
pub use id_set::IdSet;
pub use message::{Event, IntoMessage, Message, Schedule};
pub use secret::Secret;
pub use store::{Store, StoreError};
pub use store_set::StoreSet;
pub use subscriber::{Incoming, Subscriber};
pub use template::{InvalidTemplate, Template};
pub use timestamp::Timestamp;
pub use wire::Outgoing;
