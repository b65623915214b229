//! The relay's store: leases, and the steps that fetch, settle and hold events.

mod copying;
mod decode;
mod fetch;
mod floor;
mod held_runs;
mod lanes;
mod lease;
mod misplaced;
mod pending;
mod poll;
mod refused;
mod settle;
mod snapshot;
mod store;
mod stranded;
mod write;

pub use self::lease::Lease;
pub(crate) use self::store::RelayStore;
