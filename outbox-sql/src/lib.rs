//! The outbox's schema, statements and store logic for Postgres, MySQL and SQLite.
//!
//! Everything is written once, over the small traits in [`driver`]. A driver's crate, such as
//! `outbox-store-sqlx`, implements those and re-exports what is here. Start at [`Outbox`].
//!
//! Each job has a module, whose SQL stands in `.sql` files beside the Rust that runs it.
//!
//! | Module | Job |
//! |---|---|
//! | `outbox`, `store` | The public entry points, [`Outbox`] and [`SqlStore`] |
//! | `enqueue`, `within` | Writing events |
//! | `relay` | The relay's store: leases, fetching, settling and holding |
//! | `many` | Finding and watching the outboxes of many schemas, from [`Outboxes`] |
//! | [`inbox`] | A consumer's markers and parked messages |
//! | `operate` | Status, held events, settings, replay and cleanup |
//! | `adopt` | Taking over another outbox's table |
//! | `doctor` | Checks of the setup |
//! | `migrate`, `grants` | Schema versions and privileges |
//! | `tables` | The changes and checks that relays and operators share |
//! | `database` | Table names, `.sql` files, transactions and rows |

mod adopt;
mod database;
mod dialect;
mod doctor;
pub mod driver;
mod enqueue;
mod error;
mod grants;
pub mod inbox;
mod job;
mod many;
mod migrate;
mod operate;
mod outbox;
mod relay;
mod store;
mod tables;
mod within;

pub use adopt::{Adopt, Adoption, BridgeRemoval, ExistingRows, OldOutbox};
pub use dialect::Dialect;
pub use doctor::Checkup;
pub use error::Error;
pub use grants::Role;
pub use job::Job;
pub use many::{Outboxes, SqlStores, Summary, SummaryWatch};
pub use migrate::Migrated;
pub use operate::*;
pub use outbox::Outbox;
pub use relay::Lease;
pub use store::SqlStore;
pub use within::Within;
