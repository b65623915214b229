//! The adapter against real NATS servers.

mod cluster;
mod conformance;
mod connecting;
mod publishing;
mod subscribing;
mod support;
