//! An old row as an event, in SQL. The bridge and the copy share it, so that both read alike.

use super::columns::{Column, Columns, Kind};
use super::zone::Zone;
use crate::Dialect;

/// The expressions for one row of the old table.
pub(super) struct OldRow<'a> {
    pub dialect: Dialect,
    pub columns: &'a Columns,
    /// `NEW.` in a trigger, and empty in a query.
    pub prefix: &'static str,
    /// The function that says whether a text is JSON.
    pub is_json: String,
    /// The table with the highest row number used, if [`Columns::reuses_ids`].
    pub highest: String,
    /// What goes before each event id.
    pub qualifier: Option<&'a str>,
    pub zone: &'a Zone,
}

impl OldRow<'_> {
    pub fn value(&self, column: &Column) -> String {
        let quote = self.dialect.pick('"', '`', '"');
        format!("{}{quote}{}{quote}", self.prefix, column.name)
    }

    /// An id or a type as text. Sixteen bytes are taken for a UUID.
    pub fn name(&self, column: &Column) -> String {
        let value = self.value(column);
        let groups = [(1, 8), (9, 4), (13, 4), (17, 4), (21, 12)]
            .map(|(start, length)| format!("substr(hex({value}), {start}, {length})"));
        match (self.dialect, column.kind) {
            (Dialect::MySql, Kind::SixteenBytes) => {
                format!("CONVERT(lower(concat({})) USING utf8mb4)", groups.join(", '-', "))
            }
            (Dialect::Sqlite, _) => format!(
                "CASE WHEN typeof({value}) = 'blob' AND length({value}) = 16 THEN lower({}) ELSE {} END",
                groups.join(" || '-' || "),
                self.text(column)
            ),
            _ => self.text(column),
        }
    }

    fn text(&self, column: &Column) -> String {
        let value = self.value(column);
        match self.dialect {
            Dialect::Postgres => format!("{value}::text"),
            Dialect::MySql => format!("CONVERT({value} USING utf8mb4)"),
            Dialect::Sqlite => format!("CAST({value} AS TEXT)"),
        }
    }

    /// The id that the old relay would send.
    pub fn old_id(&self) -> String {
        self.name_or(self.columns.event_id.as_ref(), self.name(&self.columns.id))
    }

    pub fn event_id(&self) -> String {
        let Columns { id, event_id, reuses_ids, .. } = self.columns;
        let mut number = self.name(id);
        if *reuses_ids {
            number += &format!(
                " || CASE WHEN {} <= (SELECT highest_id FROM {}) \
                 THEN '-' || lower(hex(randomblob(8))) ELSE '' END",
                self.value(id),
                self.highest
            );
        }
        self.qualified(self.name_or(event_id.as_ref(), number))
    }

    fn qualified(&self, id: String) -> String {
        match (self.qualifier, self.dialect) {
            (None, _) => id,
            (Some(table), Dialect::MySql) => format!("concat('{table}:', {id})"),
            (Some(table), _) => format!("'{table}:' || {id}"),
        }
    }

    pub fn aggregate_type(&self) -> String {
        self.name_or(self.columns.aggregate_type.as_ref(), "'event'".into())
    }

    /// An event with no aggregate stands alone.
    pub fn aggregate_id(&self) -> String {
        self.name_or(Some(&self.columns.aggregate_id), self.qualified(self.old_id()))
    }

    /// A null that the old table allows must not start to fail its writers.
    fn name_or(&self, column: Option<&Column>, otherwise: String) -> String {
        match column {
            Some(column) => format!("coalesce({}, {otherwise})", self.name(column)),
            None => otherwise,
        }
    }

    /// The outbox's columns, and their values.
    pub fn event(&self) -> (String, String) {
        let Columns { event_type, correlation_id, causation_id, headers, created_at, .. } =
            self.columns;
        let mut fields = vec![
            ("event_id", self.event_id()),
            ("aggregate_type", self.aggregate_type()),
            ("aggregate_id", self.aggregate_id()),
            ("event_type", self.name_or(event_type.as_ref(), "'event'".into())),
        ];
        fields.extend(self.payload());
        fields.extend(correlation_id.as_ref().map(|column| ("correlation_id", self.name(column))));
        fields.extend(causation_id.as_ref().map(|column| ("causation_id", self.name(column))));
        fields.extend(headers.as_ref().map(|column| ("headers", self.json(column))));
        fields.extend(created_at.as_ref().map(|column| ("created_at", self.time(column))));
        let (names, values): (Vec<_>, Vec<_>) = fields.into_iter().unzip();
        (names.join(", "), values.join(",\n    "))
    }

    fn json(&self, column: &Column) -> String {
        self.text(column) + self.dialect.pick("::json", "", "")
    }

    /// Text that is not JSON is kept as bytes, which is all that Postgres would take.
    fn payload(&self) -> Vec<(&'static str, String)> {
        let column = &self.columns.payload;
        let (value, text, json) = (self.value(column), self.text(column), self.json(column));
        let (is_text, bytes) = match (self.dialect, column.kind) {
            (Dialect::Sqlite, _) => (
                format!("typeof({value}) NOT IN ('blob', 'null')"),
                format!("CAST({value} AS BLOB)"),
            ),
            (_, Kind::Json) => return vec![("payload", json)],
            (_, Kind::Bytes) => return vec![("payload_bytes", value)],
            (Dialect::Postgres, _) => {
                (format!("{value} IS NOT NULL"), format!("convert_to({text}, 'UTF8')"))
            }
            (Dialect::MySql, _) => {
                (format!("{value} IS NOT NULL"), format!("CAST({text} AS BINARY)"))
            }
        };
        let is_json = format!("{is_text} AND {}({text})", self.is_json);
        let plain = "'text/plain; charset=utf-8'";
        vec![
            ("payload", format!("CASE WHEN {is_json} THEN {json} END")),
            ("payload_bytes", format!("CASE WHEN {is_json} THEN NULL ELSE {bytes} END")),
            (
                "content_type",
                format!("CASE WHEN {is_json} THEN NULL WHEN {is_text} THEN {plain} END"),
            ),
        ]
    }

    /// What the outbox cannot hold becomes the present.
    fn time(&self, column: &Column) -> String {
        let value = self.value(column);
        let instant = || match column.has_zone(self.dialect) {
            true => value.clone(),
            false => self.zone.instant(self.dialect, &value),
        };
        match self.dialect {
            Dialect::Postgres => format!("coalesce({}, statement_timestamp())", instant()),
            Dialect::MySql => format!(
                "CASE WHEN {value} BETWEEN '1970-01-03' AND '2038-01-17' THEN {} ELSE NOW(6) END",
                instant()
            ),
            Dialect::Sqlite => format!(
                "strftime('%Y-%m-%d %H:%M:%f', coalesce(julianday({value}, 'auto'), julianday('now')))"
            ),
        }
    }
}
