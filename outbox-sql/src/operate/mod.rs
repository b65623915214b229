//! What an operator can ask of a [`SqlStore`](crate::SqlStore), beside running relays.

mod held;
mod settings;

pub use settings::{Configure, Settings};
