//! Finding at start what would otherwise fail later, or go unnoticed.

use crate::Error;
use crate::database::Database;
use crate::database::names::Tables;
use crate::database::rows::{Rows, row};
use crate::database::session::{Timeouts, read_within};
use crate::database::sql_file::{SqlFile, sql};
use crate::driver::Row;

static SQL: SqlFile = SqlFile::new(include_str!("setup.sql"));

row! {
    /// How many of their fixed rows two tables lack.
    struct MissingRows {
        of_settings: i64,
        of_lanes: i64,
    }
}

/// Checks that a relay could work on these tables.
pub(crate) struct Setup<'a> {
    database: &'a Database,
}

impl<'a> Setup<'a> {
    pub fn of(database: &'a Database) -> Self {
        Self { database }
    }

    /// Tries each right that a relay needs, on no rows.
    pub async fn check_access(&self) -> Result<(), Error> {
        let tables = &*self.database.tables;
        let reads = [sql!(tables, SQL.try_settings), tables.last_id_query()];
        let (mut session, _) = self.database.begin_for_relay(reads).await?;
        session.script(&sql!(tables, SQL.try_rights)).await?;
        session.commit().await
    }

    /// Fails on a setup under which events would be altered or never read.
    pub async fn check_setup(&self) -> Result<(), Error> {
        let Database { pool, tables, .. } = self.database;
        let queries = [sql!(tables, SQL.database_encoding), self.missing_rows_query()];
        let [encoding, missing] = read_within(&**pool, Timeouts::RELAY, queries).await?;
        check_encoding(encoding)?;
        self.check_missing_rows(missing)
    }

    pub fn missing_rows_query(&self) -> String {
        sql!(self.database.tables, SQL.missing_rows)
    }

    /// Judges the answer to [`Self::missing_rows_query`]. Emptying every table, as scripts that
    /// reset a database do, leaves a relay with nothing to lease and no sign of trouble.
    pub fn check_missing_rows(&self, answer: Vec<Row>) -> Result<(), Error> {
        let Tables { settings, lanes, .. } = &*self.database.tables;
        let missing: MissingRows = answer.one()?;
        if missing.of_settings != 0 {
            return Err(Error::Schema(format!(
                "{settings} has lost its row; restore it, or run `INSERT INTO {settings} \
                 VALUES (1, 'urn:YOUR:SOURCE', 604800, 0, 0)`"
            )));
        }
        if missing.of_lanes != 0 {
            return Err(Error::Schema(format!(
                "{lanes} has lost rows, so some events have no lane; run `DELETE FROM {lanes}`, \
                 and then `outbox configure --lanes N`"
            )));
        }
        Ok(())
    }
}

/// Judges the answer to the statement `database_encoding`.
pub(crate) fn check_encoding(answer: Vec<Row>) -> Result<(), Error> {
    match answer.optional::<String>()?.filter(|name| name.replace('-', "") != "UTF8") {
        None => Ok(()),
        Some(encoding) => Err(Error::Schema(format!(
            "this database's encoding is {encoding}, which cannot keep every event as it was \
             written; dump it, and restore it into a database whose encoding is UTF8"
        ))),
    }
}
