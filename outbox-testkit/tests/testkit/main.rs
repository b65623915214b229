//! The in-memory ports pass the suites that real adapters must pass.

mod memory_broker;
mod store_conformance;
