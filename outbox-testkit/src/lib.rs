//! In-memory ports and conformance suites for testing with the outbox.

pub mod conformance;
