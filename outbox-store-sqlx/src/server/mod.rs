//! Connecting to the Postgres or MySQL server that a URL names.
//!
//! A sqlx pool cannot be told how to connect, only where. So [`AnyPool`](crate::AnyPool) has a
//! [`StorePool`] too, which can.

mod connector;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod store_pool;

use std::sync::Arc;

use outbox_sql::Error;

pub(crate) use self::connector::Connector;
#[cfg(feature = "mysql")]
pub(crate) use self::mysql::MySql;
pub(crate) use self::store_pool::StorePool;
use crate::backend::Backend;
use crate::pool_options::pool_options;

/// A sqlx pool, each of whose new connections is checked for what sqlx cannot honour itself.
pub(crate) fn sqlx_pool<DB: Backend>(
    connector: Arc<impl Connector<DB>>,
) -> Result<sqlx::Pool<DB>, Error> {
    let options = connector.sqlx_options()?;
    let checked = pool_options::<DB>().after_connect(move |connection, _| {
        let connector = connector.clone();
        Box::pin(async move { connector.check(connection).await.map_err(sqlx::Error::config) })
    });
    Ok(checked.connect_lazy_with(options))
}
