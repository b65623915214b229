//! The source of row ids, on which the order of events rests.
//!
//! `setval`, `TRUNCATE` or a move to another server can set it back while events wait. New events
//! would then pass older ones, so the relay stops until they have been given new ids.

use crate::database::Database;
use crate::database::names::Tables;
use crate::database::session::{Timeouts, read_within, scalar, snapshot_within};
use crate::driver::Row;
use crate::{Dialect, Error};

/// A sequence that has caught up again has given out these many of a table's highest ids twice.
/// Looking at more than one allows for writers that rolled back.
const HIGHEST_IDS: usize = 100;

/// How the sequence stands to the undelivered events.
pub(crate) struct Ids {
    pub last_given: i64,
    /// The highest id of an undelivered event.
    pub highest: i64,
    /// If pending events have ids that were given out before, the highest that may have been.
    pub reused_to: Option<i64>,
    /// What an earlier look has stored as `reused_to`.
    recorded: Option<i64>,
}

/// Reads and judges the source of row ids.
pub(crate) struct Sequence<'a> {
    pub(crate) database: &'a Database,
}

impl<'a> Sequence<'a> {
    pub fn of(database: &'a Database) -> Self {
        Self { database }
    }
}

impl Sequence<'_> {
    pub(crate) async fn last_row_id(&self) -> Result<i64, Error> {
        let query = self.database.tables.last_id_query();
        let [rows] = read_within(&*self.database.pool, Timeouts::RELAY, [query]).await?;
        Ok(scalar(&rows).unwrap_or_default())
    }

    pub(crate) async fn read_ids(&self) -> Result<Ids, Error> {
        let tables = &*self.database.tables;
        let Tables { pending, held, scheduled, .. } = tables;
        let also_pending = |table| {
            format!(
                "SELECT w.id FROM (SELECT id FROM {table} ORDER BY id DESC LIMIT {HIGHEST_IDS}) w \
                 WHERE (SELECT o.id FROM {pending} o WHERE o.id = w.id) IS NOT NULL LIMIT 1"
            )
        };
        let queries = [
            format!("SELECT min(id), max(id) FROM {pending}"),
            format!("SELECT max(id) FROM {held}"),
            format!("SELECT max(id) FROM {scheduled}"),
            also_pending(held),
            also_pending(scheduled),
            tables.recorded_reuse_query(),
            // Read last, so that an event written meanwhile cannot make it seem behind.
            tables.last_id_query(),
        ];
        let [pending, held, scheduled, twice_held, twice_scheduled, recorded, last] =
            snapshot_within(&*self.database.pool, Timeouts::RELAY, &tables.undelivered(), queries)
                .await?;
        let (lowest_pending, highest_pending) =
            (scalar(&pending), pending.first().and_then(|row| row.int(1)));
        let highest = highest_pending.max(scalar(&held)).max(scalar(&scheduled)).unwrap_or(0);
        let (last_given, recorded) = (scalar(&last).unwrap_or(0), scalar(&recorded));

        let has_pending_up_to = |id: i64| lowest_pending.is_some_and(|lowest| lowest <= id);
        let is_behind = last_given < highest && has_pending_up_to(last_given);
        let collides = !twice_held.is_empty() || !twice_scheduled.is_empty();
        let reused_to = match recorded.filter(|id| has_pending_up_to(*id)) {
            None if is_behind || collides => Some(highest),
            still_reused => still_reused,
        };
        Ok(Ids { last_given, highest, reused_to, recorded })
    }

    pub(crate) async fn check_sequence(&self) -> Result<(), Error> {
        let query = self.database.tables.disordered_sequence_query();
        let [is_disordered] = read_within(&*self.database.pool, Timeouts::RELAY, [query]).await?;
        match scalar(&is_disordered) {
            Some(_) => Err(self.disordered_sequence()),
            None => self.check_ids().await,
        }
    }

    /// Fails if sending the pending events in the order of their ids could reorder an aggregate.
    async fn check_ids(&self) -> Result<(), Error> {
        let Tables { name, lanes, .. } = &*self.database.tables;
        let ids = self.read_ids().await?;
        // Writers go on, and once the sequence has caught up nothing else may show what happened.
        if ids.reused_to != ids.recorded {
            let value = ids.reused_to.map_or("NULL".into(), |id| id.to_string());
            let record = format!("UPDATE {lanes} SET reused_ids_to = {value} WHERE lane = 0");
            self.database.begin_for_relay([record]).await?.0.commit().await?;
        }
        match ids.reused_to {
            None => Ok(()),
            Some(_) => Err(Error::Schema(format!(
                "the id sequence of {name} was set back, so new events would pass older ones; \
                 nothing is lost, and delivery goes on once the table's owner has run: {}",
                self.database.tables.renumbering(&ids)
            ))),
        }
    }

    fn disordered_sequence(&self) -> Error {
        let (name, cure) =
            (&self.database.tables.name, self.database.tables.ordering_the_sequence());
        Error::Schema(format!(
            "the sequence of {name} caches ids, counts down or cycles, which would reorder events; \
             run `{cure}`"
        ))
    }

    /// Judges the row of [`Tables::ids_at_a_glance`], for a fetch whose lowest pending id is `lowest`.
    pub(crate) async fn check_fetched_ids(
        &self,
        glance: &Row,
        lowest: Option<i64>,
    ) -> Result<(), Error> {
        let [is_disordered, recorded, held, scheduled, ahead] =
            [0, 1, 2, 3, 4].map(|column| glance.int(column));
        if is_disordered.is_some() {
            return Err(self.disordered_sequence());
        }
        // The fetch skips a pending row that shares its id with a held row in memory.
        let highest = held.map(|id| id.saturating_add(1)).max(scheduled).max(ahead);
        // A late commit or another lane's backlog looks the same, so this is only a suspicion.
        match recorded.is_some() || (lowest.is_some() && lowest <= highest) {
            true => self.check_ids().await,
            false => Ok(()),
        }
    }
}

