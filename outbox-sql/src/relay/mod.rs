//! The relay's store: leases, and the steps that fetch, settle and hold events.

mod decode;
mod fetch;
mod floor;
mod in_memory;
mod lanes;
mod misplaced;
mod refused;
mod runs;
mod scheduled;
mod settle;
mod step;
mod stranded;
mod write;

pub use self::lanes::Lease;
use crate::database::Database;

/// Carries out a relay's calls.
pub(crate) struct RelayStore<'a> {
    pub(crate) database: &'a Database,
}

impl<'a> RelayStore<'a> {
    pub fn of(database: &'a Database) -> Self {
        Self { database }
    }
}
