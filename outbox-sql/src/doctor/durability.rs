//! Whether a commit survives a crash. If not, an event can be published for a change that is lost.

use outbox_core::Finding;

use super::findings::or_ok;
use super::schema::table_names;
use crate::database::Database;
use crate::database::rows::{Rows, row};
use crate::database::sql_file::{SqlFile, sql};
use crate::{Dialect, Error};

static SQL: SqlFile = SqlFile::new(include_str!("durability.sql"));

pub(super) const CHECK: &str = "durability";
const LOSES_COMMITS: &str = "so a crash can undo a commit whose event was already published";
const SQLITE_SYNCHRONOUS_FULL: i64 = 2;

row! {
    struct PostgresSetting {
        name: String,
        source: String,
    }
}

row! {
    struct RoleSetting {
        role: String,
        in_database: Option<String>,
    }
}

row! {
    struct FlushSettings {
        flush_log: i64,
        has_binlog: bool,
        sync_binlog: i64,
    }
}

row! {
    struct TableEngine {
        quoted_name: String,
        engine: String,
    }
}

row! {
    struct JournalSettings {
        journal_mode: String,
        synchronous: i64,
    }
}

pub(super) async fn check(database: &Database) -> Result<Vec<Finding>, Error> {
    let mut all_is_well = String::from("commits are flushed to disk");
    let findings = match database.dialect() {
        Dialect::Postgres => check_postgres(database).await?,
        Dialect::MySql => check_mysql(database).await?,
        Dialect::Sqlite => {
            all_is_well += " on this connection; each writer sets its own";
            check_sqlite(database).await?
        }
    };
    Ok(or_ok(findings, CHECK, all_is_well))
}

async fn check_postgres(database: &Database) -> Result<Vec<Finding>, Error> {
    let tables = &database.tables;
    let mut findings = Vec::new();
    let settings = database.rows(sql!(tables, SQL.settings_turned_off)).await?;
    for PostgresSetting { name, source } in settings.all()? {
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
    let roles = database.rows(sql!(tables, SQL.roles_that_commit_asynchronously)).await?;
    for RoleSetting { role, in_database } in roles.all()? {
        let scope = in_database.map(|name| format!(" IN DATABASE {name}")).unwrap_or_default();
        findings.push(Finding::warning(
            CHECK,
            format!("the role {role} has synchronous_commit off, {LOSES_COMMITS}"),
            format!("if it writes events: ALTER ROLE {role}{scope} RESET synchronous_commit"),
        ));
    }
    for table in database.rows(sql!(tables, SQL.unlogged_tables)).await?.all::<String>()? {
        let seen = format!("{table} is unlogged, so a crash empties it");
        findings.push(Finding::problem(CHECK, seen, format!("ALTER TABLE {table} SET LOGGED")));
    }
    Ok(findings)
}

async fn check_mysql(database: &Database) -> Result<Vec<Finding>, Error> {
    let tables = &database.tables;
    let unsafe_setting = |name: &str, value: i64| {
        let fix = format!("SET GLOBAL {name} = 1, and the same in the server's option file");
        Finding::problem(CHECK, format!("{name} is {value}, {LOSES_COMMITS}"), fix)
    };
    let mut findings = Vec::new();
    let settings: FlushSettings = database.rows(sql!(tables, SQL.flush_settings)).await?.one()?;
    // MariaDB's 3 flushes even more often than 1.
    if !matches!(settings.flush_log, 1 | 3) {
        findings.push(unsafe_setting("innodb_flush_log_at_trx_commit", settings.flush_log));
    }
    if settings.has_binlog && settings.sync_binlog != 1 {
        findings.push(unsafe_setting("sync_binlog", settings.sync_binlog));
    }
    let engines = sql!(tables, SQL.tables_of_other_engines, table_names = table_names(tables));
    for TableEngine { quoted_name: table, engine } in database.rows(engines).await?.all()? {
        findings.push(Finding::problem(
            CHECK,
            format!("{table} uses the engine {engine}, so it may not roll back with your write"),
            format!("ALTER TABLE {table} ENGINE=InnoDB"),
        ));
    }
    Ok(findings)
}

async fn check_sqlite(database: &Database) -> Result<Vec<Finding>, Error> {
    let settings = database.rows(sql!(database.tables, SQL.journal_settings)).await?;
    let JournalSettings { journal_mode: mode, synchronous } = settings.one()?;
    let use_wal = "PRAGMA journal_mode = WAL";
    let mut findings = Vec::new();
    match mode.as_str() {
        "wal" => {}
        "off" | "memory" => {
            let seen = format!("journal_mode is {mode}, so a crash can corrupt the database");
            findings.push(Finding::problem(CHECK, seen, use_wal));
        }
        _ => {
            let seen = format!("journal_mode is {mode}, so the relay's reads make writers wait");
            findings.push(Finding::warning(CHECK, seen, use_wal));
        }
    }
    if synchronous < SQLITE_SYNCHRONOUS_FULL {
        let seen = format!("synchronous is below FULL, {LOSES_COMMITS}");
        let fix = "PRAGMA synchronous = FULL, on every connection";
        findings.push(Finding::problem(CHECK, seen, fix));
    }
    Ok(findings)
}
