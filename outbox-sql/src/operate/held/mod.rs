//! Held aggregates, as an operator sees them.
//!
//! | Command | Rust | SQL |
//! |---|---|---|
//! | `held retry`, `held discard` | `heads.rs` | `heads.sql` |
//! | `held list`, `held show` | `list.rs` | `list.sql` |

mod heads;
mod list;

pub use self::heads::Heads;
pub(crate) use self::list::HeldEvents;
pub use self::list::{HeldCause, HeldEvent};
