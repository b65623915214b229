//! The source of row ids, on which the order of events rests.

use outbox_core::Finding;

use super::or_ok;
use crate::operate::query::mysql_schema;
use crate::session::{read, scalar};
use crate::tables::Tables;
use crate::{Dialect, Error, SqlStore};

impl SqlStore {
    /// The last row id handed out, or 0. It rises by one for each event that is written, rolled
    /// back, replayed or comes due, and is cheap to read. MySQL may skip some in a bulk insert.
    pub async fn last_row_id(&self) -> Result<i64, Error> {
        let Tables { dialect, name, .. } = &*self.tables;
        let table = name.bare(*dialect, "");
        let query = match dialect {
            Dialect::Postgres => format!(
                "SELECT last_value - (NOT is_called)::int FROM {}",
                name.table(*dialect, "_id_seq")
            ),
            Dialect::MySql => format!(
                "SELECT CAST(auto_increment AS SIGNED) - 1 FROM information_schema.tables \
                 WHERE table_schema = {} AND table_name = '{table}'",
                mysql_schema(name)
            ),
            Dialect::Sqlite => {
                format!("SELECT seq FROM sqlite_sequence WHERE name = '{table}' COLLATE NOCASE")
            }
        };
        let [rows] = read(&*self.pool, [query]).await?;
        Ok(scalar(&rows).unwrap_or_default())
    }

    pub(super) async fn examine_sequence(&self) -> Result<Vec<Finding>, Error> {
        let Tables { dialect, name, pending, held, scheduled, .. } = &*self.tables;
        let sequence = name.table(*dialect, "_id_seq");
        let mut findings = Vec::new();
        if *dialect == Dialect::Postgres {
            let odd = format!(
                "SELECT 1 FROM pg_sequence WHERE seqrelid = '{sequence}'::regclass \
                 AND (seqcache <> 1 OR seqincrement < 1 OR seqcycle)"
            );
            if !self.rows(odd).await?.is_empty() {
                findings.push(Finding::problem(
                    "sequence",
                    "the sequence caches ids, counts down or cycles, which would reorder events",
                    format!("ALTER SEQUENCE {sequence} CACHE 1 INCREMENT 1 NO CYCLE"),
                ));
            }
        }
        let highest =
            [pending, held, scheduled].map(|table| format!("SELECT max(id) FROM {table}"));
        let highest = read(&*self.pool, highest).await?;
        let highest = highest.iter().filter_map(|rows| scalar(rows)).max().unwrap_or_default();
        // Read second, so that an event written in between cannot make it seem behind.
        let last = self.last_row_id().await?;
        if last < highest {
            let table = name.bare(*dialect, "");
            findings.push(Finding::problem(
                "sequence",
                format!(
                    "the last id handed out is {last}, but an undelivered event has id {highest}, so \
                     new events would pass it or collide with it; a restore or TRUNCATE can do this"
                ),
                dialect.pick(
                    format!("SELECT setval('{sequence}', greatest({highest}, last_value)) FROM {sequence}"),
                    format!("ALTER TABLE {pending} AUTO_INCREMENT = {}", highest.saturating_add(1)),
                    format!(
                        "DELETE FROM sqlite_sequence WHERE name = '{table}'; \
                         INSERT INTO sqlite_sequence VALUES ('{table}', {highest})"
                    ),
                ),
            ));
        }
        Ok(or_ok(findings, "sequence", "ids rise in the order in which events are written"))
    }
}
