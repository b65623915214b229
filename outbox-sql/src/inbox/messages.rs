//! Writing, reading and deleting the rows of a parked message.

use outbox_core::inbox::Parking;
use outbox_core::{Incoming, Payload, Timestamp};
use serde_json::{Value as Json, from_value, json};

use super::name::Name;
use super::tables::{ConsumerTables, consumer_sql, execute, query, run};
use crate::database::rows::{Rows, row};
use crate::database::sql_file::SqlFile;
use crate::driver::{Executor, Param, Statement};
use crate::{Dialect, Error};

static SQL: SqlFile = SqlFile::new(include_str!("messages.sql"));

/// More than a packet needs besides a message's envelope and body.
const PACKET_OVERHEAD: usize = 1_024;

/// Why a message is *kept*: stored outside its aggregate's queue, so that nothing waits for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kept {
    Unhandled,
    TooOld,
}

impl Kept {
    /// What its row has in place of an aggregate's key.
    pub fn key(self) -> Name {
        Name::reserved(match self {
            Self::Unhandled => "unhandled",
            Self::TooOld => "too-old",
        })
    }

    fn reason(self) -> &'static str {
        match self {
            Self::Unhandled => "its type has no handler",
            Self::TooOld => "it is older than the markers, so it may have had its effect already",
        }
    }
}

/// A message that was read back.
pub(super) struct StoredMessage {
    pub message: Incoming,
    pub was_kept: bool,
}

row! {
    /// What one row has of a message.
    struct Content {
        body_bytes: i64,
        kept_under: Option<String>,
        envelope: Vec<u8>,
        body: Vec<u8>,
    }
}

/// Stores a message in `aggregate`'s queue, or outside it if it is `kept`.
pub(super) async fn insert(
    tables: &ConsumerTables,
    executor: &mut dyn Executor,
    aggregate: &Name,
    parking: Parking<'_>,
    kept: Option<Kept>,
) -> Result<(), Error> {
    let or_null = |name: Option<Name>| name.map_or("NULL".into(), |name| name.to_string());
    let envelope = envelope_of(parking.message);
    let body = parking.message.body.as_bytes();
    let insert = consumer_sql!(
        tables,
        SQL.insert,
        body_bytes = body.len(),
        aggregate_key = kept.map_or_else(|| aggregate.clone(), Kept::key),
        kept_under = or_null(kept.map(Kept::key)),
        kept_from = or_null(kept.map(|_| aggregate.clone())),
        source = Name::of(parking.aggregate.source),
        event_id = or_null(parking.id.map(Name::of)),
        event_type = or_null(parking.event_type.map(Name::of)),
        aggregate_type = Name::of(parking.aggregate.kind),
        aggregate_id = Name::of(parking.aggregate.id),
    );
    let reason = Param::Bytes(kept.map(|kept| kept.reason().as_bytes()));
    let Some(piece_size) = piece_size(tables, executor, envelope.len() + body.len()).await? else {
        let params = vec![reason, bytes(&envelope), bytes(body)];
        executor.execute(&Statement::new(tables.dialect, insert, params)).await?;
        return Ok(());
    };

    let params = vec![reason, bytes(&[]), bytes(&[])];
    executor.execute(&Statement::new(tables.dialect, insert, params)).await?;
    let id: i64 = query(executor, consumer_sql!(tables, SQL.last_id)).await?.one()?;
    let insert_piece = consumer_sql!(tables, SQL.insert_piece, id);
    let of_envelope = envelope.chunks(piece_size).map(|piece| vec![bytes(piece), bytes(&[])]);
    let of_body = body.chunks(piece_size).map(|piece| vec![bytes(&[]), bytes(piece)]);
    let pieces = Vec::from_iter(of_envelope.chain(of_body));
    for params in pieces {
        executor.execute(&Statement::new(tables.dialect, insert_piece.clone(), params)).await?;
    }
    Ok(())
}

fn bytes(bytes: &[u8]) -> Param<'_> {
    Param::Bytes(Some(bytes))
}

/// `None` if that many bytes fit in one row. MySQL hangs up on a packet that is too large.
async fn piece_size(
    tables: &ConsumerTables,
    executor: &mut dyn Executor,
    bytes: usize,
) -> Result<Option<usize>, Error> {
    if tables.dialect != Dialect::MySql {
        return Ok(None);
    }
    let packet: usize = query(executor, consumer_sql!(tables, SQL.packet_size)).await?.one()?;
    Ok((bytes + PACKET_OVERHEAD > packet).then_some(packet / 2))
}

