//! How the rooms of this crate talk to a database: table names, `.sql` files, transactions and rows.

pub(crate) mod literal;
pub(crate) mod names;
pub(crate) mod rows;
pub(crate) mod session;
pub(crate) mod sql_file;
pub(crate) mod sqlite_file;

use std::fmt;
use std::sync::Arc;

use self::names::{TableName, Tables};
use self::session::{Session, Timeouts, read};
use self::sqlite_file::{SqliteFile, WatchedPool};
use crate::driver::{Pool, Row};
use crate::{Dialect, Error};

/// One outbox's tables, and the pool that reaches them. It is cheap to clone.
#[derive(Clone)]
pub(crate) struct Database {
    pub pool: Arc<dyn Pool>,
    pub tables: Arc<Tables>,
    pub file: Arc<SqliteFile>,
}

impl Database {
    pub fn new(name: &TableName, pool: Arc<dyn Pool>) -> Self {
        let tables = Arc::new(Tables::new(name, pool.dialect()));
        let file = Arc::<SqliteFile>::default();
        Self { tables, pool: Arc::new(WatchedPool { pool, file: file.clone() }), file }
    }

    pub fn dialect(&self) -> Dialect {
        self.tables.dialect
    }

    /// Runs one query, and takes no lock.
    pub async fn rows(&self, query: impl Into<String>) -> Result<Vec<Row>, Error> {
        let [rows] = read(&*self.pool, [query.into()]).await?;
        Ok(rows)
    }

    /// Begins a transaction for a relay, and runs `first` in the same round trip.
    pub async fn begin_for_relay<const N: usize>(
        &self,
        first: [String; N],
    ) -> Result<(Session, [Vec<Row>; N]), Error> {
        Session::begin_within(&*self.pool, Timeouts::RELAY, first).await
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.tables.name, self.dialect())
    }
}
