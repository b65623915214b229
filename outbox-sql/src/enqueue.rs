//! The writer's one statement.

use std::collections::BTreeMap;

use outbox_core::{Envelope, IntoMessage, Payload, Schedule};
use uuid::Uuid;

use crate::dialect::span_micros;
use crate::driver::{Executor, Param, Statement};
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

pub(crate) async fn insert(
    executor: &mut dyn Executor,
    name: &TableName,
    events: &[Sealed],
) -> Result<(), Error> {
    let dialect = executor.dialect();
    for chunk in statement_chunks(events, size) {
        executor.execute(&statement(dialect, name, chunk)).await?;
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
    let rows: Vec<_> = events.iter().map(values).collect();
    let used: [bool; COLUMNS.len()] = std::array::from_fn(|column| {
        let is_null = |value: &Param| {
            matches!(value, Param::Int(None) | Param::Text(None) | Param::Bytes(None))
        };
        rows.iter().any(|row| !is_null(&row[column]))
    });
    let columns: Vec<&str> = only(used, COLUMNS).collect();
    let mut sql =
        format!("INSERT INTO {} ({}) VALUES ", name.table(dialect, ""), columns.join(", "));
    for (index, (_, schedule)) in events.iter().enumerate() {
        sql.push_str(if index == 0 { "(" } else { ", (" });
        for (index, column) in columns.iter().enumerate() {
            sql.push_str(if index == 0 { "" } else { ", " });
            match (*column, schedule) {
                ("payload" | "headers", _) => sql.push_str(dialect.pick("?::json", "?", "?")),
                ("deliver_at", Some(Schedule::After(_))) => {
                    sql.push_str(&dialect.timestamp(&format!("{} + ?", dialect.now())));
                }
                ("deliver_at", _) => sql.push_str(&dialect.timestamp("?")),
                _ => sql.push('?'),
            }
        }
        sql.push(')');
    }
    Statement::new(dialect, sql, rows.into_iter().flat_map(|row| only(used, row)).collect())
}

fn only<T, const N: usize>(used: [bool; N], all: [T; N]) -> impl Iterator<Item = T> {
    all.into_iter().zip(used).filter_map(|(item, used)| used.then_some(item))
}

const COLUMNS: [&str; 15] = [
    "event_id",
    "aggregate_type",
    "aggregate_id",
    "event_type",
    "payload",
    "payload_bytes",
    "content_type",
    "schema_version",
    "aggregate_version",
    "correlation_id",
    "causation_id",
    "headers",
    "destination",
    "message_key",
    "deliver_at",
];

fn values((event, schedule): &Sealed) -> [Param<'_>; COLUMNS.len()] {
    let (json, bytes) = match &event.payload {
        Payload::None => (None, None),
        Payload::Json(json) => (Some(json.as_str()), None),
        Payload::Bytes(bytes) => (None, Some(bytes.as_slice())),
    };
    let headers: BTreeMap<_, _> = event.headers.iter().map(|(name, value)| (name, value)).collect();
    let headers = (!headers.is_empty()).then(|| serde_json::json!(headers).to_string().into());
    [
        event.id.as_str().into(),
        event.aggregate_type.as_str().into(),
        event.aggregate_id.as_str().into(),
        event.event_type.as_str().into(),
        json.into(),
        Param::Bytes(bytes),
        event.content_type.as_deref().into(),
        Param::Int(event.schema_version.map(i64::from)),
        Param::Int(event.aggregate_version),
        event.correlation_id.as_deref().into(),
        event.causation_id.as_deref().into(),
        Param::Text(headers),
        event.destination.as_deref().into(),
        event.key.as_deref().into(),
        Param::Int(schedule.map(|schedule| match schedule {
            Schedule::At(time) => time.as_micros(),
            Schedule::After(delay) => span_micros(delay),
        })),
    ]
}
