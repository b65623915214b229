//! The triggers on the old table: which parts of `bridge.sql` a table needs.

use outbox_core::limits::MAX_NAME_CHARS;

use super::catalogue::Kind;
use super::event::RowSource;
use super::mapping::Mapping;
use super::statements::{Statements, script};
use crate::Dialect;

/// The statements that build a bridge.
pub(super) struct Bridge<'a>(pub &'a Mapping);

impl Bridge<'_> {
    /// Makes what the copy and the triggers need. It can be run again.
    pub fn prepare(&self) -> Vec<String> {
        let Self(mapping) = self;
        let table = mapping.for_table();
        let payload_is_text = mapping.columns.payload.kind() == Kind::Text;
        vec![
            table.render("create_ledger"),
            table.render_if(payload_is_text, "create_is_json_function"),
            mapping.for_trigger().render_if(mapping.columns.reuses_ids, "watch_for_reused_numbers"),
        ]
    }

    /// MySQL commits before each trigger, so their order matters. After a crash between the two,
    /// rows are forwarded but not marked, and none is lost. The other way round, they would be.
    pub fn create_triggers(&self) -> Vec<String> {
        let Self(mapping) = self;
        vec![
            mapping.for_table().render_if(mapping.columns.reuses_ids, "remember_existing_numbers"),
            self.forwarding().with("body", self.forward_body()).render("create_forward_trigger"),
            self.create_mark_trigger(),
        ]
    }

    pub fn create_mark_trigger(&self) -> String {
        let Self(mapping) = self;
        mapping
            .for_trigger()
            .render_if(mapping.columns.published_at.is_some(), "create_mark_trigger")
    }

    /// The forward trigger's body, which the catalogue gives back unchanged.
    pub fn forward_body(&self) -> String {
        self.forwarding().render("forward_body")
    }

    fn forwarding(&self) -> Statements {
        let Self(mapping) = self;
        let statements = mapping.for_trigger();
        let optional = |is_needed, name| script(&[statements.render_if(is_needed, name)], "");
        let tells_published = mapping.columns.published_at.is_some();
        match mapping.dialect {
            Dialect::Postgres => statements.with(
                "optional.mark_in_replica_role",
                optional(tells_published, "mark_in_replica_role"),
            ),
            Dialect::MySql => statements,
            Dialect::Sqlite => {
                statements.with("refuse_long_values", self.refuse_long_values(&statements)).with(
                    "optional.remember_new_number",
                    optional(mapping.columns.reuses_ids, "remember_new_number"),
                )
            }
        }
    }

    fn refuse_long_values(&self, statements: &Statements) -> String {
        let Self(mapping) = self;
        let row = mapping.row(RowSource::Trigger);
        let statements = statements.with("longest", MAX_NAME_CHARS);
        let refuse = |label: &str, value: String| {
            statements.with("label", label).with("value", value).render("refuse_long_value")
        };
        let columns = mapping.columns.limited_in_length();
        let mut checks =
            Vec::from_iter(columns.map(|column| refuse(&column.name, row.value(column))));
        checks.push(refuse("the event id", row.event_id()));
        script(&checks, "\n")
    }
}

/// Whether the forward trigger with this body, of any version, inserts into `outbox`.
pub(super) fn forwards_to(body: &str, outbox: &str) -> bool {
    body.contains(&format!("INTO {outbox} "))
}

/// The column that the forward trigger with this body takes its event ids from, unless it qualifies
/// them. The event id is the first value that it inserts.
pub(super) fn unqualified_id_column(body: &str) -> Option<&str> {
    let (_, insert) = body.split_once("(event_id, ")?;
    let (before_column, from_column) = insert.split_once("NEW.")?;
    let has_qualifier = before_column.contains(":'");
    if has_qualifier { None } else { from_column.split(['"', '`']).nth(1) }
}
