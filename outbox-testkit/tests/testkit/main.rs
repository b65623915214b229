//! The in-memory ports pass the suites that real adapters must pass.

mod lane;
mod memory_broker;
mod simulation;
mod store_conformance;
