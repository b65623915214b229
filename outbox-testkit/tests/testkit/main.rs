//! The in-memory ports pass the suites that real adapters must pass.

#[cfg(feature = "containers")]
mod containers;
mod memory_broker;
mod pipeline;
mod proxy;
mod rig;
mod simulation;
mod store_conformance;
