//! Counting undelivered events in a time that does not grow with their number.
//!
//! The first rows of each table are counted. The rest are estimated from samples, because the
//! planner's statistics lag far behind a backlog that has just built up or drained.

use std::time::Duration;

use crate::Error;
use crate::database::Database;
use crate::database::names::Tables;
use crate::database::rows::{Rows, row};
use crate::database::session::snapshot;
use crate::database::sql_file::{SqlFile, sql};
use crate::operate::count::{Count, MOST_ROWS_COUNTED};

static SQL: SqlFile = SqlFile::new(include_str!("counts.sql"));

/// The ids that were not counted are cut into this many ranges, and the first rows of each are read.
const RANGES: usize = 16;
const ROWS_IN_A_SAMPLE: u64 = 250;

/// The undelivered events. Each is in exactly one of the four counts.
pub(super) struct Undelivered {
    pub pending: Count,
    pub held: Count,
    pub dead: Count,
    pub scheduled: Count,
    /// How long the oldest has been due, if any is.
    pub oldest: Option<Duration>,
}

pub(super) async fn count_undelivered(database: &Database) -> Result<Undelivered, Error> {
    let tables = &*database.tables;
    let Tables { pending, held, scheduled, .. } = tables;
    let counters = [
        TableCounter { database, table: pending, flag: sql!(tables, SQL.is_for_the_future) },
        TableCounter { database, table: held, flag: sql!(tables, SQL.is_dead) },
        TableCounter { database, table: scheduled, flag: sql!(tables, SQL.never) },
    ];
    let [pending_counter, held_counter, scheduled_counter] = &counters;
    let queries = [
        pending_counter.first_rows_query(),
        held_counter.first_rows_query(),
        scheduled_counter.first_rows_query(),
        sql!(tables, SQL.first_scheduled_time),
        sql!(tables, SQL.read_clock),
    ];
    // One snapshot, or an event that moves between tables would be counted twice or not at all.
    let [pending, held, scheduled, first_scheduled_time, now] =
        snapshot(&*database.pool, &[pending, held, scheduled], queries).await?;
    let pending: Sample = pending.one()?;
    let held: Sample = held.one()?;
    let scheduled: Sample = scheduled.one()?;

    let now: i64 = now.one()?;
    let due_times = [pending.due_since, held.due_since, first_scheduled_time.one()?];
    let due_since = due_times.into_iter().flatten().min().filter(|since| *since <= now);

    let (pending, future) = pending_counter.totals(&pending).await?;
    let (held, mut dead) = held_counter.totals(&held).await?;
    let (scheduled, _) = scheduled_counter.totals(&scheduled).await?;
    if dead.estimated {
        dead = count_dead(database, dead).await?;
    }
    Ok(Undelivered {
        pending: pending.minus(future),
        held: held.minus(dead),
        dead,
        // A large pending table with no future event in sight leaves this count exact.
        scheduled: if future.value > 0 { scheduled.plus(future) } else { scheduled },
        oldest: due_since.map(|since| Duration::from_micros(now.abs_diff(since))),
    })
}

/// A sample would miss one dead event among millions that wait, and an alert depends on it.
async fn count_dead(database: &Database, estimate: Count) -> Result<Count, Error> {
    let query = sql!(database.tables, SQL.count_dead, limit = MOST_ROWS_COUNTED);
    let DeadCount { rows_read, dead } = database.rows(query).await?.one()?;
    let estimated = rows_read == MOST_ROWS_COUNTED;
    Ok(Count { value: if estimated { dead.max(estimate.value) } else { dead }, estimated })
}

row! {
    struct DeadCount {
        rows_read: u64,
        dead: u64,
    }
}

row! {
    /// The first rows in a range of ids. The ids are null if the range has no row.
    struct Sample {
        rows_read: u64,
        rows_flagged: u64,
        first_id: Option<i64>,
        last_id: Option<i64>,
        /// The highest id in the range, read or not.
        highest_id: Option<i64>,
        due_since: Option<i64>,
    }
}

impl Sample {
    /// How many rows of the range each row that was read stands for.
    fn weight(&self) -> f64 {
        let (Some(first), Some(last), Some(highest)) =
            (self.first_id, self.last_id, self.highest_id)
        else {
            return 0.0;
        };
        let ids_up_to = |id: i64| id.abs_diff(first) as f64 + 1.0;
        ids_up_to(highest) / ids_up_to(last)
    }
}

/// Counts the rows of one table, and those among them that meet a condition.
struct TableCounter<'a> {
    database: &'a Database,
    table: &'a str,
    /// The condition, on row `o`.
    flag: String,
}

impl TableCounter<'_> {
    fn first_rows_query(&self) -> String {
        self.sample_query(0, i64::MAX, MOST_ROWS_COUNTED)
    }

    fn sample_query(&self, low: i64, high: i64, limit: u64) -> String {
        let Self { database, table, flag } = self;
        sql!(database.tables, SQL.sample, table, flag, low, high, limit)
    }

    /// The numbers of all rows and of flagged rows, given the answer to
    /// [`first_rows_query`](Self::first_rows_query).
    async fn totals(&self, first_rows: &Sample) -> Result<(Count, Count), Error> {
        let mut rows = first_rows.rows_read as f64;
        let mut flagged = first_rows.rows_flagged as f64;
        let ids = first_rows.last_id.zip(first_rows.highest_id);
        let unread = ids.filter(|(last_read, highest)| last_read < highest);
        if let Some((last_read, highest)) = unread {
            let width = (highest - last_read) / RANGES as i64 + 1;
            let queries: [String; RANGES] = std::array::from_fn(|range| {
                let before = last_read.saturating_add(range as i64 * width);
                let low = before.saturating_add(1);
                self.sample_query(low, before.saturating_add(width), ROWS_IN_A_SAMPLE)
            });
            for answer in snapshot(&*self.database.pool, &[self.table], queries).await? {
                let sample: Sample = answer.one()?;
                rows += sample.rows_read as f64 * sample.weight();
                flagged += sample.rows_flagged as f64 * sample.weight();
            }
        }
        let count = |value: f64| Count { value: value.round() as u64, estimated: unread.is_some() };
        Ok((count(rows), count(flagged)))
    }
}
