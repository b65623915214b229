//! Taking acknowledged events out of the outbox, and accounting for each one.

use std::collections::HashMap;

use outbox_core::IdSet;
use outbox_core::store::{Died, RowKey};

use super::lanes::Locked;
use super::lease::Lanes;
use super::refused::{Attempt, Search};
use super::store::RelayStore;
use crate::Error;
use crate::database::session::Session;
use crate::tables::HeldTable;
use crate::tables::moves::{Selection, Target, not_moved};

impl RelayStore<'_> {
    /// Settles `keys`, and returns those that history refused.
    ///
    /// The rows in `intact` are pending, and known to be the events that were fetched. They go by
    /// their ids alone, which takes far less than comparing each event's id.
    pub(super) async fn settle(
        &self,
        locked: &mut Locked,
        lanes: &Lanes,
        keys: &[RowKey],
        intact: &IdSet,
        attempt: Attempt,
    ) -> Result<Vec<Died>, Error> {
        let (session, keep) = (&mut locked.session, locked.keeps_history);
        let mut others = Vec::new();
        let mut keys = keys;
        if attempt == Attempt::First && !intact.is_empty() {
            let rows = Selection::in_set(self.tables, &self.tables.pending, intact);
            if rows.move_to(session, target(keep, false)).await? == intact.len() as u64 {
                others.extend(keys.iter().filter(|key| !intact.contains(key.row)).cloned());
                keys = &others;
            }
        }
        let mut search = Search::new(self.tables, keys, attempt);
        while let Some(keys) = search.next(session).await? {
            let settled = self.settle_by_key(session, lanes, keys, keep).await;
            search.record(session, settled).await?;
        }
        // If history took no row at all, the fault may well be its own.
        if keep && !keys.is_empty() && search.refused.len() == keys.len() {
            self.try_history(session).await?;
        }
        let refused = search.refused.into_iter().map(|(key, error)| {
            (key.row, format!("it was published, but cannot be settled, because {error}"))
        });
        self.hold_as_dead(session, refused.collect()).await
    }

    async fn settle_by_key(
        &self,
        session: &mut Session,
        lanes: &Lanes,
        keys: &[RowKey],
        keep: bool,
    ) -> Result<(), Error> {
        // Another lane's rows are under another lock, and its owner may be holding them.
        let rows = |table| Selection::by_key(self.tables, table, keys).and(&lanes.in_our_lanes);
        let held = HeldTable::of(self.database);
        let mut settled = held.remove(session, rows(&self.tables.held), target(keep, true)).await?;
        if settled < keys.len() as u64 {
            settled += rows(&self.tables.pending).move_to(session, target(keep, false)).await?;
        }
        if settled < keys.len() as u64 {
            self.check_gone(session, lanes, keys).await?;
        }
        Ok(())
    }

    /// A row that was not there to settle may have been discarded, or settled by a commit whose
    /// answer was lost. One that is still there would be sent for ever.
    async fn check_gone(
        &self,
        session: &mut Session,
        lanes: &Lanes,
        keys: &[RowKey],
    ) -> Result<(), Error> {
        let events: HashMap<i64, &str> = keys.iter().map(|key| (key.row, &*key.event)).collect();
        let ids: Vec<i64> = events.keys().copied().collect();
        for table in [&self.tables.pending, &self.tables.held] {
            let rows = Selection::by_id(self.tables, table, &ids).and(&lanes.in_our_lanes);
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

fn target(keeps_history: bool, was_held: bool) -> Target {
    if keeps_history { Target::Published { was_held } } else { Target::Nowhere }
}
