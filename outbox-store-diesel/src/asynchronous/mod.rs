//! diesel-async.

mod driver;
mod inbox;
mod pool;
mod transaction;

pub use inbox::AsyncInboxExt;
pub use transaction::{AsyncOutboxExt, AsyncTx};
