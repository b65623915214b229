//! The settings that are stored in the database, and the lock under which an operator writes.

use std::time::Duration;

use crate::Error;
use crate::database::Database;
use crate::database::rows::{Rows, row};
use crate::database::session::Session;
use crate::database::sql_file::{SqlFile, sql};
use crate::dialect::span_micros;
use crate::driver::Row;
use crate::migrate::check_schema;
use crate::tables::Sequence;

static SQL: SqlFile = SqlFile::new(include_str!("settings.sql"));

const MOST_LANES: u32 = 256;

/// The settings that are stored with an outbox, so that every relay and command agrees on them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The CloudEvents `source` of its events. Consumers deduplicate by source and id.
    pub source: String,
    /// How long published events are kept, at least. With zero they are deleted when settled.
    pub retention: Duration,
    /// How many lanes the aggregates are spread over. Each has one relay at a time.
    pub lanes: u32,
    /// Whether publishing is paused.
    pub paused: bool,
    /// Whether history must be archived before it is removed. If so, relays leave it alone.
    pub archive: bool,
}

/// Changes to [`Settings`]. `None` leaves a setting as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Configure {
    /// A new source. An event sent both before and after the change counts as two to a consumer.
    pub source: Option<String>,
    /// A new retention.
    pub retention: Option<Duration>,
    /// A new number of lanes, from 1 to 256.
    pub lanes: Option<u32>,
    /// Whether history must be archived before it is removed.
    pub archive: Option<bool>,
}

row! {
    struct SettingsRow {
        source: String,
        retention_seconds: u64,
        lanes: u32,
        paused: bool,
        archive: bool,
    }
}

/// Reads and changes an outbox's [`Settings`].
pub(crate) struct StoredSettings<'a> {
    database: &'a Database,
}

impl<'a> StoredSettings<'a> {
    pub fn of(database: &'a Database) -> Self {
        Self { database }
    }

    pub async fn settings(&self) -> Result<Settings, Error> {
        check_schema(self.database).await?;
        self.decode(self.database.rows(self.query()).await?)
    }

    /// Reads them inside a transaction.
    pub async fn read_in(&self, session: &mut Session) -> Result<Settings, Error> {
        self.decode(session.query(self.query(), vec![]).await?)
    }

    /// The query for them, to send together with others. [`decode`](Self::decode) reads its answer.
    pub fn query(&self) -> String {
        sql!(self.database.tables, SQL.read_settings)
    }

    pub fn decode(&self, rows: Vec<Row>) -> Result<Settings, Error> {
        let SettingsRow { source, retention_seconds, lanes, paused, archive } =
            rows.optional()?.ok_or_else(|| self.row_is_missing())?;
        let retention = Duration::from_secs(retention_seconds);
        Ok(Settings { source, retention, lanes, paused, archive })
    }

    pub fn row_is_missing(&self) -> Error {
        Error::Schema(format!("{} has lost its row; restore it", self.database.tables.settings))
    }

    pub async fn has_published(&self) -> Result<bool, Error> {
        let tables = &self.database.tables;
        if !self.database.rows(sql!(tables, SQL.any_history)).await?.is_empty() {
            return Ok(true);
        }
        // History may have expired, or never be kept.
        let leased = self.database.rows(sql!(tables, SQL.any_lane_ever_leased)).await?;
        Ok(!leased.is_empty() && Sequence::of(self.database).last_row_id().await? > 0)
    }

