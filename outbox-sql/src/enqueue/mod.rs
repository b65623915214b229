//! Writing events in the caller's transaction, whose session is not ours to change.

mod insert;
mod mysql_limits;

use std::collections::BTreeMap;

use outbox_core::{Envelope, EventId, IntoMessage, Schedule};
use uuid::Uuid;

use crate::database::names::TableName;
use crate::driver::transaction::CallerTransaction;
use crate::driver::{DbError, DbErrorKind};
use crate::{Dialect, Error};

/// These keep a statement within every database's limits on parameters and packet size.
const ROWS_IN_A_STATEMENT: usize = 256;
const BYTES_IN_A_STATEMENT: usize = 2 * 1024 * 1024;

/// A validated event with its id.
pub(crate) struct Sealed {
    envelope: Envelope,
    schedule: Option<Schedule>,
    /// The envelope's headers as JSON, if it has any.
    headers: Option<String>,
}

impl Sealed {
    pub fn new(event: impl IntoMessage) -> Result<Self, Error> {
        // Time-ordered ids keep the inserts into a consumer's marker index close together.
        let (envelope, schedule) =
            event.into_message()?.seal(|| Uuid::now_v7().to_string().into())?;
        let headers = (!envelope.headers.is_empty()).then(|| {
            let headers: BTreeMap<_, _> =
                envelope.headers.iter().map(|(name, value)| (name, value)).collect();
            serde_json::to_string(&headers).expect("a map of strings is always JSON")
        });
        Ok(Self { envelope, schedule, headers })
    }

    pub fn all(events: impl IntoIterator<Item: IntoMessage>) -> Result<Vec<Self>, Error> {
        // Collecting into a `Result` would forget the length, and move these large rows as it grows.
        let events = events.into_iter();
        let mut sealed = Vec::with_capacity(events.size_hint().0.min(ROWS_IN_A_STATEMENT));
        for event in events {
            sealed.push(Self::new(event)?);
        }
        Ok(sealed)
    }

    pub fn into_id(self) -> EventId {
        self.envelope.id
    }
}

/// Writes the events, unless the transaction has ended.
pub(crate) async fn write(
    transaction: &mut CallerTransaction<'_>,
    name: &TableName,
    events: &[Sealed],
) -> Result<(), Error> {
    if events.is_empty() {
        return Ok(());
    }
    let executor = transaction.checked().await?;
    let dialect = executor.dialect();
    let mut most_bytes = BYTES_IN_A_STATEMENT;
    if dialect == Dialect::MySql {
        most_bytes = most_bytes.min(mysql_limits::check(executor, name, events).await?);
    }
    for chunk in chunks(events, insert::size, most_bytes) {
        let inserted = executor.execute(&insert::statement(dialect, name, chunk)).await?;
        if inserted != chunk.len() as u64 {
            let why = format!(
                "it stored {inserted} of {} events; roll back, and remove the trigger or rule on \
                 {name} that skips rows",
                chunk.len()
            );
            return Err(DbError::new(DbErrorKind::Other, why).into());
        }
    }
    Ok(())
}

/// Splits rows into as many as one `INSERT` may carry. A large row goes alone.
pub(crate) fn statement_chunks<T>(rows: &[T], size: fn(&T) -> usize) -> Vec<&[T]> {
    chunks(rows, size, BYTES_IN_A_STATEMENT)
}

fn chunks<T>(mut rows: &[T], size: fn(&T) -> usize, most_bytes: usize) -> Vec<&[T]> {
    let mut chunks = Vec::new();
    while !rows.is_empty() {
        let mut bytes = 0;
        let fitting = rows.iter().take(ROWS_IN_A_STATEMENT).take_while(|row| {
            bytes += size(row);
            bytes <= most_bytes
        });
        let (chunk, rest) = rows.split_at(fitting.count().max(1));
        chunks.push(chunk);
        rows = rest;
    }
    chunks
}
