//! In-memory ports and conformance suites for testing with the outbox.

pub mod conformance;
#[cfg(feature = "containers")]
pub mod containers;
mod kafka_faults;
mod memory_broker;
mod memory_store;
mod proxy;
mod rig;

pub use kafka_faults::{KafkaFaults, ProduceFault, ProduceRequest};
pub use memory_broker::{MemoryBroker, MemorySubscriber};
pub use memory_store::{EventState, MemoryLease, MemoryStore, MemoryTransaction, StoredEvent};
pub use proxy::{Outage, Proxy};
pub use rig::{Crash, Rig, RigError};

#[cfg(doctest)]
#[doc = include_str!("../../docs/writing-an-adapter.md")]
struct WritingAnAdapter;
