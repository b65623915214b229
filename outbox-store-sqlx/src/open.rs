//! From a URL to a pool that suits a relay.

use std::sync::Arc;

use async_trait::async_trait;
use outbox_sql::driver::{Connection, DbError, IntoPool, Pool};
use outbox_sql::{Dialect, Error};
use outbox_url::DatabaseUrl;

use crate::Sqlx;
#[cfg(any(feature = "postgres", feature = "mysql"))]
use crate::server;

/// A pool for whichever database a URL names, for [`Outbox::store`](crate::Outbox::store).
///
/// Give the store the `AnyPool` itself. It then tries each of the URL's hosts for each new
/// connection, takes a password that changes, and reports the server's own cause of a failure. Its
/// [`sqlx`](Self::sqlx) pool can do none of that: it connects to the first host, with the URL's own
/// password.
#[derive(Clone)]
pub struct AnyPool {
    sqlx: SqlxPool,
    /// `None` if the store uses the sqlx pool.
    store_pool: Option<Arc<dyn Pool>>,
}

/// A sqlx pool of any of the three databases.
#[derive(Clone)]
#[non_exhaustive]
pub enum SqlxPool {
    /// For `postgres://` and `postgresql://`.
    #[cfg(feature = "postgres")]
    Postgres(sqlx::PgPool),
    /// For `mysql://` and `mariadb://`.
    #[cfg(feature = "mysql")]
    MySql(sqlx::MySqlPool),
    /// For `sqlite://`.
    #[cfg(feature = "sqlite")]
    Sqlite(sqlx::SqlitePool),
}

// What is marked `#[inline]` here is compiled only by a service that calls it.
impl AnyPool {
    /// A pool that connects when it is first used, and works through PgBouncer in transaction
    /// mode. Call it inside a tokio runtime.
    ///
    /// The URL means what it means to `psql` or `mysql`. A parameter that cannot be honoured is
    /// refused by name. A SQLite file must exist, unless the URL ends in `?mode=rwc`.
    #[inline]
    pub fn open(url: &str) -> Result<Self, Error> {
        let url = url.parse::<DatabaseUrl>();
        Self::from_url(url.map_err(|error| Error::InvalidSetting(error.to_string()))?)
    }

    /// Like [`open`](Self::open), for a URL that has been read already. That is also how to give
    /// it a [password that changes](DatabaseUrl::password_from).
    #[inline]
    pub fn from_url(url: DatabaseUrl) -> Result<Self, Error> {
        match url {
            #[cfg(feature = "postgres")]
            DatabaseUrl::Postgres(url) => Self::for_server(url, SqlxPool::Postgres),
            #[cfg(not(feature = "postgres"))]
            DatabaseUrl::Postgres(_) => {
                Err(crate::error::missing_feature("the postgres driver", "postgres"))
            }
            #[cfg(feature = "mysql")]
            DatabaseUrl::MySql(url) => Self::for_server(server::MySql::new(url), SqlxPool::MySql),
            #[cfg(not(feature = "mysql"))]
            DatabaseUrl::MySql(_) => {
                Err(crate::error::missing_feature("the mysql driver", "mysql"))
            }
            #[cfg(feature = "sqlite")]
            DatabaseUrl::Sqlite(url) => {
                let options = sqlx::sqlite::SqliteConnectOptions::new()
                    .filename(url.file)
                    .create_if_missing(url.create)
                    .read_only(url.read_only)
                    .row_buffer_size(1024);
                let options = sqlx::ConnectOptions::disable_statement_logging(options);
                let pool = crate::pool_options::pool_options().connect_lazy_with(options);
                Ok(SqlxPool::Sqlite(pool).into())
            }
            #[cfg(not(feature = "sqlite"))]
            DatabaseUrl::Sqlite(_) => {
                Err(crate::error::missing_feature("the sqlite driver", "sqlite"))
            }
        }
    }

    #[cfg(any(feature = "postgres", feature = "mysql"))]
    fn for_server<DB: crate::backend::Backend>(
        connector: impl server::Connector<DB>,
        variant: fn(sqlx::Pool<DB>) -> SqlxPool,
    ) -> Result<Self, Error> {
        let connector = Arc::new(connector);
        Ok(Self {
            sqlx: variant(server::sqlx_pool(connector.clone())?),
            store_pool: Some(Arc::new(server::StorePool::new(connector))),
        })
    }

    /// A sqlx pool to the same database, for your own queries and for a consumer.
    pub fn sqlx(&self) -> &SqlxPool {
        &self.sqlx
    }
}

/// For a pool that you have set up yourself, which the store then uses as it is.
impl From<SqlxPool> for AnyPool {
    fn from(sqlx: SqlxPool) -> Self {
        Self { sqlx, store_pool: None }
    }
}

impl IntoPool<Sqlx> for AnyPool {
    #[inline]
    fn into_pool(self) -> Box<dyn Pool> {
        if let Some(store_pool) = self.store_pool {
            return Box::new(Shared(store_pool));
        }
        match self.sqlx {
            #[cfg(feature = "postgres")]
            SqlxPool::Postgres(pool) => pool.into_pool(),
            #[cfg(feature = "mysql")]
            SqlxPool::MySql(pool) => pool.into_pool(),
            #[cfg(feature = "sqlite")]
            SqlxPool::Sqlite(pool) => pool.into_pool(),
        }
    }
}

/// The store's pool, which all clones of an [`AnyPool`] share.
struct Shared(Arc<dyn Pool>);

#[async_trait]
impl Pool for Shared {
    fn dialect(&self) -> Dialect {
        self.0.dialect()
    }

    async fn connect(&self) -> Result<Box<dyn Connection>, DbError> {
        self.0.connect().await
    }
}
