//! One aggregate's queue of parked messages, which is changed only under its lock.

use outbox_core::inbox::{Cause, Deferral, Parked, Parking, Tries};

use super::expiry::{deleted_through, is_too_old};
use super::markers::Marker;
use super::messages::{self, Kept};
use super::name::Name;
use super::tables::{ConsumerTables, consumer_sql, execute, lock_row, query, run};
use crate::Error;
use crate::database::rows::{Rows, row};
use crate::database::session::{Session, read};
use crate::database::sql_file::SqlFile;
use crate::dialect::span_micros;
use crate::driver::{Executor, Param, Pool, Statement};

static SQL: SqlFile = SqlFile::new(include_str!("queue.sql"));

const LONGEST_REASON: usize = 2_000;

/// An aggregate's queue, locked until the transaction ends. Without the lock, a message could be
/// added just as the last one is removed, and wait for ever with no head in front of it.
pub(super) struct Queue<'a> {
    tables: &'a ConsumerTables,
    executor: &'a mut dyn Executor,
    aggregate: &'a Name,
    /// `None` if nothing was parked. Locking has then made a row, so the transaction must roll
    /// back, or call [`choose_head`](Self::choose_head) before it commits.
    head: Option<i64>,
}

row! {
    struct Locked {
        head: Option<i64>,
        attempts: u32,
        failures: u32,
        timeouts: u32,
    }
}

impl<'a> Queue<'a> {
    pub async fn lock(
        tables: &'a ConsumerTables,
        executor: &'a mut dyn Executor,
        aggregate: &'a Name,
    ) -> Result<Self, Error> {
        let upsert = consumer_sql!(tables, SQL.upsert, aggregate);
        let select = consumer_sql!(tables, SQL.lock, aggregate);
        let Locked { head, .. } = lock_row(tables, executor, upsert, select).await?.one()?;
        Ok(Self { tables, executor, aggregate, head })
    }

    /// The queue, with its head's id and failures. `None` unless it is due, and nobody has its lock.
    pub async fn lock_if_due(
        tables: &'a ConsumerTables,
        executor: &'a mut dyn Executor,
        aggregate: &'a Name,
    ) -> Result<Option<(Self, i64, Tries)>, Error> {
        let rows = query(executor, consumer_sql!(tables, SQL.lock_if_due, aggregate)).await?;
        let Some(Locked { head: Some(head), attempts, failures, timeouts }) = rows.optional()?
        else {
            return Ok(None);
        };
        let queue = Self { tables, executor, aggregate, head: Some(head) };
        Ok(Some((queue, head, Tries { failures, attempts, timeouts })))
    }

    pub fn is_empty(&self) -> bool {
        self.head.is_none()
    }

    pub async fn read(&mut self, id: i64) -> Result<Option<messages::StoredMessage>, Error> {
        messages::read(self.tables, self.executor, id).await
    }

    /// Stores a message where it belongs, unless a copy of it is there or has had its effect.
    pub async fn park(&mut self, parking: Parking<'_>) -> Result<Parked, Error> {
        let parked = self.store(parking).await?;
        if self.head.is_none() {
            self.choose_head().await?;
        }
        Ok(parked)
    }

    async fn store(&mut self, parking: Parking<'_>) -> Result<Parked, Error> {
        let tables = self.tables;
        let mut kept = matches!(parking.cause, Cause::Unhandled).then_some(Kept::Unhandled);
        if let Some(id) = parking.id {
            let source = Name::of(parking.aggregate.source);
            let stored_at = parking.message.stored_at;
            let marker = Marker { source, event_id: Name::of(id), stored_at };
            if self.has_copy(self.aggregate, &marker).await? {
                return Ok(Parked::Stored);
            }
            // Claiming the marker for a moment waits for an instance that is handling this event,
            // which would otherwise end up both applied and parked.
            if !marker.claim(tables, self.executor).await? {
                if let Some(renew) = marker.renew_sql(tables) {
                    run(self.executor, renew).await?;
                }
                return Ok(Parked::Duplicate);
            }
            marker.delete(tables, self.executor).await?;
            if is_too_old(stored_at, deleted_through(tables, self.executor).await?) {
                kept = Some(Kept::TooOld);
            }
            if let Some(kept) = kept
                && self.has_copy(&kept.key(), &marker).await?
            {
                return Ok(stored_as(Some(kept)));
            }
        }
        let becomes_head = self.head.is_none() && kept.is_none();
        if becomes_head && matches!(parking.cause, Cause::NotBegun) {
            return Ok(Parked::NothingAhead);
        }
        messages::insert(tables, self.executor, self.aggregate, parking, kept).await?;
        if becomes_head && let Cause::Deferred(deferral) = parking.cause {
            self.head = self.oldest().await?;
            self.defer(deferral).await?;
        }
        Ok(stored_as(kept))
    }

