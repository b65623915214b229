use std::time::Duration;

use super::StoredSettings;
use super::{Count, Settings};
use crate::Error;
use crate::database::Database;
use crate::database::names::Tables;
use crate::database::session::read;
use crate::migrate::check_schema;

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
    pub(crate) database: &'a Database,
}

impl<'a> StatusReader<'a> {
    pub fn of(database: &'a Database) -> Self {
        Self { database }
    }
}

impl StatusReader<'_> {
    pub(crate) async fn status(&self) -> Result<Status, Error> {
        check_schema(self.database).await?;
        let Tables { dialect, lanes, relays, .. } = &*self.database.tables;
        let live = format!("expires_at > {}", dialect.now());
        let queries = [
            StoredSettings::of(self.database).settings_query(),
            format!("SELECT name FROM {relays} WHERE {live} ORDER BY name"),
            format!("SELECT CASE WHEN {live} THEN owner END FROM {lanes} ORDER BY lane"),
        ];
        let [settings, relays, owners] = read(&*self.database.pool, queries).await?;
        let census = self.census().await?;
        Ok(Status {
            pending: census.pending,
            held: census.held,
            dead: census.dead,
            scheduled: census.scheduled,
            oldest_undelivered: census.oldest,
            relays: relays.iter().filter_map(|row| row.text(0)).collect(),
            owners: owners.iter().map(|row| row.text(0)).collect(),
            settings: StoredSettings::of(self.database).read_settings(&settings)?,
        })
    }
}
