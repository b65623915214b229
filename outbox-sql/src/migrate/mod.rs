//! Versioned schemas: printing, applying and checking them.

mod apply;
mod history_key;
mod statements;

use self::statements::SQL;
use crate::database::Database;
use crate::database::names::{TableName, Tables};
use crate::database::rows::{Rows, row};
use crate::database::session::read;
use crate::database::sql_file::sql;
use crate::driver::{Pool, Row};
use crate::{Dialect, Error};

/// A set of tables and its migrations. The SQL of a released version never changes.
///
/// Each migration ends by recording its version in `NAME_migrations`, and whether it is breaking:
/// older code runs on a newer schema unless a breaking migration lies in between.
pub(crate) struct Schema {
    /// What messages call it.
    pub noun: &'static str,
    /// The command that migrates it.
    pub command: &'static str,
    /// The option that names its tables.
    pub flag: &'static str,
    /// From version 1: the SQL for Postgres, MySQL and SQLite.
    pub versions: &'static [[&'static str; 3]],
}

pub(crate) const OUTBOX_SCHEMA: Schema = Schema {
    noun: "outbox",
    command: "outbox migrate",
    flag: "--table",
    versions: &[
        [
            include_str!("../../migrations/outbox/1.postgres.sql"),
            include_str!("../../migrations/outbox/1.mysql.sql"),
            include_str!("../../migrations/outbox/1.sqlite.sql"),
        ],
        [
            include_str!("../../migrations/outbox/2.postgres.sql"),
            include_str!("../../migrations/outbox/2.mysql.sql"),
            include_str!("../../migrations/outbox/2.sqlite.sql"),
        ],
    ],
};

/// What version 2 does to `NAME_migrations`, in every set of tables.
const SHARED_POSTGRES_2: &str = include_str!("../../migrations/shared/2.postgres.sql");

/// Fails unless this code can work on the outbox's tables.
pub(crate) async fn check_schema(database: &Database) -> Result<(), Error> {
    OUTBOX_SCHEMA.check(&*database.pool, &database.tables.name).await
}

/// What a migration did. The versions are equal if there was nothing to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Migrated {
    /// The schema version it found; 0 if there were no tables.
    pub from: u32,
    /// The version now.
    pub to: u32,
}

row! {
    struct Applied {
        version: u32,
        breaking: bool,
    }
}

impl Schema {
    fn latest(&self) -> u32 {
        self.versions.len() as u32
    }

    /// The SQL for someone else's migration tool.
    pub fn sql(&self, name: &TableName, dialect: Dialect, from: u32) -> String {
        let sql = self.statements(name, dialect, from);
        if from == 0 || sql.is_empty() {
            return sql;
        }
        // Such a tool does not try again, so it gets longer than `migrate` gives itself.
        let why = "-- Fail rather than keep others waiting behind a lock that cannot be had.";
        match dialect {
            Dialect::Postgres => format!("{why}\nSET LOCAL lock_timeout = '3s';\n\n{sql}"),
            Dialect::MySql => format!(
                "{why}\nSET @migration_lock_wait = @@lock_wait_timeout, lock_wait_timeout = 3;\n\n\
                 {sql}\nSET lock_wait_timeout = @migration_lock_wait;\n"
            ),
            Dialect::Sqlite => sql,
        }
    }

    fn statements(&self, name: &TableName, dialect: Dialect, from: u32) -> String {
        let mut sql = String::new();
        if let (0, Dialect::Postgres, Some(schema)) = (from, dialect, &name.schema) {
            sql = sql!(Tables::new(name, dialect), SQL.create_schema, schema) + ";\n\n";
        }
        let mut templates = Vec::new();
        for (version, [postgres, mysql, sqlite]) in (1..).zip(self.versions).skip(from as usize) {
            if version == 2 && dialect == Dialect::Postgres {
                templates.push(SHARED_POSTGRES_2);
            }
            templates.push(match dialect {
                Dialect::Postgres => postgres,
                Dialect::MySql => mysql,
                Dialect::Sqlite => sqlite,
            });
        }
        // A MySQL migration looks its tables up in the catalogue, which takes names as text.
        let database = name.mysql_schema();
        let template = templates
            .join("\n")
            .replace("{{database}}", &database)
            .replace("{{prefix}}", &name.name);
        sql + &name.expand(dialect, &template)
    }

    /// Fails unless this code can work on the tables.
    pub async fn check(&self, pool: &dyn Pool, name: &TableName) -> Result<(), Error> {
        self.check_versions(name, Self::read_versions(pool, name).await?)
    }

    async fn read_versions(pool: &dyn Pool, name: &TableName) -> Result<Vec<Row>, Error> {
        let [ours] = read(pool, [name.exists(pool.dialect(), "_migrations")]).await?;
        if ours.is_empty() {
            return Ok(Vec::new());
        }
        let [versions] = read(pool, [Self::versions_query(name, pool.dialect())]).await?;
        Ok(versions)
    }

    pub fn versions_query(name: &TableName, dialect: Dialect) -> String {
        sql!(Tables::new(name, dialect), SQL.versions)
    }

    /// Judges the rows of [`versions_query`](Self::versions_query).
    pub fn check_versions(&self, name: &TableName, versions: Vec<Row>) -> Result<(), Error> {
        let Self { noun, command, flag, .. } = self;
        match self.usable_version(name, versions)? {
            0 => Err(Error::Schema(format!(
                "this database has no {noun} named {name}; run `{command}`, or name another with {flag}"
            ))),
            found if found < self.latest() => Err(Error::Schema(format!(
                "the {noun} {name} is at schema version {found} and this release needs {}; run `{command}`",
                self.latest()
            ))),
            _ => Ok(()),
        }
    }

    fn usable_version(&self, name: &TableName, versions: Vec<Row>) -> Result<u32, Error> {
        let versions: Vec<Applied> = versions.all()?;
        let found = versions.iter().map(|applied| applied.version).max().unwrap_or(0);
        if versions.iter().any(|applied| applied.breaking && applied.version > self.latest()) {
            return Err(Error::Schema(format!(
                "the {} {name} is at schema version {found}, which this release (version {}) cannot use; \
                 upgrade this program",
                self.noun,
                self.latest()
            )));
        }
        Ok(found)
    }
}
