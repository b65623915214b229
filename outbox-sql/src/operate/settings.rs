use std::time::Duration;

use crate::Error;
use crate::database::Database;
use crate::database::names::Tables;
use crate::database::query::text;
use crate::database::session::Session;
use crate::dialect::span_micros;
use crate::driver::{Param, Row};
use crate::migrate::check_schema;
use crate::tables::Sequence;

const MOST_LANES: u32 = 256;
/// A relay takes its fence from the clock, in microseconds. `configure` alone only counts up from 0.
const LOWEST_FENCE_OF_A_LEASE: i64 = 1_000_000_000_000;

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

/// Reads and changes the stored settings.
pub(crate) struct StoredSettings<'a> {
    pub(crate) database: &'a Database,
}

impl<'a> StoredSettings<'a> {
    pub fn of(database: &'a Database) -> Self {
        Self { database }
    }
}

impl StoredSettings<'_> {
    pub(crate) async fn settings(&self) -> Result<Settings, Error> {
        check_schema(self.database).await?;
        self.read_settings(&self.database.rows(self.settings_query()).await?)
    }

    pub(crate) fn settings_query(&self) -> String {
        let Tables { settings, lanes, .. } = &*self.database.tables;
        format!(
            "SELECT source, retention_seconds, (SELECT count(*) FROM {lanes}), paused, archive \
             FROM {settings}"
        )
    }

    /// Reads the answer to [`Self::settings_query`]. A missing row must not pass for a retention of zero.
    pub(crate) fn read_settings(&self, rows: &[Row]) -> Result<Settings, Error> {
        let lost = || format!("{} has lost its row; restore it", self.database.tables.settings);
        let row = rows.first().ok_or_else(|| Error::Schema(lost()))?;
        Ok(Settings {
            source: text(row, 0),
            retention: Duration::from_secs(row.int(1).unwrap_or_default().max(0).unsigned_abs()),
            lanes: row.int(2).and_then(|lanes| lanes.try_into().ok()).unwrap_or(1),
            paused: row.int(3) != Some(0),
            archive: row.int(4) != Some(0),
        })
    }

    pub(crate) async fn has_published(&self) -> Result<bool, Error> {
        let Tables { history, lanes, .. } = &*self.database.tables;
        let any_row = |rows: String| self.database.rows(format!("SELECT 1 FROM {rows} LIMIT 1"));
        if !any_row(history.clone()).await?.is_empty() {
            return Ok(true);
        }
        // History may have expired, or never be kept.
        let leased = any_row(format!("{lanes} WHERE fence >= {LOWEST_FENCE_OF_A_LEASE}")).await?;
        Ok(!leased.is_empty() && Sequence::of(self.database).last_row_id().await? > 0)
    }

    pub(crate) async fn configure(&self, change: &Configure) -> Result<Settings, Error> {
        check_schema(self.database).await?;
        let lanes = &self.database.tables.lanes;
        let (mut session, fences) = self.lock_all_lanes().await?;
        let old = self.read_settings(&session.query(self.settings_query(), vec![]).await?)?;
        let new = change.applied_to(&old)?;
        let assignments = format!(
            "source = ?, retention_seconds = {}, archive = {}",
            new.retention.as_secs(),
            u8::from(new.archive)
        );
        self.update_settings(&mut session, &assignments, vec![new.source.as_str().into()]).await?;
        if (&new.source, new.lanes) != (&old.source, old.lanes) {
            // Aggregates change lanes, so no old lease may stay good.
            let fence = fences.into_iter().max().unwrap_or_default() + 1;
            let rows =
                (0..new.lanes).map(|lane| format!("({lane}, {}, {fence}, NULL, 0)", new.lanes));
            let insert = format!(
                "INSERT INTO {lanes} (lane, lane_count, fence, owner, expires_at) VALUES {}",
                rows.collect::<Vec<_>>().join(", ")
            );
            session.execute(format!("DELETE FROM {lanes}"), vec![]).await?;
            session.execute(insert, vec![]).await?;
        }
        session.commit().await?;
        Ok(new)
    }

    pub(crate) async fn set_paused(&self, paused: bool) -> Result<(), Error> {
        self.settings().await?;
        let mut session = Session::begin(&*self.database.pool).await?;
        self.update_settings(&mut session, &format!("paused = {}", u8::from(paused)), vec![])
            .await?;
        session.commit().await
    }

    /// Begins a write for an operator, which no step overlaps, and returns the lanes' fences.
    pub(crate) async fn lock_all_lanes(&self) -> Result<(Session, Vec<i64>), Error> {
        let Tables { dialect, lanes, settings, .. } = &*self.database.tables;
        let lock = dialect.for_update();
        // The settings come first: while another operator replaces the lanes, locking those alone
        // would wait for the old rows and then miss the new ones.
        let locks = [
            format!("SELECT id FROM {settings} {lock}"),
            format!("SELECT fence FROM {lanes} ORDER BY lane {lock}"),
        ];
        let (session, [_, fences]) = Session::begin_with(&*self.database.pool, locks).await?;
        Ok((session, crate::database::session::first_column(&fences)))
    }

    async fn update_settings(
        &self,
        session: &mut Session,
        assignments: &str,
        params: Vec<Param<'_>>,
    ) -> Result<(), Error> {
        let settings = &self.database.tables.settings;
        match session.execute(format!("UPDATE {settings} SET {assignments}"), params).await? {
            0 => Err(Error::Schema(format!(
                "updating {settings} has no effect, so nothing was changed; drop the trigger or \
                 rule that prevents it"
            ))),
            _ => Ok(()),
        }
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
