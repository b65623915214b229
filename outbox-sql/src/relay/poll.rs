//! Polls on Postgres. Planning is most of what a small fetch costs, so they share one plan.

use outbox_core::scan::Start;
use outbox_core::store::{Fetch, FetchKind, RowKey};

use super::lease::Lease;
use super::pending::{Limits, Pending};
use super::snapshot::{Plan, Snapshot, Standing};
use super::store::{FETCH, RelayStore};
use crate::Error;
use crate::database::rows::{FromRow, row};
use crate::database::session::Prepared;
use crate::database::sql_file::sql;
use crate::dialect::list;
use crate::driver::Row;

/// A poll compares each row with each id in memory.
const MOST_IN_MEMORY: usize = 256;

/// Those of the statement `poll`.
const PARAMETERS: &str = "bigint, bigint[], integer, integer, bigint, bigint[]";

row! {
    struct Witnesses {
        newest_id: Option<i64>,
        newest_event_id: Option<String>,
        settling_id: Option<i64>,
        settling_event_id: Option<String>,
    }
}

pub(super) enum Polled {
    /// This fetch needs more than a poll does, or a write is waiting for a connection.
    Not,
    /// It found no event, and so has checked nothing.
    Nothing,
    Found(Box<Snapshot>),
}

impl RelayStore<'_> {
    pub(super) async fn poll(
        &self,
        lease: &Lease,
        fetch: &Fetch,
        plan: &Plan,
        pending: &mut Pending,
    ) -> Result<Polled, Error> {
        let Some(mut kept) = lease.poller.try_lock() else { return Ok(Polled::Not) };
        // Taken out, so that a failed or cancelled poll closes the connection.
        let poller = kept.take();
        let Some(arguments) = arguments(fetch, plan) else {
            close(poller).await;
            return Ok(Polled::Not);
        };
        let mut poller = match poller {
            Some(poller) => poller,
            None => {
                let (pool, tables) = (&*self.database.pool, [self.tables.pending.as_str()]);
                Prepared::new(pool, &tables, PARAMETERS, &self.poll_query(lease)).await?
            }
        };
        let mut first = None;
        let mut take = |row: &mut Row| {
            pending.take(row);
            first.get_or_insert_with(|| row.clone());
            true
        };
        poller.run(&arguments, &mut take).await?;
        // The rest of a fetch may need a connection, which a small pool could not give beside this.
        match pending.is_plain() {
            true => *kept = Some(poller),
            false => poller.close().await,
        }
        let Some(first) = first else { return Ok(Polled::Nothing) };
        let standing = Standing::from_row(first.clone()).ok();
        let Witnesses { newest_id, newest_event_id, settling_id, settling_event_id } =
            Witnesses::from_row(first)?;
        let key = |(row, event): (i64, String)| RowKey { row, event: event.into() };
        Ok(Polled::Found(Box::new(Snapshot {
            standing,
            newest: newest_id.zip(newest_event_id).map(key),
            settling: settling_id.zip(settling_event_id).map(key),
            ..Snapshot::default()
        })))
    }

    fn poll_query(&self, lease: &Lease) -> String {
        let candidates = sql!(
            self.tables,
            FETCH.candidates,
            is_above_the_floor = "o.id >= $1",
            in_our_lanes = lease.lanes.in_our_lanes,
            is_in_memory = "o.id = ANY($2)",
            is_wanted = "1 = 1",
            limit = "$3",
        );
        sql!(
            self.tables,
            FETCH.poll,
            pending = self.pending_query(&candidates, &"$4", true),
            is_ours = lease.lanes.is_ours,
            id = "$5",
            is_being_settled = "o.id = ANY($6)",
        )
    }
}

/// The values of [`PARAMETERS`], if this fetch can be a poll.
fn arguments(fetch: &Fetch, plan: &Plan) -> Option<String> {
    let Start { from, watched, surveys } = plan.lookout.start.as_ref()?;
    let is_only_for_new_events = plan.is_quick && watched.is_empty() && !surveys;
    if fetch.kind != FetchKind::Poll
        || !is_only_for_new_events
        || fetch.in_memory.len() > MOST_IN_MEMORY
    {
        return None;
    }
    let Limits { rows, largest, .. } = plan.limits;
    let in_memory = Vec::from_iter(fetch.in_memory.iter());
    let settling = Vec::from_iter(plan.lookout.settling.iter());
    let newest = plan.lookout.newest.map_or("NULL".into(), |id| id.to_string());
    let (in_memory, settling) = (list(&in_memory), list(&settling));
    Some(format!("{from}, '{{{in_memory}}}', {rows}, {largest}, {newest}, '{{{settling}}}'"))
}

/// Gives a poller's connection back to the pool.
pub(super) async fn close(poller: Option<Prepared>) {
    if let Some(poller) = poller {
        poller.close().await;
    }
}
