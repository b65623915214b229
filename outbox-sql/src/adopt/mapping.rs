//! How one old table is read into one outbox.

use super::catalogue::{Column, Kind};
use super::columns::Columns;
use super::event::{OldRow, RowSource};
use super::statements::Statements;
use super::zone::Zone;
use crate::Dialect;
use crate::database::names::TableName;

/// An old table, the outbox that it feeds, and the rules by which its rows become events.
#[derive(Debug)]
pub(super) struct Mapping {
    pub dialect: Dialect,
    pub old: TableName,
    /// The outbox's pending table, quoted, and with its schema where there are schemas.
    pub outbox: String,
    pub columns: Columns,
    pub zone: Zone,
    qualify_ids: bool,
    /// With every placeholder that does not depend on a row.
    statements: Statements,
}

impl Mapping {
    pub fn new(
        dialect: Dialect,
        old: TableName,
        outbox: &TableName,
        columns: Columns,
        zone: Zone,
        qualify_ids: bool,
    ) -> Self {
        let statements = Statements::new(dialect, &old, outbox)
            .with("zone", zone.literal(dialect))
            .with("column.id", columns.id.quoted(dialect))
            .with("column.event_id", columns.event_id_or_id().quoted(dialect));
        let statements = match &columns.published_at {
            Some(column) => with_published_at(&statements, column),
            None => statements.with("is_unpublished", "1 = 1"),
        };
        let outbox = outbox.table(dialect, "");
        Self { dialect, old, outbox, columns, zone, qualify_ids, statements }
    }

    pub fn row(&self, source: RowSource) -> OldRow<'_> {
        let qualify_ids = self.qualify_ids;
        OldRow { statements: &self.statements, columns: &self.columns, source, qualify_ids }
    }

    /// The statements that read the rows in the table.
    pub fn for_table(&self) -> Statements {
        self.row(RowSource::Table).as_event().with("ledger_comment", self.ledger_comment())
    }

    /// The statements that read the new row in a trigger.
    pub fn for_trigger(&self) -> Statements {
        self.row(RowSource::Trigger).as_event()
    }

    /// Whether its event ids are bare numbers, which another table's could equal.
    pub fn sends_row_numbers(&self) -> bool {
        !self.qualify_ids && self.columns.event_id_or_id().kind() == Kind::Integer
    }

    fn ledger_comment(&self) -> String {
        let ids = if self.sends_row_numbers() { "Row numbers" } else { "Event ids" };
        format!("{ids} copied to {}", self.outbox)
    }
}

fn with_published_at(statements: &Statements, column: &Column) -> Statements {
    let name = column.quoted(statements.dialect);
    let now = if column.kind() == Kind::Integer {
        "now_as_number"
    } else if column.has_zone(statements.dialect) {
        "now_as_instant"
    } else {
        "now_as_local_time"
    };
    statements
        .with("published_now", statements.render(now))
        .with("is_unpublished", format!("{name} IS NULL"))
        .with("column.published_at", name)
}
