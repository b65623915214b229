//! The relay's store: leases, and the steps that fetch, settle and hold events.

mod decode;
mod fetch;
mod floor;
mod in_memory;
mod lanes;
mod misplaced;
mod refused;
mod runs;
mod settle;
mod step;
mod store;
mod stranded;
mod write;

pub use self::lanes::Lease;
pub(crate) use self::store::RelayStore;
