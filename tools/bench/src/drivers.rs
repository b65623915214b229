//! The nine ways to reach a database.

use anyhow::Result;
use diesel::r2d2::ConnectionManager;
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, deadpool};
use outbox_sql::driver::{IntoPool, Pool};

use crate::database::Db;
use crate::options::{Database, Driver};

/// Evaluates `$body` with `$connection` as the type of diesel's connection to `$database`.
macro_rules! with_connection {
    (blocking $database:expr, $connection:ident => $body:expr) => {
        with_connection!($database, $connection => $body,
            diesel::PgConnection, diesel::MysqlConnection, diesel::SqliteConnection)
    };
    (async $database:expr, $connection:ident => $body:expr) => {
        with_connection!($database, $connection => $body,
            diesel_async::AsyncPgConnection, diesel_async::AsyncMysqlConnection,
            diesel_async::sync_connection_wrapper::SyncConnectionWrapper<diesel::SqliteConnection>)
    };
    ($database:expr, $connection:ident => $body:expr, $postgres:ty, $mysql:ty, $sqlite:ty) => {
        match $database {
            Database::Postgres => { type $connection = $postgres; $body }
            Database::Mysql => { type $connection = $mysql; $body }
            Database::Sqlite => { type $connection = $sqlite; $body }
        }
    };
}
pub(crate) use with_connection;

/// Any driver's pool.
pub(crate) struct Opened(pub Box<dyn Pool>);

impl IntoPool<Self> for Opened {
    fn into_pool(self) -> Box<dyn Pool> {
        self.0
    }
}

pub(crate) fn open(db: &Db, driver: Driver) -> Result<Opened> {
    let url = url(db, driver);
    Ok(Opened(match driver {
        Driver::Sqlx => db.open()?.into_pool(),
        Driver::Diesel => {
            with_connection!(blocking db.kind, C => ConnectionManager::<C>::new(url).into_pool())
        }
        Driver::DieselAsync => with_connection!(async db.kind, C => {
            let manager = AsyncDieselConnectionManager::<C>::new(url);
            deadpool::Pool::builder(manager).max_size(16).build()?.into_pool()
        }),
    }))
}

/// Each of the MySQL drivers has its own way to turn TLS off.
pub(crate) fn url(db: &Db, driver: Driver) -> String {
    match (db.kind, driver) {
        (Database::Mysql, Driver::Diesel) => format!("{}?ssl_mode=disabled", db.address),
        (Database::Mysql, Driver::DieselAsync) => format!("{}?prefer_socket=false", db.address),
        _ => db.url().into(),
    }
}