    async fn has_copy(&mut self, aggregate_key: &Name, marker: &Marker) -> Result<bool, Error> {
        let Marker { source, event_id, .. } = marker;
        let find = consumer_sql!(self.tables, SQL.find_copy, aggregate_key, source, event_id);
        Ok(!query(self.executor, find).await?.is_empty())
    }

    /// Records why message `id` was not applied, and when it is due, if it is still the head.
    pub async fn defer_head(&mut self, id: i64, deferral: &Deferral) -> Result<(), Error> {
        match self.head {
            Some(head) if head == id => self.defer(deferral).await,
            Some(_) => Ok(()),
            None => self.choose_head().await,
        }
    }

    async fn defer(&mut self, deferral: &Deferral) -> Result<(), Error> {
        let Self { tables, aggregate, head: Some(head), .. } = *self else { return Ok(()) };
        let reason = &deferral.why[..deferral.why.floor_char_boundary(LONGEST_REASON)];
        let params = vec![Param::Bytes(Some(reason.as_bytes()))];
        let set_reason = consumer_sql!(tables, SQL.set_reason, head);
        self.executor.execute(&Statement::new(tables.dialect, set_reason, params)).await?;

        let delay = deferral.retry_in.map_or("NULL".into(), |delay| span_micros(delay).to_string());
        let Tries { failures, attempts, timeouts } = deferral.tries;
        let defer = consumer_sql!(
            tables,
            SQL.defer_head,
            aggregate,
            head,
            delay,
            attempts,
            failures,
            timeouts
        );
        run(self.executor, defer).await
    }

    /// Makes the queue due now if `id` is its head, and says whether it did.
    pub async fn retry_head(&mut self, id: i64) -> Result<bool, Error> {
        let was_head = self.replace_head_if(id).await?;
        Ok(was_head && self.head.is_some())
    }

    /// Deletes a message, and says whether it was there.
    pub async fn remove(&mut self, id: i64) -> Result<bool, Error> {
        let is_removed = messages::delete(self.tables, self.executor, id).await?;
        self.replace_head_if(id).await?;
        Ok(is_removed)
    }

    /// Moves a kept message into the queue, and says whether it was still kept.
    pub async fn add_kept(&mut self, id: i64) -> Result<bool, Error> {
        let added = execute(self.executor, consumer_sql!(self.tables, SQL.add_kept, id)).await?;
        self.replace_head_if(id).await?;
        Ok(added == 1)
    }

    /// Undoes [`add_kept`](Self::add_kept).
    pub async fn keep_again(&mut self, id: i64) -> Result<(), Error> {
        run(self.executor, consumer_sql!(self.tables, SQL.keep_again, id)).await?;
        self.replace_head_if(id).await.map(drop)
    }

    /// Chooses the head anew if it is `id` or there is none, and says whether it did.
    async fn replace_head_if(&mut self, id: i64) -> Result<bool, Error> {
        let is_replaced = self.head.is_none_or(|head| head == id);
        if is_replaced {
            self.choose_head().await?;
        }
        Ok(is_replaced)
    }

    /// Makes the oldest message the head, due now and with all its attempts. If there is none, the
    /// queue is deleted, and the aggregate's messages are handled as they arrive again.
    async fn choose_head(&mut self) -> Result<(), Error> {
        let Self { tables, aggregate, .. } = *self;
        self.head = self.oldest().await?;
        let change = match self.head {
            Some(head) => consumer_sql!(tables, SQL.set_head, aggregate, head),
            None => consumer_sql!(tables, SQL.delete, aggregate),
        };
        run(self.executor, change).await
    }

    async fn oldest(&mut self) -> Result<Option<i64>, Error> {
        let oldest = consumer_sql!(self.tables, SQL.oldest, aggregate = self.aggregate);
        query(self.executor, oldest).await?.optional()
    }
}

fn stored_as(kept: Option<Kept>) -> Parked {
    if kept == Some(Kept::TooOld) { Parked::TooOld } else { Parked::Stored }
}

row! {
    struct MissingHead {
        aggregate_key: String,
        head: Option<i64>,
    }
}

/// Gives a new head to some queues whose head was deleted by hand while it waited for an operator.
/// Their other messages would wait for ever, with nothing to retry.
pub(super) async fn replace_missing_heads(
    tables: &ConsumerTables,
    pool: &dyn Pool,
) -> Result<(), Error> {
    let [rows] = read(pool, [consumer_sql!(tables, SQL.missing_heads)]).await?;
    for missing in rows.all::<MissingHead>()? {
        let aggregate = Name::stored(&missing.aggregate_key);
        let mut session = Session::begin(pool).await?;
        let mut queue = Queue::lock(tables, session.executor(), &aggregate).await?;
        if queue.head.is_none() || queue.head == missing.head {
            queue.choose_head().await?;
        }
        session.commit().await?;
    }
    Ok(())
}
