//! In-memory ports and conformance suites for testing with the outbox.

pub mod conformance;
mod memory_broker;
mod memory_store;
mod proxy;

pub use memory_broker::{MemoryBroker, MemorySubscriber};
pub use memory_store::{EventState, MemoryLease, MemoryStore, MemoryTransaction, StoredEvent};
pub use proxy::{Outage, Proxy};
