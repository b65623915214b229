//! Counting undelivered events in a time that does not grow with their number.

use std::fmt;
use std::time::Duration;

use super::StatusReader;
use super::heads::Shelf;
use crate::Error;
use crate::database::names::Tables;
use crate::database::query::number;
use crate::database::session::{scalar, snapshot};
use crate::driver::Row;

/// A table with fewer rows than this is counted exactly.
pub(super) const EXACT_ROWS: u64 = 20_000;
/// A larger table's ids are cut into this many ranges, and the first rows of each are read.
const RANGES: usize = 16;
const ROWS_IN_A_SAMPLE: u64 = 250;

/// A number of events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    /// The number.
    pub value: u64,
    /// There were too many to count quickly, so `value` is not exact.
    pub estimated: bool,
}

impl Count {
    pub(super) fn plus(self, other: Self) -> Self {
        Self { value: self.value + other.value, estimated: self.estimated || other.estimated }
    }

    fn minus(self, other: Self) -> Self {
        let estimated = self.estimated || other.estimated;
        Self { value: self.value.saturating_sub(other.value), estimated }
    }
}

/// An estimate starts with `~`.
impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}{}", if self.estimated { "~" } else { "" }, self.value))
    }
}

pub(super) struct Census {
    pub pending: Count,
    pub held: Count,
    pub dead: Count,
    pub scheduled: Count,
    pub oldest: Option<Duration>,
}

/// A table to count, and a condition for the rows `o` that are counted apart as well.
struct Population<'a> {
    table: &'a str,
    apart: String,
}

/// What [`crate::SqlStore::sample`] found.
struct Sample {
    rows: u64,
    apart: u64,
    first: i64,
    last: i64,
    /// The highest id in the range, read or not.
    end: i64,
    waiting_since: Option<i64>,
}

impl Sample {
    fn read(rows: &[Row]) -> Self {
        let int = |column| rows.first().and_then(|row| row.int(column));
        let [rows, apart, first, last, end] = [0, 1, 2, 3, 4].map(|at| int(at).unwrap_or(0));
        let (rows, apart) = (rows.unsigned_abs(), apart.unsigned_abs());
        Self { rows, apart, first, last, end, waiting_since: int(5) }
    }

    /// How many rows of the range each row that was read stands for.
    fn weight(&self) -> f64 {
        let span = |to: i64| to.abs_diff(self.first) as f64 + 1.0;
        span(self.end) / span(self.last)
    }
}

impl StatusReader<'_> {
    pub(super) async fn census(&self) -> Result<Census, Error> {
        let Tables { dialect, pending, held, scheduled, .. } = &*self.database.tables;
        // A future event stays among the pending ones until a relay has seen it.
        let future = format!("{} > {}", dialect.micros("o.deliver_at"), dialect.now());
        let populations = [
            Population { table: pending, apart: future },
            Population { table: held, apart: "o.state = 'dead'".into() },
            Population { table: scheduled, apart: "1 = 0".into() },
        ];
        let [a, b, c] = populations.each_ref().map(|it| self.sample(it, 0, i64::MAX, EXACT_ROWS));
        let next_due = format!("SELECT min(due_at) FROM {scheduled}");
        let now = format!("SELECT {}", dialect.now());
        // One snapshot, or an event that moves between tables would be counted twice or not at all.
        let [a, b, c, next_due, now] =
            snapshot(&*self.database.pool, &[pending, held, scheduled], [a, b, c, next_due, now])
                .await?;
        let samples = [a, b, c].map(|rows| Sample::read(&rows));

        let (arrived, future) = self.totals(&populations[0], &samples[0]).await?;
        let (held, mut dead) = self.totals(&populations[1], &samples[1]).await?;
        let (scheduled, _) = self.totals(&populations[2], &samples[2]).await?;
        if dead.estimated {
            dead = self.count_dead(dead).await?;
        }
        let now = scalar(&now).unwrap_or_default();
        let since = [samples[0].waiting_since, samples[1].waiting_since, scalar(&next_due)];
        let since = since.into_iter().flatten().min().filter(|since| *since <= now);
        Ok(Census {
            pending: arrived.minus(future),
            held: held.minus(dead),
            dead,
            scheduled: scheduled
                .plus(Count { estimated: future.estimated && future.value > 0, ..future }),
            oldest: since.map(|since| Duration::from_micros(now.abs_diff(since))),
        })
    }

    /// A query for a [`Sample`] of the first `limit` rows with ids from `low` to `high`.
    fn sample(&self, population: &Population, low: i64, high: i64, limit: u64) -> String {
        let (Population { table, apart }, dialect) = (population, self.database.dialect());
        let range = format!(
            "FROM {table} o {} WHERE o.id BETWEEN {low} AND {high} ORDER BY o.id",
            dialect.pick("", "FORCE INDEX (PRIMARY)", "")
        );
        let (created, due) = (dialect.micros("o.created_at"), dialect.micros("o.deliver_at"));
        format!(
            "SELECT count(*), count(apart), min(id), max(id), (SELECT o.id {range} DESC LIMIT 1), \
             min(since) FROM (SELECT o.id, CASE WHEN {apart} THEN 1 END AS apart, \
             CASE WHEN {due} > {created} THEN {due} ELSE {created} END AS since \
             {range} LIMIT {limit}) s"
        )
    }

    /// All the rows, and those counted apart, given the table's `start`. The planner's statistics
    /// would not do: they lag far behind a backlog that has just built up or drained.
    async fn totals(
        &self,
        population: &Population<'_>,
        start: &Sample,
    ) -> Result<(Count, Count), Error> {
        let estimated = start.rows > 0 && start.last < start.end;
        let (mut rows, mut apart) = (start.rows as f64, start.apart as f64);
        if estimated {
            let width = (start.end - start.last) / RANGES as i64 + 1;
            let queries: [String; RANGES] = std::array::from_fn(|range| {
                let before = start.last.saturating_add(range as i64 * width);
                let (low, high) = (before.saturating_add(1), before.saturating_add(width));
                self.sample(population, low, high, ROWS_IN_A_SAMPLE)
            });
            for sample in snapshot(&*self.database.pool, &[population.table], queries)
                .await?
                .map(|rows| Sample::read(&rows))
            {
                rows += sample.rows as f64 * sample.weight();
                apart += sample.apart as f64 * sample.weight();
            }
        }
        let count = |value: f64| Count { value: value.round() as u64, estimated };
        Ok((count(rows), count(apart)))
    }

    /// A sample would miss one dead event among millions that wait, and an alert depends on it.
    async fn count_dead(&self, estimate: Count) -> Result<Count, Error> {
        let query = format!(
            "SELECT count(*), count(CASE WHEN state = 'dead' THEN 1 END) \
             FROM (SELECT o.state FROM {} LIMIT {EXACT_ROWS}) s",
            Shelf::Dead.candidates(&self.database.tables)
        );
        let row = self.database.row(query).await?;
        let (read, dead) = (number(&row, 0), number(&row, 1));
        let estimated = read == EXACT_ROWS;
        Ok(Count { value: if estimated { dead.max(estimate.value) } else { dead }, estimated })
    }
}
