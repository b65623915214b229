//! The reading half of a step.

use outbox_core::store::{Batch, Room, Step, StepError};

use super::decode::{EVENT_WIDTH, MOST_BYTES, decode};
use super::floor::Floor;
use super::in_memory::InMemory;
use super::lanes::Lane;
use super::misplaced::Misplaced;
use super::store::{FETCH, RelayStore};
use super::stranded::Patrol;
use crate::Dialect;
use crate::database::names::Tables;
use crate::database::rows::{Rows, row};
use crate::database::session::{Timeouts, snapshot_within};
use crate::database::sql_file::sql;
use crate::driver::Row;
use crate::tables::HeldTable;
use crate::tables::Sequence;

/// What the fetch itself decides about each pending row, in the snapshot that returns it.
const PUBLISH: i64 = 0;
const BEHIND_HEAD: i64 = 1;
const NOT_YET: i64 = 2;

/// What one fetch passes on to the next.
#[derive(Debug)]
pub(super) struct Scan {
    pub floor: Option<Floor>,
    pub in_memory: InMemory,
    pub patrol: Patrol,
    /// Whether the last fetch saw due heads, and how many rows each then brought.
    pub saw_heads: bool,
    pub rows_per_head: usize,
    /// More heads were due than the last fetch asked for.
    pub heads_are_left: bool,
    /// Pending rows took all the room of the last fetch, so due heads get all of the next.
    pub heads_are_owed: bool,
}

impl Scan {
    pub fn new(tables: &Tables) -> Self {
        Self {
            floor: (tables.dialect == Dialect::Postgres).then(|| Floor::new(tables)),
            in_memory: InMemory::default(),
            patrol: Patrol::new(),
            saw_heads: false,
            rows_per_head: 1,
            heads_are_left: false,
            heads_are_owed: false,
        }
    }

    /// The pending rows' part of the room. While heads are due they get half, so that neither table
    /// starves the other. Where one row fills the room, the tables take turns.
    fn pending_share(&mut self, room: Room) -> Room {
        let heads_are_owed = std::mem::take(&mut self.heads_are_owed);
        let share = |room: usize| match (heads_are_owed, self.saw_heads) {
            (true, _) => 0,
            (false, false) => room,
            (false, true) => room.div_ceil(2),
        };
        Room { rows: share(room.rows), bytes: share(room.bytes).max(1), ..room }
    }
}

row! {
    struct DueEvent {
        id: i64,
        size_bytes: usize,
    }
}

