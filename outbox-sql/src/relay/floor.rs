//! The scan floor's questions, as Postgres is asked them. `outbox_core::scan` says what they are for.

use outbox_core::scan::{Start, Survey, WriterId};

use crate::Error;
use crate::database::names::Tables;
use crate::database::rows::{Rows, row};
use crate::database::sql_file::{SqlFile, sql};
use crate::driver::Row;

static SQL: SqlFile = SqlFile::new(include_str!("floor.sql"));

row! {
    struct Horizon {
        next_transaction: i64,
        highest_id: Option<i64>,
    }
}

/// Matches the rows `o` from where the fetch starts.
pub(super) fn is_above(tables: &Tables, start: Option<&Start>) -> String {
    let Some(Start { from, watched, .. }) = start else { return "1 = 1".into() };
    let rewind = |(writer, from): &(WriterId, i64)| sql!(tables, SQL.rewind, writer, from);
    let rewinds: String = watched.iter().filter(|(_, lowest)| lowest < from).map(rewind).collect();
    sql!(tables, SQL.is_above_the_floor, from, rewinds)
}

/// Queries to run after the fetch, in its snapshot and in this order.
pub(super) fn queries(tables: &Tables, start: Option<&Start>) -> [String; 3] {
    let mut queries = <[String; 3]>::default();
    let Some(Start { from, watched, surveys }) = start else { return queries };
    if !watched.is_empty() {
        let writers = Vec::from_iter(watched.iter().map(|(writer, _)| *writer));
        queries[0] = sql!(tables, SQL.ended_writers, writers = crate::dialect::list(&writers));
    }
    if *surveys {
        queries[1] = sql!(tables, SQL.horizon, from);
        queries[2] = sql!(tables, SQL.open_writers);
    }
    queries
}

/// Reads the answers to the last two [`queries`].
pub(super) fn survey(horizon: Vec<Row>, writers: Vec<Row>) -> Result<Option<Survey>, Error> {
    let Some(horizon) = horizon.optional::<Horizon>()? else { return Ok(None) };
    let widen = |writer: Option<i64>| Some(with_epoch(writer?, horizon.next_transaction));
    // A writer with no transaction id yet cannot be watched, and spoils this survey.
    let writers: Option<Vec<WriterId>> = writers.all()?.into_iter().map(widen).collect();
    Ok(writers.map(|writers| Survey { highest: horizon.highest_id, writers }))
}

/// `pg_locks` shows only the low 32 bits of a transaction id. A live one is close to `near`.
fn with_epoch(xid: i64, near: i64) -> i64 {
    near + i64::from((xid as u32).wrapping_sub(near as u32) as i32)
}

#[cfg(test)]
mod tests {
    use super::with_epoch;

    #[test]
    fn transaction_ids_keep_their_epoch_across_a_wraparound() {
        const EPOCH: i64 = 1 << 32;
        assert_eq!(with_epoch(700, 750), 700);
        assert_eq!(with_epoch(EPOCH - 5, 3 * EPOCH + 10), 3 * EPOCH - 5);
        assert_eq!(with_epoch(10, 3 * EPOCH - 5), 3 * EPOCH + 10);
    }
}
