//! What blocking and async connections have in common.

use std::time::Duration;

use outbox_sql::driver::Executor;

/// As long as r2d2 waits by default.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// One of diesel's or diesel-async's own connections.
pub trait Driver: Send + 'static {
    /// Runs the outbox's statements on it, in whatever transaction is open.
    fn executor(&mut self) -> Box<dyn Executor + '_>;
}

/// A connection, bare or from a pool.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a diesel connection that the outbox knows",
    note = "turn on the outbox's diesel feature for this database; pass `&mut *conn` for another pool's connection"
)]
pub trait AsConnection {
    type Connection: Driver;

    fn as_connection(&mut self) -> &mut Self::Connection;
}

/// Implements [`Driver`] and [`AsConnection`], given how to borrow it and its pooled type.
macro_rules! driver {
    ($connection:ty, $executor:ident, $pooled:ty) => {
        impl $crate::connection::Driver for $connection {
            fn executor(&mut self) -> Box<dyn outbox_sql::driver::Executor + '_> {
                Box::new($executor(self))
            }
        }
        $crate::connection::driver!(@as $connection, $connection);
        $crate::connection::driver!(@as $pooled, $connection);
    };
    (@as $holder:ty, $connection:ty) => {
        impl $crate::connection::AsConnection for $holder {
            type Connection = $connection;

            fn as_connection(&mut self) -> &mut $connection {
                self
            }
        }
    };
}

pub(crate) use driver;
