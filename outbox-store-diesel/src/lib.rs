//! The outbox on [diesel](https://docs.rs/diesel) and
//! [diesel-async](https://docs.rs/diesel-async), for Postgres, MySQL and SQLite.
//!
//! Turn on `postgres`, `mysql` or `sqlite`, or the same with `async-` in front. Writers import the
//! [`prelude`] and call `outbox.transaction` or `outbox.transaction_async`. [`Outbox::store`] takes
//! diesel's `ConnectionManager`, an r2d2 pool, or a diesel-async deadpool.
//!
//! An event cannot leave its business write. A bare connection does not compile:
//!
//! ```compile_fail,E0277
//! # use outbox_store_diesel::prelude::*;
//! # fn pay(connection: &mut diesel::PgConnection, event: Message) {
//! Outbox::default().enqueue(connection, event);
//! # }
//! ```

#![cfg(any(
    feature = "mysql",
    feature = "postgres",
    feature = "sqlite",
    feature = "async-mysql",
    feature = "async-postgres"
))]

#[cfg(any(feature = "async-mysql", feature = "async-postgres", feature = "async-sqlite"))]
mod asynchronous;
mod backend;
#[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
mod blocking;
mod connection;
mod error;
mod pooled;
mod transaction;
mod writer;

/// Waits for one of the store's calls on this thread, for a service without an async runtime:
/// `block_on(store.migrate())`. The store must be on blocking connections.
pub use futures_lite::future::block_on;
pub use outbox_core::{EventId, InvalidEvent, Payload};
pub use outbox_sql::driver::{DbError, DbErrorKind};
pub use outbox_sql::inbox::{Aggregate, First, InboxAdmin, SqlInbox, Version};
pub use outbox_sql::{Dialect, Error, SqlStore};
#[doc(inline)]
pub use prelude::*;

/// All that a writer or a consumer needs to import.
pub mod prelude {
    pub use outbox_core::{Event, Message};
    pub use outbox_sql::Outbox;
    pub use outbox_sql::inbox::{Inbox, Key};

    #[cfg(any(feature = "async-mysql", feature = "async-postgres", feature = "async-sqlite"))]
    pub use crate::asynchronous::{AsyncInboxExt, AsyncOutboxExt, AsyncTx};
    #[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
    pub use crate::blocking::{BlockingFirst, InboxExt, OutboxExt, Tx};
}

/// Marks this crate's implementations of the traits in [`outbox_sql::driver`].
#[derive(Debug)]
pub enum Diesel {}
