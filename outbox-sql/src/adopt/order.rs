//! The order in which the old table's rows were written, and how far the table can be believed.

use super::bridge::Bridge;
use super::columns::{Column, Columns};
use crate::{Dialect, Error};

/// Postgres's order of transactions, and of rows within one.
const WRITTEN: [&str; 3] = ["-age(xmin)", "cmin::text::bigint", "ctid"];

/// Nothing says where a row stands among those of its aggregate.
const UNKNOWN: i64 = 1;
/// The order column puts a row after one of its aggregate that was created later.
const CONTRADICTED: i64 = 2;

impl Bridge {
    /// `direction` is `ASC` or `DESC`.
    pub fn order(&self, direction: &str) -> String {
        let id = [self.row("").value(&self.columns.id)];
        let column = self.columns.order.iter().flat_map(|column| {
            let mut terms = vec![self.sort_key(column), self.row("").value(column)];
            terms.dedup();
            terms
        });
        let rest = self.dialect.pick(&WRITTEN.map(String::from)[..], &id, &id).to_vec();
        Vec::from_iter(column.chain(rest).map(|term| format!("{term} {direction}"))).join(", ")
    }

    /// SQLite's times come in several formats and offsets, which do not sort as text. Its own
    /// reading of them ends at the millisecond, so the text still breaks ties.
    fn sort_key(&self, column: &Column) -> String {
        let value = self.row("").value(column);
        let is_time = self.columns.created_at.as_ref().is_some_and(|it| it.name == column.name);
        match self.dialect {
            Dialect::Sqlite if is_time => format!("coalesce(julianday({value}, 'auto'), {value})"),
            _ => value,
        }
    }

    /// An expression that is 0 if the row's place is sure, and otherwise for [`Self::explain_doubt`].
    pub fn doubt(&self) -> String {
        let row = self.row("");
        let aggregate = format!("PARTITION BY {}, {}", row.aggregate_type(), row.aggregate_id());
        format!(
            "CASE WHEN {} THEN {CONTRADICTED} WHEN {} THEN {UNKNOWN} ELSE 0 END",
            self.is_contradicted(&aggregate),
            self.is_unknown(&aggregate)
        )
    }

    /// Writers that take ids in blocks, as Hibernate's do, write 1, 51, 2, 52.
    fn is_contradicted(&self, aggregate: &str) -> String {
        let Some((order, time)) = self.columns.rival_orders() else { return "1 = 0".into() };
        let (order, time) = (self.sort_key(order), self.sort_key(time));
        format!("{time} < lag({time}) OVER ({aggregate}, {time} IS NULL ORDER BY {order}, {time})")
    }

    fn is_unknown(&self, aggregate: &str) -> String {
        match &self.columns.order {
            Some(column) if column.counts_up => "1 = 0".into(),
            Some(column) => {
                let key = self.row("").value(column);
                let is_tied = self.is_unordered(&format!("{aggregate}, {key}"));
                format!("{key} IS NULL AND count(*) OVER ({aggregate}) > 1 OR {is_tied}")
            }
            None => self.is_unordered(aggregate),
        }
    }

    /// Whether the database cannot order the rows of a `window` that no column tells apart.
    fn is_unordered(&self, window: &str) -> String {
        if self.dialect != Dialect::Postgres {
            return format!("count(*) OVER ({window}) > 1");
        }
        // Transactions that overlap may commit in either order, and connections fill different
        // pages, so neither order can be trusted alone. An update, such as counting an attempt,
        // moves a row to the end of both.
        format!(
            "min(xmin::text) OVER ({window}) <> max(xmin::text) OVER ({window}) \
             AND (row_number() OVER ({window} ORDER BY {}) <> row_number() OVER ({window} ORDER BY ctid) \
             OR pg_stat_get_tuples_updated(tableoid) > 0)",
            WRITTEN.join(", ")
        )
    }

    /// The refusal for a value of [`Self::doubt`], if it calls for one.
    pub fn explain_doubt(&self, doubt: i64) -> Option<Error> {
        let Self { old, columns: columns @ Columns { order, .. }, .. } = self;
        let why = match (doubt, columns.rival_orders(), order) {
            (0, ..) => return None,
            (CONTRADICTED, Some((Column { name: order, .. }, Column { name: time, .. })), _) => {
                format!(
                    "the columns {order:?} and {time:?} of {old} disagree on the order of an \
                 aggregate's rows; pass --column order={time} if writers take ids in blocks, or \
                 --column order={order} if the times are off, or leave the rows to the old relay \
                 with --existing skip"
                )
            }
            (.., order) => format!(
                "no column of {old} tells the order of an aggregate's rows{}; leave them to the \
                 old relay with --existing skip, name a column with --column order=COLUMN, or risk \
                 their order with --existing guess-order",
                order
                    .as_ref()
                    .map_or(String::new(), |it| format!(", as {:?} has ties or nulls", it.name))
            ),
        };
        Some(Error::Schema(why))
    }
}
