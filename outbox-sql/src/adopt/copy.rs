//! Checking, copying and marking the rows that are older than the bridge.

use std::time::{Duration, Instant};

use outbox_core::limits::MAX_NAME_CHARS;

use super::catalogue::Kind;
use super::event::RowSource;
use super::mapping::Mapping;
use super::order::{OrderProblem, RowOrder};
use super::request::ExistingRows;
use super::statements::Statements;
use super::transaction::{Transaction, read, run_alone};
use crate::database::rows::{Rows, row};
use crate::driver::{Pool, Row};
use crate::{Dialect, Error};

row! {
    struct Totals {
        unpublished: u64,
        distinct_ids: u64,
        too_long_column: Option<String>,
    }
}

row! {
    struct ListedRow {
        id_literal: Option<String>,
        order_problem: Option<OrderProblem>,
    }
}

/// What a first reading of the unpublished rows has found.
#[derive(Default)]
pub(super) struct Survey {
    pub unpublished: u64,
    pub took: Duration,
}

/// Works on the old table's unpublished rows. It names a row by its id, as a SQL literal.
pub(super) struct Copier<'a> {
    pool: &'a dyn Pool,
    mapping: &'a Mapping,
    existing: ExistingRows,
    pub statements: Statements,
}

impl<'a> Copier<'a> {
    pub fn new(pool: &'a dyn Pool, mapping: &'a Mapping, existing: ExistingRows) -> Self {
        let statements = mapping.for_table();
        let order = RowOrder(mapping);
        let quoted_id = match (mapping.dialect, mapping.columns.id.kind()) {
            (Dialect::MySql, Kind::Integer) => "quoted_integer_id",
            (Dialect::MySql, Kind::SixteenBytes) => "quoted_binary_id",
            _ => "quoted_id",
        };
        let statements = statements
            .with("id_literal", statements.render(quoted_id))
            .with("oldest_first", order.order_by("ASC"))
            .with("newest_first", order.order_by("DESC"))
            .with("order_problem", order.problem());
        Self { pool, mapping, existing, statements }
    }

    /// Counts the unpublished rows, and fails if any of them could not be copied.
    pub async fn survey(&self) -> Result<Survey, Error> {
        let Mapping { old, columns, .. } = self.mapping;
        let row = self.mapping.row(RowSource::Table);
        let cases = columns.limited_in_length().map(|column| {
            let statements =
                self.statements.with("label", &column.name).with("value", row.name(column));
            statements.with("longest", MAX_NAME_CHARS).render("when_too_long")
        });
        let statements =
            self.statements.with("when_too_long_for_each_column", Vec::from_iter(cases).join(" "));

        let started = Instant::now();
        let totals: Totals = read(self.pool, &statements, "survey").await?.one()?;
        let took = started.elapsed();
        if let Some(column) = totals.too_long_column {
            return Err(Error::Schema(format!(
                "the column {column:?} of {old} has a value of more than {MAX_NAME_CHARS} \
                 characters, which an outbox cannot hold; shorten it"
            )));
        }
        self.checked_ids(read(self.pool, &statements, "find_row_that_cannot_be_copied").await?)?;
        if totals.distinct_ids < totals.unpublished {
            return Err(Error::Schema(format!(
                "unpublished rows of {old} share a value of {:?}, so consumers would drop all but \
                 one; make them distinct, or name a column of unique ids with --column event_id=COLUMN",
                columns.event_id_or_id().name
            )));
        }
        Ok(Survey { unpublished: totals.unpublished, took })
    }

    /// Fails if an unsent row may have something other than a null in `published_at`. It would not be
    /// copied, and so be lost once the old relay stops.
    pub async fn check_unsent_rows_are_null(&self) -> Result<(), Error> {
        let Mapping { old, columns, .. } = self.mapping;
        let Some(published_at) = &columns.published_at else { return Ok(()) };
        // Even if no row has a placeholder now, one may be written before the bridge stands.
        if !published_at.is_nullable {
            return Err(Error::Schema(format!(
                "the column {:?} of {old} is NOT NULL, so it does not tell which rows are unsent; \
                 pass --existing skip and let the old relay send them",
                published_at.name
            )));
        }
        if read(self.pool, &self.statements, "find_placeholder_time").await?.is_empty() {
            return Ok(());
        }
        Err(Error::Schema(format!(
            "rows of {old} have a placeholder in {:?}, such as a zero time, so they may be unsent, \
             but only those with a null would be copied; pass --existing skip and let the old relay \
             send them, or set the unsent ones to NULL and the others to a real time",
            published_at.name
        )))
    }

