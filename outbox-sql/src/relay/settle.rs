//! Taking acknowledged events out of the outbox, and accounting for each one.

use std::collections::HashMap;

use outbox_core::store::{Died, RowKey};

use super::lanes::{Lane, Locked};
use super::refused::{Attempt, Search};
use super::store::RelayStore;
use crate::Error;
use crate::database::session::Session;
use crate::tables::HeldTable;
use crate::tables::moves::{Selection, Target, not_moved};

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
        let (mut settled, mut search) =
            (Settled::default(), Search::new(self.tables, keys, attempt));
        while let Some(keys) = search.next(session).await? {
            let group = self.settle_group(session, lane, keys, keep, expects_held).await;
            if let Some(group) = search.record(session, group).await? {
                settled.pending += group.pending;
                settled.held += group.held;
            }
        }
        // If history took no row at all, the fault may well be its own.
        if keep && !keys.is_empty() && search.refused.len() == keys.len() {
            self.try_history(session).await?;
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
            let table = if from_held { &self.tables.held } else { &self.tables.pending };
            // Another lane's rows are under another lock, and its owner may be holding them.
            let rows = Selection::by_key(self.tables, table, keys).and(&lane.in_lane);
            let target =
                if keep { Target::Published { was_held: from_held } } else { Target::Nowhere };
            if from_held {
                settled.held = HeldTable::of(self.database).remove(session, rows, target).await?;
            } else {
                settled.pending = rows.move_to(session, target).await?;
            }
            if settled.is_all_of(keys) {
                return Ok(settled);
            }
        }
        self.check_gone(session, lane, keys).await?;
        Ok(settled)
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
        for table in [&self.tables.pending, &self.tables.held] {
            let rows = Selection::by_id(self.tables, table, &ids).and(&lane.in_lane);
            // Compared here, as the database's own comparison may be what failed.
            for row in rows.find(session).await? {
                if events.get(&row.id) == Some(&row.event_id.as_str()) {
                    return Err(not_moved(table));
                }
            }
        }
        Ok(())
    }
}
