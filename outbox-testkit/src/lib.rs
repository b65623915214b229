//! In-memory ports and conformance suites for testing with the outbox.

pub mod conformance;
mod memory_broker;
mod proxy;

pub use memory_broker::{MemoryBroker, MemorySubscriber};
pub use proxy::{Outage, Proxy};
