//! The reading half of a step.

use outbox_core::store::{Batch, Fetched, Room, Step, StepError};

use super::Lease;
use super::decode::{EVENT_WIDTH, decode, event_columns};
use crate::driver::Row;
use crate::session::{first_column, snapshot};
use crate::tables::Tables;
use crate::{Dialect, Error, SqlStore};

/// What the fetch itself decides about each pending row, in the snapshot that returns it.
const PUBLISH: i64 = 0;
const BEHIND_HEAD: i64 = 1;
const NOT_YET: i64 = 2;

/// One snapshot of a lane.
pub(super) struct Seen {
    /// `None` if the lease is no longer good.
    paused: Option<bool>,
    /// The id of each pending row that it returned, unless those had no room.
    pending: Option<Vec<i64>>,
    rows: Vec<Fetched>,
    more: bool,
    misplaced: Misplaced,
    heads: Vec<i64>,
    for_floor: [Vec<Row>; 3],
}

impl Seen {
    /// `room` is the pending rows' part of `whole`.
    fn read(results: [Vec<Row>; 7], room: Room, whole: Room) -> Self {
        let [lane, mut pending, heads, due, ended, highest, holders] = results;
        pending.sort_by_key(|row| row.int(0));
        let (ids, size) =
            (first_column(&pending), |row: &Row| row.int(1).unwrap_or_default() as usize);
        let now_due =
            within(whole.bytes, due.iter().filter_map(|row| Some((row.int(0)?, size(row)))));
        let is_full =
            pending.len() >= room.rows || pending.iter().map(size).sum::<usize>() >= room.bytes;
        let more = is_full || !now_due.is_empty();
        let mut misplaced = Misplaced { now_due, ..Misplaced::default() };
        let mut rows = Vec::with_capacity(pending.len());
        for row in pending {
            match row.int(EVENT_WIDTH) {
                Some(BEHIND_HEAD) => misplaced.behind_head.extend(row.int(0)),
                Some(NOT_YET) => misplaced.not_yet.extend(row.int(0)),
                _ => rows.push(decode(row, false)),
            }
        }
        Self {
            paused: lane.first().map(|row| row.int(0) != Some(0)),
            pending: (room.rows > 0).then_some(ids),
            rows,
            more,
            misplaced,
            heads: first_column(&heads),
            for_floor: [ended, highest, holders],
        }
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
    /// Plans a fetch. The future borrows nothing of the lease, so a write can run beside it.
    pub(super) fn look<'a>(
        &'a self,
        lease: &mut Lease,
        step: &Step,
    ) -> impl Future<Output = Result<Seen, Error>> + Send + use<'a> {
        let Tables { lanes, settings, .. } = &*self.tables;
        // While heads are due they get half the room, so that neither table starves the other.
        // Where one row fills the room, the tables take turns.
        let heads_are_owed = std::mem::take(&mut lease.heads_are_owed);
        let share = |room: usize| match (heads_are_owed, lease.due_heads) {
            (true, _) => 0,
            (false, 0) => room,
            (false, _) => room.div_ceil(2),
        };
        let room =
            Room { rows: share(step.room.rows), bytes: share(step.room.bytes).max(1), ..step.room };
        let [ended, highest, holders] =
            lease.floor.as_mut().map(|floor| floor.queries(&step.in_memory)).unwrap_or_default();
        let queries = [
            format!("SELECT paused FROM {settings}, {lanes} WHERE {}", lease.is_ours),
            self.pending_query(lease, &step.in_memory, room),
            self.due_heads(lease, step),
            self.due_scheduled(lease, step.room.rows),
            ended,
            highest,
            holders,
        ];
        let whole = step.room;
        async move { Ok(Seen::read(snapshot(&*self.pool, queries).await?, room, whole)) }
    }

    /// Fills `batch` from what a [`look`](Self::look) saw, and from the held table.
    pub(super) async fn fetch(
        &self,
        lease: &mut Lease,
        step: &Step,
        seen: Seen,
        batch: &mut Batch,
    ) -> Result<(), StepError> {
        let Seen { paused, pending, rows, more, misplaced, heads, for_floor } = seen;
        batch.paused = paused.ok_or(StepError::Fenced)?;
        if batch.paused {
            return Ok(());
        }
        if let (Some(floor), Some(pending)) = (&mut lease.floor, pending) {
            floor.advance(&pending, &step.in_memory, for_floor)?;
        }
        (batch.rows, batch.more) = (rows, more);
        self.put_in_place(lease, &misplaced, batch).await?;

        lease.due_heads = heads.len();
        if !heads.is_empty() {
            self.fetch_runs(lease, step, &heads, batch).await?;
        }
        Ok(())
    }

    /// Always from the floor, skipping what is in memory. Simply paging on from the last id would
    /// pass a lower id that commits later, and let its aggregate's next event overtake it.
    fn pending_query(&self, lease: &Lease, in_memory: &[i64], room: Room) -> String {
        let Tables { dialect, pending, .. } = &*self.tables;
        let Room { rows, bytes, .. } = room;
        let in_memory = lease.floor.as_ref().map_or(in_memory, |floor| floor.in_reach(in_memory));
        // The first test is made once, and spares each row its lookup while nothing is held.
        let fate = format!(
            "CASE WHEN {} > {} THEN {NOT_YET} \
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
            lease.floor.as_ref().map_or("1 = 1".into(), |floor| floor.condition()),
            lease.in_lane,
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
        lease: &Lease,
        rows: &Misplaced,
        batch: &mut Batch,
    ) -> Result<(), StepError> {
        let Misplaced { behind_head, not_yet, now_due } = rows;
        if behind_head.is_empty() && not_yet.is_empty() && now_due.is_empty() {
            return Ok(());
        }
        let mut session = self.lock_lane(lease).await?.session;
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
