//! Log capture against a real Postgres. Each test has a server of its own to reconfigure.

mod delivery;
mod failover;
mod server;
mod setup;
mod wal;
