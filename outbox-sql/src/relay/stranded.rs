//! Giving a head to held aggregates that have none.
//!
//! Our own changes always leave a head, but someone may delete one by hand. Nothing would ever send
//! the rows behind it, and the aggregate's next pending event would overtake them.

use std::time::{Duration, Instant};

use super::RelayStore;
use super::lanes::Lane;
use crate::Error;
use crate::database::names::Tables;
use crate::database::session::Session;
use crate::tables::HeldTable;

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

impl RelayStore<'_> {
    /// Looks at the next page, and returns where to go on.
    pub(super) async fn patrol(
        &self,
        session: &mut Session,
        lane: &Lane,
        patrol: Patrol,
    ) -> Result<Patrol, Error> {
        let Tables { dialect, held, .. } = &*self.database.tables;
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
            HeldTable::of(self.database).promote_stranded(session, &waiting).await?;
        }
        Ok(Patrol {
            after: extent.int(1).filter(|_| extent.int(0) == Some(ROWS_IN_A_PATROL as i64)),
            next_at: Instant::now() + PATROL_EVERY,
            nothing_is_held: is_empty && patrol.after.is_none(),
        })
    }
}
