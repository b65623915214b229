//! What the benchmark and the chaos command share: running programs, and reaching servers.

mod process;

pub use outbox_store_sqlx::SqlxPool;
use url::{Position, Url};

pub use crate::process::{Process, output};

/// A URL's `host:port`.
pub fn address(url: &Url) -> &str {
    &url[Position::BeforeHost..Position::AfterPort]
}

/// Evaluates `$body` with `$pool` as the typed sqlx pool inside an `AnyPool`, so that the same code
/// runs on each database.
#[macro_export]
macro_rules! with_pool {
    ($any:expr, $pool:ident => $body:expr) => {
        match $any.sqlx().clone() {
            $crate::SqlxPool::Postgres($pool) => $body,
            $crate::SqlxPool::MySql($pool) => $body,
            $crate::SqlxPool::Sqlite($pool) => $body,
            _ => unreachable!("`with_pool!` lacks an arm for this database"),
        }
    };
}
