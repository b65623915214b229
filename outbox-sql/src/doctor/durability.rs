//! Whether a commit survives a crash. If not, an event can be published for a change that is lost.

use outbox_core::Finding;

use super::Doctor;
use super::or_ok;
use super::schema::table_names;
use crate::database::query::{mysql_schema, text};
use crate::{Dialect, Error};

const CHECK: &str = "durability";
const LOSES_COMMITS: &str = "so a crash can undo a commit whose event was already published";

impl Doctor<'_> {
    pub(super) async fn examine_durability(&self) -> Result<Vec<Finding>, Error> {
        let findings = match self.database.dialect() {
            Dialect::Postgres => self.postgres_durability().await?,
            Dialect::MySql => self.mysql_durability().await?,
            Dialect::Sqlite => self.sqlite_durability().await?,
        };
        let scope =
            self.database.dialect().pick("", "", " on this connection; each writer sets its own");
        Ok(or_ok(findings, CHECK, format!("commits are flushed to disk{scope}")))
    }

    async fn postgres_durability(&self) -> Result<Vec<Finding>, Error> {
        let off = "SELECT name, source FROM pg_settings WHERE setting = 'off' \
                   AND name IN ('fsync', 'synchronous_commit', 'full_page_writes')";
        let mut findings = Vec::new();
        for row in self.database.rows(off).await? {
            let (name, source) = (text(&row, 0), text(&row, 1));
            let fix = format!("set {name} = on where it was turned off ({source})");
            findings.push(match name.as_str() {
                "full_page_writes" => Finding::warning(
                    CHECK,
                    "full_page_writes is off, which is safe only on storage that cannot tear a page",
                    fix,
                ),
                _ => Finding::problem(CHECK, format!("{name} is off, {LOSES_COMMITS}"), fix),
            });
        }
        // The writers' setting is the one that counts, and they have roles of their own.
        let roles = "SELECT setrole::regrole::text, quote_ident(d.datname) FROM pg_db_role_setting \
             LEFT JOIN pg_database d ON d.oid = setdatabase \
             WHERE setrole <> 0 AND (setdatabase = 0 OR d.datname = current_database()) \
             AND array_to_string(setconfig, ',') ~* '(^|,)synchronous_commit=(off|false|no|0)(,|$)'";
        for row in self.database.rows(roles).await? {
            let role = text(&row, 0);
            let scope = row.text(1).map(|name| format!(" IN DATABASE {name}")).unwrap_or_default();
            findings.push(Finding::warning(
                CHECK,
                format!("the role {role} has synchronous_commit off, {LOSES_COMMITS}"),
                format!("if it writes events: ALTER ROLE {role}{scope} RESET synchronous_commit"),
            ));
        }
        let table = |suffix: &str| self.database.tables.name.table(Dialect::Postgres, suffix);
        let unlogged = format!(
            "SELECT oid::regclass::text FROM pg_class WHERE relpersistence <> 'p' AND oid IN ({})",
            table_names(|suffix| format!("to_regclass('{}')", table(suffix)))
        );
        for table in self.database.rows(unlogged).await?.iter().map(|row| text(row, 0)) {
            let seen = format!("{table} is unlogged, so a crash empties it");
            findings.push(Finding::problem(CHECK, seen, format!("ALTER TABLE {table} SET LOGGED")));
        }
        Ok(findings)
    }

    async fn mysql_durability(&self) -> Result<Vec<Finding>, Error> {
        let settings = "SELECT CAST(@@innodb_flush_log_at_trx_commit AS SIGNED), \
                        CAST(@@log_bin AS SIGNED), CAST(@@sync_binlog AS SIGNED)";
        let row = self.database.row(settings).await?;
        let [flush, binlog, sync] = [0, 1, 2].map(|column| row.int(column).unwrap_or_default());
        // MariaDB's 3 flushes even more often than 1.
        let weak = [
            (!matches!(flush, 1 | 3)).then_some(("innodb_flush_log_at_trx_commit", flush)),
            (binlog == 1 && sync != 1).then_some(("sync_binlog", sync)),
        ];
        let mut findings = Vec::from_iter(weak.into_iter().flatten().map(|(name, value)| {
            let fix = format!("SET GLOBAL {name} = 1, and the same in the server's option file");
            Finding::problem(CHECK, format!("{name} is {value}, {LOSES_COMMITS}"), fix)
        }));
        let name = &self.database.tables.name;
        let engines = format!(
            "SELECT CONCAT('`', table_schema, '`.`', table_name, '`'), engine \
             FROM information_schema.tables \
             WHERE table_schema = {} AND table_name IN ({}) AND engine <> 'InnoDB'",
            mysql_schema(name),
            table_names(|suffix| format!("'{}'", name.bare(Dialect::MySql, suffix)))
        );
        for row in self.database.rows(engines).await? {
            let (table, engine) = (text(&row, 0), text(&row, 1));
            findings.push(Finding::problem(
                CHECK,
                format!(
                    "{table} uses the engine {engine}, so it may not roll back with your write"
                ),
                format!("ALTER TABLE {table} ENGINE=InnoDB"),
            ));
        }
        Ok(findings)
    }

    async fn sqlite_durability(&self) -> Result<Vec<Finding>, Error> {
        let settings =
            "SELECT journal_mode, synchronous FROM pragma_journal_mode, pragma_synchronous";
        let row = self.database.row(settings).await?;
        let (mode, mut findings) = (text(&row, 0), Vec::new());
        let wal = "PRAGMA journal_mode = WAL";
        match mode.as_str() {
            "wal" => {}
            "off" | "memory" => {
                let seen = format!("journal_mode is {mode}, so a crash can corrupt the database");
                findings.push(Finding::problem(CHECK, seen, wal));
            }
            _ => {
                let seen =
                    format!("journal_mode is {mode}, so the relay's reads make writers wait");
                findings.push(Finding::warning(CHECK, seen, wal));
            }
        }
        if row.int(1) < Some(2) {
            let seen = format!("synchronous is below FULL, {LOSES_COMMITS}");
            let fix = "PRAGMA synchronous = FULL, on every connection";
            findings.push(Finding::problem(CHECK, seen, fix));
        }
        Ok(findings)
    }
}
