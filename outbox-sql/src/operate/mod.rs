//! What an operator can ask of a [`SqlStore`](crate::SqlStore), beside running relays.

mod archive;
mod backlog;
mod census;
mod cleanup;
mod drain;
mod filter;
mod heads;
mod held;
mod history;
#[cfg(feature = "metrics")]
mod metrics;
mod partitions;
mod replay;
mod retention;
mod settings;
mod status;

pub use backlog::{Backlog, BacklogSignal};
pub use census::Count;
pub use cleanup::Cleanup;
pub use drain::{DrainState, DrainWatch};
pub use filter::{EventFilter, HeldFilter, HeldState};
pub use heads::{HeldCause, HeldEvent};
pub use held::{Freeing, Heads};
pub use replay::{Replay, ReplayRequest, ReplaySearch};
pub use settings::{Configure, Settings};
pub use status::Status;

pub(crate) use self::cleanup::PurgeProgress;
pub(crate) use self::heads::HeldEvents;
pub(crate) use self::history::History;
pub(crate) use self::settings::StoredSettings;
pub(crate) use self::status::StatusReader;
