//! From a URL to a pool that suits a relay.

use outbox_sql::Error;
use outbox_sql::driver::{IntoPool, Pool};
use outbox_url::DatabaseUrl;

use crate::Sqlx;
#[cfg(any(feature = "postgres", feature = "mysql"))]
use crate::server;

/// A sqlx pool for whichever database a URL names, for [`Outbox::store`](crate::Outbox::store).
///
/// Give the store the `AnyPool` itself. It then tries each of the URL's hosts for each new
/// connection, and reports the server's own cause of a failure. The sqlx pool inside, which is for
/// your own queries, can do neither: it connects only to the first host.
#[derive(Clone)]
#[non_exhaustive]
pub enum AnyPool {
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

impl AnyPool {
    /// A pool that connects when it is first used, and works through PgBouncer in transaction
    /// mode. Call it inside a tokio runtime.
    ///
    /// The URL means what it means to `psql` or `mysql`. A parameter that cannot be honoured is
    /// refused by name. A SQLite file must exist, unless the URL ends in `?mode=rwc`.
    pub fn open(url: &str) -> Result<Self, Error> {
        let url = url.parse::<DatabaseUrl>();
        Self::from_url(url.map_err(|error| Error::InvalidSetting(error.to_string()))?)
    }

    /// Like [`open`](Self::open), for a URL that has been read already.
    pub fn from_url(url: DatabaseUrl) -> Result<Self, Error> {
        match url {
            #[cfg(feature = "postgres")]
            DatabaseUrl::Postgres(url) => server::pool(url).map(Self::Postgres),
            #[cfg(not(feature = "postgres"))]
            DatabaseUrl::Postgres(_) => {
                Err(crate::error::missing_feature("the postgres driver", "postgres"))
            }
            #[cfg(feature = "mysql")]
            DatabaseUrl::MySql(url) => server::pool(server::MySql::new(url)).map(Self::MySql),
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
                Ok(Self::Sqlite(crate::pool_options::pool_options().connect_lazy_with(options)))
            }
            #[cfg(not(feature = "sqlite"))]
            DatabaseUrl::Sqlite(_) => {
                Err(crate::error::missing_feature("the sqlite driver", "sqlite"))
            }
        }
    }
}

impl IntoPool<Sqlx> for AnyPool {
    fn into_pool(self) -> Box<dyn Pool> {
        match self {
            #[cfg(feature = "postgres")]
            Self::Postgres(pool) => server::store_pool(pool),
            #[cfg(feature = "mysql")]
            Self::MySql(pool) => server::store_pool(pool),
            #[cfg(feature = "sqlite")]
            Self::Sqlite(pool) => pool.into_pool(),
        }
    }
}
