//! diesel-async.

mod driver;
#[cfg(any(feature = "async-mysql", feature = "async-postgres"))]
mod lent;
mod pool;
mod transaction;

pub use transaction::{AsyncOutboxExt, AsyncTx};
