//! The type whose methods the other files here define, and the SQL that they share.

use crate::database::Database;
use crate::database::names::Tables;
use crate::database::sql_file::SqlFile;

pub(super) static FETCH: SqlFile = SqlFile::new(include_str!("fetch.sql"));
pub(super) static WRITE: SqlFile = SqlFile::new(include_str!("write.sql"));

/// Carries out a relay's calls.
pub(crate) struct RelayStore<'a> {
    pub(super) database: &'a Database,
    pub(super) tables: &'a Tables,
}

impl<'a> RelayStore<'a> {
    pub fn of(database: &'a Database) -> Self {
        Self { database, tables: &database.tables }
    }
}
