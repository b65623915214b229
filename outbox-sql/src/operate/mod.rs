//! What an operator can ask of a [`SqlStore`](crate::SqlStore), beside running relays.

mod adopt;
mod archive;
mod backlog;
mod census;
mod cleanup;
mod doctor;
mod drain;
mod filter;
mod heads;
mod held;
mod history;
mod job;
#[cfg(feature = "metrics")]
mod metrics;
mod partitions;
mod query;
mod replay;
mod retention;
mod settings;
mod status;

pub use adopt::{Adopt, Adoption, BridgeRemoval, ExistingRows, OldOutbox};
pub use backlog::{Backlog, BacklogSignal};
pub use census::Count;
pub use cleanup::Cleanup;
pub use doctor::Checkup;
pub use drain::{DrainState, DrainWatch};
pub use filter::{EventFilter, HeldFilter, HeldState};
pub use heads::{HeldCause, HeldEvent};
pub use held::{Freeing, Heads};
pub use job::Job;
pub use replay::{Replay, ReplayRequest, ReplaySearch};
pub use settings::{Configure, Settings};
pub use status::Status;
