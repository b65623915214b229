//! A fetch: one snapshot of the tables, the checks on it, and what follows from it.
//!
//! It is never part of a write's transaction. A relay that froze halfway through receiving it would
//! not be idle to the server, and would keep the lease's lock.

use outbox_core::scan::{LookAhead, Lookout, Sighting, Start, count_within};
use outbox_core::store::{Batch, Fetch, Room, StepError};

use super::decode::row_key;
use super::floor;
use super::lease::Lease;
use super::misplaced::Misplaced;
use super::pending::{Limits, Pending};
use super::store::{FETCH, RelayStore};
use crate::database::literal::text_literal;
use crate::database::rows::{Rows, row};
use crate::database::session::{Timeouts, snapshot_within};
use crate::database::sql_file::sql;
use crate::tables::{HeldTable, Sequence};

/// What a fetch asks, decided from the lease's memory before it starts.
struct Plan {
    /// The pending rows' part of the room.
    room: Room,
    limits: Limits,
    lookout: Lookout,
    /// It asks only for the fence and new events. At low load, planning the other queries would be
    /// most of its cost.
    is_quick: bool,
    nothing_is_held: bool,
    holds: u64,
    due_heads: String,
}

row! {
    struct Standing {
        is_paused: bool,
        lanes_owned: usize,
        sequence: Option<i64>,
        is_disordered: bool,
    }
}

row! {
    struct DueEvent {
        id: i64,
        size_bytes: usize,
    }
}

