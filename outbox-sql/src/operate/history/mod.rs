//! History: replaying it, and removing or archiving what has expired.
//!
//! No statement of cleanup or the purge names a table that holds an unsettled event.

#[cfg(feature = "archive")]
mod archive;
mod cleanup;
mod partitions;
mod purge;
mod replay;
mod retention;
mod scan;

pub use self::cleanup::Cleanup;
pub(crate) use self::purge::Purge;
pub use self::replay::{Replay, ReplayRequest, ReplaySearch};
