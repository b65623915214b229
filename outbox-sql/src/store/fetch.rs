//! The reading half of a step.

use outbox_core::store::{Batch, Room, Step, StepError};

use super::decode::{EVENT_WIDTH, decode, event_columns};
use super::floor::Floor;
use super::lanes::Lane;
use crate::driver::Row;
use crate::session::{first_column, snapshot};
use crate::tables::Tables;
use crate::{Dialect, SqlStore};

/// What the fetch itself decides about each pending row, in the snapshot that returns it.
const PUBLISH: i64 = 0;
const BEHIND_HEAD: i64 = 1;
const NOT_YET: i64 = 2;

/// What one fetch passes on to the next.
#[derive(Debug)]
pub(super) struct Scan {
    pub floor: Option<Floor>,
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

/// Rows that belong in another table.
#[derive(Default)]
struct Misplaced {
    behind_head: Vec<i64>,
    not_yet: Vec<i64>,
    now_due: Vec<i64>,
}

impl SqlStore {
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
        let Tables { lanes, settings, .. } = &*self.tables;
        let room = scan.pending_share(step.room);
        let [ended, highest, holders] =
            scan.floor.as_mut().map(|floor| floor.queries(&step.in_memory)).unwrap_or_default();
        let queries = [
            format!("SELECT paused FROM {settings}, {lanes} WHERE {}", lane.is_ours),
            self.pending_query(lane, scan.floor.as_ref(), &step.in_memory, room),
            self.due_heads(lane, scan, step),
            self.due_scheduled(lane, step.room.rows),
            ended,
            highest,
            holders,
        ];
        let [ours, mut pending, heads, due, ended, highest, holders] =
            snapshot(&*self.pool, &self.tables.undelivered(), queries).await?;
        scan.heads_are_left = false;
        if ours.first().ok_or(StepError::Fenced)?.int(0) != Some(0) {
            return Ok(Batch { paused: true, ..Batch::default() });
        }
        pending.sort_by_key(|row| row.int(0));
        if let Some(floor) = scan.floor.as_mut().filter(|_| room.rows > 0) {
            floor.advance(&first_column(&pending), &step.in_memory, [ended, highest, holders])?;
        }

        let size = |row: &Row| row.int(1).unwrap_or_default() as usize;
        let now_due =
            within(step.room.bytes, due.iter().filter_map(|row| Some((row.int(0)?, size(row)))));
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
        self.put_in_place(lane, &misplaced, &mut batch).await?;

        scan.saw_heads = !heads.is_empty();
        if scan.saw_heads {
            self.fetch_runs(scan, step, &first_column(&heads), &mut batch).await?;
        }
        Ok(batch)
    }

    /// Always from the floor, skipping what is in memory. Simply paging on from the last id would
    /// pass a lower id that commits later, and let its aggregate's next event overtake it.
    fn pending_query(
        &self,
        lane: &Lane,
        floor: Option<&Floor>,
        in_memory: &[i64],
        room: Room,
    ) -> String {
        let Tables { dialect, pending, .. } = &*self.tables;
        let Room { rows, bytes, .. } = room;
        let in_memory = floor.map_or(in_memory, |floor| floor.in_reach(in_memory));
        // The first test is made once, and spares each row its lookup while nothing is held.
        let fate = format!(
            "CASE WHEN o.deliver_at IS NOT NULL AND {} > {} THEN {NOT_YET} \
             WHEN (SELECT 1 FROM {} WHERE h.state <> 'waiting' \
             ORDER BY h.aggregate_type, h.aggregate_id, h.state LIMIT 1) IS NULL THEN {PUBLISH} \
             WHEN {} THEN {BEHIND_HEAD} ELSE {PUBLISH} END AS fate",
            dialect.micros("o.deliver_at"),
            dialect.now(),
            self.tables.held_by("heads", "h"),
            self.tables.aggregate_is_held()
        );
        let candidates = format!(
            "FROM {pending} o {} WHERE {} AND {} AND {} ORDER BY o.id LIMIT {rows}",
            dialect.pick("", "FORCE INDEX (PRIMARY)", ""),
            floor.map_or("1 = 1".into(), |floor| floor.condition()),
            lane.has_row,
            dialect.not_among("o.id", in_memory)
        );
        let before = "sum(size_bytes) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) - size_bytes AS bytes_before";
        let columns = event_columns(*dialect, &format!("fate = {PUBLISH}"));
        match dialect {
            Dialect::Postgres => format!(
                "SELECT {columns}, fate FROM (SELECT o.*, {fate}, {before} {candidates}) o \
                 WHERE bytes_before < {bytes}"
            ),
            // These two would copy every candidate's payload into the window's temporary table.
            Dialect::MySql | Dialect::Sqlite => format!(
                "SELECT {columns}, fate FROM (SELECT id, fate, {before} \
                 FROM (SELECT o.id, o.size_bytes, {fate} {candidates}) c) w \
                 {} {pending} o ON o.id = w.id WHERE bytes_before < {bytes}",
                dialect.pick("", "STRAIGHT_JOIN", "CROSS JOIN")
            ),
        }
    }

    async fn put_in_place(
        &self,
        lane: &Lane,
        rows: &Misplaced,
        batch: &mut Batch,
    ) -> Result<(), StepError> {
        let Misplaced { behind_head, not_yet, now_due } = rows;
        if behind_head.is_empty() && not_yet.is_empty() && now_due.is_empty() {
            return Ok(());
        }
        let mut session = self.lock_lane(lane).await?.session;
        if !behind_head.is_empty() {
            // Should an operator have discarded the head since the fetch, these get one of their own.
            batch.more |= self.move_to_held(&mut session, behind_head).await? > 0;
        }
        if !not_yet.is_empty() {
            self.move_to_scheduled(&mut session, not_yet).await?;
        }
        if !now_due.is_empty() {
            self.release_scheduled(&mut session, now_due).await?;
        }
        Ok(session.commit().await?)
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
