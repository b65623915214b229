//! What every statement about one consumer needs to know, and running such statements.

use super::name::Name;
use crate::database::names::TableName;
use crate::driver::{Executor, Row, Statement};
use crate::{Dialect, Error};

/// An inbox's tables as one consumer uses them.
#[derive(Clone)]
pub(super) struct ConsumerTables {
    pub dialect: Dialect,
    pub name: TableName,
    pub consumer: Name,
}

/// [`sql!`](crate::database::sql_file::sql) for [`ConsumerTables`]. It also fills in `{consumer}`.
macro_rules! consumer_sql {
    ($tables:expr, $file:ident.$name:ident $(, $($arguments:tt)*)?) => {
        $crate::database::sql_file::sql!(
            $tables, $file.$name, consumer = $tables.consumer $(, $($arguments)*)?
        )
    };
}
pub(super) use consumer_sql;

pub(super) async fn query(executor: &mut dyn Executor, sql: String) -> Result<Vec<Row>, Error> {
    Ok(executor.query(&Statement::plain(&sql)).await?)
}

/// Returns the number of rows that the statement matched.
pub(super) async fn execute(executor: &mut dyn Executor, sql: String) -> Result<u64, Error> {
    Ok(executor.execute(&Statement::plain(&sql)).await?)
}

/// For a statement whose count is of no interest. It saves diesel the round trip to prepare it.
pub(super) async fn run(executor: &mut dyn Executor, sql: String) -> Result<(), Error> {
    Ok(executor.script(&sql).await?)
}

/// Locks a row and reads it. A missing row cannot be locked, so `upsert` first makes it if need be.
pub(super) async fn lock_row(
    tables: &ConsumerTables,
    executor: &mut dyn Executor,
    upsert: String,
    select: String,
) -> Result<Vec<Row>, Error> {
    let rows = executor.batch(&[upsert, select]).await?.pop();
    rows.filter(|rows| !rows.is_empty()).ok_or_else(|| {
        Error::Schema(format!(
            "a row just written to the inbox {} cannot be read; remove the triggers and policies \
             from its tables",
            tables.name
        ))
    })
}
