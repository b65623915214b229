//! diesel-async.

pub(crate) mod driver;
pub(crate) mod pool;
mod transaction;

pub use transaction::{AsyncOutboxExt, AsyncTx};
