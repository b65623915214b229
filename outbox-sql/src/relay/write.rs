//! A write: renew, settle, hold, wake.

use std::collections::HashMap;

use outbox_core::IdSet;
use outbox_core::scan::Leaving;
use outbox_core::store::{Died, Hold, RowId, Setback, StepError, Until, Wake, Write, Written};

use super::copying::with_time_to_copy;
use super::lanes::Locked;
use super::lease::{Lanes, Lease};
use super::poll;
use super::refused::{Attempt, Search, is_refusal};
use super::snapshot::row_key;
use super::store::{FETCH, RelayStore, WRITE};
use crate::Error;
use crate::database::rows::Rows;
use crate::database::session::{Session, Timeouts};
use crate::database::sql_file::sql;
use crate::dialect::{list, span_micros};
use crate::driver::Param;
use crate::tables::HeldTable;
use crate::tables::held::storable;

/// Distinct setbacks that one statement records.
const SETBACKS_IN_A_STATEMENT: usize = 64;

impl RelayStore<'_> {
    pub(crate) async fn write(&self, lease: &Lease, write: &Write) -> Result<Written, StepError> {
        with_time_to_copy(write.held_bytes, |timeouts| self.write_within(lease, write, timeouts))
            .await
    }

    async fn write_within(
        &self,
        lease: &Lease,
        write: &Write,
        timeouts: Timeouts,
    ) -> Result<Written, StepError> {
        let held = Vec::from_iter(write.hold.iter().flat_map(|hold| &hold.rows).copied());
        let Leaving { newest, settling } = lease.memory().scan.begin_write(write);
        let _turn = lease.turn_to_write.lock().await;
        let locked = self.begin_write(lease, write, newest, timeouts).await?;
        let written = match self.try_to_write(locked, lease, write, &settling, Attempt::First).await
        {
            Err(error) if is_refusal(&error) => {
                let locked = self.begin_write(lease, write, newest, timeouts).await?;
                let written =
                    self.try_to_write(locked, lease, write, &settling, Attempt::Searching);
                written.await.map_err(|error| self.cannot_hold(&held, error))?
            }
            written => written?,
        };
        lease.memory().holds += u64::from(!held.is_empty() || !written.died.is_empty());
        Ok(written)
    }

    /// Locks and renews the lease, and makes sure that the row `newest` is still the event that was
    /// fetched.
    async fn begin_write(
        &self,
        lease: &Lease,
        write: &Write,
        newest: Option<RowId>,
        timeouts: Timeouts,
    ) -> Result<Locked, StepError> {
        let renew = write.renew.map(|ttl| self.renewal(&lease.lanes, ttl)).unwrap_or_default();
        let find = newest.map(|id| sql!(self.tables, FETCH.event_in_row, id)).unwrap_or_default();
        let mut poller = lease.poller.lock().await;
        poll::close(poller.take()).await;
        let (locked, [_, found]) = self.lock_lanes(&lease.lanes, timeouts, [renew, find]).await?;
        drop(poller);
        if newest.is_some() {
            lease.memory().scan.check(row_key(found)?)?;
        }
        Ok(locked)
    }

    async fn try_to_write(
        &self,
        mut locked: Locked,
        lease: &Lease,
        write: &Write,
        intact: &IdSet,
        attempt: Attempt,
    ) -> Result<Written, Error> {
        let lanes = &lease.lanes;
        // Settling comes first: an aggregate's head must be gone before its next row is held.
        let mut died = self.settle(&mut locked, lanes, &write.settle, intact, attempt).await?;
        let mut session = locked.session;
        self.hold(&mut session, &write.hold).await?;
        died.extend(self.skip(&mut session, &write.hold, attempt).await?);
        let mut unawaited = Vec::new();
        for wake in &write.wake {
            if self.wake(&mut session, lanes, wake).await? < wake.heads {
                unawaited.push(wake.destination.clone());
            }
        }
        let patrol = {
            let memory = lease.memory();
            Some(memory.patrol).filter(|patrol| {
                write.renew.is_some() && patrol.is_due() && !memory.nothing_is_held()
            })
        };
        if let Some(patrol) = patrol {
            let patrol = self.patrol(&mut session, lanes, patrol).await?;
            lease.memory().patrol = patrol;
        }
        session.commit().await?;
        Ok(Written { unawaited, died })
    }

    pub(super) async fn hold(&self, session: &mut Session, holds: &[Hold]) -> Result<(), Error> {
        let rows: Vec<i64> = holds.iter().flat_map(|hold| &hold.rows).copied().collect();
        HeldTable::of(self.database).move_to_held(session, &rows).await?;

        let mut alike: HashMap<&Setback, Vec<i64>> = HashMap::new();
        for hold in holds {
            if let (Some(setback), Some(first)) = (&hold.setback, hold.rows.first()) {
                alike.entry(setback).or_default().push(*first);
            }
        }
        let alike: Vec<_> = alike.into_iter().collect();
        for setbacks in alike.chunks(SETBACKS_IN_A_STATEMENT) {
            self.record(session, setbacks).await?;
        }
        Ok(())
    }

    /// Discards the heads that are to be skipped, and returns those that stay dead instead.
    async fn skip(
        &self,
        session: &mut Session,
        holds: &[Hold],
        attempt: Attempt,
    ) -> Result<Vec<Died>, Error> {
        let is_skipped =
            |hold: &&Hold| hold.setback.as_ref().is_some_and(|it| it.until == Until::Skipped);
        let heads = holds.iter().filter(is_skipped).filter_map(|hold| hold.rows.first());
        let heads: Vec<i64> = heads.copied().collect();
        let mut search = Search::new(self.tables, &heads, attempt);
        while let Some(ids) = search.next(session).await? {
            let discarded = HeldTable::of(self.database).discard_heads(session, ids, None).await;
            search.record(session, discarded).await?;
        }
        let refused = search.refused.into_iter();
        let refused =
            refused.map(|(id, error)| (*id, format!("it cannot be skipped, because {error}")));
        self.hold_as_dead(session, refused.collect()).await
    }

    async fn record(
        &self,
        session: &mut Session,
        setbacks: &[(&Setback, Vec<i64>)],
    ) -> Result<(), Error> {
        let case = |(_, ids): &(_, Vec<i64>)| {
            format!("WHEN {} THEN ?", self.tables.dialect.among("o.id", ids))
        };
        let cases = Vec::from_iter(setbacks.iter().map(case)).join(" ");
        let ids: Vec<i64> = setbacks.iter().flat_map(|(_, ids)| ids).copied().collect();
        // The statement takes every setback's first value, then every one's second, and so on.
        let values: Vec<_> = setbacks.iter().map(|(setback, _)| setback_values(setback)).collect();
        let column = |column: usize| values.iter().map(move |values| values[column].clone());
        let params = (0..SETBACK_COLUMNS).flat_map(column).collect();
        let record = sql!(self.tables, WRITE.record_setbacks, ids = list(&ids), cases);
        session.execute(record, params).await.map(drop)
    }

    async fn wake(
        &self,
        session: &mut Session,
        lanes: &Lanes,
        wake: &Wake,
    ) -> Result<usize, Error> {
        let waiting = sql!(
            self.tables,
            WRITE.heads_awaiting,
            in_our_lanes = lanes.in_our_lanes,
            limit = wake.heads
        );
        let heads: Vec<i64> =
            session.query(waiting, vec![wake.destination.as_str().into()]).await?.all()?;
        if !heads.is_empty() {
            HeldTable::of(self.database).wake_heads(session, &heads).await?;
        }
        Ok(heads.len())
    }
}

const SETBACK_COLUMNS: usize = 6;

/// The values for `record_setbacks`, in its order.
fn setback_values(setback: &Setback) -> [Param<'_>; SETBACK_COLUMNS] {
    let (state, delay, destination) = match &setback.until {
        Until::After(delay) => ("retrying", Some(span_micros(*delay)), None),
        Until::DestinationOpens(destination) => ("retrying", None, Some(destination.into())),
        Until::OperatorActs | Until::Skipped => ("dead", None, None),
    };
    let count = |count: u32| Param::from(i64::from(count.min(1_000_000_000)));
    [
        state.into(),
        Param::Int(delay),
        Param::Text(destination),
        count(setback.failures.attempts),
        count(setback.failures.rejections),
        storable(&setback.error).into(),
    ]
}
