//! The writer's one statement.

use std::collections::BTreeMap;

use outbox_core::{Envelope, IntoMessage, Payload, Schedule};
use uuid::Uuid;

use crate::dialect::span_micros;
use crate::driver::{DbError, DbErrorKind, Executor, Param, Statement};
use crate::tables::TableName;
use crate::{Dialect, Error};

/// These keep a statement within every database's limits on parameters and packet size.
const ROWS_IN_A_STATEMENT: usize = 256;
const BYTES_IN_A_STATEMENT: usize = 2 * 1024 * 1024;

/// A validated event with its id.
pub(crate) type Sealed = (Envelope, Option<Schedule>);

pub(crate) fn seal(event: impl IntoMessage) -> Result<Sealed, Error> {
    // Time-ordered ids keep the inserts into a consumer's marker index close together.
    Ok(event.into_message()?.seal(|| Uuid::now_v7().to_string().into())?)
}

pub(crate) fn seal_all(events: impl IntoIterator<Item: IntoMessage>) -> Result<Vec<Sealed>, Error> {
    // Collecting into a `Result` would forget the length, and move these large rows as it grows.
    let events = events.into_iter();
    let mut sealed = Vec::with_capacity(events.size_hint().0.min(ROWS_IN_A_STATEMENT));
    for event in events {
        sealed.push(seal(event)?);
    }
    Ok(sealed)
}

pub(crate) async fn insert(
    executor: &mut dyn Executor,
    name: &TableName,
    events: &[Sealed],
) -> Result<(), Error> {
    let dialect = executor.dialect();
    for chunk in statement_chunks(events, size) {
        executor.execute(&statement(dialect, name, chunk)).await.map_err(explain)?;
    }
    Ok(())
}

fn size((event, _): &Sealed) -> usize {
    let headers = event.headers.iter().map(|(name, value)| name.len() + value.len());
    event.payload.as_bytes().len() + headers.sum::<usize>()
}

/// Splits rows into as many as one `INSERT` may carry. A large row goes alone.
pub(crate) fn statement_chunks<T>(mut rows: &[T], size: fn(&T) -> usize) -> Vec<&[T]> {
    let mut chunks = Vec::new();
    while !rows.is_empty() {
        let mut bytes = 0;
        let fitting = rows.iter().take(ROWS_IN_A_STATEMENT).take_while(|row| {
            bytes += size(row);
            bytes <= BYTES_IN_A_STATEMENT
        });
        let (chunk, rest) = rows.split_at(fitting.count().max(1));
        chunks.push(chunk);
        rows = rest;
    }
    chunks
}

/// Names only the columns that some event uses, as a person would: each costs the server time.
fn statement<'a>(dialect: Dialect, name: &TableName, events: &'a [Sealed]) -> Statement<'a> {
    let is_used = |(_, value): &&Column| {
        events.iter().any(|event| {
            !matches!(value(event), Param::Int(None) | Param::Text(None) | Param::Bytes(None))
        })
    };
    let columns: Vec<&Column> = COLUMNS.iter().filter(is_used).collect();

    // A row's text between `event_id` and `deliver_at` is the same for all.
    let (mut sql, mut middle) = (String::with_capacity(256), String::with_capacity(64));
    sql.extend(["INSERT INTO ", &name.table(dialect, ""), " (event_id"]);
    for (column, _) in &columns {
        sql.extend([", ", column]);
        middle.push_str(match *column {
            "payload" | "headers" => dialect.pick(", ?::json", ", ?", ", ?"),
            "deliver_at" => ", ",
            _ => ", ?",
        });
    }
    let schedules = events.iter().any(|(_, schedule)| schedule.is_some());
    let mut opening = dialect.pick(") VALUES (?", MYSQL_FIRST_ROW, ") VALUES (?");
    let mut params = Vec::with_capacity(events.len() * (1 + columns.len()));
    for event @ (envelope, schedule) in events {
        sql.extend([std::mem::replace(&mut opening, "), (?"), &middle]);
        match schedule {
            Some(Schedule::After(_)) => {
                sql += &dialect.timestamp(&format!("{} + ?", dialect.now()));
            }
            _ if schedules => sql += &dialect.timestamp("?"),
            _ => {}
        }
        params.push(envelope.id.as_str().into());
        params.extend(columns.iter().map(|(_, value)| value(event)));
    }
    sql.push(')');
    Statement::new(dialect, sql, params)
}

/// A deadlock rolls its victim back whole and returns to autocommit, so after an ignored error the
/// insert would commit without the business write. On MariaDB the sum then overflows, which is an
/// error in every SQL mode. MySQL has no such variable, and skips these comments.
const MYSQL_FIRST_ROW: &str = ") VALUES (/*M! IF(~0 + (@@in_transaction = 0), */ ? /*M! , '') */";

fn explain(error: DbError) -> DbError {
    if !error.to_string().contains("@@in_transaction") {
        return error;
    }
    let why = "an earlier statement ended this transaction, so the event would commit alone; \
               return every SQL error, and retry the whole transaction";
    DbError::new(DbErrorKind::Other, why)
}

type Column = (&'static str, fn(&Sealed) -> Param<'_>);

/// Those after `event_id`. `deliver_at` must be the last.
const COLUMNS: &[Column] = &[
    ("aggregate_type", |(event, _)| event.aggregate_type.as_str().into()),
    ("aggregate_id", |(event, _)| event.aggregate_id.as_str().into()),
    ("event_type", |(event, _)| event.event_type.as_str().into()),
    ("payload", |(event, _)| match &event.payload {
        Payload::Json(json) => json.as_str().into(),
        _ => Param::Text(None),
    }),
    ("payload_bytes", |(event, _)| match &event.payload {
        Payload::Bytes(bytes) => Param::Bytes(Some(bytes)),
        _ => Param::Bytes(None),
    }),
    ("content_type", |(event, _)| event.content_type.as_deref().into()),
    ("schema_version", |(event, _)| Param::Int(event.schema_version.map(i64::from))),
    ("aggregate_version", |(event, _)| Param::Int(event.aggregate_version)),
    ("correlation_id", |(event, _)| event.correlation_id.as_deref().into()),
    ("causation_id", |(event, _)| event.causation_id.as_deref().into()),
    ("headers", |(event, _)| {
        Param::Text((!event.headers.is_empty()).then(|| headers(event).into()))
    }),
    ("destination", |(event, _)| event.destination.as_deref().into()),
    ("message_key", |(event, _)| event.key.as_deref().into()),
    ("deliver_at", |(_, schedule)| {
        Param::Int(schedule.map(|schedule| match schedule {
            Schedule::At(time) => time.as_micros(),
            Schedule::After(delay) => span_micros(delay),
        }))
    }),
];

fn headers(event: &Envelope) -> String {
    let headers: BTreeMap<_, _> = event.headers.iter().map(|(name, value)| (name, value)).collect();
    serde_json::to_string(&headers).expect("a map of strings is always JSON")
}
