//! Versioned schemas: printing, applying and checking them.

use crate::driver::{Pool, Row};
use crate::session::{Session, read, scalar};
use crate::tables::TableName;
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
    versions: &[[
        include_str!("../migrations/outbox/1.postgres.sql"),
        include_str!("../migrations/outbox/1.mysql.sql"),
        include_str!("../migrations/outbox/1.sqlite.sql"),
    ]],
};

/// What a migration did. The versions are equal if there was nothing to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Migrated {
    /// The schema version it found; 0 if there were no tables.
    pub from: u32,
    /// The version now.
    pub to: u32,
}

impl Schema {
    fn latest(&self) -> u32 {
        self.versions.len() as u32
    }

    pub fn sql(&self, name: &TableName, dialect: Dialect, from: u32) -> String {
        let mut sql = String::new();
        if let (0, Dialect::Postgres, Some(schema)) = (from, dialect, &name.schema) {
            // `IF NOT EXISTS` would need the right to create schemas even when this one exists.
            sql = format!(
                "DO $$ BEGIN IF to_regnamespace('\"{schema}\"') IS NULL THEN \
                 CREATE SCHEMA \"{schema}\"; END IF; END $$;\n\n"
            );
        }
        for [postgres, mysql, sqlite] in self.versions.iter().skip(from as usize) {
            sql += &name.expand(dialect, dialect.pick(postgres, mysql, sqlite));
        }
        sql
    }

    pub async fn migrate(&self, pool: &dyn Pool, name: &TableName) -> Result<Migrated, Error> {
        let dialect = pool.dialect();
        // Instances that start together take turns, and all but the first find nothing to do.
        let lock = dialect.pick(
            "SELECT 1 FROM pg_advisory_xact_lock(hashtext('outbox migration'))",
            "SELECT GET_LOCK('outbox migration', 60)",
            "SELECT 1",
        );
        let first = [lock.into(), name.exists(dialect, "_migrations"), name.exists(dialect, "")];
        let (mut session, [locked, ours, taken]) = Session::begin_with(pool, first).await?;
        if scalar(&locked) != Some(1) {
            return Err(Error::Schema(
                "another migration is still running; try again later".into(),
            ));
        }
        if ours.is_empty() && !taken.is_empty() {
            return Err(Error::Schema(format!(
                "a table named {name} exists, but `{}` did not make it; choose another name with {}",
                self.command, self.flag
            )));
        }
        let mut from = 0;
        if !ours.is_empty() {
            let versions = session.query(Self::versions_query(name, dialect), vec![]).await?;
            from = self.usable_version(name, &versions)?;
        }
        if from < self.latest() {
            session.script(&self.sql(name, dialect, from)).await?;
        }
        if dialect == Dialect::MySql {
            session.script("COMMIT; DO RELEASE_LOCK('outbox migration')").await?;
        }
        session.commit().await?;
        Ok(Migrated { from, to: from.max(self.latest()) })
    }

    /// Fails unless this code can work on the tables.
    pub async fn check(&self, pool: &dyn Pool, name: &TableName) -> Result<(), Error> {
        let [ours] = read(pool, [name.exists(pool.dialect(), "_migrations")]).await?;
        if ours.is_empty() {
            return self.check_versions(name, &[]);
        }
        let [versions] = read(pool, [Self::versions_query(name, pool.dialect())]).await?;
        self.check_versions(name, &versions)
    }

    pub fn versions_query(name: &TableName, dialect: Dialect) -> String {
        format!("SELECT version, breaking FROM {}", name.table(dialect, "_migrations"))
    }

    /// Judges the rows of [`versions_query`](Self::versions_query).
    pub fn check_versions(&self, name: &TableName, versions: &[Row]) -> Result<(), Error> {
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

    fn usable_version(&self, name: &TableName, versions: &[Row]) -> Result<u32, Error> {
        let version = |row: &Row| u32::try_from(row.int(0)?).ok();
        let found = versions.iter().filter_map(version).max().unwrap_or(0);
        let mut breaking = versions.iter().filter(|row| row.int(1) != Some(0)).filter_map(version);
        if breaking.any(|version| version > self.latest()) {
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
