//! [`SqlStore`]: every public call on an outbox's database, each handed to the room that does it.

mod port;

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use outbox_core::Finding;
use outbox_core::relay::Config;

use crate::adopt::{Adopt, Adopter, Adoption, BridgeRemoval};
use crate::database::Database;
use crate::doctor::{Checkup, Doctor};
use crate::job::Job;
use crate::migrate::{Migrated, OUTBOX_SCHEMA};
use crate::operate::{
    BacklogSignal, Cleanup, Configure, DrainWatch, Heads, HeldCause, HeldEvent, HeldEvents,
    HeldFilter, Purge, ReplayRequest, ReplaySearch, Settings, Status, StatusReader, StoredSettings,
};
use crate::tables::Sequence;
use crate::{Dialect, Error, Outbox};

/// An outbox in a database: what a relay drains, and what an operator inspects and configures.
///
/// Make one with [`Outbox::store`](crate::Outbox::store). It is cheap to clone.
#[derive(Clone)]
pub struct SqlStore {
    pub(crate) database: Database,
    purge: Arc<Mutex<Purge>>,
}

impl SqlStore {
    pub(crate) fn new(database: Database) -> Self {
        Self { database, purge: Arc::default() }
    }

    /// The outbox that it is the store of.
    pub fn outbox(&self) -> Outbox {
        Outbox { name: Arc::new(self.database.tables.name.clone()) }
    }

    /// The kind of database it is in.
    pub fn dialect(&self) -> Dialect {
        self.database.dialect()
    }

    /// Fails if this store's SQLite file has been replaced or removed. Every other call then fails
    /// too, and only a new pool helps. It asks no database.
    pub fn check_file(&self) -> Result<(), Error> {
        Ok(self.database.file.check()?)
    }

    /// Creates the tables, or brings them up to date. Any number of instances may do so at once.
    pub async fn migrate(&self) -> Result<Migrated, Error> {
        OUTBOX_SCHEMA.migrate(&*self.database.pool, &self.database.tables.name).await
    }

    /// Reads the outbox's state. It takes no locks, and reads a bounded number of rows: a table
    /// of more than 20,000 events is estimated from samples.
    pub async fn status(&self) -> Result<Status, Error> {
        StatusReader::of(&self.database).status().await
    }

    /// Reads the stored settings.
    pub async fn settings(&self) -> Result<Settings, Error> {
        StoredSettings::of(&self.database).settings().await
    }

    /// Changes the stored settings, and returns them. A new source or number of lanes makes every
    /// relay start over, so what was in flight is sent again.
    ///
    /// It asks nobody: see [`history_lost_by`](Self::history_lost_by) and
    /// [`has_published`](Self::has_published).
    pub async fn configure(&self, change: &Configure) -> Result<Settings, Error> {
        StoredSettings::of(&self.database).configure(change).await
    }

    /// Whether any event may have been published, so that consumers know the present source.
    pub async fn has_published(&self) -> Result<bool, Error> {
        StoredSettings::of(&self.database).has_published().await
    }

    /// Pauses or resumes publishing. Writers, settling and leases go on either way.
    pub async fn set_paused(&self, paused: bool) -> Result<(), Error> {
        StoredSettings::of(&self.database).set_paused(paused).await
    }

    /// Up to `limit` heads of held aggregates: the dead first, then those that wait for a
    /// destination, then the rest.
    pub async fn held(&self, filter: &HeldFilter, limit: usize) -> Result<Vec<HeldEvent>, Error> {
        HeldEvents::of(&self.database).held(filter, limit).await
    }

    /// The first `limit` held events of the aggregate that holds this event, head first. It is
    /// empty if the event is not held. Finding an event that is no head reads the whole table.
    pub async fn held_queue(&self, event_id: &str, limit: usize) -> Result<Vec<HeldEvent>, Error> {
        HeldEvents::of(&self.database).held_queue(event_id, limit).await
    }

    /// The heads that match, grouped by why they are held: the dead first, and then by number.
    pub async fn held_causes(&self, filter: &HeldFilter) -> Result<Vec<HeldCause>, Error> {
        HeldEvents::of(&self.database).held_causes(filter).await
    }

    /// Selects the heads that match, to [retry](Heads::retry) or [discard](Heads::discard) them.
    pub async fn heads(&self, filter: &HeldFilter) -> Result<Heads, Error> {
        Heads::select(&self.database, filter).await
    }

