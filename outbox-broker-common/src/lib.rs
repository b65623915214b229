//! What the outbox's broker adapters share.
//!
//! | To | Use |
//! |---|---|
//! | Offer a broker in the `outbox` command | [`Adapter`] |
//! | Keep options, and read secrets from files and functions | [`Options`] |
//! | Share one connection, and replace it when it fails | [`Reconnector`] |
//! | Share any other slow request among its callers | [`Attempt`] |

mod adapter;
mod attempt;
mod options;
mod reconnector;
mod sync;

pub use adapter::{Adapter, DURABILITY};
pub use attempt::Attempt;
pub use options::Options;
pub use reconnector::Reconnector;
pub use sync::lock;
