//! The outbox on [sqlx](https://docs.rs/sqlx), for Postgres, MySQL and SQLite.
//!
//! Turn on the feature for your database, and `tls` if sqlx has no TLS backend yet, or if
//! [`AnyPool::open`] is given a URL that names a certificate authority.
//!
//! ```no_run
//! use outbox_store_sqlx::{Event, Outbox};
//!
//! #[derive(serde::Serialize)]
//! struct OrderPaid { order_id: i64 }
//!
//! impl Event for OrderPaid {
//!     const TYPE: &str = "order.paid";
//!     const AGGREGATE: &str = "order";
//!     fn aggregate_id(&self) -> String { self.order_id.to_string() }
//! }
//!
//! # async fn pay(pool: sqlx::PgPool, order_id: i64) -> Result<(), Box<dyn std::error::Error>> {
//! let outbox = Outbox::default();
//! outbox.store(pool.clone()).migrate().await?;
//!
//! let mut tx = pool.begin().await?;
//! sqlx::query("UPDATE orders SET paid = true WHERE id = $1").bind(order_id).execute(&mut *tx).await?;
//! outbox.enqueue(&mut tx, OrderPaid { order_id }).await?;
//! tx.commit().await?;
//! # Ok(()) }
//! ```
//!
//! An event cannot leave its business write. A pool does not compile:
//!
//! ```compile_fail,E0277
//! # use outbox_store_sqlx::{Message, Outbox};
//! # async fn pay(mut pool: sqlx::PgPool, event: Message) {
//! Outbox::default().enqueue(&mut pool, event).await;
//! # }
//! ```
//!
//! Nor does a bare connection:
//!
//! ```compile_fail,E0277
//! # use outbox_store_sqlx::{Message, Outbox};
//! # async fn pay(mut connection: sqlx::PgConnection, event: Message) {
//! Outbox::default().enqueue(&mut connection, event).await;
//! # }
//! ```

#![cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]

mod backend;
mod error;
mod executor;
mod open;
mod pool;
mod pool_options;
#[cfg(any(feature = "postgres", feature = "mysql"))]
mod server;

pub use backend::Backend;
pub use open::{AnyPool, SqlxPool};
pub use outbox_core::{EmitError, Emitter, Event, EventId, InvalidEvent, Message, Payload, Secret};
pub use outbox_sql::driver::{DbError, DbErrorKind};
pub use outbox_sql::inbox::{Aggregate, First, Inbox, InboxAdmin, Key, SqlInbox, Version};
pub use outbox_sql::{Dialect, Error, Outbox, SqlStore};
pub use outbox_url::DatabaseUrl;

/// Marks this crate's implementations of the traits in [`outbox_sql::driver`].
#[derive(Debug)]
pub enum Sqlx {}
