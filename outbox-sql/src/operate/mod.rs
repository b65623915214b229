//! What an operator can ask of a [`SqlStore`](crate::SqlStore), beside running relays.
//!
//! | Module | Commands |
//! |---|---|
//! | [`status`] | `status`, `relay --drain`, and the backlog's signal and gauges |
//! | [`held`] | `held list`, `held show`, `held retry`, `held discard` |
//! | [`history`] | `replay`, `cleanup`, and a relay's own purge |
//! | [`settings`] | `configure`, `pause`, `resume` |

mod count;
mod filter;
mod held;
mod history;
mod settings;
mod status;

pub use self::count::Count;
pub use self::filter::{EventFilter, HeldFilter, HeldState};
pub use self::held::{Heads, HeldCause, HeldEvent};
pub use self::history::{Cleanup, Replay, ReplayRequest, ReplaySearch};
pub use self::settings::{Configure, Settings};
pub use self::status::{Backlog, BacklogSignal, DrainState, DrainWatch, Status};

pub(crate) use self::held::HeldEvents;
pub(crate) use self::history::Purge;
pub(crate) use self::settings::StoredSettings;
pub(crate) use self::status::StatusReader;
#[cfg(feature = "metrics")]
pub(crate) use self::status::{register_gauges, register_gauges_of_many};
