//! Finding at start what would otherwise fail later, or go unnoticed.

use crate::database::Database;
use crate::database::names::Tables;
use crate::database::session::{Timeouts, read_within};
use crate::driver::Row;
use crate::{Dialect, Error};

/// Checks that a relay could work on these tables.
pub(crate) struct Setup<'a> {
    pub(crate) database: &'a Database,
}

impl<'a> Setup<'a> {
    pub fn of(database: &'a Database) -> Self {
        Self { database }
    }
}

impl Setup<'_> {
    /// Tries each right that a relay needs, on no rows.
    pub(crate) async fn check_access(&self) -> Result<(), Error> {
        let Tables { dialect, pending, held, scheduled, history, settings, lanes, relays, .. } =
            &*self.database.tables;
        // MySQL would complain of the columns left out, even with no row to put them in.
        let verb = dialect.pick("INSERT", "INSERT IGNORE", "INSERT");
        let insert = |table: &str, column: &str| {
            format!("{verb} INTO {table} ({column}) SELECT {column} FROM {table} WHERE 1 = 0")
        };
        let update =
            |table: &str, column: &str| format!("UPDATE {table} SET {column} = 0 WHERE 1 = 0");
        let delete = |table: &str| format!("DELETE FROM {table} WHERE 1 = 0");
        let tries = [
            insert(pending, "event_id"),
            insert(held, "event_id"),
            insert(scheduled, "event_id"),
            insert(history, "event_id"),
            insert(relays, "name"),
            update(held, "attempts"),
            update(lanes, "fence"),
            update(relays, "expires_at"),
            delete(pending),
            delete(held),
            delete(scheduled),
            delete(history),
            delete(relays),
            format!("SELECT 1 FROM {settings}"),
            self.database.tables.last_id_query(),
        ];
        self.database.begin_for_relay(tries).await?.0.commit().await
    }

    /// Fails on a setup under which events would be altered, reordered or never read.
    pub(crate) async fn check_setup(&self) -> Result<(), Error> {
        let encoding = match self.database.dialect() {
            Dialect::Postgres => "SELECT current_setting('server_encoding')",
            // Each table has its own.
            Dialect::MySql => "",
            Dialect::Sqlite => "SELECT encoding FROM pragma_encoding",
        };
        let queries = [encoding.into(), self.database.tables.missing_rows_query()];
        let [encoding, missing] =
            read_within(&*self.database.pool, Timeouts::RELAY, queries).await?;
        let encoding = encoding.first().and_then(|row| row.text(0));
        if let Some(encoding) = encoding.filter(|name| name.replace('-', "") != "UTF8") {
            return Err(Error::Schema(format!(
                "this database's encoding is {encoding}, so some text could not be read or stored; \
                 dump it, and restore it into a database whose encoding is UTF-8"
            )));
        }
        self.check_missing_rows(&missing)
    }

    /// Judges the answer to [`Tables::missing_rows_query`]. Emptying every table, as scripts that
    /// reset a database do, leaves a relay with nothing to lease and no sign of trouble.
    pub(crate) fn check_missing_rows(&self, answer: &[Row]) -> Result<(), Error> {
        let Tables { settings, lanes, .. } = &*self.database.tables;
        let is_missing = |column| answer.first().and_then(|row| row.int(column)) != Some(0);
        if is_missing(0) {
            return Err(Error::Schema(format!(
                "{settings} has lost its row; restore it, or run `INSERT INTO {settings} \
                 VALUES (1, 'urn:YOUR:SOURCE', 604800, 0, 0)`"
            )));
        }
        if is_missing(1) {
            return Err(Error::Schema(format!(
                "{lanes} has lost rows, so some events have no lane; run `DELETE FROM {lanes}`, \
                 and then `outbox configure --lanes N`"
            )));
        }
        Ok(())
    }
}

impl Tables {
    /// One row: how many rows the settings lack, and how many the lanes do.
    pub(crate) fn missing_rows_query(&self) -> String {
        let Self { settings, lanes, .. } = self;
        format!(
            "SELECT 1 - (SELECT count(*) FROM {settings}), \
             coalesce(max(lane_count), 1) - count(*) FROM {lanes}"
        )
    }
}
