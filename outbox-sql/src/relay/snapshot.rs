//! What a fetch asks the database, all in one snapshot.

use outbox_core::scan::{LookAhead, Lookout, Start, Survey, WriterId};
use outbox_core::store::{Fetch, FetchKind, Room, RowId, RowKey};

use super::floor;
use super::lease::Lease;
use super::pending::{Limits, Pending};
use super::store::{FETCH, RelayStore};
use crate::Error;
use crate::database::literal::text_literal;
use crate::database::rows::{Rows, row};
use crate::database::session::{Timeouts, snapshot_taking};
use crate::database::sql_file::sql;
use crate::driver::Row;
use crate::tables::Sequence;
use crate::tables::moves::Found;

/// What a fetch asks, decided from the lease's memory before it starts.
pub(super) struct Plan {
    /// The pending rows' part of the room.
    pub room: Room,
    pub limits: Limits,
    pub lookout: Lookout,
    /// It asks only for the fence and new events. At low load, planning the other queries would be
    /// most of its cost.
    pub is_quick: bool,
    pub nothing_is_held: bool,
    pub holds: u64,
    due_heads: String,
}

row! {
    pub(super) struct Standing {
        pub is_paused: bool,
        pub lanes_owned: usize,
        pub sequence: Option<i64>,
        pub is_disordered: bool,
    }
}

row! {
    pub(super) struct DueEvent {
        pub id: i64,
        pub size_bytes: usize,
    }
}

/// What a fetch found, beside the pending rows.
#[derive(Default)]
pub(super) struct Snapshot {
    pub standing: Option<Standing>,
    /// The rows that the plan's lookout names.
    pub newest: Option<RowKey>,
    pub settling: Option<RowKey>,
    pub due_heads: Vec<RowId>,
    pub due_scheduled: Vec<DueEvent>,
    /// Some of the pending rows are behind held ones that have lost their head.
    pub has_stranded: bool,
    /// For [`Sequence::check_fetched_ids`].
    pub glance: Vec<Row>,
    pub ended_writers: Vec<WriterId>,
    pub survey: Option<Survey>,
}

impl RelayStore<'_> {
    pub(super) async fn snapshot(
        &self,
        lease: &Lease,
        fetch: &Fetch,
        plan: &Plan,
        pending: &mut Pending,
    ) -> Result<Snapshot, Error> {
        let (tables, lanes) = (self.tables, &lease.lanes);
        let candidates = self.candidates(lease, fetch, plan);
        let when = |is_needed: bool, query: &dyn Fn() -> String| match is_needed {
            true => query(),
            false => String::new(),
        };
        let [ended, horizon, writers] = floor::queries(tables, plan.lookout.start.as_ref());
        let queries = [
            self.pending_query(&candidates, &plan.limits.largest, plan.is_quick),
            // After the rows, so that the sequence is known to be past all their ids.
            sql!(tables, FETCH.standing, is_ours = lanes.is_ours),
            plan.lookout.newest.map(|id| sql!(tables, FETCH.event_in_row, id)).unwrap_or_default(),
            when(!plan.lookout.settling.is_empty(), &|| {
                let is_being_settled = tables.dialect.in_span_of("o.id", &plan.lookout.settling);
                sql!(tables, FETCH.newest_of_those_being_settled, is_being_settled)
            }),
            plan.due_heads.clone(),
            when(!plan.is_quick, &|| {
                let (in_our_lanes, limit) = (&lanes.in_our_lanes, fetch.room.rows);
                sql!(tables, FETCH.due_scheduled, in_our_lanes, limit)
            }),
            when(!plan.nothing_is_held, &|| {
                let aggregates = sql!(tables, FETCH.candidates_aggregates, candidates);
                sql!(tables, FETCH.any_stranded, stranded = tables.stranded_query(&aggregates))
            }),
            // Another relay may have held rows since. Settling a row that shares an id with one of
            // those would remove the only sign that the sequence was set back.
            when(!plan.is_quick, &|| {
                Sequence::of(self.database).glance_query(plan.nothing_is_held && lanes.are_all)
            }),
            ended,
            horizon,
            writers,
        ];
        let (pool, take) = (&*self.database.pool, &mut |row: &mut Row| pending.take(row));
        let [_, standing, newest, settling, heads, due, stranded, glance, ended, horizon, writers] =
            snapshot_taking(pool, Timeouts::RELAY, &tables.undelivered(), queries, take).await?;
        Ok(Snapshot {
            standing: standing.optional()?,
            newest: row_key(newest)?,
            settling: row_key(settling)?,
            due_heads: heads.all()?,
            due_scheduled: due.all()?,
            has_stranded: !stranded.is_empty(),
            glance,
            ended_writers: ended.all()?,
            survey: floor::survey(horizon, writers)?,
        })
    }

    pub(super) fn plan(&self, lease: &Lease, fetch: &Fetch) -> Plan {
        let memory = &mut *lease.memory();
        let room = memory.held_share.room_for_pending(fetch.room);
        let lookout = memory.scan.begin_fetch(&fetch.in_memory, lease.age());
        let is_quick = fetch.kind != FetchKind::Thorough
            && memory.nothing_is_held()
            && lookout.look_ahead.is_none();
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
    pub(super) fn candidates(&self, lease: &Lease, fetch: &Fetch, plan: &Plan) -> String {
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

/// Reads the `id` and `event_id` of a row, if one was found.
pub(super) fn row_key(rows: Vec<Row>) -> Result<Option<RowKey>, Error> {
    Ok(rows.optional()?.map(|Found { id, event_id }| RowKey { row: id, event: event_id.into() }))
}
