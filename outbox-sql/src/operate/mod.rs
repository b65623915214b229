//! What an operator can ask of a [`SqlStore`](crate::SqlStore), beside running relays.

mod backlog;
mod census;
mod filter;
mod heads;
mod drain;
mod held;
mod settings;
mod status;

pub use drain::{DrainState, DrainWatch};
pub use backlog::{Backlog, BacklogSignal};
pub use census::Count;
pub use filter::{EventFilter, HeldFilter, HeldState};
pub use heads::{HeldCause, HeldEvent};
pub use held::Heads;
pub use settings::{Configure, Settings};
pub use status::Status;
