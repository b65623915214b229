//! A message as rows of the parked table.
//!
//! It takes one row, unless it is larger than a MySQL packet. Then its row has an empty envelope,
//! which no release mistakes for a message, and its content is in *pieces*: further rows, under a
//! reserved key.

use outbox_core::inbox::Parking;
use outbox_core::{Incoming, Payload, Timestamp};
use serde::{Deserialize, Serialize};

use super::kept::Kept;
use super::name::Name;
use super::scope::{Scope, query};
use crate::database::session::{first_column, scalar};
use crate::driver::{Executor, Param, Statement, Value};
use crate::{Dialect, Error};

/// More than a packet needs besides a message's envelope and body.
const PACKET_OVERHEAD: usize = 1_024;
/// A message's number follows this in the key of its pieces.
pub(super) const PIECE_OF: &str = "piece-of-";

/// A message that was read back.
pub(super) struct Stored {
    pub message: Incoming,
    pub was_kept: bool,
}

/// What one row holds of a message.
struct Content {
    envelope: Vec<u8>,
    body: Vec<u8>,
    body_bytes: Option<i64>,
    was_kept: bool,
}

impl Scope {
    /// Stores a message in `aggregate`'s line, or outside it if it is `kept`.
    pub async fn insert_message(
        &self,
        sql: &mut dyn Executor,
        aggregate: &Name,
        parking: Parking<'_>,
        kept: Option<Kept>,
    ) -> Result<(), Error> {
        let (dialect, message) = (sql.dialect(), parking.message);
        let literal = |text: Option<&str>| text.map_or("NULL".into(), |t| Name::of(t).to_string());
        let keys = match kept.map(Kept::key) {
            Some(key) => format!("{key}, {key}, {aggregate}"),
            None => format!("{aggregate}, NULL, NULL"),
        };
        let (envelope, body) = (StoredEnvelope::write(message), message.body.as_bytes());
        let insert = format!(
            "INSERT INTO {parked} (parked_at, body_bytes, consumer, aggregate_key, kept_under, \
             kept_from, source, event_id, event_type, aggregate_type, aggregate_id, reason, \
             envelope, body) VALUES ({now}, {body_bytes}, {consumer}, {keys}, {source}, {id}, \
             {event_type}, {aggregate_type}, {aggregate_id}, ?, ?, ?)",
            parked = self.tables.table(dialect, "_parked"),
            now = dialect.now(),
            body_bytes = body.len(),
            consumer = self.consumer,
            source = Name::of(parking.aggregate.source),
            id = literal(parking.id),
            event_type = literal(parking.event_type),
            aggregate_type = Name::of(parking.aggregate.kind),
            aggregate_id = Name::of(parking.aggregate.id),
        );
        let reason = Param::Bytes(kept.map(|kept| kept.reason().as_bytes()));
        let piece_size = piece_size(sql, envelope.len() + body.len()).await?;
        let content: [&[u8]; 2] = if piece_size.is_some() { [&[], &[]] } else { [&envelope, body] };
        let params = [reason].into_iter().chain(content.map(|bytes| Param::Bytes(Some(bytes))));
        sql.execute(&Statement::new(dialect, insert, params.collect())).await?;
        match piece_size {
            Some(size) => self.insert_pieces(sql, &envelope, body, size).await,
            None => Ok(()),
        }
    }

    /// They belong to the row that was inserted last.
    async fn insert_pieces(
        &self,
        sql: &mut dyn Executor,
        envelope: &[u8],
        body: &[u8],
        size: usize,
    ) -> Result<(), Error> {
        let row = number(sql, "SELECT LAST_INSERT_ID()").await?;
        let insert = format!(
            "INSERT INTO {} (parked_at, body_bytes, consumer, aggregate_key, source, \
             aggregate_type, aggregate_id, envelope, body) VALUES (0, 0, {}, {}, '-', '-', '-', ?, ?)",
            self.tables.table(Dialect::MySql, "_parked"),
            self.consumer,
            pieces_key(row)
        );
        let of_envelope = envelope.chunks(size).map(|piece| [piece, &[]]);
        let pieces: Vec<[&[u8]; 2]> =
            of_envelope.chain(body.chunks(size).map(|piece| [&[], piece])).collect();
        for piece in pieces {
            let params = piece.map(|bytes| Param::Bytes(Some(bytes))).into();
            sql.execute(&Statement::new(Dialect::MySql, insert.clone(), params)).await?;
        }
        Ok(())
    }

