//! The outboxes of many schemas in one database.
//!
//! | File | Job |
//! |---|---|
//! | `pattern.rs` | [`Outboxes`]: which tables are meant |
//! | `stores.rs` | [`SqlStores`]: finding them, and the port that a fleet watches them through |
//! | `together.rs` | Asking many at once, so that a broken one fails only its own answer |
//! | `questions.rs`, `many.sql` | What they are asked |
//! | `summary.rs` | Their backlogs, for the gauges and the dashboard |

mod pattern;
mod questions;
mod stores;
mod summary;
mod together;

pub use self::pattern::Outboxes;
pub use self::stores::SqlStores;
pub use self::summary::{Summary, SummaryWatch};
