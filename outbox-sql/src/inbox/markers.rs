//! Markers, each of which records that an event has had its effect.

use outbox_core::Timestamp;
use outbox_core::inbox::Key;

use super::name::Name;
use super::tables::{ConsumerTables, consumer_sql, execute, run};
use crate::database::sql_file::SqlFile;
use crate::driver::{DbErrorKind, Executor};
use crate::{Dialect, Error};

static SQL: SqlFile = SqlFile::new(include_str!("markers.sql"));

/// The marker of one event, for one copy of it.
pub(super) struct Marker {
    pub source: Name,
    pub event_id: Name,
    /// When the broker stored the copy. The marker is dated no earlier.
    pub stored_at: Option<Timestamp>,
}

/// Renders a statement about one marker.
macro_rules! marker_sql {
    ($tables:expr, $file:ident.$name:ident, $marker:expr) => {{
        let Marker { source, event_id, stored_at } = $marker;
        let stored_at = stored_at.map_or(0, Timestamp::as_micros);
        consumer_sql!($tables, $file.$name, source, event_id, stored_at)
    }};
}

impl Marker {
    pub fn new(key: Key<'_>, stored_at: Option<Timestamp>) -> Self {
        Self { source: Name::of(key.source()), event_id: Name::of(key.id()), stored_at }
    }

    /// A statement that writes it, and fails on a repeat.
    pub fn insert_sql(&self, tables: &ConsumerTables) -> String {
        marker_sql!(tables, SQL.insert, self)
    }

    /// Writes it, and says whether it is new.
    pub async fn claim(
        &self,
        tables: &ConsumerTables,
        executor: &mut dyn Executor,
    ) -> Result<bool, Error> {
        let claim = marker_sql!(tables, SQL.claim, self);
        if tables.dialect != Dialect::MySql {
            return Ok(execute(executor, claim).await? == 1);
        }
        match executor.script(&claim).await {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == DbErrorKind::Duplicate => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    pub async fn delete(
        &self,
        tables: &ConsumerTables,
        executor: &mut dyn Executor,
    ) -> Result<(), Error> {
        run(executor, marker_sql!(tables, SQL.delete, self)).await
    }

    /// Dates the existing marker no earlier than this copy.
    pub async fn renew(
        &self,
        tables: &ConsumerTables,
        executor: &mut dyn Executor,
    ) -> Result<(), Error> {
        if self.stored_at.is_none() {
            return Ok(());
        }
        run(executor, marker_sql!(tables, SQL.renew, self)).await
    }
}
