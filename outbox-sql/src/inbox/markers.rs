//! Markers, each of which records that an event has had its effect.

use std::collections::HashSet;

use outbox_core::Timestamp;
use outbox_core::inbox::Key;

use super::name::Name;
use super::tables::{ConsumerTables, consumer_sql, execute, query, run};
use crate::database::rows::{Rows, row};
use crate::database::sql_file::SqlFile;
use crate::driver::{DbErrorKind, Executor};
use crate::{Dialect, Error};

static SQL: SqlFile = SqlFile::new(include_str!("markers.sql"));

/// With the longest names, this many take under half a megabyte.
const MARKERS_IN_A_STATEMENT: usize = 500;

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

    /// The same for every copy of its event.
    pub fn event(&self) -> (&Name, &Name) {
        (&self.source, &self.event_id)
    }

    pub async fn delete(
        &self,
        tables: &ConsumerTables,
        executor: &mut dyn Executor,
    ) -> Result<(), Error> {
        run(executor, self.delete_sql(tables)).await
    }

    pub fn delete_sql(&self, tables: &ConsumerTables) -> String {
        marker_sql!(tables, SQL.delete, self)
    }

    /// A statement that dates the existing marker no earlier than this copy, if this has a date.
    pub fn renew_sql(&self, tables: &ConsumerTables) -> Option<String> {
        self.stored_at.map(|_| marker_sql!(tables, SQL.renew, self))
    }
}

/// Writes markers with few statements, and says of each whether it is new. Of two for one event,
/// only the first can be.
pub(super) async fn claim_all(
    tables: &ConsumerTables,
    executor: &mut dyn Executor,
    markers: &[Marker],
) -> Result<Vec<bool>, Error> {
    // Two transactions that took the same markers in different orders would deadlock.
    let mut places = Vec::from_iter(0..markers.len());
    places.sort_by_key(|&place| markers[place].event());
    places.dedup_by_key(|place| markers[*place].event());
    let mut are_new = vec![false; markers.len()];
    for places in places.chunks(MARKERS_IN_A_STATEMENT) {
        let distinct = Vec::from_iter(places.iter().map(|&place| &markers[place]));
        for (&place, is_new) in
            places.iter().zip(claim_distinct(tables, executor, &distinct).await?)
        {
            are_new[place] = is_new;
        }
    }
    Ok(are_new)
}

row! {
    struct Written {
        source: String,
        event_id: String,
    }
}

async fn claim_distinct(
    tables: &ConsumerTables,
    executor: &mut dyn Executor,
    markers: &[&Marker],
) -> Result<Vec<bool>, Error> {
    let listed = Vec::from_iter(markers.iter().map(|&it| marker_sql!(tables, SQL.listed, it)));
    let claim = consumer_sql!(tables, SQL.claim_all, markers = listed.join(", "));
    if tables.dialect == Dialect::Postgres {
        let written: Vec<Written> = query(executor, claim).await?.all()?;
        let written: HashSet<_> = written.iter().map(|it| (&*it.source, &*it.event_id)).collect();
        let is_new = |it: &&Marker| written.contains(&(it.source.as_str(), it.event_id.as_str()));
        return Ok(markers.iter().map(is_new).collect());
    }
    match executor.script(&claim).await {
        Ok(()) => Ok(vec![true; markers.len()]),
        Err(error) if error.kind() == DbErrorKind::Duplicate => {
            let mut are_new = Vec::with_capacity(markers.len());
            for marker in markers {
                are_new.push(marker.claim(tables, executor).await?);
            }
            Ok(are_new)
        }
        Err(error) => Err(error.into()),
    }
}
