//! What a database driver implements. Only the author of a driver's crate needs this.
//!
//! | Implement | For | So that |
//! |---|---|---|
//! | [`Executor`] | A wrapper of the driver's connection | Statements can be run |
//! | [`Transaction`] | The driver's transaction | Events and markers can be written in it |
//! | [`Connection`] | A wrapper of the driver's pooled connection | It can go back to its pool |
//! | [`DriverPool`] | The driver's pool | Relays, operators and consumers can use it |
//!
//! A `DriverPool` is an [`IntoPool`] with no further code. Implement that and [`Pool`] yourself only
//! for a source of connections that cannot be handed to a consumer's handlers.

mod error;
mod executor;
mod pool;
pub(crate) mod transaction;
mod value;

pub use self::error::{DbError, DbErrorKind};
pub use self::executor::{Executor, TakeRow};
pub use self::pool::{CloseOnDrop, Connection, DriverPool, IntoPool, Pool};
pub use self::transaction::{Transaction, transaction_ended};
pub use self::value::{Param, Row, Statement, Value};