    /// `None` if there is no such row.
    pub async fn read_message(
        &self,
        sql: &mut dyn Executor,
        row: i64,
    ) -> Result<Option<Stored>, Error> {
        let Some(mut content) = self.read_content(sql, row).await? else { return Ok(None) };
        let altered = |what| {
            Error::Schema(format!(
                "the parked message's {what} was altered; restore it, or discard the message"
            ))
        };
        if content.envelope.is_empty() {
            for piece in self.pieces(sql, row).await? {
                let piece = self.read_content(sql, piece).await?.ok_or_else(|| altered("body"))?;
                content.envelope.extend(piece.envelope);
                content.body.extend(piece.body);
            }
            if content.body_bytes != Some(content.body.len() as i64) {
                return Err(altered("body"));
            }
        }
        let envelope: StoredEnvelope =
            serde_json::from_slice(&content.envelope).map_err(|_| altered("envelope"))?;
        Ok(Some(Stored { message: envelope.around(content.body), was_kept: content.was_kept }))
    }

    async fn read_content(
        &self,
        sql: &mut dyn Executor,
        row: i64,
    ) -> Result<Option<Content>, Error> {
        // With a parameter the answer comes in binary, whatever Postgres's `bytea_output` is.
        let select = format!(
            "SELECT body_bytes, kept_under, envelope, body FROM {} WHERE id = ? LIMIT 1",
            self.tables.table(sql.dialect(), "_parked")
        );
        let select = Statement::new(sql.dialect(), select, vec![row.into()]);
        Ok(sql.query(&select).await?.pop().map(|mut row| {
            let (body_bytes, was_kept) = (row.int(0), row.text(1).is_some());
            let mut take_last = || match row.values.pop() {
                Some(Value::Bytes(bytes)) => bytes,
                Some(Value::Int(number)) => number.to_string().into_bytes(),
                Some(Value::Null) | None => Vec::new(),
            };
            let body = take_last();
            Content { envelope: take_last(), body, body_bytes, was_kept }
        }))
    }

    /// Follows the deletion of a message's own row.
    pub async fn delete_pieces(&self, sql: &mut dyn Executor, row: i64) -> Result<(), Error> {
        let parked = self.tables.table(sql.dialect(), "_parked");
        for piece in self.pieces(sql, row).await? {
            sql.script(&format!("DELETE FROM {parked} WHERE id = {piece}")).await?;
        }
        Ok(())
    }

    async fn pieces(&self, sql: &mut dyn Executor, row: i64) -> Result<Vec<i64>, Error> {
        if sql.dialect() != Dialect::MySql {
            return Ok(Vec::new());
        }
        let select = format!(
            "SELECT id FROM {} WHERE {} ORDER BY consumer, aggregate_key, id LIMIT {}",
            self.tables.table(Dialect::MySql, "_parked"),
            self.rows_of(&pieces_key(row)),
            u32::MAX
        );
        Ok(first_column(&query(sql, select).await?))
    }
}

fn pieces_key(row: i64) -> Name {
    Name::reserved(&format!("{PIECE_OF}{row}"))
}

/// `None` if that many bytes fit in one row. MySQL hangs up on a packet that is too large.
async fn piece_size(sql: &mut dyn Executor, bytes: usize) -> Result<Option<usize>, Error> {
    if sql.dialect() != Dialect::MySql {
        return Ok(None);
    }
    let packet = number(sql, "SELECT @@max_allowed_packet").await? as usize;
    Ok((bytes + PACKET_OVERHEAD > packet).then_some(packet / 2))
}

async fn number(sql: &mut dyn Executor, select: &str) -> Result<i64, Error> {
    scalar(&query(sql, select.into()).await?)
        .ok_or_else(|| Error::Schema(format!("the database gave no answer to {select}")))
}

/// All of a message but its body, as JSON.
#[derive(Serialize, Deserialize)]
struct StoredEnvelope {
    destination: String,
    key: Option<String>,
    attributes: Vec<(String, String)>,
    headers: Vec<(String, String)>,
    content_type: Option<String>,
    stored_at: Option<i64>,
}

impl StoredEnvelope {
    fn write(message: &Incoming) -> Vec<u8> {
        let envelope = Self {
            destination: message.destination.clone(),
            key: message.key.clone(),
            attributes: message.attributes.clone(),
            headers: message.headers.clone(),
            content_type: message.content_type.clone(),
            stored_at: message.stored_at.map(Timestamp::as_micros),
        };
        serde_json::json!(envelope).to_string().into_bytes()
    }

    fn around(self, body: Vec<u8>) -> Incoming {
        let Self { destination, key, attributes, headers, content_type, stored_at } = self;
        let (body, stored_at) = (Payload::Bytes(body), stored_at.map(Timestamp::from_micros));
        Incoming { destination, key, attributes, headers, content_type, body, stored_at }
    }
}
