//! The adapter against real NATS servers.

mod acknowledging;
mod cluster;
mod conformance;
mod connecting;
mod provisioning;
mod publishing;
mod relaying;
mod resuming;
mod runs;
mod sending;
mod slow_link;
mod subscribing;
mod support;
