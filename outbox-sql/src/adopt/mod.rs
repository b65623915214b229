//! Taking over from another outbox, whose writers go on writing to their own table.
//!
//! The old table's unpublished rows are copied first, while writers run. Then the table is locked
//! for as long as it takes to copy the few that came since and to create a trigger, so no row
//! falls between the two, and every copied row is ahead of every forwarded one.

mod backlog;
mod bridge;
mod columns;
mod event;
mod numbering;
mod order;
mod patience;
mod script;
mod steps;
mod zone;

use std::time::{Duration, Instant};

use outbox_core::limits::MAX_NAME_CHARS;

use self::bridge::{Bridge, FORWARD, removal, trigger};
use self::columns::{Columns, catalogue};
use self::patience::{Patience, read, transact};
use self::steps::Progress;
use crate::database::Database;
use crate::database::names::TableName;
use crate::{Dialect, Error, Job};

/// The kind of outbox that a table belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OldOutbox {
    /// A relay polls for rows whose `published_at` is null.
    Textbook,
    /// Debezium's outbox event router reads the inserts from the database's log.
    Debezium,
}

/// What becomes of the unpublished rows that the old table already has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ExistingRows {
    /// They are copied in order. If the table does not tell their order, that is an error.
    #[default]
    Copy,
    /// They are copied, in the likeliest order where the table does not tell it.
    GuessOrder,
    /// They are left to the old relay, which must finish them before a new one starts.
    Skip,
}

/// Names a table to take over, for [`crate::SqlStore::adoption`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Adopt {
    /// The kind of outbox.
    pub from: OldOutbox,
    /// Its table, as `[SCHEMA.]NAME`.
    pub table: String,
    /// Roles and the columns that have them, such as `("published_at", "sent_at")`, where the
    /// names are not the usual ones. An empty name means that no column has the role.
    pub columns: Vec<(String, String)>,
    /// What becomes of the rows it already has.
    pub existing: ExistingRows,
    /// The zone of its times that have none, such as `Europe/Berlin` or `+02:00`. By default UTC.
    pub time_zone: Option<String>,
    /// Whether each event id gets the table's name before it, as in `billing.outbox:7`. A table whose
    /// ids are numbers needs this if the outbox has such ids from elsewhere.
    pub qualify_ids: bool,
}

impl Adopt {
    /// For a table with the usual columns.
    pub fn new(from: OldOutbox, table: &str) -> Self {
        Self {
            from,
            table: table.into(),
            columns: Vec::new(),
            existing: ExistingRows::Copy,
            time_zone: None,
            qualify_ids: false,
        }
    }
}

/// A [`Job`] that copies a table's unpublished rows and builds a bridge from it. After an error or
/// a crash, plan and run it again: nothing is copied twice.
#[derive(Debug)]
#[non_exhaustive]
#[must_use = "nothing is adopted until this is run"]
pub struct Adoption {
    /// Whether the bridge is there already.
    pub bridged: bool,
    /// Whether that bridge was built with other options, or by another version. It stays as it is.
    pub bridge_differs: bool,
    /// How many rows there are to copy, counting those that an interrupted run has copied.
    pub unpublished: u64,
    /// Whether a column tells which rows are published. If not, all count as unpublished.
    pub tells_published: bool,
    /// The columns whose values are not carried over.
    pub unused_columns: Vec<String>,
    /// The longest that writers queue behind an attempt to lock the table.
    pub lock_wait: Duration,
    /// How long reading the unpublished rows took. Writers wait for one more such reading.
    pub scan: Duration,
    database: Database,
    bridge: Bridge,
    existing: ExistingRows,
    progress: Progress,
    patience: Patience,
}

/// A [`Job`] that takes a bridge away. What it has forwarded stays in the outbox.
#[derive(Debug)]
#[non_exhaustive]
#[must_use = "nothing is removed until this is run"]
pub struct BridgeRemoval {
    /// Whether there is a bridge.
    pub bridged: bool,
    database: Database,
    old: TableName,
    patience: Patience,
}

impl Job for BridgeRemoval {
    async fn step(&mut self) -> Result<Option<Duration>, Error> {
        let statements = removal(&self.old, self.database.dialect());
        let remove = async { transact(&*self.database.pool, &statements).await.map(|()| false) };
        self.patience.attempt(remove).await
    }

    fn done(&self) -> u64 {
        0
    }
}

/// Plans the adoption of an old table, and its undoing.
pub(crate) struct Adopter<'a> {
    pub(crate) database: &'a Database,
}

impl<'a> Adopter<'a> {
    pub fn of(database: &'a Database) -> Self {
        Self { database }
    }
}

