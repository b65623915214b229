//! One aggregate's line of parked messages, changed only under its lock.

use outbox_core::inbox::{Cause, Deferral, Parked, Parking};

use super::expiry::is_too_old;
use super::kept::Kept;
use super::name::Name;
use super::scope::{Marker, Scope, query};
use crate::database::session::{Session, read, scalar};
use crate::dialect::span_micros;
use crate::driver::{Executor, Param, Pool, Statement};
use crate::{Dialect, Error};

const LONGEST_REASON: usize = 2_000;
/// How many aggregates one cleanup gives a new head.
const REPAIR_BATCH: usize = 100;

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
        let row = scope.lock_row(sql, "_holds", aggregate, &columns).await?;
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

    /// Stores a message where it belongs, unless a copy of it is there or has had its effect.
    pub async fn park(&mut self, parking: Parking<'_>) -> Result<Parked, Error> {
        let mut kept = matches!(parking.cause, Cause::Unhandled).then_some(Kept::Unhandled);
        if let Some(id) = parking.id {
            let stored_at = parking.message.stored_at;
            let marker =
                Marker { source: Name::of(parking.aggregate.source), id: Name::of(id), stored_at };
            if self.has_copy(self.aggregate, &marker).await? {
                return Ok(Parked::Stored);
            }
            // Taking the marker for a moment waits for an instance that is handling this event,
            // which would otherwise end up both applied and parked.
            if !self.scope.claim(self.sql, &marker).await? {
                self.scope.renew(self.sql, &marker).await?;
                return Ok(Parked::Duplicate);
            }
            self.scope.unclaim(self.sql, &marker).await?;
            let deleted_through = self.scope.deleted_through(self.dialect());
            if is_too_old(stored_at, scalar(&query(self.sql, deleted_through).await?)) {
                kept = Some(Kept::TooOld);
            }
            if let Some(kept) = kept
                && self.has_copy(&kept.key(), &marker).await?
            {
                return Ok(stored_as(Some(kept)));
            }
        }
        let starts_the_line = self.head.is_none() && kept.is_none();
        if starts_the_line && matches!(parking.cause, Cause::NotBegun) {
            return Ok(Parked::NothingAhead);
        }
        self.scope.insert_message(self.sql, self.aggregate, parking, kept).await?;
        if starts_the_line && let Cause::Deferred(deferral) = parking.cause {
            self.promote().await?;
            self.defer_head(deferral).await?;
        }
        Ok(stored_as(kept))
    }

    async fn has_copy(&mut self, key: &Name, marker: &Marker) -> Result<bool, Error> {
        let (parked, rows, Marker { source, id, .. }) =
            (&self.parked, self.scope.rows_of(key), marker);
        let select = format!(
            "SELECT 1 FROM {parked} WHERE event_id = {id} AND {rows} AND source = {source}"
        );
        Ok(!query(self.sql, select).await?.is_empty())
    }

    /// Notes why the head was not applied, and when it is due.
    pub async fn defer_head(&mut self, deferral: Deferral<'_>) -> Result<(), Error> {
        let Some(head) = self.head else { return Ok(()) };
        let why = &deferral.why[..deferral.why.floor_char_boundary(LONGEST_REASON)];
        let note = format!("UPDATE {} SET reason = ? WHERE id = {head}", self.parked);
        let note = Statement::new(self.dialect(), note, vec![Param::Bytes(Some(why.as_bytes()))]);
        self.sql.execute(&note).await?;
        let now = self.dialect().now();
        let due = deferral.retry_in.map(|wait| format!("{now} + {}", span_micros(wait)));
        self.set(head, due.as_deref().unwrap_or("NULL"), deferral.attempts).await
    }

    /// Deletes a message, and says whether it was there.
    pub async fn remove(&mut self, row: i64) -> Result<bool, Error> {
        self.scope.delete_pieces(self.sql, row).await?;
        self.change_line(row, format!("DELETE FROM {} WHERE id = {row}", self.parked)).await
    }

    /// Moves a kept message into the line, and says whether it was still kept.
    pub async fn take_in(&mut self, row: i64) -> Result<bool, Error> {
        let update = format!(
            "UPDATE {} SET aggregate_key = kept_from WHERE id = {row} AND aggregate_key = kept_under",
            self.parked
        );
        self.change_line(row, update).await
    }

    /// Undoes [`take_in`](Self::take_in).
    pub async fn keep_again(&mut self, row: i64) -> Result<bool, Error> {
        let update = format!(
            "UPDATE {} SET aggregate_key = kept_under WHERE id = {row} AND aggregate_key = kept_from",
            self.parked
        );
        self.change_line(row, update).await
    }

    async fn change_line(&mut self, row: i64, statement: String) -> Result<bool, Error> {
        let has_changed = self.sql.execute(&Statement::plain(&statement)).await? == 1;
        if self.head.is_none_or(|head| head == row) {
            self.promote().await?;
        }
        Ok(has_changed)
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
}

impl Scope {
    /// Lets aggregates go on whose head was deleted by hand while it waited for an operator. Their
    /// other messages would wait for ever, with nothing to retry.
    pub async fn replace_missing_heads(&self, pool: &dyn Pool) -> Result<(), Error> {
        let table = |suffix| self.tables.table(pool.dialect(), suffix);
        let headless = format!(
            "SELECT aggregate_key, head FROM {} h WHERE consumer = {} AND due_at IS NULL \
             AND (SELECT p.id FROM {} p WHERE p.id = h.head) IS NULL LIMIT {REPAIR_BATCH}",
            table("_holds"),
            self.consumer,
            table("_parked")
        );
        let [rows] = read(pool, [headless]).await?;
        for row in rows {
            let aggregate = Name::stored(&row.text(0).unwrap_or_default());
            let mut session = Session::begin(pool).await?;
            let mut hold = Hold::lock(session.executor(), self, &aggregate).await?;
            if hold.head.is_none() || hold.head == row.int(1) {
                hold.promote().await?;
            }
            session.commit().await?;
        }
        Ok(())
    }
}

fn stored_as(kept: Option<Kept>) -> Parked {
    if kept == Some(Kept::TooOld) { Parked::TooOld } else { Parked::Stored }
}

pub(super) fn attempts(stored: Option<i64>) -> u32 {
    stored.and_then(|attempts| attempts.try_into().ok()).unwrap_or(0)
}
