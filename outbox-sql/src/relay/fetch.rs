//! The reading half of a step.

use outbox_core::store::{Batch, Room, Step, StepError};

use super::RelayStore;
use super::decode::{EVENT_WIDTH, decode, event_columns};
use super::floor::Floor;
use super::in_memory::InMemory;
use super::lanes::Lane;
use super::misplaced::Misplaced;
use super::stranded::Patrol;
use crate::Dialect;
use crate::database::names::Tables;
use crate::database::session::{Timeouts, first_column, snapshot_within};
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
        let tables = &*self.database.tables;
        let Tables { lanes, settings, .. } = tables;
        let room = scan.pending_share(step.room);
        let [ended, highest, holders] =
            scan.floor.as_mut().map(|floor| floor.queries(&step.in_memory)).unwrap_or_default();
        let candidates = self.candidates(lane, scan.floor.as_ref(), &step.in_memory, room);
        let aggregates = format!("SELECT o.aggregate_type, o.aggregate_id {candidates}");
        let nothing_is_held = scan.patrol.nothing_is_held;
        let queries = [
            format!("SELECT paused FROM {settings}, {lanes} WHERE {}", lane.is_ours),
            self.pending_query(&candidates, room),
            self.due_heads(lane, scan, step),
            self.due_scheduled(lane, step.room.rows),
            if nothing_is_held { String::new() } else { self.stranded_among(&aggregates) },
            scan.in_memory.query(tables),
            tables.ids_at_a_glance(nothing_is_held),
            ended,
            highest,
            holders,
        ];
        let [ours, mut pending, heads, due, stranded, newest, mut ids, ended, highest, holders] =
            snapshot_within(&*self.database.pool, Timeouts::RELAY, &tables.undelivered(), queries)
                .await?;
        scan.heads_are_left = false;
        if ours.first().ok_or(StepError::Fenced)?.int(0) != Some(0) {
            // The floor holds only while each change to the sequence is seen.
            scan.floor = scan.floor.take().map(|_| Floor::new(tables));
            return Ok(Batch { paused: true, ..Batch::default() });
        }
        if !scan.in_memory.is_unchanged(&newest) {
            return Err(StepError::Fenced);
        }
        pending.sort_by_key(|row| row.int(0));
        let lowest = pending.first().and_then(|row| row.int(0));
        Sequence::of(self.database)
            .check_fetched_ids(&ids.pop().unwrap_or_default(), lowest)
            .await?;
        if !stranded.is_empty() {
            // Some of the pending rows would overtake held ones that have lost their head.
            let mut session = self.lock_lane(lane).await?.ok_or(StepError::Fenced)?.session;
            HeldTable::of(self.database).promote_stranded(&mut session, &aggregates).await?;
            session.commit().await?;
            return Ok(Batch { more: true, ..Batch::default() });
        }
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
        scan.in_memory.add(&batch.rows);
        let saw_held_rows = !heads.is_empty() || !misplaced.behind_head.is_empty();
        self.put_in_place(lane, misplaced, &mut batch).await?;
        scan.patrol.nothing_is_held &= !saw_held_rows && batch.died.is_empty();

        scan.saw_heads = !heads.is_empty();
        if scan.saw_heads {
            self.fetch_runs(scan, step, &first_column(&heads), &mut batch).await?;
        }
        Ok(batch)
    }

    /// The pending rows `o` to fetch, as a query from its `FROM` on.
    ///
    /// Always from the floor, skipping what is in memory. Simply paging on from the last id would
    /// pass a lower id that commits later, and let its aggregate's next event overtake it.
    fn candidates(
        &self,
        lane: &Lane,
        floor: Option<&Floor>,
        in_memory: &[i64],
        room: Room,
    ) -> String {
        let Tables { dialect, pending, .. } = &*self.database.tables;
        let in_memory = floor.map_or(in_memory, |floor| floor.in_reach(in_memory));
        format!(
            "FROM {pending} o {} WHERE {} AND {} AND {} ORDER BY o.id LIMIT {}",
            dialect.pick("", "FORCE INDEX (PRIMARY)", ""),
            floor.map_or("1 = 1".into(), |floor| floor.condition()),
            lane.has_row,
            dialect.not_among("o.id", in_memory),
            room.rows
        )
    }

    /// A query that returns a row if one of `aggregates` is held but has no head.
    fn stranded_among(&self, aggregates: &str) -> String {
        let Tables { held, .. } = &*self.database.tables;
        // This test is made once, and spares each row its lookups while the table is empty.
        let any_is_held = format!("(SELECT max(id) FROM {held}) IS NOT NULL");
        format!("{} AND {any_is_held} LIMIT 1", self.database.tables.stranded_query(aggregates))
    }

    fn pending_query(&self, candidates: &str, room: Room) -> String {
        let Tables { dialect, pending, .. } = &*self.database.tables;
        let bytes = room.bytes;
        // The first test is made once, and spares each row its lookup while nothing is held.
        let fate = format!(
            "CASE WHEN o.deliver_at IS NOT NULL AND {} > {} THEN {NOT_YET} \
             WHEN (SELECT 1 FROM {} WHERE h.state <> 'waiting' \
             ORDER BY h.aggregate_type, h.aggregate_id, h.state LIMIT 1) IS NULL THEN {PUBLISH} \
             WHEN {} THEN {BEHIND_HEAD} ELSE {PUBLISH} END AS fate",
            dialect.micros("o.deliver_at"),
            dialect.now(),
            self.database.tables.held_by("heads", "h"),
            self.database.tables.aggregate_has_head()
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
