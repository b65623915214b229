//! How delivery stands: the status, the backlog's signal and gauges, and the end of a drain.

mod backlog;
mod counts;
mod drain;
#[cfg(feature = "metrics")]
mod metrics;
mod reader;

pub use self::backlog::{Backlog, BacklogSignal};
pub use self::drain::{DrainState, DrainWatch};
#[cfg(feature = "metrics")]
pub(crate) use self::metrics::{register_gauges, register_gauges_of_many};
pub use self::reader::Status;
pub(crate) use self::reader::StatusReader;
