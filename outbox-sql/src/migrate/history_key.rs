//! Building version 2's index on Postgres's history without holding up relays.
//!
//! An index build blocks writes to its partition only, and relays write to one: this week's. So the
//! other seven are indexed first, and that one while new rows go to next week's. Cleanup goes by
//! `settled_at`, so those rows expire on time. The migration then finds the indexes in place.
//!
//! `CREATE INDEX CONCURRENTLY` cannot run in a transaction. Behind a pooler it could then neither
//! lift a role's `statement_timeout` nor keep other instances out, and it would wait for every
//! older snapshot in the database.

use super::statements::{LOCK_WAIT, SQL};
use crate::Error;
use crate::database::names::Tables;
use crate::database::rows::Rows;
use crate::database::session::read;
use crate::database::sql_file::sql;
use crate::driver::{DbErrorKind, Pool};

const WEEKS: i64 = 8;

/// Scripts to run in order, in a transaction each. Any of them can be run again.
pub(super) async fn build_ahead(pool: &dyn Pool, tables: &Tables) -> Result<Vec<String>, Error> {
    let [this_week] = read(pool, [sql!(tables, SQL.this_week)]).await?;
    let this_week: i64 = this_week.one()?;
    let later = |weeks: i64| (this_week + weeks) % WEEKS;
    let index = |week: i64| {
        let partition = tables.name.table(tables.dialect, &format!("_history_{week}"));
        sql!(tables, SQL.index_partition, week, partition)
    };
    let divert = sql!(tables, SQL.send_new_rows_to, week = later(1));
    let scripts = (1..WEEKS).map(later).map(index).chain([divert, index(this_week)]);
    Ok(scripts.map(|script| stop_autovacuum(tables) + &script).collect())
}

/// A script to put before another.
pub(super) fn stop_autovacuum(tables: &Tables) -> String {
    sql!(tables, SQL.stop_autovacuum, lock_wait_ms = LOCK_WAIT.as_millis()) + ";\n"
}

pub(super) fn explain(error: Error) -> Error {
    match error {
        Error::Database(cause) if cause.kind() == DbErrorKind::Duplicate => Error::Schema(format!(
            "history holds copies of a row, with the same time, id and event id ({}); delete all but one of \
             each, and run `outbox migrate` again",
            cause.message()
        )),
        other => other,
    }
}
