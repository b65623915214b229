//! From a URL to a pool that suits a relay.

use std::time::Duration;

use outbox_sql::driver::{IntoPool, Pool};
use outbox_sql::{Dialect, Error};
use sqlx::ConnectOptions;
use sqlx::pool::PoolOptions;

use crate::Sqlx;

/// A sqlx pool for whichever database a URL names, for [`Outbox::store`](crate::Outbox::store).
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
    /// A SQLite file must exist, unless the URL ends in `?mode=rwc`.
    pub fn open(url: &str) -> Result<Self, Error> {
        let Some((scheme, rest)) = url.trim().split_once(':') else {
            return Err(bad_url("it has no scheme"));
        };
        // The scheme is not quoted in the error: in a URL that lacks one, this is the user's name.
        let dialect = scheme.parse().map_err(|_| bad_url("its scheme is not one of ours"))?;
        let url = format!("{dialect}:{rest}");
        match dialect {
            #[cfg(feature = "postgres")]
            Dialect::Postgres => {
                let options: sqlx::postgres::PgConnectOptions = server_options(&url)?;
                // PgBouncer refuses a client that sets this.
                Ok(Self::Postgres(pool(options.extra_float_digits(None))))
            }
            #[cfg(feature = "mysql")]
            Dialect::MySql => Ok(Self::MySql(pool(server_options(&url)?))),
            #[cfg(feature = "sqlite")]
            Dialect::Sqlite => {
                let options: sqlx::sqlite::SqliteConnectOptions = url.parse().map_err(bad_url)?;
                if rest.contains(":memory:")
                    || rest.contains("mode=memory")
                    || options.get_filename().as_os_str().is_empty()
                {
                    return Err(bad_url("it names no file, so no writer could share the database"));
                }
                Ok(Self::Sqlite(pool(options.row_buffer_size(1024))))
            }
            #[allow(unreachable_patterns)]
            _ => Err(Error::InvalidSetting(format!(
                "this build has no {dialect} driver; turn on outbox's feature `sqlx-{dialect}`, \
                 or outbox-store-sqlx's `{dialect}`"
            ))),
        }
    }
}

#[cfg(any(feature = "postgres", feature = "mysql"))]
fn server_options<O: ConnectOptions>(url: &str) -> Result<O, Error> {
    let unescaped = |problem: &str| {
        Error::InvalidSetting(format!(
            "the database URL cannot be read: {problem}; use SCHEME://USER:PASSWORD@HOST:PORT/DATABASE, \
             and write / ? # in a password as %2F %3F %23"
        ))
    };
    let url = url::Url::parse(url).map_err(|error| unescaped(&error.to_string()))?;
    // Part of a password would be taken for the host or the database, and show in errors.
    let query_key = url.query().and_then(|query| query.split('=').next()).unwrap_or_default();
    if url.fragment().is_some() || url.path().contains('@') || query_key.contains('@') {
        return Err(unescaped("it has an @ or a # out of place"));
    }
    O::from_url(&url).map_err(bad_url)
}

fn pool<DB: sqlx::Database>(
    options: <DB::Connection as sqlx::Connection>::Options,
) -> sqlx::Pool<DB> {
    PoolOptions::new()
        .max_connections(16)
        .acquire_timeout(Duration::from_secs(5))
        // A ping before each use would add two round trips to every step.
        .test_before_acquire(false)
        .before_acquire(|connection: &mut DB::Connection, usage| {
            Box::pin(async move {
                if usage.idle_for > Duration::from_secs(1) {
                    sqlx::Connection::ping(connection).await?;
                }
                Ok(true)
            })
        })
        .connect_lazy_with(options.disable_statement_logging())
}

fn bad_url(problem: impl std::fmt::Display) -> Error {
    Error::InvalidSetting(format!(
        "the database URL cannot be used: {problem}; use postgres://USER:PASSWORD@HOST/DATABASE, \
         mysql://USER:PASSWORD@HOST/DATABASE or sqlite://FILE"
    ))
}

impl IntoPool<Sqlx> for AnyPool {
    fn into_pool(self) -> Box<dyn Pool> {
        match self {
            #[cfg(feature = "postgres")]
            Self::Postgres(pool) => pool.into_pool(),
            #[cfg(feature = "mysql")]
            Self::MySql(pool) => pool.into_pool(),
            #[cfg(feature = "sqlite")]
            Self::Sqlite(pool) => pool.into_pool(),
        }
    }
}
