//! Old transactions, which keep the database from clearing away delivered rows.
//!
//! Their statements are never read: those may hold payloads.

use std::time::Duration;

use outbox_core::Finding;

use super::Doctor;
use super::or_ok;
use super::schema::is_denial;
use crate::database::query::text;
use crate::dialect::span_micros;
use crate::{Dialect, Error};

const CHECK: &str = "transactions";

impl Doctor<'_> {
    pub(super) async fn examine_transactions(&self, age: Duration) -> Result<Vec<Finding>, Error> {
        let least = span_micros(age) / 1_000_000;
        // Each row has a transaction's age in seconds, who it is, and a statement that ends it.
        let open = match self.database.dialect() {
            Dialect::Postgres => {
                "SELECT floor(date_part('epoch', now() - xact_start))::bigint AS age, \
                 format('session %s of %s', pid, usename), format('SELECT pg_terminate_backend(%s)', pid) \
                 FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() \
                 AND backend_type = 'client backend' AND coalesce(backend_xid, backend_xmin) IS NOT NULL \
                 UNION ALL SELECT floor(date_part('epoch', now() - prepared))::bigint, \
                 format('the prepared transaction %L', gid), format('COMMIT or ROLLBACK PREPARED %L', gid) \
                 FROM pg_prepared_xacts WHERE database = current_database()"
            }
            // trx_started is in the server's own time zone, whatever the session's is.
            Dialect::MySql => {
                "SELECT TIMESTAMPDIFF(SECOND, trx_started, \
                 CONVERT_TZ(UTC_TIMESTAMP(), '+00:00', 'SYSTEM')) AS age, \
                 CONCAT('connection ', trx_mysql_thread_id), CONCAT('KILL ', trx_mysql_thread_id) \
                 FROM information_schema.innodb_trx WHERE trx_mysql_thread_id <> CONNECTION_ID()"
            }
            // SQLite does not tell one connection about another.
            Dialect::Sqlite => return Ok(Vec::new()),
        };
        let old =
            format!("SELECT * FROM ({open}) t WHERE age >= {least} ORDER BY age DESC LIMIT 20");
        let rows = match self.database.rows(old).await {
            Err(error) if is_denial(&error) => return Ok(vec![hidden("PROCESS")]),
            rows => rows?,
        };
        let mut findings = Vec::from_iter(rows.iter().map(|row| {
            let [age, who, end] = [0, 1, 2].map(|column| text(row, column));
            Finding::warning(
                CHECK,
                format!("{who} has been open for {age} s, so delivered rows pile up uncleared"),
                format!("have its owner finish it, or end it: {end}"),
            )
        }));
        let unseen = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() \
                      AND usesysid IS NOT NULL AND backend_start IS NULL LIMIT 1";
        if self.database.dialect() == Dialect::Postgres
            && !self.database.rows(unseen).await?.is_empty()
        {
            findings.push(hidden("pg_read_all_stats"));
        }
        Ok(or_ok(findings, CHECK, format!("none has been open for {least} s")))
    }
}

fn hidden(right: &str) -> Finding {
    let fix = format!("run the doctor once as a role that has {right}");
    Finding::warning(CHECK, "this role cannot see other roles' transactions", fix)
}
