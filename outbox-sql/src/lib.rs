//! The outbox's schema, statements and store logic for Postgres, MySQL and SQLite.
//!
//! Everything is written once, over the small traits in [`driver`]. A driver's crate, such as
//! `outbox-store-sqlx`, implements those and re-exports what is here. Start at [`Outbox`].

mod dialect;
pub mod driver;
mod enqueue;
mod error;
mod grants;
pub mod inbox;
mod migrate;
mod operate;
mod outbox;
mod selection;
mod session;
mod sqlite_file;
mod store;
mod tables;

pub use dialect::Dialect;
pub use error::Error;
pub use grants::Role;
pub use migrate::Migrated;
pub use operate::*;
pub use outbox::Outbox;
pub use store::{Lease, SqlStore};
