//! Blocking diesel.

pub(crate) mod driver;
mod inbox;
mod permit;
mod pool;
mod transaction;
pub(crate) mod worker;

pub use inbox::{BlockingFirst, InboxExt};
pub use transaction::{OutboxExt, Tx};
