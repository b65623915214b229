//! Which of the old table's columns holds what.

use super::catalogue::{Column, Kind};
use super::request::{Adopt, OldOutbox};
use crate::database::names::TableName;
use crate::{Dialect, Error};

const ROLES: [&str; 12] = [
    "id",
    "event_id",
    "aggregate_type",
    "aggregate_id",
    "event_type",
    "payload",
    "correlation_id",
    "causation_id",
    "headers",
    "created_at",
    "published_at",
    "order",
];

// The kinds of column that a role accepts.
const NAME: &[Kind] = &[Kind::Text, Kind::Integer, Kind::SixteenBytes];
const PAYLOAD: &[Kind] = &[Kind::Json, Kind::Text, Kind::Bytes];
const HEADERS: &[Kind] = &[Kind::Json, Kind::Text];
const TIME: &[Kind] = &[Kind::Time];
const ORDER: &[Kind] = &[Kind::Integer, Kind::Time, Kind::Text, Kind::SixteenBytes];

/// The old table's columns, by their role.
#[derive(Debug)]
pub(super) struct Columns {
    pub id: Column,
    pub event_id: Option<Column>,
    pub aggregate_type: Option<Column>,
    pub aggregate_id: Column,
    pub event_type: Option<Column>,
    pub payload: Column,
    pub correlation_id: Option<Column>,
    pub causation_id: Option<Column>,
    pub headers: Option<Column>,
    pub created_at: Option<Column>,
    pub published_at: Option<Column>,
    pub order: Option<Column>,
    /// The operator named the order column, so it is believed.
    order_is_chosen: bool,
    /// An event id may be a SQLite row number, which is handed out again once its row is deleted.
    pub reuses_ids: bool,
    pub unused: Vec<String>,
}

impl Columns {
    /// Gives roles to `all` the columns of the table `old`.
    pub fn find(
        all: Vec<Column>,
        old: &TableName,
        dialect: Dialect,
        adopt: &Adopt,
    ) -> Result<Self, Error> {
        let chosen = &adopt.columns;
        if let Some((role, _)) = chosen.iter().find(|(role, _)| !ROLES.contains(&role.as_str())) {
            return Err(Error::InvalidSetting(format!(
                "{role:?} is not a role that a column can have; use one of {}",
                ROLES.join(", ")
            )));
        }
        let unused =
            all.iter().filter(|it| !it.is_auto_numbered).map(|it| it.name.clone()).collect();
        let mut table = Finder { old, dialect, chosen, all, unused };
        // Debezium's router reads none of the textbook's further columns.
        let if_textbook =
            |name| if adopt.from == OldOutbox::Textbook { vec![name] } else { vec![] };

        let id = table.required("id", &["id", "event_id"], NAME)?;
        let usual_time = match adopt.from {
            OldOutbox::Textbook => Some("created_at"),
            OldOutbox::Debezium => ["created_at", "timestamp"]
                .into_iter()
                .find(|name| table.named(name).is_some_and(|column| column.kind() == Kind::Time)),
        };
        let created_at = table.optional("created_at", usual_time.as_slice(), TIME)?;

        let auto_numbered = table.all.iter().find(|it| it.is_auto_numbered && it.has_plain_name());
        let integer_id = Some(&id).filter(|id| id.kind() == Kind::Integer);
        let usual_order = auto_numbered.or(integer_id).or(created_at.as_ref());
        let usual_order = usual_order.map(|column| column.name.clone());

        let event_id = table.optional("event_id", &if_textbook("event_id"), NAME)?;
        let id_may_be_event_id =
            event_id.as_ref().is_none_or(|it| it.is_nullable || it.name == id.name);

        let published_at = table.optional("published_at", &if_textbook("published_at"), TIME)?;
        Ok(Self {
            reuses_ids: dialect == Dialect::Sqlite && id.is_auto_numbered && id_may_be_event_id,
            order_is_chosen: chosen.iter().any(|(role, _)| role == "order"),
            event_id: event_id.filter(|column| column.name != id.name),
            aggregate_type: table.optional("aggregate_type", &["aggregate_type"], NAME)?,
            aggregate_id: table.required("aggregate_id", &["aggregate_id"], NAME)?,
            event_type: table.optional("event_type", &["event_type", "type"], NAME)?,
            payload: table.required("payload", &["payload"], PAYLOAD)?,
            correlation_id: table.optional(
                "correlation_id",
                &if_textbook("correlation_id"),
                NAME,
            )?,
            causation_id: table.optional("causation_id", &if_textbook("causation_id"), NAME)?,
            headers: table.optional("headers", &if_textbook("headers"), HEADERS)?,
            order: table.optional("order", usual_order.as_deref().as_slice(), ORDER)?,
            id,
            created_at,
            published_at,
            unused: table.unused,
        })
    }