    /// [Retries](Heads::retry) the head with this event id, and returns how many there were.
    pub async fn retry(&self, event_id: &str) -> Result<u64, Error> {
        self.heads(&HeldFilter::id(event_id)).await?.retry().run(|_| async {}).await
    }

    /// [Discards](Heads::discard) the head with this event id, and returns how many there were.
    pub async fn discard(&self, event_id: &str, reason: &str) -> Result<u64, Error> {
        self.heads(&HeldFilter::id(event_id)).await?.discard(reason)?.run(|_| async {}).await
    }

    /// Prepares to search history for the events to replay.
    pub async fn replay(&self, request: &ReplayRequest) -> Result<ReplaySearch, Error> {
        ReplaySearch::new(&self.database, request).await
    }

    /// A cleanup that deletes. It fails if the settings call for an archive.
    pub async fn cleanup(&self) -> Result<Cleanup, Error> {
        Cleanup::deleting(&self.database).await
    }

    /// A cleanup that first writes each batch to a gzip JSON Lines file in `directory`, and syncs
    /// it. That blocks the calling thread. An interrupted batch is archived again by the next run.
    ///
    /// It turns the `archive` setting on, so that relays stop deleting what should be archived.
    #[cfg(feature = "archive")]
    pub async fn cleanup_to_archive(
        &self,
        directory: impl Into<std::path::PathBuf>,
    ) -> Result<Cleanup, Error> {
        Cleanup::archiving(&self.database, directory.into()).await
    }

    /// A cleanup that removes nothing, and counts all that would go, in truncated weeks too.
    pub async fn cleanup_dry_run(&self, archiving: bool) -> Result<Cleanup, Error> {
        Cleanup::dry_run(&self.database, archiving).await
    }

    /// A cleanup that removes nothing, and counts the history that relays would delete after
    /// `change`. It counts none if the change keeps history for as long as before, or archives it.
    pub async fn history_lost_by(&self, change: &Configure) -> Result<Cleanup, Error> {
        Cleanup::counting_losses(&self.database, change).await
    }

    /// Starts to follow a drain.
    pub fn watch_drain(&self) -> DrainWatch {
        DrainWatch::new(&self.database)
    }

    /// A backlog signal that asks the database at most once in `every`.
    pub fn backlog_signal(&self, every: Duration) -> BacklogSignal {
        BacklogSignal::new(&self.database, every)
    }

    /// Adds the `outbox_backlog_*` gauges to the host's registry. Call it inside a tokio runtime.
    ///
    /// One task reads the [status](Self::status) every five seconds until the registry is dropped,
    /// so a scrape never waits for the database. While that fails, `outbox_backlog_up` is 0 and
    /// the other gauges are left out.
    #[cfg(feature = "metrics")]
    pub fn metrics(&self, registry: &mut prometheus_client::registry::Registry) {
        crate::operate::register_gauges(&self.database, registry)
    }

    /// The last row id handed out, or 0. It rises by one for each event that is written, rolled
    /// back, replayed or comes due, and is cheap to read. MySQL may skip some in a bulk insert.
    pub async fn last_row_id(&self) -> Result<i64, Error> {
        Sequence::of(&self.database).last_row_id().await
    }

    /// Checks the schema, this role's grants, the id sequence, the database's durability, old open
    /// transactions, marker retention and whether events are flowing. Run it as the relay's role.
    ///
    /// It fails only if the database cannot be read at all. A check that fails is a finding.
    pub async fn doctor(&self, checkup: &Checkup) -> Result<Vec<Finding>, Error> {
        Doctor::of(&self.database).doctor(checkup).await
    }

    /// Up to 100 destinations, for a broker's `diagnose`: where `config` sends a sample of the
    /// events in each table.
    pub async fn destinations(&self, config: &Config) -> Result<Vec<String>, Error> {
        Doctor::of(&self.database).destinations(config).await
    }

    /// Looks at another outbox's table, and plans a bridge from it into this outbox.
    pub async fn adoption(&self, adopt: &Adopt) -> Result<Adoption, Error> {
        Adopter::of(&self.database).adoption(adopt).await
    }

    /// Plans to take the bridge off the old table `[SCHEMA.]NAME`.
    pub async fn bridge_removal(&self, table: &str) -> Result<BridgeRemoval, Error> {
        Adopter::of(&self.database).bridge_removal(table).await
    }
}

impl fmt::Debug for SqlStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SqlStore({:?})", self.database)
    }
}
