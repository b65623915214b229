//! Blocking diesel.

pub(crate) mod driver;
mod place;
mod pool;
mod transaction;
pub(crate) mod worker;

pub use transaction::{OutboxExt, Tx};
