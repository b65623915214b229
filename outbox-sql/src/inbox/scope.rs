//! One consumer's markers and versions.

use std::time::Duration;

use outbox_core::inbox::Version;

use super::name::Name;
use crate::dialect::span_micros;
use crate::driver::{DbErrorKind, Executor, Pool, Row, Statement};
use crate::session::{Session, scalar};
use crate::tables::TableName;
use crate::{Dialect, Error};

/// Few enough that a batch never holds its locks for long.
pub(super) const CLEANUP_BATCH: u64 = 1_000;

/// One consumer's rows in one inbox.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Scope {
    pub tables: TableName,
    pub consumer: Name,
}

/// A marker's source and event id.
pub(super) type Marker = (Name, Name);

impl Scope {
    /// Fails on a repeat.
    pub fn marker_insert(&self, dialect: Dialect, (source, id): &Marker) -> String {
        format!(
            "INSERT INTO {} (consumer, source, event_id, handled_at) VALUES ({}, {source}, {id}, {})",
            self.tables.table(dialect, ""),
            self.consumer,
            dialect.now()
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

    pub async fn unclaim(
        &self,
        sql: &mut dyn Executor,
        (source, id): &Marker,
    ) -> Result<(), Error> {
        let (markers, consumer) = (self.tables.table(sql.dialect(), ""), &self.consumer);
        let which = format!("consumer = {consumer} AND source = {source} AND event_id = {id}");
        Ok(sql.script(&format!("DELETE FROM {markers} WHERE {which}")).await?)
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
    ) -> Result<Vec<Row>, Error> {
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
        let select = format!("SELECT {columns} FROM {table} WHERE {which} {lock}");
        Ok(sql.batch(&[upsert, select]).await?.pop().unwrap_or_default())
    }

    pub async fn advance(
        &self,
        sql: &mut dyn Executor,
        aggregate: &Name,
        version: i64,
    ) -> Result<Version, Error> {
        let highest = scalar(&self.lock_row(sql, "_versions", aggregate, "version").await?);
        if highest < Some(version) {
            let versions = self.tables.table(sql.dialect(), "_versions");
            let which = self.rows_of(aggregate);
            sql.script(&format!("UPDATE {versions} SET version = {version} WHERE {which}")).await?;
        }
        Ok(Version::compare(version, highest))
    }

    /// Deletes one batch of markers older than `retention`, and counts them.
    pub async fn delete_expired(&self, pool: &dyn Pool, retention: Duration) -> Result<u64, Error> {
        let dialect = pool.dialect();
        let markers = self.tables.table(dialect, "");
        let oldest = format!(
            "FROM {markers} WHERE consumer = {} AND handled_at < {} - {} \
             ORDER BY handled_at LIMIT {CLEANUP_BATCH}",
            self.consumer,
            dialect.now(),
            span_micros(retention)
        );
        let delete = match dialect {
            Dialect::Postgres => format!(
                "DELETE FROM {markers} WHERE ctid = ANY(ARRAY(SELECT ctid {oldest} FOR UPDATE SKIP LOCKED))"
            ),
            Dialect::MySql => format!("DELETE {oldest}"),
            Dialect::Sqlite => {
                format!("DELETE FROM {markers} WHERE rowid IN (SELECT rowid {oldest})")
            }
        };
        let mut session = Session::begin(pool).await?;
        let deleted = session.execute(delete, vec![]).await?;
        session.commit().await?;
        Ok(deleted)
    }
}

pub(super) async fn query(sql: &mut dyn Executor, statement: String) -> Result<Vec<Row>, Error> {
    Ok(sql.query(&Statement::plain(&statement)).await?)
}
