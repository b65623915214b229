//! One suite for each port. Every adapter, ours or yours, must pass it.

pub mod broker;
pub mod inbox;
pub mod store;
pub mod subscriber;
