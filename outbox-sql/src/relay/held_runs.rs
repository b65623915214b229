//! Reading held aggregates: each due head, and a run of the rows behind it.

use std::collections::HashMap;

use outbox_core::IdSet;
use outbox_core::scan::count_within;
use outbox_core::store::{Batch, Fetch, Room};

use super::decode::{MOST_BYTES, decode};
use super::lease::{Lanes, Lease};
use super::store::{FETCH, RelayStore};
use crate::Error;
use crate::database::rows::{Rows, row};
use crate::database::sql_file::sql;
use crate::dialect::list;

/// Each run costs a promotion, but longer ones leave too few aggregates to keep the broker busy.
const SHORTEST_RUN: usize = 8;

row! {
    /// A row of a run.
    struct Member {
        head: i64,
        id: i64,
        size_bytes: usize,
    }
}

/// How the held table and the pending one share a fetch's room, so that neither starves the other.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct HeldShare {
    turn: Turn,
    /// How many rows each due head last brought.
    rows_per_head: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Turn {
    /// No head was due.
    #[default]
    Pending,
    /// Heads were due, and get half of the room.
    Both,
    /// Pending rows took all the room of the last fetch, so due heads get all of the next.
    Heads,
}

impl HeldShare {
    pub fn room_for_pending(self, room: Room) -> Room {
        let share = |room: usize| match self.turn {
            Turn::Pending => room,
            Turn::Both => room.div_ceil(2),
            Turn::Heads => 0,
        };
        Room { rows: share(room.rows), bytes: share(room.bytes).max(1), ..room }
    }

    /// About as many heads as will fill the room.
    fn heads_wanted(self, room: Room) -> usize {
        room.rows.div_ceil(self.rows_per_head.max(1))
    }
}

impl RelayStore<'_> {
    /// A query for the lease's due heads, longest due first.
    pub(super) fn due_heads_query(&self, lanes: &Lanes, share: HeldShare, fetch: &Fetch) -> String {
        // Most fetches have no head due, and need not send a window of ids to learn that.
        let skipped =
            if share.turn == Turn::Pending { &IdSet::default() } else { &fetch.in_memory };
        sql!(
            self.tables,
            FETCH.due_heads,
            in_our_lanes = lanes.in_our_lanes,
            is_in_memory = self.tables.dialect.in_set("o.id", skipped),
            limit = share.heads_wanted(fetch.room),
        )
    }

    /// Fills what is left of the room with runs behind `heads`.
    pub(super) async fn fetch_held_runs(
        &self,
        lease: &Lease,
        fetch: &Fetch,
        mut heads: Vec<i64>,
        batch: &mut Batch,
    ) -> Result<(), Error> {
        let Fetch { in_memory, room, .. } = fetch;
        let share = lease.memory().held_share;
        batch.more |= heads.len() >= share.heads_wanted(*room);
        lease.memory().held_share.turn = if heads.is_empty() { Turn::Pending } else { Turn::Both };
        heads.retain(|id| !in_memory.contains(*id));
        if heads.is_empty() {
            return Ok(());
        }
        let rows = room.rows.saturating_sub(batch.rows.len());
        let bytes = room.bytes.saturating_sub(batch.rows.iter().map(|row| row.size).sum());
        if rows == 0 || (bytes == 0 && !batch.rows.is_empty()) {
            lease.memory().held_share.turn = Turn::Heads;
            batch.more = true;
            return Ok(());
        }

        let held = &self.tables.held;
        let run = (rows / heads.len()).max(SHORTEST_RUN).min(room.run).max(1);
        let members = self.read_events(held, self.runs_query(&heads, run), 0).await?;
        let mut members: Vec<Member> = members.all()?;
        members.retain(|member| !in_memory.contains(member.id));
        let turn: HashMap<i64, usize> = heads.iter().copied().zip(0..).collect();
        // A row that committed late can be behind a head with a higher id.
        members.sort_by_cached_key(|it| (turn.get(&it.head).copied(), it.id != it.head, it.id));
        lease.memory().held_share.rows_per_head = (members.len() / heads.len()).min(SHORTEST_RUN);
        let fitting = count_within(bytes, members.iter().take(rows).map(|it| it.size_bytes));
        batch.more |= fitting < members.len();
        members.truncate(fitting);
        if members.is_empty() {
            return Ok(());
        }

        // A row that has gone since was published or discarded, so its followers may pass it.
        let ids = Vec::from_iter(members.iter().map(|member| member.id));
        let query = sql!(self.tables, FETCH.held_events, ids = list(&ids), largest = MOST_BYTES);
        let bytes = members.iter().map(|member| member.size_bytes.min(MOST_BYTES)).sum();
        let mut found = self.read_events(held, query, bytes).await?;
        let place: HashMap<i64, usize> = ids.iter().copied().zip(0..).collect();
        found.sort_by_cached_key(|row| place.get(&row.int(0)?).copied());
        batch.rows.extend(found.into_iter().map(|mut row| decode(&mut row, true)));
        Ok(())
    }

    fn runs_query(&self, heads: &[i64], run: usize) -> String {
        let ids = list(heads);
        match run.checked_sub(2) {
            None => sql!(self.tables, FETCH.heads_alone, ids),
            Some(offset) => sql!(self.tables, FETCH.runs, ids, heads = heads.len(), run, offset),
        }
    }
}
