//! Giving a head to held aggregates that have none.
//!
//! Our own changes always leave a head, but someone may delete one by hand. Nothing would ever send
//! the rows behind it, and the aggregate's next pending event would overtake them.

use std::time::{Duration, Instant};

use super::lanes::Lane;
use crate::session::Session;
use crate::tables::Tables;
use crate::{Error, SqlStore};

const PATROL_EVERY: Duration = Duration::from_secs(1);
const ROWS_IN_A_PATROL: usize = 2000;

/// A walk over the held table, a page at a time, for aggregates that get no new event.
#[derive(Clone, Copy, Debug)]
pub(super) struct Patrol {
    /// The last id of the previous page, or `None` to start over.
    after: Option<i64>,
    next_at: Instant,
    /// The table was empty, and the lane has held nothing since. Only its owner holds its rows.
    pub nothing_is_held: bool,
}

impl Patrol {
    pub fn new() -> Self {
        Self { after: None, next_at: Instant::now(), nothing_is_held: false }
    }

    pub fn is_due(&self) -> bool {
        !self.nothing_is_held && self.next_at <= Instant::now()
    }
}

impl Tables {
    /// A query for the first held row of each aggregate that has no head. `rows` is a query for the
    /// `aggregate_type` and `aggregate_id` of those to look at.
    pub(crate) fn stranded_query(&self, rows: &str) -> String {
        let first = format!(
            "(SELECT f.id FROM {} ORDER BY {} LIMIT 1)",
            self.held_rows_of_aggregate(),
            self.held_order()
        );
        // On Postgres each lookup walks past the aggregate's deleted rows, so it is made only once.
        let distinct = self.dialect.pick("DISTINCT", "", "");
        format!(
            "SELECT {first} FROM (SELECT {distinct} aggregate_type, aggregate_id FROM ({rows}) r) o \
             WHERE CASE WHEN NOT ({}) THEN {first} END IS NOT NULL",
            self.aggregate_has_head()
        )
    }
}

impl SqlStore {
    /// Makes a head of the first row of each stranded aggregate among `rows`, and counts them.
    pub(super) async fn promote_stranded(
        &self,
        session: &mut Session,
        rows: &str,
    ) -> Result<u64, Error> {
        let mut heads = session.ids(self.tables.stranded_query(rows), vec![]).await?;
        heads.sort_unstable();
        heads.dedup();
        self.make_due(session, &heads, "state = 'ready'").await
    }

    /// Looks at the next page, and returns where to go on.
    pub(super) async fn patrol(
        &self,
        session: &mut Session,
        lane: &Lane,
        patrol: Patrol,
    ) -> Result<Patrol, Error> {
        let Tables { dialect, held, .. } = &*self.tables;
        let page = format!(
            "(SELECT id, state, aggregate_type, aggregate_id FROM {held} {} WHERE {} \
             ORDER BY id LIMIT {ROWS_IN_A_PATROL}) o",
            dialect.pick("", "FORCE INDEX (PRIMARY)", ""),
            patrol.after.map_or("1 = 1".into(), |id| format!("id > {id}"))
        );
        let extent = format!("SELECT count(*), max(id) FROM {page}");
        let extent = session.query(extent, vec![]).await?.pop().unwrap_or_default();
        let is_empty = extent.int(0) == Some(0);
        if !is_empty {
            let waiting = format!(
                "SELECT aggregate_type, aggregate_id FROM {page} WHERE state = 'waiting' AND {}",
                lane.has_row
            );
            self.promote_stranded(session, &waiting).await?;
        }
        Ok(Patrol {
            after: extent.int(1).filter(|_| extent.int(0) == Some(ROWS_IN_A_PATROL as i64)),
            next_at: Instant::now() + PATROL_EVERY,
            nothing_is_held: is_empty && patrol.after.is_none(),
        })
    }
}
