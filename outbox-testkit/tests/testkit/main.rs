//! The in-memory ports pass the suites that real adapters must pass.

#[cfg(feature = "containers")]
mod containers;
mod lane;
mod memory_broker;
mod proxy;
mod rig;
mod simulation;
mod store_conformance;