/// `None` if there is no such row.
pub(super) async fn read(
    tables: &ConsumerTables,
    executor: &mut dyn Executor,
    id: i64,
) -> Result<Option<StoredMessage>, Error> {
    let Some(mut content) = read_row(tables, executor, id).await? else { return Ok(None) };
    let altered = |what| {
        Error::Schema(format!(
            "the parked message's {what} was altered; restore it, or discard the message"
        ))
    };
    let is_in_pieces = content.envelope.is_empty();
    if is_in_pieces {
        for piece in piece_ids(tables, executor, id).await? {
            let piece = read_row(tables, executor, piece).await?.ok_or_else(|| altered("body"))?;
            content.envelope.extend(piece.envelope);
            content.body.extend(piece.body);
        }
        if content.body_bytes != content.body.len() as i64 {
            return Err(altered("body"));
        }
    }
    let message =
        from_envelope(&content.envelope, content.body).map_err(|_| altered("envelope"))?;
    let was_kept = content.kept_under.is_some();
    Ok(Some(StoredMessage { message, was_kept }))
}

async fn read_row(
    tables: &ConsumerTables,
    executor: &mut dyn Executor,
    id: i64,
) -> Result<Option<Content>, Error> {
    let select = Statement::new(tables.dialect, consumer_sql!(tables, SQL.read), vec![id.into()]);
    executor.query(&select).await?.optional()
}

/// Deletes a message, and says whether it was there.
pub(super) async fn delete(
    tables: &ConsumerTables,
    executor: &mut dyn Executor,
    id: i64,
) -> Result<bool, Error> {
    delete_pieces(tables, executor, id).await?;
    Ok(execute(executor, consumer_sql!(tables, SQL.delete, id)).await? == 1)
}

/// Deletes a kept message unless it is gone or has just been retried, and says whether it did.
pub(super) async fn delete_kept(
    tables: &ConsumerTables,
    executor: &mut dyn Executor,
    id: i64,
) -> Result<bool, Error> {
    let is_deleted = execute(executor, consumer_sql!(tables, SQL.delete_kept, id)).await? == 1;
    if is_deleted {
        delete_pieces(tables, executor, id).await?;
    }
    Ok(is_deleted)
}

async fn delete_pieces(
    tables: &ConsumerTables,
    executor: &mut dyn Executor,
    id: i64,
) -> Result<(), Error> {
    for piece in piece_ids(tables, executor, id).await? {
        run(executor, consumer_sql!(tables, SQL.delete, id = piece)).await?;
    }
    Ok(())
}

async fn piece_ids(
    tables: &ConsumerTables,
    executor: &mut dyn Executor,
    id: i64,
) -> Result<Vec<i64>, Error> {
    if tables.dialect != Dialect::MySql {
        return Ok(Vec::new());
    }
    query(executor, consumer_sql!(tables, SQL.pieces, id)).await?.all()
}

/// All of a message but its body, as JSON.
fn envelope_of(message: &Incoming) -> Vec<u8> {
    let envelope = json!({
        "destination": message.destination,
        "key": message.key,
        "attributes": message.attributes,
        "headers": message.headers,
        "content_type": message.content_type,
        "stored_at": message.stored_at.map(Timestamp::as_micros),
    });
    envelope.to_string().into_bytes()
}

/// A field that is missing reads as null, as `stored_at` does in rows from schema version 1.
fn from_envelope(envelope: &[u8], body: Vec<u8>) -> serde_json::Result<Incoming> {
    let mut envelope: serde_json::Map<String, Json> = serde_json::from_slice(envelope)?;
    let mut field = |name: &str| envelope.remove(name).unwrap_or_default();
    Ok(Incoming {
        destination: from_value(field("destination"))?,
        key: from_value(field("key"))?,
        attributes: from_value(field("attributes"))?,
        headers: from_value(field("headers"))?,
        content_type: from_value(field("content_type"))?,
        stored_at: from_value::<Option<i64>>(field("stored_at"))?.map(Timestamp::from_micros),
        body: Payload::Bytes(body),
    })
}
