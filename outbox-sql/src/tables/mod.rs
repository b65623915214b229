//! What relays and operators both do to the outbox's tables.

pub(crate) mod held;
pub(crate) mod moves;
mod pending;
mod sequence;
pub(crate) mod setup;

pub(crate) use self::held::HeldTable;
pub(crate) use self::pending::PendingTable;
pub(crate) use self::sequence::Sequence;
pub(crate) use self::setup::Setup;