impl Adopter<'_> {
    pub(crate) async fn adoption(&self, adopt: &Adopt) -> Result<Adoption, Error> {
        let dialect = self.database.dialect();
        let old = self.old_table(&adopt.table).await?;
        let outbox = self.resolve(&self.database.tables.name).await?.table(dialect, "");
        if old.table(dialect, "") == outbox {
            return Err(Error::InvalidSetting(format!(
                "the old table and the new outbox are both named {old}; give the new one another \
                 name with --table, here and in `outbox migrate`"
            )));
        }
        let queries = [catalogue(&old, dialect), trigger(&old, dialect, FORWARD)];
        let [columns, forward] =
            crate::database::session::read(&*self.database.pool, queries).await?;
        if forward.first().and_then(|row| row.int(1)) == Some(1) {
            return Err(Error::Schema(format!(
                "the trigger {0} on {old} is disabled, so new rows are not forwarded; run ALTER TABLE \
                 {1} ENABLE ALWAYS TRIGGER \"{0}\", and send those that it missed",
                old.bare(dialect, FORWARD),
                old.table(dialect, "")
            )));
        }
        let body = forward.first().map(|row| row.text(0).unwrap_or_default());
        if body.as_ref().is_some_and(|body| !body.contains(&format!("INTO {outbox} "))) {
            return Err(Error::Schema(format!(
                "{old} is bridged to another outbox; name that one with --table, or first run \
                 `outbox adopt --remove`"
            )));
        }
        let columns = Columns::find(&columns, &old, dialect, adopt)?;
        let zone = self.zone(adopt.time_zone.as_deref(), &columns).await?;
        let qualifier = adopt.qualify_ids.then(|| old.to_string());
        let bridge = Bridge { dialect, old, outbox, columns, zone, qualifier };
        let mut adoption = Adoption {
            bridged: body.is_some(),
            bridge_differs: body.is_some_and(|body| !body.contains(&bridge.forwarding())),
            unpublished: 0,
            tells_published: bridge.columns.published_at.is_some(),
            unused_columns: bridge.columns.unused.clone(),
            lock_wait: patience::lock_wait(dialect),
            scan: Duration::ZERO,
            database: self.database.clone(),
            bridge,
            existing: adopt.existing,
            progress: Progress::default(),
            patience: Patience::default(),
        };
        if adopt.existing != ExistingRows::Skip {
            adoption.survey().await?;
        }
        adoption.check_other_bridges().await?;
        adoption.check_numbers_unused().await?;
        Ok(adoption)
    }

    pub(crate) async fn bridge_removal(&self, table: &str) -> Result<BridgeRemoval, Error> {
        let old = self.old_table(table).await?;
        let found = self.database.rows(trigger(&old, self.database.dialect(), FORWARD)).await?;
        let (database, patience) = (self.database.clone(), Patience::default());
        Ok(BridgeRemoval { bridged: !found.is_empty(), database, old, patience })
    }

    async fn old_table(&self, table: &str) -> Result<TableName, Error> {
        let old = self.resolve(&TableName::parse(table)?).await?;
        if self.database.rows(catalogue(&old, self.database.dialect())).await?.is_empty() {
            return Err(Error::Schema(format!(
                "this database has no table named {old} that this role can see; check its schema and case"
            )));
        }
        Ok(old)
    }

    /// Adds the schema, for a trigger must not depend on the search path of whoever fires it.
    async fn resolve(&self, table: &TableName) -> Result<TableName, Error> {
        let schema = match self.database.dialect() {
            Dialect::Postgres if table.schema.is_none() => format!(
                "SELECT coalesce((SELECT nspname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace \
                 WHERE pg_class.oid = to_regclass('\"{table}\"')), current_schema())::text"
            ),
            Dialect::MySql if table.schema.is_none() => "SELECT DATABASE()".into(),
            _ => return Ok(table.clone()),
        };
        let schema = self.database.row(schema).await?.text(0);
        schema.map_or(Ok(table.clone()), |schema| TableName::parse(&format!("{schema}.{table}")))
    }
}

impl Adoption {
    /// How long it kept writers out, from asking for the lock that it got to releasing it.
    pub fn writers_waited(&self) -> Duration {
        self.progress.writers_waited
    }

    /// The column that puts the existing rows in order. Without one, Postgres goes by transaction.
    pub fn order_column(&self) -> Option<&str> {
        self.bridge.columns.order.as_ref().map(|column| column.name.as_str())
    }

    /// The columns whose times have no zone. Copied or forwarded, they are in [`Self::time_zone`].
    pub fn columns_without_zone(&self) -> Vec<&str> {
        let columns = self.bridge.columns.without_zone(self.bridge.dialect);
        columns.map(|column| column.name.as_str()).collect()
    }

    /// The zone of the times that have none.
    pub fn time_zone(&self) -> &str {
        self.bridge.zone.name()
    }

    /// Whether the database may hand out an id again. Such an id gets a random suffix.
    pub fn reuses_ids(&self) -> bool {
        self.bridge.columns.reuses_ids
    }

    async fn survey(&mut self) -> Result<(), Error> {
        let started = Instant::now();
        let found =
            read(&*self.database.pool, self.bridge.survey()).await?.pop().unwrap_or_default();
        self.scan = started.elapsed();
        self.unpublished = found.int(0).unwrap_or_default().unsigned_abs();
        let old = &self.bridge.old;
        let too_long = |(_, index): &(_, usize)| found.int(*index) > Some(MAX_NAME_CHARS as i64);
        if let Some((column, _)) = self.bridge.columns.names().zip(2..).find(too_long) {
            return Err(Error::Schema(format!(
                "the column {:?} of {old} has a value of more than {MAX_NAME_CHARS} characters, \
                 which an outbox cannot hold; shorten it",
                column.name
            )));
        }
        self.ids(read(&*self.database.pool, self.bridge.misfit()).await?)?;
        if found.int(1) < found.int(0) {
            return Err(Error::Schema(format!(
                "unpublished rows of {old} share a value of {:?}, so consumers would drop all but \
                 one; make them distinct, or name a column of unique ids with --column event_id=COLUMN",
                self.bridge.columns.event_id_or_id().name
            )));
        }
        Ok(())
    }
}