impl RelayStore<'_> {
    pub(crate) async fn fetch(&self, lease: &Lease, fetch: &Fetch) -> Result<Batch, StepError> {
        let (tables, lanes) = (self.tables, &lease.lanes);
        let sequence = Sequence::of(self.database);
        let plan = self.plan(lease, fetch);
        let candidates = self.candidates(lease, fetch, &plan);
        let aggregates = || sql!(tables, FETCH.candidates_aggregates, candidates);
        let when = |is_needed: bool, query: &dyn Fn() -> String| match is_needed {
            true => query(),
            false => String::new(),
        };
        let [ended, horizon, writers] = floor::queries(tables, plan.lookout.start.as_ref());
        let queries = [
            self.pending_query(&candidates, plan.limits, plan.is_quick),
            // After the rows, so that the sequence is known to be past all their ids.
            sql!(tables, FETCH.standing, is_ours = lanes.is_ours),
            plan.lookout.newest.map(|id| sql!(tables, FETCH.event_in_row, id)).unwrap_or_default(),
            when(!plan.lookout.settling.is_empty(), &|| {
                let is_being_settled = tables.dialect.in_span_of("o.id", &plan.lookout.settling);
                sql!(tables, FETCH.newest_of_those_being_settled, is_being_settled)
            }),
            plan.due_heads,
            when(!plan.is_quick, &|| {
                let (in_our_lanes, limit) = (&lanes.in_our_lanes, fetch.room.rows);
                sql!(tables, FETCH.due_scheduled, in_our_lanes, limit)
            }),
            when(!plan.nothing_is_held, &|| {
                sql!(tables, FETCH.any_stranded, stranded = tables.stranded_query(&aggregates()))
            }),
            // Another relay may have held rows since. Settling a row that shares an id with one of
            // those would remove the only sign that the sequence was set back.
            when(!plan.is_quick, &|| sequence.glance_query(plan.nothing_is_held && lanes.are_all)),
            ended,
            horizon,
            writers,
        ];
        let [
            pending,
            standing,
            newest,
            settling,
            heads,
            due,
            stranded,
            glance,
            ended,
            horizon,
            writers,
        ] = snapshot_within(&*self.database.pool, Timeouts::RELAY, &tables.undelivered(), queries)
            .await?;

        let standing = standing.optional::<Standing>()?;
        let standing = standing.filter(|standing| standing.lanes_owned == lanes.numbers.len());
        let standing = standing.ok_or(StepError::Fenced)?;
        if standing.is_disordered {
            return Err(sequence.disordered().into());
        }
        let mut pending = Pending::read(pending, plan.limits, plan.room.bytes);
        if !plan.is_quick {
            // Even during a pause, or the sequence could be set back and catch up again unseen.
            let glance = sequence.check_fetched_ids(glance, pending.lowest_id()).await?;
            if !glance.sees_held_rows() {
                lease.memory().holds_when_empty = Some(plan.holds);
            }
        }
        if standing.is_paused {
            lease.memory().scan.pause(lease.age());
            return Ok(Batch { paused: true, ..Batch::default() });
        }
        let look_again = Ok(Batch { more: true, ..Batch::default() });
        if !lease.memory().scan.check_fetch(&plan.lookout, row_key(newest)?, row_key(settling)?)? {
            return look_again;
        }
        if !stranded.is_empty() {
            // Some of the pending rows would overtake held ones that have lost their head.
            let _turn = lease.turn_to_write.lock().await;
            let mut session = self.lock_lanes(lanes, []).await?.0.session;
            HeldTable::of(self.database).promote_stranded(&mut session, &aggregates()).await?;
            session.commit().await?;
            return look_again;
        }
        // Before a row moves to another table, a thorough fetch must see that its id is free there.
        if plan.is_quick && pending.has_misplaced_rows() {
            return look_again;
        }
        if !self.read_large_events(&mut pending, plan.limits).await? {
            return look_again;
        }

        let due: Vec<DueEvent> = due.all()?;
        let fitting = count_within(fetch.room.bytes, due.iter().map(|event| event.size_bytes));
        let now_due = Vec::from_iter(due.iter().take(fitting).map(|event| event.id));
        let sighting = Sighting {
            sequence: standing.sequence.unwrap_or_default(),
            ended: ended.all()?,
            survey: floor::survey(horizon, writers)?,
        };
        let mut more = pending.leaves_more;
        if plan.room.rows > 0 {
            let mut memory = lease.memory();
            more = memory.scan.end_fetch(&plan.lookout, &pending.taken(), sighting, lease.age())?;
            memory.usual_size = pending.mean_size().unwrap_or(memory.usual_size);
        }
        more |= !now_due.is_empty();
        let mut misplaced = Misplaced { now_due, ..Misplaced::default() };
        let mut batch = Batch { rows: pending.sort_out(&mut misplaced), more, ..Batch::default() };
        let saw_held_rows = !heads.is_empty() || !misplaced.behind_head.is_empty();
        self.put_in_place(lease, misplaced, &mut batch).await?;
        lease.memory().holds += u64::from(saw_held_rows || !batch.died.is_empty());
        self.fetch_held_runs(lease, fetch, heads.all()?, &mut batch).await?;
        Ok(batch)
    }

    fn plan(&self, lease: &Lease, fetch: &Fetch) -> Plan {
        let memory = &mut *lease.memory();
        let room = memory.held_share.room_for_pending(fetch.room);
        let lookout = memory.scan.begin_fetch(&fetch.in_memory, lease.age());
        let is_quick = !fetch.thorough && memory.nothing_is_held() && lookout.look_ahead.is_none();
        Plan {
            room,
            limits: Limits::new(room, memory.usual_size),
            lookout,
            is_quick,
            nothing_is_held: memory.nothing_is_held(),
            holds: memory.holds,
            due_heads: match is_quick {
                true => String::new(),
                false => self.due_heads_query(&lease.lanes, memory.held_share, fetch),
            },
        }
    }

    /// The pending rows to fetch, as a query from its `FROM` on.
    fn candidates(&self, lease: &Lease, fetch: &Fetch, plan: &Plan) -> String {
        let is_another_aggregate = |LookAhead { past, up_to, .. }: &LookAhead| {
            let literal = |id: &String| text_literal(self.tables.dialect, id);
            let hot = Vec::from_iter(past.iter().map(literal)).join(", ");
            sql!(self.tables, FETCH.is_another_aggregate, hot, up_to)
        };
        let lowest = plan.lookout.start.as_ref().map_or(i64::MIN, Start::lowest);
        sql!(
            self.tables,
            FETCH.candidates,
            is_above_the_floor = floor::is_above(self.tables, plan.lookout.start.as_ref()),
            in_our_lanes = lease.lanes.in_our_lanes,
            is_in_memory = self.tables.dialect.in_set("o.id", &fetch.in_memory.starting_at(lowest)),
            is_wanted =
                plan.lookout.look_ahead.as_ref().map_or("1 = 1".into(), is_another_aggregate),
            limit = plan.limits.rows,
        )
    }
}
