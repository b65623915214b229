//! Taking acknowledged events out of the outbox, and accounting for each one.

use std::collections::HashMap;

use outbox_core::store::{Died, RowKey};

use super::RelayStore;
use super::lanes::{Lane, Locked};
use super::refused::{Attempt, Search};
use crate::Error;
use crate::database::selection::{Selection, Target, not_moved};
use crate::database::session::{Session, first_column};
use crate::tables::HeldTable;
use crate::tables::held::IS_HEAD;

/// How many rows were settled from each table.
#[derive(Default)]
pub(super) struct Settled {
    pub pending: u64,
    pub held: u64,
    /// Those that history refused.
    pub died: Vec<Died>,
}

impl Settled {
    pub fn is_all_of(&self, keys: &[RowKey]) -> bool {
        self.pending + self.held == keys.len() as u64
    }
}

impl RelayStore<'_> {
    /// `expects_held` says in which table to look first.
    pub(super) async fn settle(
        &self,
        locked: &mut Locked,
        lane: &Lane,
        keys: &[RowKey],
        expects_held: bool,
        attempt: Attempt,
    ) -> Result<Settled, Error> {
        let (session, keep) = (&mut locked.session, locked.keeps_history);
        if attempt == Attempt::Searching && keep && !keys.is_empty() {
            self.try_history(session).await?;
        }
        let (mut settled, mut search) = (Settled::default(), Search::new(keys, attempt));
        while let Some(keys) = search.next(session).await? {
            let group = self.settle_group(session, lane, keys, keep, expects_held).await;
            if let Some(group) = search.record(session, group).await? {
                settled.pending += group.pending;
                settled.held += group.held;
            }
        }
        let refused = search.refused.into_iter().map(|(key, error)| {
            (key.row, format!("it was published, but cannot be settled, because {error}"))
        });
        settled.died = self.hold_as_dead(session, refused.collect()).await?;
        Ok(settled)
    }

    async fn settle_group(
        &self,
        session: &mut Session,
        lane: &Lane,
        keys: &[RowKey],
        keep: bool,
        expects_held: bool,
    ) -> Result<Settled, Error> {
        let mut settled = Settled::default();
        for from_held in [expects_held, !expects_held] {
            let table =
                if from_held { &self.database.tables.held } else { &self.database.tables.pending };
            // Another lane's rows are under another lock, and its owner may be holding them.
            let rows = Selection::by_key(self.database.dialect(), table, keys).and(&lane.has_row);
            if from_held {
                settled.held = self.settle_held(session, rows, keep).await?;
            } else {
                settled.pending = rows.remove(session, keep.then(|| self.published("1"))).await?;
            }
            if settled.is_all_of(keys) {
                return Ok(settled);
            }
        }
        self.check_gone(session, lane, keys).await?;
        Ok(settled)
    }

    async fn settle_held(
        &self,
        session: &mut Session,
        rows: Selection<'_>,
        keep: bool,
    ) -> Result<u64, Error> {
        let columns = format!("o.id, CASE WHEN {IS_HEAD} THEN o.id END");
        let rows = rows.select(session, &columns).await?;
        let heads: Vec<i64> = rows.iter().filter_map(|row| row.int(1)).collect();
        let target = keep.then(|| self.published("o.attempts + 1"));
        HeldTable::of(self.database)
            .remove_held(session, &first_column(&rows), &heads, target)
            .await
    }

    /// A row that was not there to settle may have been discarded, or settled by a commit whose
    /// answer was lost. One that is still there would be sent for ever.
    async fn check_gone(
        &self,
        session: &mut Session,
        lane: &Lane,
        keys: &[RowKey],
    ) -> Result<(), Error> {
        let events: HashMap<i64, &str> = keys.iter().map(|key| (key.row, &*key.event)).collect();
        let ids: Vec<i64> = events.keys().copied().collect();
        for table in [&self.database.tables.pending, &self.database.tables.held] {
            let rows = Selection::by_id(self.database.dialect(), table, &ids).and(&lane.has_row);
            // Compared here, as the database's own comparison may be what failed.
            for row in rows.select(session, "o.id, o.event_id").await? {
                if row.int(0).and_then(|id| events.get(&id).copied()) == row.text(1).as_deref() {
                    return Err(not_moved(table));
                }
            }
        }
        Ok(())
    }

    fn published(&self, attempts: &str) -> Target<'_> {
        Target {
            table: &self.database.tables.history,
            columns: "state, attempts",
            values: format!("'published', {attempts}"),
            params: Vec::new(),
        }
    }
}