impl RelayStore<'_> {
    /// `step.in_memory` is in ascending order.
    pub(super) async fn fetch(
        &self,
        lane: &Lane,
        scan: &mut Scan,
        step: &Step,
    ) -> Result<Batch, StepError> {
        if step.room.rows == 0 {
            return Ok(Batch::default());
        }
        let tables = self.tables;
        let room = scan.pending_share(step.room);
        let [ended, highest, holders] =
            scan.floor.as_mut().map(|floor| floor.queries(&step.in_memory)).unwrap_or_default();
        let candidates = self.candidates(lane, scan.floor.as_ref(), &step.in_memory, room);
        let aggregates = sql!(tables, FETCH.candidates_aggregates, candidates);
        let nothing_is_held = scan.patrol.nothing_is_held;
        let any_stranded = match nothing_is_held {
            true => String::new(),
            false => {
                sql!(tables, FETCH.any_stranded, stranded = tables.stranded_query(&aggregates))
            }
        };
        let sequence = Sequence::of(self.database);
        let queries = [
            sql!(tables, FETCH.is_paused, is_ours = lane.is_ours),
            self.pending_query(&candidates, room),
            self.due_heads(lane, scan, step),
            sql!(tables, FETCH.due_scheduled, in_lane = lane.in_lane, limit = step.room.rows),
            any_stranded,
            scan.in_memory.query(tables),
            // Another lane may have held rows since. Settling a row that shares an id with one of
            // those would remove the only sign that the sequence was set back.
            sequence.glance_query(nothing_is_held && lane.is_the_only_one),
            ended,
            highest,
            holders,
        ];
        let [paused, mut pending, heads, due, stranded, newest, glance, ended, highest, holders] =
            snapshot_within(&*self.database.pool, Timeouts::RELAY, &tables.undelivered(), queries)
                .await?;
        scan.heads_are_left = false;
        let is_paused: bool = paused.optional()?.ok_or(StepError::Fenced)?;
        pending.sort_by_key(|row| row.int(0));
        let fetched: Vec<i64> = pending.iter().filter_map(|row| row.int(0)).collect();
        // Even during a pause, or the sequence could be set back and catch up again unseen.
        sequence.check_fetched_ids(glance, fetched.first().copied()).await?;
        if is_paused {
            // The floor holds only while each change to the sequence is seen.
            scan.floor = scan.floor.take().map(|_| Floor::new(tables));
            return Ok(Batch { paused: true, ..Batch::default() });
        }
        if !scan.in_memory.is_unchanged(newest.optional::<String>()?.as_deref()) {
            return Err(StepError::Fenced);
        }
        if !stranded.is_empty() {
            // Some of the pending rows would overtake held ones that have lost their head.
            let mut session = self.lock_lane(lane).await?.ok_or(StepError::Fenced)?.session;
            HeldTable::of(self.database).promote_stranded(&mut session, &aggregates).await?;
            session.commit().await?;
            return Ok(Batch { more: true, ..Batch::default() });
        }
        if let Some(floor) = scan.floor.as_mut().filter(|_| room.rows > 0) {
            floor.advance(&fetched, &step.in_memory, [ended, highest, holders])?;
        }

        let size = |row: &Row| row.int(1).unwrap_or_default() as usize;
        let due = due.all::<DueEvent>()?.into_iter().map(|row| (row.id, row.size_bytes));
        let now_due = within(step.room.bytes, due);
        let is_full =
            pending.len() >= room.rows || pending.iter().map(size).sum::<usize>() >= room.bytes;
        let (rows, more) = (Vec::with_capacity(pending.len()), is_full || !now_due.is_empty());
        let mut batch = Batch { rows, more, ..Batch::default() };
        let mut misplaced = Misplaced { now_due, ..Misplaced::default() };
        for row in pending {
            match row.int(EVENT_WIDTH) {
                Some(BEHIND_HEAD) => misplaced.behind_head.extend(row.int(0)),
                Some(NOT_YET) => misplaced.not_yet.extend(row.int(0)),
                _ => batch.rows.push(decode(row, false)),
            }
        }
        scan.in_memory.add(&batch.rows);
        let saw_held_rows = !heads.is_empty() || !misplaced.behind_head.is_empty();
        self.put_in_place(lane, misplaced, &mut batch).await?;
        scan.patrol.nothing_is_held &= !saw_held_rows && batch.died.is_empty();

        scan.saw_heads = !heads.is_empty();
        if scan.saw_heads {
            self.fetch_runs(scan, step, &heads.all()?, &mut batch).await?;
        }
        Ok(batch)
    }

    /// The pending rows to fetch, as a query from its `FROM` on.
    fn candidates(
        &self,
        lane: &Lane,
        floor: Option<&Floor>,
        in_memory: &[i64],
        room: Room,
    ) -> String {
        let in_memory = floor.map_or(in_memory, |floor| floor.in_reach(in_memory));
        sql!(
            self.tables,
            FETCH.candidates,
            is_above_the_floor = floor.map_or("1 = 1".into(), Floor::condition),
            in_lane = lane.in_lane,
            is_not_in_memory = self.tables.dialect.not_among("o.id", in_memory),
            limit = room.rows,
        )
    }

    fn pending_query(&self, candidates: &str, room: Room) -> String {
        sql!(
            self.tables,
            FETCH.pending_events,
            candidates,
            bytes = room.bytes,
            most_bytes = MOST_BYTES,
            publish = PUBLISH,
            behind_head = BEHIND_HEAD,
            not_yet = NOT_YET,
        )
    }
}

/// The leading ids whose sizes fit in `bytes`. The last may run over, so there is always a first.
pub(super) fn within(bytes: usize, sized: impl Iterator<Item = (i64, usize)>) -> Vec<i64> {
    let mut used = 0;
    let fits = sized.take_while(|(_, size)| {
        let fits = used < bytes.max(1);
        used += size;
        fits
    });
    fits.map(|(id, _)| id).collect()
}