    pub fn event_id_or_id(&self) -> &Column {
        self.event_id.as_ref().unwrap_or(&self.id)
    }

    /// The order column and `created_at`, if the two must agree. They must when we picked the order
    /// column ourselves.
    pub fn orders_to_compare(&self) -> Option<(&Column, &Column)> {
        let both = self.order.as_ref().zip(self.created_at.as_ref());
        both.filter(|(order, time)| !self.order_is_chosen && order.name != time.name)
    }

    /// The columns whose times do not say what zone they are in.
    pub fn without_zone(&self, dialect: Dialect) -> impl Iterator<Item = &Column> {
        let times = [&self.created_at, &self.published_at].into_iter().flatten();
        times.filter(move |column| !column.has_zone(dialect))
    }

    /// The columns whose values the outbox limits in length.
    pub fn limited_in_length(&self) -> impl Iterator<Item = &Column> {
        let optional =
            [&self.aggregate_type, &self.event_type, &self.correlation_id, &self.causation_id];
        let required = [self.event_id_or_id(), &self.aggregate_id];
        required.into_iter().chain(optional.into_iter().flatten())
    }
}

/// Finds the column for each role, by the operator's choice or else by its usual names.
struct Finder<'a> {
    old: &'a TableName,
    dialect: Dialect,
    chosen: &'a [(String, String)],
    all: Vec<Column>,
    unused: Vec<String>,
}

impl Finder<'_> {
    /// `aggregate_id`, `aggregateid` and `"aggregateId"` are all in use.
    fn named(&self, name: &str) -> Option<&Column> {
        let folded = |name: &str| name.replace('_', "").to_lowercase();
        let usable = || self.all.iter().filter(|column| column.has_plain_name());
        let exact = usable().find(|column| column.name == name);
        exact.or_else(|| usable().find(|column| folded(&column.name) == folded(name)))
    }

    fn optional(
        &mut self,
        role: &str,
        usual: &[&str],
        kinds: &[Kind],
    ) -> Result<Option<Column>, Error> {
        let old = self.old;
        let found = match self.chosen.iter().rfind(|(chosen, _)| chosen == role) {
            Some((_, name)) if name.is_empty() => None,
            Some((_, name)) => Some(self.named(name).ok_or_else(|| {
                Error::Schema(format!("{old} has no column {name:?}; check --column {role}=…"))
            })?),
            None => usual.iter().find_map(|name| self.named(name)),
        };
        let Some(column) = found.cloned() else { return Ok(None) };
        // A SQLite column holds any type, whatever it declares.
        if self.dialect != Dialect::Sqlite && !kinds.contains(&column.kind()) {
            return Err(Error::Schema(format!(
                "the column {:?} of {old} has the type {:?}, which cannot be read as {role}; \
                 name another with --column {role}=COLUMN, or none with --column {role}=",
                column.name, column.declared_type
            )));
        }
        self.unused.retain(|name| *name != column.name);
        Ok(Some(column))
    }

    fn required(&mut self, role: &str, usual: &[&str], kinds: &[Kind]) -> Result<Column, Error> {
        self.optional(role, usual, kinds)?.ok_or_else(|| {
            Error::Schema(format!(
                "{} has no column {}; name the one that holds it with --column {role}=COLUMN",
                self.old, usual[0]
            ))
        })
    }
}
