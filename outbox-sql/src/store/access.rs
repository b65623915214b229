//! Finding at start what would otherwise fail only when the first event is held or scheduled.

use crate::session::{Session, scalar};
use crate::tables::Tables;
use crate::{Dialect, Error, SqlStore};

impl SqlStore {
    /// Tries each right that a relay needs, on no rows.
    pub(crate) async fn check_access(&self) -> Result<(), Error> {
        let Tables { dialect, pending, held, scheduled, history, settings, lanes, relays, name } =
            &*self.tables;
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
        ];
        let (mut session, _) = Session::begin_with(&*self.pool, tries).await?;
        if *dialect == Dialect::Postgres {
            let sequence = name.table(*dialect, "_id_seq");
            let cache = format!(
                "SELECT seqcache FROM pg_sequence, {sequence} WHERE seqrelid = '{sequence}'::regclass"
            );
            if scalar(&session.query(cache, vec![]).await?) != Some(1) {
                return Err(Error::Schema(format!(
                    "the sequence of {name} caches ids, which would reorder events; \
                     run `ALTER SEQUENCE {sequence} CACHE 1`"
                )));
            }
        }
        session.commit().await
    }
}
