//! One aggregate's line of parked messages, changed only under its lock.

use outbox_core::inbox::{Parking, Setback};
use outbox_core::{Incoming, Payload};
use serde::{Deserialize, Serialize};

use super::name::Name;
use super::scope::{Marker, Scope, query};
use crate::dialect::span_micros;
use crate::driver::{Executor, Param, Row, Statement, Value};
use crate::session::scalar;
use crate::{Dialect, Error};

const LONGEST_REASON: usize = 2_000;
/// More than a packet needs besides a message's envelope and body.
const PACKET_OVERHEAD: usize = 1_024;

/// A locked aggregate. Without the lock, a message could join the line just as its last member
/// leaves, and wait for ever behind nothing.
pub(super) struct Hold<'a> {
    pub sql: &'a mut dyn Executor,
    scope: &'a Scope,
    aggregate: &'a Name,
    holds: String,
    parked: String,
    /// `None` if nothing was parked. Such a hold must get a head, or be promoted, before the commit.
    pub head: Option<i64>,
    pub attempts: u32,
    pub is_due: bool,
}

impl<'a> Hold<'a> {
    pub async fn lock(
        sql: &'a mut dyn Executor,
        scope: &'a Scope,
        aggregate: &'a Name,
    ) -> Result<Self, Error> {
        let dialect = sql.dialect();
        let columns =
            format!("head, attempts, CASE WHEN due_at <= {} THEN 1 ELSE 0 END", dialect.now());
        let row =
            scope.lock_row(sql, "_holds", aggregate, &columns).await?.pop().unwrap_or_default();
        Ok(Self {
            sql,
            scope,
            aggregate,
            holds: scope.tables.table(dialect, "_holds"),
            parked: scope.tables.table(dialect, "_parked"),
            head: row.int(0),
            attempts: attempts(row.int(1)),
            is_due: row.int(2) == Some(1),
        })
    }

    fn dialect(&self) -> Dialect {
        self.sql.dialect()
    }

    fn rows(&self) -> String {
        self.scope.rows_of(self.aggregate)
    }

    pub async fn contains(&mut self, (_, id): &Marker) -> Result<bool, Error> {
        let (parked, rows) = (&self.parked, self.rows());
        let select = format!("SELECT 1 FROM {parked} WHERE event_id = {id} AND {rows}");
        Ok(!query(self.sql, select).await?.is_empty())
    }

    /// Adds a message at the end of the line.
    pub async fn push(&mut self, parking: Parking<'_>) -> Result<(), Error> {
        let Parking { message, id, event_type, aggregate, setback } = parking;
        let [source, id, event_type, kind, aggregate_id] =
            [Some(aggregate.source), id, event_type, Some(aggregate.kind), Some(aggregate.id)]
                .map(|text| text.map_or("NULL".into(), |text| Name::of(text).to_string()));
        let (envelope, body) = (StoredEnvelope::write(message), message.body.as_bytes());
        self.check_size(envelope.len() + body.len()).await?;
        let insert = format!(
            "INSERT INTO {} (parked_at, body_bytes, consumer, aggregate_key, source, event_id, \
             event_type, aggregate_type, aggregate_id, envelope, body) \
             VALUES ({}, {}, {}, {}, {source}, {id}, {event_type}, {kind}, {aggregate_id}, ?, ?)",
            self.parked,
            self.dialect().now(),
            body.len(),
            self.scope.consumer,
            self.aggregate,
        );
        let params = vec![Param::Bytes(Some(envelope.as_bytes())), Param::Bytes(Some(body))];
        self.sql.execute(&Statement::new(self.dialect(), insert, params)).await?;
        if let (None, Some(setback)) = (self.head, setback) {
            self.promote().await?;
            self.set_back(setback).await?;
        }
        Ok(())
    }

    /// MySQL hangs up on a packet that is too large, which would pass for an outage.
    async fn check_size(&mut self, bytes: usize) -> Result<(), Error> {
        if self.dialect() != Dialect::MySql {
            return Ok(());
        }
        let limit = query(self.sql, "SELECT CAST(@@max_allowed_packet AS SIGNED)".into()).await?;
        let needed = bytes + PACKET_OVERHEAD;
        match scalar(&limit).filter(|&limit| limit < needed as i64) {
            Some(limit) => Err(Error::InvalidSetting(format!(
                "the message needs {needed} bytes and MySQL's max_allowed_packet is {limit}; raise \
                 that with SET GLOBAL, and the consumer goes on by itself"
            ))),
            None => Ok(()),
        }
    }

