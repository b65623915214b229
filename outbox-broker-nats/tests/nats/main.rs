//! The adapter against real NATS servers.

mod acknowledging;
mod cluster;
mod conformance;
mod connecting;
mod provisioning;
mod publishing;
mod resuming;
mod subscribing;
mod support;