    /// The oldest rows that are still to be copied.
    pub async fn list_to_copy(&self, limit: usize) -> Result<Vec<String>, Error> {
        let statements = self.statements.with("limit", limit);
        self.checked_ids(read(self.pool, &statements, "list_rows_to_copy").await?)
    }

    /// The same, in a transaction that has locked writers out.
    pub async fn list_last_to_copy(
        &self,
        transaction: &mut Transaction<'_>,
        limit: usize,
    ) -> Result<Vec<String>, Error> {
        let query = self.statements.with("limit", limit).render("list_rows_to_copy");
        self.checked_ids(transaction.query(query).await?)
    }

    /// The newest rows that are copied, and not yet marked as published.
    pub async fn list_to_mark(&self, limit: usize) -> Result<Vec<String>, Error> {
        let statements = self.statements.with("limit", limit);
        self.checked_ids(read(self.pool, &statements, "list_rows_to_mark").await?)
    }

    /// Fails on a row that has no id, or whose place is not sure and may not be guessed.
    fn checked_ids(&self, rows: Vec<Row>) -> Result<Vec<String>, Error> {
        let Mapping { old, columns, .. } = self.mapping;
        let rows: Vec<ListedRow> = rows.all()?;
        if self.existing == ExistingRows::Copy
            && let Some(problem) = rows.iter().find_map(|row| row.order_problem)
        {
            return Err(RowOrder(self.mapping).refusal(problem));
        }
        rows.into_iter().map(|row| row.id_literal).collect::<Option<_>>().ok_or_else(|| {
            let id = &columns.id.name;
            Error::Schema(format!("the column {id:?} of {old} is null in some rows; give them ids"))
        })
    }

    /// Copies these rows and records them in the ledger. It returns how many it has copied.
    pub async fn copy(
        &self,
        transaction: &mut Transaction<'_>,
        ids: &[String],
    ) -> Result<u64, Error> {
        if ids.is_empty() {
            return Ok(0);
        }
        let statements = self.for_batch(ids);
        let copied = transaction.execute(statements.render("copy_rows")).await?;
        let recorded = transaction.execute(statements.render("record_copied_rows")).await?;
        // Fewer are recorded if the old relay publishes some in between, which does no harm.
        self.check_copied(copied, recorded)?;
        Ok(copied)
    }

    /// A row that passed for copied would be marked as published, and never sent.
    pub fn check_copied(&self, copied: u64, expected: u64) -> Result<(), Error> {
        let Mapping { old, outbox, columns, .. } = self.mapping;
        if copied >= expected {
            return Ok(());
        }
        Err(Error::Schema(format!(
            "only {copied} of {expected} rows of {old} reached the outbox, so that batch was \
             undone; look for a trigger or rule on {outbox}, or values of {:?} that are not valid \
             text, and run this again",
            columns.id.name
        )))
    }

    /// Sets `published_at` in these rows, so that the old relay does not send them should it run again.
    pub async fn mark(&self, ids: &[String]) -> Result<(), Error> {
        let Mapping { old, columns, .. } = self.mapping;
        let Some(published_at) = &columns.published_at else { return Ok(()) };
        let statements = self.for_batch(ids);
        run_alone(self.pool, &statements, "mark_rows").await?;
        if read(self.pool, &statements, "find_unmarked_row").await?.is_empty() {
            return Ok(());
        }
        Err(Error::Schema(format!(
            "{old} is bridged, but setting {:?} in its copied rows has no effect, so the old relay \
             would send them again; drop the trigger or rule that prevents it, and run this again",
            published_at.name
        )))
    }

    fn for_batch(&self, ids: &[String]) -> Statements {
        let id = self.mapping.columns.id.quoted(self.mapping.dialect);
        self.statements.with("is_in_batch", format!("{id} IN ({})", ids.join(", ")))
    }
}
