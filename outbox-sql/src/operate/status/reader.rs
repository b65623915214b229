//! `outbox status`.

use std::time::Duration;

use super::counts::count_undelivered;
use crate::Error;
use crate::database::Database;
use crate::database::rows::Rows;
use crate::database::session::read;
use crate::database::sql_file::{SqlFile, sql};
use crate::migrate::check_schema;
use crate::operate::count::Count;
use crate::operate::settings::{Settings, StoredSettings};

static SQL: SqlFile = SqlFile::new(include_str!("reader.sql"));

/// The state of an outbox. Each undelivered event is in exactly one of the four counts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Events that wait only for a relay.
    pub pending: Count,
    /// Events that are being retried, or wait behind another event of their aggregate.
    pub held: Count,
    /// Events that wait for an operator.
    pub dead: Count,
    /// Events whose `deliver_at` is ahead.
    pub scheduled: Count,
    /// How long the oldest undelivered event has been due, if any is.
    pub oldest_undelivered: Option<Duration>,
    /// The names of the live relays, in order.
    pub relays: Vec<String>,
    /// For each lane, from 0, the relay that has a good lease on it.
    pub owners: Vec<Option<String>>,
    /// The stored settings, which include whether publishing is paused.
    pub settings: Settings,
}

/// Reads how delivery stands.
pub(crate) struct StatusReader<'a> {
    database: &'a Database,
}

impl<'a> StatusReader<'a> {
    pub fn of(database: &'a Database) -> Self {
        Self { database }
    }

    pub async fn status(&self) -> Result<Status, Error> {
        check_schema(self.database).await?;
        let Database { pool, tables, .. } = self.database;
        let stored = StoredSettings::of(self.database);
        let queries =
            [stored.query(), sql!(tables, SQL.live_relays), sql!(tables, SQL.lane_owners)];
        let [settings, relays, owners] = read(&**pool, queries).await?;
        let undelivered = count_undelivered(self.database).await?;
        Ok(Status {
            pending: undelivered.pending,
            held: undelivered.held,
            dead: undelivered.dead,
            scheduled: undelivered.scheduled,
            oldest_undelivered: undelivered.oldest,
            relays: relays.all()?,
            owners: owners.all()?,
            settings: stored.decode(settings)?,
        })
    }
}
