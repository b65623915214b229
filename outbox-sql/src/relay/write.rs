//! The writing half of a step: settle, hold, wake.

use std::collections::HashMap;

use outbox_core::store::{Died, Hold, Setback, Step, StepError, Until, Wake};

use super::lanes::Lane;
use super::refused::{Attempt, Search, is_refusal};
use super::settle::Settled;
use super::store::{RelayStore, WRITE};
use super::stranded::Patrol;
use crate::Error;
use crate::database::rows::Rows;
use crate::database::session::Session;
use crate::database::sql_file::sql;
use crate::dialect::{list, span_micros};
use crate::driver::Param;
use crate::tables::HeldTable;
use crate::tables::held::storable;

/// Distinct setbacks that one statement records.
const SETBACKS_IN_A_STATEMENT: usize = 64;

/// What a lease adds to a step's write.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    /// Look in the held table first for the rows to settle.
    pub expects_held: bool,
    pub patrol: Option<Patrol>,
}

pub(super) struct Written {
    pub settled: Settled,
    /// The events that were to be skipped, but that history refused.
    pub not_skipped: Vec<Died>,
    /// The destinations that nothing waits for any more.
    pub unawaited: Vec<String>,
    pub patrol: Option<Patrol>,
}

impl RelayStore<'_> {
    pub(super) async fn write(
        &self,
        lane: &Lane,
        step: &Step,
        plan: Plan,
    ) -> Result<Written, StepError> {
        let written = match self.try_to_write(lane, step, plan, Attempt::First).await {
            Err(error) if is_refusal(&error) => {
                let held: Vec<i64> =
                    step.hold.iter().flat_map(|hold| &hold.rows).copied().collect();
                let written = self.try_to_write(lane, step, plan, Attempt::Searching).await;
                written.map_err(|error| self.cannot_hold(&held, error))
            }
            written => written,
        };
        written?.ok_or(StepError::Fenced)
    }

    /// Returns `None` if the lease is lost.
    async fn try_to_write(
        &self,
        lane: &Lane,
        step: &Step,
        plan: Plan,
        attempt: Attempt,
    ) -> Result<Option<Written>, Error> {
        let Some(mut locked) = self.lock_lane(lane).await? else { return Ok(None) };
        // Settling comes first: an aggregate's head must be gone before its next row is held.
        let settled =
            self.settle(&mut locked, lane, &step.settle, plan.expects_held, attempt).await?;
        let mut session = locked.session;
        self.hold(&mut session, &step.hold).await?;
        let not_skipped = self.skip(&mut session, &step.hold, attempt).await?;
        let mut unawaited = Vec::new();
        for wake in &step.wake {
            if self.wake(&mut session, lane, wake).await? < wake.heads {
                unawaited.push(wake.destination.clone());
            }
        }
        let patrol = match plan.patrol {
            Some(patrol) => Some(self.patrol(&mut session, lane, patrol).await?),
            None => None,
        };
        session.commit().await?;
        Ok(Some(Written { settled, not_skipped, unawaited, patrol }))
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

    async fn wake(&self, session: &mut Session, lane: &Lane, wake: &Wake) -> Result<usize, Error> {
        let waiting =
            sql!(self.tables, WRITE.heads_awaiting, in_lane = lane.in_lane, limit = wake.heads);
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
