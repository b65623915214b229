//! The source of row ids, on which the order of events rests.
//!
//! `setval`, `TRUNCATE` or a move to another server can set it back while events wait. New events
//! would then pass older ones, so the relay stops until they have been given new ids.

use crate::Error;
use crate::database::Database;
use crate::database::names::Tables;
use crate::database::rows::{Rows, row};
use crate::database::session::{Timeouts, read_within, snapshot_within};
use crate::database::sql_file::{SqlFile, sql};
use crate::driver::{Param, Row};

static SQL: SqlFile = SqlFile::new(include_str!("sequence.sql"));

/// How the sequence stands to the undelivered events.
pub(crate) struct Ids {
    pub last_given: i64,
    /// The highest id of an undelivered event.
    pub highest: i64,
    /// If pending events have ids that were given out before, the highest that may have been.
    pub reused_to: Option<i64>,
    /// If events from before the sequence was set back are pending, when the last was written.
    reused_after: Option<i64>,
    /// What an earlier look has stored as `reused_to`.
    recorded_to: Option<i64>,
}

row! {
    struct IdsInUse {
        lowest_pending: Option<i64>,
        highest_pending: Option<i64>,
        highest_held: Option<i64>,
        highest_scheduled: Option<i64>,
        used_twice: Option<i64>,
        backlog_ends_at: Option<i64>,
        recorded_to: Option<i64>,
        recorded_after: Option<i64>,
    }
}

row! {
    pub(crate) struct Glance {
        recorded: Option<i64>,
        held: Option<i64>,
        scheduled: Option<i64>,
        ahead: Option<i64>,
    }
}

impl Glance {
    pub fn sees_held_rows(&self) -> bool {
        self.held.is_some()
    }
}

/// Reads and judges the source of row ids.
pub(crate) struct Sequence<'a> {
    database: &'a Database,
}

impl<'a> Sequence<'a> {
    pub fn of(database: &'a Database) -> Self {
        Self { database }
    }

    pub async fn last_row_id(&self) -> Result<i64, Error> {
        self.read(self.database.tables.last_id_query()).await?.one()
    }

    pub async fn read_ids(&self) -> Result<Ids, Error> {
        let Database { pool, tables, .. } = self.database;
        // The sequence is read last, so that an event written meanwhile cannot make it seem behind.
        let queries = [sql!(tables, SQL.ids_in_use), tables.last_id_query()];
        let [in_use, last_given] =
            snapshot_within(&**pool, Timeouts::RELAY, &tables.undelivered(), queries).await?;
        let in_use: IdsInUse = in_use.one()?;
        let last_given: i64 = last_given.one()?;
        let highest = in_use.highest_pending.max(in_use.highest_held).max(in_use.highest_scheduled);
        let highest = highest.unwrap_or(0);

        let has_pending_up_to = |id: i64| in_use.lowest_pending.is_some_and(|lowest| lowest <= id);
        let is_behind = last_given < highest && has_pending_up_to(last_given);
        let (reused_to, reused_after) = if in_use.recorded_to.is_some_and(has_pending_up_to) {
            (in_use.recorded_to, in_use.recorded_after)
        } else {
            let is_reused = is_behind || in_use.used_twice.is_some();
            (is_reused.then_some(highest), in_use.backlog_ends_at)
        };
        Ok(Ids { last_given, highest, reused_to, reused_after, recorded_to: in_use.recorded_to })
    }

    /// Fails if the sequence could reorder events, or has been set back.
    pub async fn check_sequence(&self) -> Result<(), Error> {
        match self.read(self.database.tables.disordered_sequence_query()).await?.one()? {
            Some(true) => Err(self.disordered()),
            _ => self.check_ids().await,
        }
    }

    /// A query for [`check_fetched_ids`](Self::check_fetched_ids).
    pub fn glance_query(&self, nothing_is_held: bool) -> String {
        let tables = &*self.database.tables;
        let highest_held = match nothing_is_held {
            true => "NULL".into(),
            false => sql!(tables, SQL.highest_held_id),
        };
        sql!(tables, SQL.glance, highest_held)
    }

    /// The same check for a fetch whose lowest pending id is `lowest`, at no cost in the usual case.
    pub async fn check_fetched_ids(
        &self,
        glance: Vec<Row>,
        lowest: Option<i64>,
    ) -> Result<Glance, Error> {
        let glance: Glance = glance.one()?;
        // The fetch skips a pending row that shares its id with a held row in memory.
        let after_held = glance.held.map(|id| id.saturating_add(1));
        let highest = after_held.max(glance.scheduled).max(glance.ahead);
        // A late commit or another lane's backlog looks the same, so this is only a suspicion.
        let is_suspect = lowest.is_some() && lowest <= highest;
        if is_suspect || glance.recorded.is_some() {
            self.check_ids().await?;
        }
        Ok(glance)
    }

    /// Fails if sending the pending events in the order of their ids could reorder an aggregate.
    async fn check_ids(&self) -> Result<(), Error> {
        let tables = &*self.database.tables;
        let ids = self.read_ids().await?;
        // Writers go on, and once the sequence has caught up nothing else may show what happened.
        if ids.reused_to != ids.recorded_to {
            let (mut session, []) = self.database.begin_for_relay([]).await?;
            let values = vec![Param::Int(ids.reused_to), Param::Int(ids.reused_after)];
            session.execute(sql!(tables, SQL.record_reuse), values).await?;
            session.commit().await?;
        }
        match ids.reused_to {
            None => Ok(()),
            Some(_) => Err(Error::Schema(format!(
                "the id sequence of {} was set back, so new events would pass older ones; \
                 nothing is lost, and delivery goes on once the table's owner has run: {}",
                tables.name,
                tables.renumbering(&ids)
            ))),
        }
    }

    pub fn disordered(&self) -> Error {
        let tables = &*self.database.tables;
        Error::Schema(format!(
            "the sequence of {} caches ids, counts down or cycles, which would reorder events; \
             run `{}`",
            tables.name,
            tables.ordering_the_sequence()
        ))
    }

    async fn read(&self, query: String) -> Result<Vec<Row>, Error> {
        let [rows] = read_within(&*self.database.pool, Timeouts::RELAY, [query]).await?;
        Ok(rows)
    }
}

impl Tables {
    pub(crate) fn last_id_query(&self) -> String {
        sql!(self, SQL.last_id)
    }

    /// A query for 1 if ids may not rise in the order in which they are taken, and otherwise null.
    pub(crate) fn disordered_sequence_query(&self) -> String {
        sql!(self, SQL.is_disordered)
    }

    /// The cure for that.
    pub(crate) fn ordering_the_sequence(&self) -> String {
        sql!(self, SQL.put_in_order)
    }

    /// The cure for a sequence that was set back, on one line.
    pub(crate) fn renumbering(&self, ids: &Ids) -> String {
        let highest = ids.highest.max(ids.reused_to.unwrap_or(0));
        let is_after_the_reset =
            ids.reused_after.map(|time| sql!(self, SQL.is_after, time)).unwrap_or_default();
        let next = highest.saturating_add(1);
        let cure = sql!(self, SQL.renumber, highest, next, is_after_the_reset);
        Vec::from_iter(cure.split_whitespace()).join(" ")
    }
}