    /// Notes why the head was not applied, and when it is due.
    pub async fn set_back(&mut self, setback: Setback<'_>) -> Result<(), Error> {
        let Some(head) = self.head else { return Ok(()) };
        let why = &setback.why[..setback.why.floor_char_boundary(LONGEST_REASON)];
        let note = format!("UPDATE {} SET reason = ? WHERE id = {head}", self.parked);
        let note = Statement::new(self.dialect(), note, vec![Param::Bytes(Some(why.as_bytes()))]);
        self.sql.execute(&note).await?;
        let now = self.dialect().now();
        let due = setback.retry_in.map(|wait| format!("{now} + {}", span_micros(wait)));
        self.set(head, due.as_deref().unwrap_or("NULL"), setback.attempts).await
    }

    /// Takes a message out of the line.
    pub async fn remove(&mut self, row: i64) -> Result<bool, Error> {
        let delete = format!("DELETE FROM {} WHERE id = {row}", self.parked);
        let was_there = self.sql.execute(&Statement::plain(&delete)).await? == 1;
        if self.head.is_none_or(|head| head == row) {
            self.promote().await?;
        }
        Ok(was_there)
    }

    /// Makes the oldest message the head, due now and with all its attempts. If there is none, the
    /// aggregate is free again.
    pub async fn promote(&mut self) -> Result<(), Error> {
        let (parked, rows) = (&self.parked, self.rows());
        let oldest = format!(
            "SELECT id FROM {parked} WHERE {rows} ORDER BY consumer, aggregate_key, id LIMIT 1"
        );
        self.head = scalar(&query(self.sql, oldest).await?);
        match self.head {
            Some(head) => self.set(head, self.dialect().now(), 0).await,
            None => {
                Ok(self.sql.script(&format!("DELETE FROM {} WHERE {rows}", self.holds)).await?)
            }
        }
    }

    async fn set(&mut self, head: i64, due_at: &str, attempts: u32) -> Result<(), Error> {
        let (holds, rows) = (&self.holds, self.rows());
        let values = format!("head = {head}, due_at = {due_at}, attempts = {attempts}");
        Ok(self.sql.script(&format!("UPDATE {holds} SET {values} WHERE {rows}")).await?)
    }

    pub async fn read(&mut self, row: i64) -> Result<Option<Incoming>, Error> {
        let select = message_query(&self.parked, row);
        query(self.sql, select).await?.pop().map(read_message).transpose()
    }
}

pub(super) fn attempts(stored: Option<i64>) -> u32 {
    stored.and_then(|attempts| attempts.try_into().ok()).unwrap_or(0)
}

pub(super) fn message_query(parked: &str, row: i64) -> String {
    format!("SELECT envelope, body FROM {parked} WHERE id = {row}")
}

/// Reads a row of [`message_query`].
pub(super) fn read_message(mut row: Row) -> Result<Incoming, Error> {
    let StoredEnvelope { destination, key, attributes, headers, content_type } =
        serde_json::from_str(&row.text(0).unwrap_or_default()).map_err(|_| {
            Error::Schema("a parked message's envelope was altered; discard the message".into())
        })?;
    let body = match row.0.pop() {
        Some(Value::Bytes(bytes)) => Payload::Bytes(bytes),
        _ => Payload::None,
    };
    Ok(Incoming { destination, key, attributes, headers, content_type, body, stored_at: None })
}

/// All of a message but its body, as JSON.
#[derive(Serialize, Deserialize)]
struct StoredEnvelope {
    destination: String,
    key: Option<String>,
    attributes: Vec<(String, String)>,
    headers: Vec<(String, String)>,
    content_type: Option<String>,
}

impl StoredEnvelope {
    fn write(message: &Incoming) -> String {
        let envelope = Self {
            destination: message.destination.clone(),
            key: message.key.clone(),
            attributes: message.attributes.clone(),
            headers: message.headers.clone(),
            content_type: message.content_type.clone(),
        };
        serde_json::json!(envelope).to_string()
    }
}
