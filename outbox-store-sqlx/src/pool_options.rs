//! The settings of the pools that this crate opens.

use std::time::Duration;

use sqlx::pool::PoolOptions;

pub(crate) const POOL_SIZE: u32 = 16;
pub(crate) const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(5);
/// A ping before each use would add a round trip to every step.
pub(crate) const PING_AFTER: Duration = Duration::from_secs(1);

pub(crate) fn pool_options<DB: sqlx::Database>() -> PoolOptions<DB> {
    PoolOptions::new()
        .max_connections(POOL_SIZE)
        .acquire_timeout(ACQUIRE_TIMEOUT)
        .test_before_acquire(false)
        .before_acquire(|connection: &mut DB::Connection, usage| {
            Box::pin(async move {
                if usage.idle_for > PING_AFTER {
                    sqlx::Connection::ping(connection).await?;
                }
                Ok(true)
            })
        })
}
