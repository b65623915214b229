//! The order in which the old table's rows were written, and whether the table proves it.

use super::catalogue::Column;
use super::event::RowSource;
use super::mapping::Mapping;
use crate::Error;
use crate::database::rows::FromValue;
use crate::driver::Value;

const NEVER: &str = "1 = 0";

/// Why a row's place among those of its aggregate is not sure.
#[derive(Clone, Copy)]
pub(super) enum OrderProblem {
    /// Nothing says where it stands.
    Unknown,
    /// The order column puts it after a row that was created later.
    Contradicted,
}

impl FromValue for OrderProblem {
    fn from_value(value: Value) -> Option<Self> {
        match String::from_value(value)?.as_str() {
            "unknown" => Some(Self::Unknown),
            "contradicted" => Some(Self::Contradicted),
            _ => None,
        }
    }
}

/// The parts of `order.sql` that fit an old table.
pub(super) struct RowOrder<'a>(pub &'a Mapping);

impl RowOrder<'_> {
    /// What follows `ORDER BY`. `direction` is `ASC` or `DESC`.
    pub fn order_by(&self, direction: &str) -> String {
        let Self(mapping) = self;
        let mut terms = Vec::new();
        if let Some(column) = &mapping.columns.order {
            terms.push(format!("{} {direction}", self.sort_key(column)));
            // SQLite reads a time only to the millisecond, so there its text still breaks ties.
            terms.push(format!("{} {direction}", column.quoted(mapping.dialect)));
            terms.dedup();
        }
        terms.push(mapping.for_table().with("direction", direction).render("tie_breaker"));
        terms.join(", ")
    }

    fn sort_key(&self, column: &Column) -> String {
        let Self(mapping) = self;
        let row = mapping.row(RowSource::Table);
        let is_time = mapping.columns.created_at.as_ref().is_some_and(|it| it.name == column.name);
        if is_time { row.read("sortable_time", column) } else { row.value(column) }
    }

    /// An expression for a row's [`OrderProblem`], which is null if it has none.
    pub fn problem(&self) -> String {
        let Self(mapping) = self;
        let statements = mapping.for_table();
        let is_contradicted = match mapping.columns.orders_to_compare() {
            Some((order, time)) => statements
                .with("order", self.sort_key(order))
                .with("time", self.sort_key(time))
                .render("is_older_than_the_row_before"),
            None => NEVER.into(),
        };
        let is_unknown = match &mapping.columns.order {
            Some(order) if order.is_auto_numbered => NEVER.into(),
            Some(order) => statements
                .with("order", order.quoted(mapping.dialect))
                .render("order_is_null_or_tied"),
            None => statements.render("cannot_order_without_a_column"),
        };
        statements
            .with("is_contradicted", is_contradicted)
            .with("is_unknown", is_unknown)
            .render("problem_with_order")
    }

    pub fn refusal(&self, problem: OrderProblem) -> Error {
        let Self(Mapping { old, columns, .. }) = self;
        if let (OrderProblem::Contradicted, Some((order, time))) =
            (problem, columns.orders_to_compare())
        {
            let (order, time) = (&order.name, &time.name);
            return Error::Schema(format!(
                "the columns {order:?} and {time:?} of {old} disagree on the order of an \
                 aggregate's rows; pass --column order={time} if writers take ids in blocks, or \
                 --column order={order} if the times are off, or leave the rows to the old relay \
                 with --existing skip"
            ));
        }
        let reason = match &columns.order {
            Some(order) => format!(", as {:?} has ties or nulls", order.name),
            None => String::new(),
        };
        Error::Schema(format!(
            "no column of {old} tells the order of an aggregate's rows{reason}; leave them to the \
             old relay with --existing skip, name a column with --column order=COLUMN, or risk \
             their order with --existing guess-order"
        ))
    }
}
