//! The version guard's rows.

use outbox_core::inbox::Version;

use super::name::Name;
use super::tables::{ConsumerTables, consumer_sql, lock_row, run};
use crate::Error;
use crate::database::rows::Rows;
use crate::database::sql_file::SqlFile;
use crate::driver::Executor;

static SQL: SqlFile = SqlFile::new(include_str!("versions.sql"));

/// Compares `version` with the aggregate's highest, and raises that.
pub(super) async fn advance(
    tables: &ConsumerTables,
    executor: &mut dyn Executor,
    aggregate: &Name,
    version: i64,
) -> Result<Version, Error> {
    let highest = lock(tables, executor, aggregate).await?;
    if highest.is_none_or(|highest| highest < version) {
        set(tables, executor, aggregate, version).await?;
    }
    Ok(Version::compare(version, highest))
}

/// Locks the aggregate's row, and returns its version if it has one yet.
pub(super) async fn lock(
    tables: &ConsumerTables,
    executor: &mut dyn Executor,
    aggregate: &Name,
) -> Result<Option<i64>, Error> {
    let upsert = consumer_sql!(tables, SQL.upsert, aggregate);
    let select = consumer_sql!(tables, SQL.lock, aggregate);
    lock_row(tables, executor, upsert, select).await?.one()
}

/// Sets the version of a row that is locked.
pub(super) async fn set(
    tables: &ConsumerTables,
    executor: &mut dyn Executor,
    aggregate: &Name,
    version: i64,
) -> Result<(), Error> {
    run(executor, consumer_sql!(tables, SQL.set, aggregate, version)).await
}
