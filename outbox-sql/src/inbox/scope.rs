//! One consumer's markers and versions.
//!
//! These statements also run in the caller's session, whose settings are not ours to change. So
//! each query that does has a `LIMIT`, which overrides MySQL's `sql_select_limit`.

use outbox_core::Timestamp;
use outbox_core::inbox::{Key, Version};

use super::name::Name;
use crate::database::names::TableName;
use crate::driver::{DbErrorKind, Executor, Row, Statement};
use crate::{Dialect, Error};

/// One consumer's rows in one inbox.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Scope {
    pub tables: TableName,
    pub consumer: Name,
}

/// The marker of one event, for one copy of it.
pub(super) struct Marker {
    pub source: Name,
    pub id: Name,
    /// When the broker stored the copy. The marker is dated no earlier.
    pub stored_at: Option<Timestamp>,
}

impl Marker {
    pub fn new(key: Key<'_>, stored_at: Option<Timestamp>) -> Self {
        Self { source: Name::of(key.source()), id: Name::of(key.id()), stored_at }
    }
}

impl Scope {
    /// Fails on a repeat.
    pub fn marker_insert(&self, dialect: Dialect, marker: &Marker) -> String {
        let Marker { source, id, stored_at } = marker;
        let (now, later) = (dialect.now(), dialect.pick("greatest", "GREATEST", "max"));
        let time = stored_at.map_or(now.into(), |at| format!("{later}({now}, {})", at.as_micros()));
        format!(
            "INSERT INTO {} (consumer, source, event_id, handled_at) VALUES ({}, {source}, {id}, {time})",
            self.tables.table(dialect, ""),
            self.consumer,
        )
    }

    /// Writes a marker and says whether it is new. It waits for a transaction that has the same.
    pub async fn claim(&self, sql: &mut dyn Executor, marker: &Marker) -> Result<bool, Error> {
        let insert = self.marker_insert(sql.dialect(), marker);
        if sql.dialect() != Dialect::MySql {
            let insert = insert + " ON CONFLICT DO NOTHING";
            return Ok(sql.execute(&Statement::plain(&insert)).await? == 1);
        }
        // MySQL's upserts count a repeat like a new row, or hide other errors.
        match sql.script(&insert).await {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == DbErrorKind::Duplicate => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    pub async fn unclaim(&self, sql: &mut dyn Executor, marker: &Marker) -> Result<(), Error> {
        let markers = self.tables.table(sql.dialect(), "");
        Ok(sql.script(&format!("DELETE FROM {markers} WHERE {}", self.row_of(marker))).await?)
    }

    /// Dates an existing marker no earlier than this copy, such as a replay. Otherwise the marker
    /// would expire first, and reading the copy again would repeat its effect.
    pub async fn renew(&self, sql: &mut dyn Executor, marker: &Marker) -> Result<(), Error> {
        let Some(time) = marker.stored_at.map(Timestamp::as_micros) else { return Ok(()) };
        let (markers, row) = (self.tables.table(sql.dialect(), ""), self.row_of(marker));
        let update =
            format!("UPDATE {markers} SET handled_at = {time} WHERE {row} AND handled_at < {time}");
        Ok(sql.script(&update).await?)
    }

    fn row_of(&self, Marker { source, id, .. }: &Marker) -> String {
        format!("consumer = {} AND source = {source} AND event_id = {id}", self.consumer)
    }

    /// Picks an aggregate's rows.
    pub fn rows_of(&self, aggregate: &Name) -> String {
        format!("consumer = {} AND aggregate_key = {aggregate}", self.consumer)
    }

    /// Locks the aggregate's row in the table with `suffix`, and reads its `columns`. The row is
    /// made if need be, because a missing row cannot be locked.
    pub async fn lock_row(
        &self,
        sql: &mut dyn Executor,
        suffix: &str,
        aggregate: &Name,
        columns: &str,
    ) -> Result<Row, Error> {
        let dialect = sql.dialect();
        let table = self.tables.table(dialect, suffix);
        let standard =
            "CONFLICT (consumer, aggregate_key) DO UPDATE SET consumer = excluded.consumer";
        let upsert = format!(
            "INSERT INTO {table} (consumer, aggregate_key) VALUES ({}, {aggregate}) ON {}",
            self.consumer,
            dialect.pick(standard, "DUPLICATE KEY UPDATE consumer = consumer", standard)
        );
        // A locking read sees the latest row, whatever snapshot the transaction has on MySQL.
        let (which, lock) = (self.rows_of(aggregate), dialect.for_update());
        let select = format!("SELECT {columns} FROM {table} WHERE {which} LIMIT 1 {lock}");
        let row = sql.batch(&[upsert, select]).await?.pop().and_then(|mut rows| rows.pop());
        row.ok_or_else(|| {
            Error::Schema(format!(
                "a row just written to {table} cannot be read; remove the table's triggers and policies"
            ))
        })
    }

    pub async fn advance(
        &self,
        sql: &mut dyn Executor,
        aggregate: &Name,
        version: i64,
    ) -> Result<Version, Error> {
        let highest = self.lock_row(sql, "_versions", aggregate, "version").await?.int(0);
        if highest < Some(version) {
            self.set_version(sql, aggregate, version).await?;
        }
        Ok(Version::compare(version, highest))
    }

    pub async fn set_version(
        &self,
        sql: &mut dyn Executor,
        aggregate: &Name,
        version: i64,
    ) -> Result<(), Error> {
        let (versions, row) =
            (self.tables.table(sql.dialect(), "_versions"), self.rows_of(aggregate));
        Ok(sql.script(&format!("UPDATE {versions} SET version = {version} WHERE {row}")).await?)
    }

    /// An expression for [`refuse_row_security`](Self::refuse_row_security).
    pub fn row_security(&self, dialect: Dialect) -> String {
        if dialect != Dialect::Postgres {
            return "0".into();
        }
        let applies = ["", "_versions", "_holds", "_parked"]
            .map(|suffix| format!("row_security_active('{}')", self.tables.table(dialect, suffix)));
        format!("({})::int", applies.join(" OR "))
    }

    /// A policy could hide a hold, and a message would pass its aggregate's parked ones. Turning
    /// `row_security` off would change what the handler may do, so the loop asks instead.
    pub fn refuse_row_security(&self, answer: Option<i64>) -> Result<(), Error> {
        match answer {
            Some(0) => Ok(()),
            _ => Err(Error::Schema(format!(
                "row-level security applies to this role on the tables of the inbox {}, and could \
                 hide their rows; run ALTER TABLE ... DISABLE ROW LEVEL SECURITY on each of them",
                self.tables
            ))),
        }
    }
}

pub(super) async fn query(sql: &mut dyn Executor, statement: String) -> Result<Vec<Row>, Error> {
    Ok(sql.query(&Statement::plain(&statement)).await?)
}
