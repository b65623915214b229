//! The writing half of a step: settle, hold, wake.

use std::collections::HashMap;

use outbox_core::store::{Hold, RowKey, Setback, Step, StepError, Until, Wake};

use super::held::{IS_HEAD, storable};
use super::lanes::{Lane, Locked};
use crate::dialect::span_micros;
use crate::driver::Param;
use crate::selection::{Selection, Target};
use crate::session::{Session, first_column};
use crate::tables::Tables;
use crate::{Error, SqlStore};

/// Distinct setbacks that one statement records.
const SETBACKS_IN_A_STATEMENT: usize = 64;

/// How many rows were settled from each table.
#[derive(Default)]
pub(super) struct Settled {
    pub pending: u64,
    pub held: u64,
}

pub(super) struct Written {
    pub settled: Settled,
    /// The destinations that nothing waits for any more.
    pub unawaited: Vec<String>,
}

impl SqlStore {
    /// `expects_held` says in which table to look first for the rows to settle.
    pub(super) async fn write(
        &self,
        lane: &Lane,
        step: &Step,
        expects_held: bool,
    ) -> Result<Written, StepError> {
        let Locked { mut session, keeps_history } = self.lock_lane(lane).await?;
        // Settling comes first: an aggregate's head must be gone before its next row is held.
        let settled =
            self.settle(&mut session, lane, &step.settle, keeps_history, expects_held).await?;
        if !step.hold.is_empty() {
            self.hold(&mut session, &step.hold).await?;
        }
        let mut unawaited = Vec::new();
        for wake in &step.wake {
            if self.wake(&mut session, lane, wake).await? < wake.heads {
                unawaited.push(wake.destination.clone());
            }
        }
        session.commit().await?;
        Ok(Written { settled, unawaited })
    }

    async fn settle(
        &self,
        session: &mut Session,
        lane: &Lane,
        keys: &[RowKey],
        keep: bool,
        expects_held: bool,
    ) -> Result<Settled, Error> {
        let (mut settled, all) = (Settled::default(), keys.len() as u64);
        for from_held in [expects_held, !expects_held] {
            if settled.pending + settled.held == all {
                break;
            }
            let table = if from_held { &self.tables.held } else { &self.tables.pending };
            // Another lane's rows are under another lock, and its owner may be holding them.
            let rows = Selection::by_key(self.dialect(), table, keys).and(&lane.has_row);
            if from_held {
                settled.held = self.settle_held(session, rows, keep).await?;
            } else {
                settled.pending = rows.remove(session, keep.then(|| self.published("1"))).await?;
            }
        }
        Ok(settled)
    }

    async fn settle_held(
        &self,
        session: &mut Session,
        rows: Selection<'_>,
        keep: bool,
    ) -> Result<u64, Error> {
        let columns = format!("o.id, CASE WHEN {IS_HEAD} THEN o.id END");
        let rows = rows.select(session, &columns).await?;
        let heads: Vec<i64> = rows.iter().filter_map(|row| row.int(1)).collect();
        let target = keep.then(|| self.published("o.attempts + 1"));
        self.remove_held(session, &first_column(&rows), &heads, target).await
    }

    fn published(&self, attempts: &str) -> Target<'_> {
        Target {
            table: &self.tables.history,
            columns: "state, attempts",
            values: format!("'published', {attempts}"),
            params: Vec::new(),
        }
    }

    async fn hold(&self, session: &mut Session, holds: &[Hold]) -> Result<(), Error> {
        let rows: Vec<i64> = holds.iter().flat_map(|hold| &hold.rows).copied().collect();
        self.move_to_held(session, &rows).await?;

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
        let skipped = alike.iter().filter(|(setback, _)| setback.until == Until::Skipped);
        let skipped: Vec<i64> = skipped.flat_map(|(_, ids)| ids).copied().collect();
        self.discard_heads(session, &skipped, None).await.map(drop)
    }

    async fn record(
        &self,
        session: &mut Session,
        setbacks: &[(&Setback, Vec<i64>)],
    ) -> Result<(), Error> {
        let Tables { dialect, held, .. } = &*self.tables;
        let now = dialect.now();
        let whens: Vec<_> = setbacks.iter().map(|(_, ids)| dialect.among("o.id", ids)).collect();
        let mut assignments = format!("changed_at = {now}");
        let mut params: Vec<Param> = Vec::new();
        for (index, column) in SETBACK_COLUMNS.iter().enumerate() {
            assignments += &format!(", {column} = CASE");
            for ((setback, _), when) in setbacks.iter().zip(&whens) {
                let from_now =
                    if *column == "due_at" { format!("{now} + ") } else { String::new() };
                assignments += &format!(" WHEN {when} THEN {from_now}?");
                params.push(setback_values(setback)[index].clone());
            }
            assignments += " END";
        }
        let ids: Vec<i64> = setbacks.iter().flat_map(|(_, ids)| ids).copied().collect();
        let heads = Selection::by_id(*dialect, held, &ids).and(IS_HEAD);
        heads.update(session, &assignments, params).await.map(drop)
    }

    async fn wake(&self, session: &mut Session, lane: &Lane, wake: &Wake) -> Result<usize, Error> {
        // The longest-waiting head goes first, so that probes take turns and one bad event cannot
        // keep its destination closed.
        let waiting = format!(
            "SELECT o.id FROM {} WHERE o.awaits = ? AND {} ORDER BY o.changed_at LIMIT {}",
            self.tables.held_by("awaits", "o"),
            lane.has_row,
            wake.heads
        );
        let heads = session.ids(waiting, vec![wake.destination.as_str().into()]).await?;
        self.make_due(session, &heads, "state = 'retrying'").await?;
        Ok(heads.len())
    }

    /// Each destination that a head waits for.
    pub(crate) async fn awaited_destinations(
        &self,
        session: &mut Session,
    ) -> Result<Vec<String>, Error> {
        let rows = session.query(self.tables.awaited_query(), vec![]).await?;
        Ok(rows.iter().filter_map(|row| row.text(0)).collect())
    }
}

impl Tables {
    /// A query for the destinations that heads wait for, which hops along the index.
    pub(crate) fn awaited_query(&self) -> String {
        let held = self.held_by("awaits", "o");
        let after = |bound| {
            format!(
                "(SELECT o.awaits FROM {held} WHERE o.awaits {bound} ORDER BY o.awaits LIMIT 1)"
            )
        };
        let hop = format!(
            "WITH RECURSIVE hop (name) AS (SELECT {} UNION ALL SELECT {} FROM hop WHERE name IS NOT NULL) \
             SELECT name FROM hop",
            after("IS NOT NULL"),
            after("> hop.name")
        );
        // MySQL hops by itself.
        let distinct = format!("SELECT DISTINCT o.awaits FROM {held} WHERE o.awaits IS NOT NULL");
        self.dialect.pick(&hop, &distinct, &hop).clone()
    }
}

const SETBACK_COLUMNS: [&str; 6] =
    ["state", "due_at", "awaits", "attempts", "rejections", "last_error"];

fn setback_values(setback: &Setback) -> [Param<'_>; SETBACK_COLUMNS.len()] {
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
        storable(&setback.error, 2000).into(),
    ]
}