    pub async fn configure(&self, change: &Configure) -> Result<Settings, Error> {
        check_schema(self.database).await?;
        let tables = &self.database.tables;
        let (mut session, highest_fence) = self.lock_all_lanes().await?;
        let old = self.read_in(&mut session).await?;
        let new = change.applied_to(&old)?;
        let retention_seconds = new.retention.as_secs();
        let archive = u8::from(new.archive);
        let update = sql!(tables, SQL.update_settings, retention_seconds, archive);
        self.check_updated(session.execute(update, vec![new.source.as_str().into()]).await?)?;
        if new.source != old.source || new.lanes != old.lanes {
            // Each relay must read the settings anew, so a higher fence ends every lease.
            let fence = highest_fence + 1;
            let lane_count = new.lanes;
            session.execute(sql!(tables, SQL.delete_other_lanes), vec![]).await?;
            let reset = sql!(tables, SQL.reset_first_lane, lane_count, fence);
            let first_missing = u32::from(session.execute(reset, vec![]).await? > 0);
            if first_missing < lane_count {
                let new_lane = |lane| sql!(tables, SQL.new_lane, lane, lane_count, fence);
                let rows = Vec::from_iter((first_missing..lane_count).map(new_lane)).join(", ");
                session.execute(sql!(tables, SQL.insert_lanes, rows), vec![]).await?;
            }
        }
        session.commit().await?;
        Ok(new)
    }

    pub async fn set_paused(&self, paused: bool) -> Result<(), Error> {
        // Says what is wrong if the tables or the row are missing.
        self.settings().await?;
        let mut session = Session::begin(&*self.database.pool).await?;
        let update = sql!(self.database.tables, SQL.set_paused, paused = u8::from(paused));
        self.check_updated(session.execute(update, vec![]).await?)?;
        session.commit().await
    }

    /// Begins an operator's write, which no relay's write overlaps. It also returns the highest of
    /// the lanes' fences.
    pub async fn lock_all_lanes(&self) -> Result<(Session, i64), Error> {
        let tables = &self.database.tables;
        let locks = [sql!(tables, SQL.lock_settings), sql!(tables, SQL.lock_lanes)];
        let (session, [_, fences]) = Session::begin_with(&*self.database.pool, locks).await?;
        Ok((session, fences.all()?.into_iter().fold(0, i64::max)))
    }

    fn check_updated(&self, rows: u64) -> Result<(), Error> {
        if rows > 0 {
            return Ok(());
        }
        Err(Error::Schema(format!(
            "updating {} has no effect, so nothing was changed; drop the trigger or rule that \
             prevents it",
            self.database.tables.settings
        )))
    }
}

impl Configure {
    pub(super) fn applied_to(&self, old: &Settings) -> Result<Settings, Error> {
        self.validate()?;
        // Rounding up keeps a short retention from becoming none at all.
        let seconds = (span_micros(self.retention.unwrap_or(old.retention)) + 999_999) / 1_000_000;
        let new = Settings {
            source: self.source.as_deref().map_or(old.source.as_str(), str::trim).to_owned(),
            retention: Duration::from_secs(seconds.unsigned_abs()),
            lanes: self.lanes.unwrap_or(old.lanes),
            paused: old.paused,
            archive: self.archive.unwrap_or(old.archive),
        };
        if new.archive && new.retention.is_zero() {
            return Err(Error::InvalidSetting(
                "a retention of zero deletes events before they can be archived; \
                 choose a longer retention, or do without the archive"
                    .into(),
            ));
        }
        Ok(new)
    }

    fn validate(&self) -> Result<(), Error> {
        if let Some(lanes) = self.lanes.filter(|lanes| !(1..=MOST_LANES).contains(lanes)) {
            return Err(Error::InvalidSetting(format!(
                "an outbox cannot have {lanes} lanes; choose from 1 to {MOST_LANES}"
            )));
        }
        let is_uri = |text: &str| {
            let allowed = |b: u8| b.is_ascii_graphic() && !br#""<>\^`{|}"#.contains(&b);
            (1..=255).contains(&text.len()) && text.bytes().all(allowed)
        };
        match self.source.as_deref().filter(|source| !is_uri(source.trim())) {
            Some(source) => Err(Error::InvalidSetting(format!(
                "the source {source:?} is not a URI of at most 255 characters; use one like urn:shop:orders"
            ))),
            None => Ok(()),
        }
    }
}
