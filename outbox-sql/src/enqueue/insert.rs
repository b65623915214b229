//! The writer's `INSERT`. What it stores depends on no setting of the caller's session.

use outbox_core::{Payload, Schedule};

use super::Sealed;
use crate::Dialect;
use crate::database::names::TableName;
use crate::database::sql_file::SqlFile;
use crate::dialect::span_micros;
use crate::driver::{Param, Statement};

pub(super) static SQL: SqlFile = SqlFile::new(include_str!("enqueue.sql"));

/// MySQL stores a time by way of the session's zone, in which an hour of each year may come twice.
/// The first comment is MariaDB's way to set a zone for one statement, and the second MySQL's.
const MYSQL_INSERT_IN_UTC: &str = "/*M! SET STATEMENT time_zone = '+00:00' FOR */ \
    INSERT /*+ SET_VAR(time_zone = '+00:00') */ INTO ";

/// The last second of the year 9999. SQLite would round a later time up, and then to NULL.
const LATEST_MICROS: i64 = 253_402_300_799_000_000;

/// More than a driver sends beside a value: its placeholder, type and length.
const BYTES_AROUND_A_VALUE: usize = 32;

#[derive(Clone, Copy)]
enum Value<'a> {
    Text(Option<&'a str>),
    Json(Option<&'a str>),
    Bytes(Option<&'a [u8]>),
    Int(Option<i64>),
    Time(Option<Schedule>),
}

type Column = (&'static str, fn(&Sealed) -> Value<'_>);

const COLUMNS: &[Column] = &[
    ("event_id", |event| Value::Text(Some(&event.envelope.id))),
    ("aggregate_type", |event| Value::Text(Some(&event.envelope.aggregate_type))),
    ("aggregate_id", |event| Value::Text(Some(&event.envelope.aggregate_id))),
    ("event_type", |event| Value::Text(Some(&event.envelope.event_type))),
    ("payload", |event| match &event.envelope.payload {
        Payload::Json(json) => Value::Json(Some(json)),
        _ => Value::Json(None),
    }),
    ("payload_bytes", |event| match &event.envelope.payload {
        Payload::Bytes(bytes) => Value::Bytes(Some(bytes)),
        _ => Value::Bytes(None),
    }),
    ("content_type", |event| Value::Text(event.envelope.content_type.as_deref())),
    ("schema_version", |event| Value::Int(event.envelope.schema_version.map(i64::from))),
    ("aggregate_version", |event| Value::Int(event.envelope.aggregate_version)),
    ("correlation_id", |event| Value::Text(event.envelope.correlation_id.as_deref())),
    ("causation_id", |event| Value::Text(event.envelope.causation_id.as_deref())),
    ("headers", |event| Value::Json(event.headers.as_deref())),
    ("destination", |event| Value::Text(event.envelope.destination.as_deref())),
    ("message_key", |event| Value::Text(event.envelope.key.as_deref())),
    ("deliver_at", |event| Value::Time(event.schedule)),
];

/// Names only the columns that some event uses, as a person would: each costs the server time.
pub(super) fn statement<'a>(
    dialect: Dialect,
    name: &TableName,
    events: &'a [Sealed],
) -> Statement<'a> {
    let is_used = |(_, value): &&Column| events.iter().any(|event| value(event).is_set());
    let columns: Vec<&Column> = COLUMNS.iter().filter(is_used).collect();

    let schedules = events.iter().any(|event| event.schedule.is_some());
    let mut sql = String::with_capacity(512);
    sql +=
        if dialect == Dialect::MySql && schedules { MYSQL_INSERT_IN_UTC } else { "INSERT INTO " };
    sql += &name.table(dialect, "");
    for (index, (column, _)) in columns.iter().enumerate() {
        sql.extend([if index == 0 { " (" } else { ", " }, column]);
    }
    let mut params = Vec::with_capacity(events.len() * columns.len());
    for (row, event) in events.iter().enumerate() {
        let opening = if row == 0 { ") VALUES (" } else { "), (" };
        for (index, (_, value)) in columns.iter().enumerate() {
            sql += if index == 0 { opening } else { ", " };
            params.extend(value(event).write(dialect, name, &mut sql));
        }
    }
    sql.push(')');
    Statement::new(dialect, sql, params)
}

/// At least as many bytes as the event adds to a statement.
pub(super) fn size(event: &Sealed) -> usize {
    let length = |(_, value): &Column| value(event).bytes().map_or(0, <[u8]>::len);
    COLUMNS.iter().map(|column| length(column) + BYTES_AROUND_A_VALUE).sum()
}

impl<'a> Value<'a> {
    fn is_set(self) -> bool {
        matches!(self, Self::Int(Some(_)) | Self::Time(Some(_))) || self.bytes().is_some()
    }

    fn bytes(self) -> Option<&'a [u8]> {
        match self {
            Self::Text(text) | Self::Json(text) => text.map(str::as_bytes),
            Self::Bytes(bytes) => bytes,
            Self::Int(_) | Self::Time(_) => None,
        }
    }

    /// Adds its expression to `sql`, and returns what to bind for that.
    ///
    /// A server is sent text as bytes. It would take a string to be in the connection's encoding,
    /// which need not be UTF-8, and convert it.
    fn write(self, dialect: Dialect, name: &TableName, sql: &mut String) -> Option<Param<'a>> {
        let bytes = Some(Param::Bytes(self.bytes()));
        let (expression, param) = match (self, dialect) {
            (Self::Time(schedule), _) => return Some(write_time(schedule, dialect, name, sql)),
            (Self::Int(number), _) => ("?", Some(Param::Int(number))),
            // MariaDB's mode EMPTY_STRING_IS_NULL applies to parameters too.
            (_, Dialect::MySql) if self.bytes().is_some_and(<[u8]>::is_empty) => ("X''", None),
            // mysql_async sends even bytes as a string.
            (_, Dialect::MySql) => ("CAST(? AS BINARY)", bytes),
            (Self::Bytes(_), _) => ("?", bytes),
            (Self::Text(_), Dialect::Postgres) => ("convert_from(?, 'UTF8')", bytes),
            (Self::Json(_), Dialect::Postgres) => ("convert_from(?, 'UTF8')::json", bytes),
            (Self::Text(text) | Self::Json(text), Dialect::Sqlite) => ("?", Some(text.into())),
        };
        sql.push_str(expression);
        param
    }
}

fn write_time(
    schedule: Option<Schedule>,
    dialect: Dialect,
    name: &TableName,
    sql: &mut String,
) -> Param<'static> {
    let (fragment, micros) = match schedule {
        None => ("at_a_time", None),
        Some(Schedule::At(time)) => ("at_a_time", Some(time.as_micros().min(LATEST_MICROS))),
        Some(Schedule::After(delay)) => ("after_a_delay", Some(span_micros(delay))),
    };
    sql.push_str(&SQL.render(dialect, name, fragment, &[]));
    Param::Int(micros)
}
