//! Giving a head to held aggregates that have none.
//!
//! Our own changes always leave a head, but someone may delete one by hand. Nothing would ever send
//! the rows behind it, and the aggregate's next pending event would overtake them.

use std::time::{Duration, Instant};

use super::lease::Lanes;
use super::store::{RelayStore, WRITE};
use crate::Error;
use crate::database::rows::{Rows, row};
use crate::database::session::Session;
use crate::database::sql_file::sql;
use crate::tables::HeldTable;

const PATROL_EVERY: Duration = Duration::from_secs(1);
const ROWS_IN_A_PATROL: usize = 2000;

/// A walk over the held table, a page at a time, for aggregates that get no new event.
#[derive(Clone, Copy, Debug)]
pub(super) struct Patrol {
    /// The last id of the previous page, or `None` to start over.
    after: Option<i64>,
    next_at: Instant,
}

impl Patrol {
    pub fn new() -> Self {
        Self { after: None, next_at: Instant::now() }
    }

    pub fn is_due(&self) -> bool {
        self.next_at <= Instant::now()
    }
}

row! {
    struct Extent {
        size: usize,
        last_id: Option<i64>,
    }
}

impl RelayStore<'_> {
    /// Looks at the next page, and returns where to go on.
    pub(super) async fn patrol(
        &self,
        session: &mut Session,
        lanes: &Lanes,
        patrol: Patrol,
    ) -> Result<Patrol, Error> {
        let tables = self.tables;
        let after = patrol.after.unwrap_or(i64::MIN + 1);
        let page = sql!(tables, WRITE.held_page, after, limit = ROWS_IN_A_PATROL);
        let extent: Extent =
            session.query(sql!(tables, WRITE.extent_of_page, page), vec![]).await?.one()?;
        if extent.size > 0 {
            let waiting =
                sql!(tables, WRITE.waiting_in_page, page, in_our_lanes = lanes.in_our_lanes);
            HeldTable::of(self.database).promote_stranded(session, &waiting).await?;
        }
        Ok(Patrol {
            after: extent.last_id.filter(|_| extent.size == ROWS_IN_A_PATROL),
            next_at: Instant::now() + PATROL_EVERY,
        })
    }
}
