//! An old row as an event: for each field, the expression of `event.sql` that fits its column.

use super::catalogue::{Column, Kind};
use super::columns::Columns;
use super::statements::Statements;
use crate::Dialect;

const NULL: &str = "NULL";
/// The aggregate type or event type of a row that has none.
const DEFAULT_TYPE: &str = "'event'";

/// Which row of the old table a statement is about.
#[derive(Clone, Copy)]
pub(super) enum RowSource {
    /// The row that a query has come to.
    Table,
    /// The row that has fired a trigger.
    Trigger,
}

/// The expressions for one row of the old table.
pub(super) struct OldRow<'a> {
    pub statements: &'a Statements,
    pub columns: &'a Columns,
    pub source: RowSource,
    pub qualify_ids: bool,
}

impl OldRow<'_> {
    /// The statements, with the `{event.…}` placeholders filled in for this row.
    pub fn as_event(&self) -> Statements {
        let columns = self.columns;
        // A null that the old table allows must not start to fail its writers. So an event with no
        // aggregate stands alone, and one with no type gets the default.
        let aggregate_id =
            self.name_or(Some(&columns.aggregate_id), &self.qualified(self.original_id()));
        let aggregate_type = self.name_or(columns.aggregate_type.as_ref(), DEFAULT_TYPE);
        let event_type = self.name_or(columns.event_type.as_ref(), DEFAULT_TYPE);
        let name_or_null =
            |column: &Option<Column>| column.as_ref().map_or(NULL.into(), |it| self.name(it));
        let headers = columns.headers.as_ref().map_or(NULL.into(), |it| self.read("as_json", it));
        self.with_payload()
            .with("event.id", self.event_id())
            .with("event.original_id", self.original_id())
            .with("event.aggregate_type", aggregate_type)
            .with("event.aggregate_id", aggregate_id)
            .with("event.type", event_type)
            .with("event.correlation_id", name_or_null(&columns.correlation_id))
            .with("event.causation_id", name_or_null(&columns.causation_id))
            .with("event.headers", headers)
            .with("event.created_at", self.created_at())
    }

    pub fn value(&self, column: &Column) -> String {
        let name = column.quoted(self.statements.dialect);
        match self.source {
            RowSource::Table => name,
            RowSource::Trigger => format!("NEW.{name}"),
        }
    }

    pub fn read(&self, expression: &str, column: &Column) -> String {
        self.statements.with("value", self.value(column)).render(expression)
    }

    /// An id or a type, as text.
    pub fn name(&self, column: &Column) -> String {
        match (self.statements.dialect, column.kind()) {
            (Dialect::MySql, Kind::SixteenBytes) => self.read("uuid_as_name", column),
            _ => self.read("as_name", column),
        }
    }

    fn name_or(&self, column: Option<&Column>, otherwise: &str) -> String {
        match column {
            Some(column) => format!("coalesce({}, {otherwise})", self.name(column)),
            None => otherwise.into(),
        }
    }

    /// The id that the old relay would send.
    fn original_id(&self) -> String {
        self.name_or(self.columns.event_id.as_ref(), &self.name(&self.columns.id))
    }

    /// The id that we send.
    pub fn event_id(&self) -> String {
        let Columns { id, event_id, reuses_ids, .. } = self.columns;
        let row_id =
            if *reuses_ids { self.read("number_with_suffix_if_used", id) } else { self.name(id) };
        self.qualified(self.name_or(event_id.as_ref(), &row_id))
    }

    fn qualified(&self, id: String) -> String {
        if self.qualify_ids { self.statements.with("value", id).render("qualified_id") } else { id }
    }

    fn with_payload(&self) -> Statements {
        let column = &self.columns.payload;
        // A SQLite column holds any type, whatever it declares, so each value is looked at.
        let is_typed = self.statements.dialect != Dialect::Sqlite;
        let (json, bytes, content_type) = match column.kind() {
            Kind::Json if is_typed => (self.read("as_json", column), NULL.into(), NULL.into()),
            Kind::Bytes if is_typed => (NULL.into(), self.value(column), NULL.into()),
            _ => (
                self.read("text_as_payload", column),
                self.read("text_as_payload_bytes", column),
                self.read("content_type_of_text", column),
            ),
        };
        self.statements
            .with("event.payload", json)
            .with("event.payload_bytes", bytes)
            .with("event.content_type", content_type)
    }

    fn created_at(&self) -> String {
        let Some(column) = &self.columns.created_at else {
            return self.statements.render("created_now");
        };
        let instant = if column.has_zone(self.statements.dialect) {
            self.value(column)
        } else {
            self.read("local_time_as_instant", column)
        };
        self.statements
            .with("value", self.value(column))
            .with("instant", instant)
            .render("as_created_at")
    }
}