impl Tables {
    fn sequence(&self) -> String {
        self.name.table(self.dialect, "_id_seq")
    }

    pub(crate) fn last_id_query(&self) -> String {
        let table = self.name.bare(self.dialect, "");
        match self.dialect {
            Dialect::Postgres => {
                format!("SELECT last_value - (NOT is_called)::int FROM {}", self.sequence())
            }
            Dialect::MySql => format!(
                "SELECT CAST(auto_increment AS SIGNED) - 1 FROM information_schema.tables \
                 WHERE table_schema = {} AND table_name = '{table}'",
                self.name.schema.as_ref().map_or("DATABASE()".into(), |name| format!("'{name}'"))
            ),
            // SQLite goes past the table's highest id, whatever its counter says.
            Dialect::Sqlite => format!(
                "SELECT max(id) FROM (SELECT max(id) AS id FROM {} UNION ALL \
                 SELECT seq FROM sqlite_sequence WHERE name = '{table}' COLLATE NOCASE)",
                self.pending
            ),
        }
    }

    fn recorded_reuse_query(&self) -> String {
        format!("SELECT reused_ids_to FROM {} WHERE lane = 0", self.lanes)
    }

    /// A query that returns 1 if ids may not rise in the order in which they are taken.
    pub(crate) fn disordered_sequence_query(&self) -> String {
        match self.dialect {
            Dialect::Postgres => format!(
                "SELECT 1 FROM pg_sequence WHERE seqrelid = '{}'::regclass \
                 AND (seqcache <> 1 OR seqincrement < 1 OR seqcycle)",
                self.sequence()
            ),
            Dialect::MySql | Dialect::Sqlite => "SELECT NULL".into(),
        }
    }

    pub(crate) fn ordering_the_sequence(&self) -> String {
        format!("ALTER SEQUENCE {} CACHE 1 INCREMENT 1 NO CYCLE", self.sequence())
    }

    /// What each fetch reads, to tell cheaply whether the ids need a closer look.
    pub(crate) fn ids_at_a_glance(&self, nothing_is_held: bool) -> String {
        let Self { pending, held, scheduled, .. } = self;
        let highest_held = match nothing_is_held {
            true => "NULL".into(),
            false => format!("(SELECT max(id) FROM {held})"),
        };
        // Only Postgres lets the counter fall below the table's own rows.
        let ahead_of_the_sequence = match self.dialect {
            Dialect::Postgres => {
                format!("(SELECT max(id) FROM {pending} WHERE id > ({}))", self.last_id_query())
            }
            Dialect::MySql | Dialect::Sqlite => "NULL".into(),
        };
        format!(
            "SELECT ({}), ({}), {highest_held}, (SELECT max(id) FROM {scheduled}), \
             {ahead_of_the_sequence}",
            self.disordered_sequence_query(),
            self.recorded_reuse_query()
        )
    }

    /// SQL that moves the sequence, and every pending event, past all the ids in use. It keeps
    /// writers out while it runs.
    pub(crate) fn renumbering(&self, ids: &Ids) -> String {
        let (pending, highest) = (&self.pending, ids.highest.max(ids.reused_to.unwrap_or(0)));
        match self.dialect {
            // Here events from before and after may both be pending, and only their times tell.
            Dialect::Postgres => format!(
                "DO $$ DECLARE old bigint; BEGIN LOCK TABLE {pending}; \
                 PERFORM setval('{sequence}', greatest({highest}, last_value)) FROM {sequence}; \
                 FOR old IN SELECT id FROM {pending} ORDER BY created_at, id LOOP \
                 UPDATE {pending} SET id = DEFAULT WHERE id = old; END LOOP; END $$",
                sequence = self.sequence()
            ),
            Dialect::MySql => format!(
                "LOCK TABLES {pending} WRITE; \
                 UPDATE {pending} SET id = id + {highest} WHERE id > 0 ORDER BY id DESC; \
                 ALTER TABLE {pending} AUTO_INCREMENT = {}; UNLOCK TABLES",
                highest.saturating_add(1)
            ),
            // By way of negative ids, because SQLite checks the key after each row.
            Dialect::Sqlite => format!(
                "BEGIN IMMEDIATE; UPDATE {pending} SET id = -id; \
                 UPDATE {pending} SET id = {highest} - id; \
                 DELETE FROM sqlite_sequence WHERE name = '{table}' COLLATE NOCASE; \
                 INSERT INTO sqlite_sequence SELECT '{table}', coalesce(max(id), {highest}) \
                 FROM {pending}; COMMIT",
                table = self.name.bare(self.dialect, "")
            ),
        }
    }
}
