//! Walking history a stretch at a time. It has no index to search, so that settling stays cheap.
//!
//! A row's place is only a hint of where to find it. On Postgres a rewrite of the table or an update
//! moves rows, and both Postgres and SQLite give a deleted row's place to a new one. So a walk
//! watches for [`Rewrites`], and what acts on rows first asks whether they are
//! [`still_there`](crate::SqlStore::still_there).

use std::collections::{BTreeMap, HashSet};

use sha2::{Digest, Sha256};

use crate::database::Database;
use crate::database::names::Tables;
use crate::database::session::{Session, scalar, snapshot};
use crate::driver::{Row, Value};
use crate::{Dialect, Error};

/// On Postgres, history is a ring of this many weekly partitions.
pub(super) const WEEKS: u32 = 8;
/// About as many rows of a usual size as a Postgres block holds.
const ROWS_IN_A_BLOCK: i64 = 16;
const OFFSET_BITS: u32 = 16;
/// How often a job may have to go back without getting any further.
pub(super) const MOST_RESTARTS: u32 = 5;

/// Where a row of history is: on Postgres a partition and a `ctid`, elsewhere a `position`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Place {
    pub part: u32,
    pub position: i64,
}

impl Place {
    fn ctid(self) -> String {
        let offset = self.position & ((1 << OFFSET_BITS) - 1);
        format!("({},{offset})", self.position >> OFFSET_BITS)
    }

    fn position_of(ctid: &str) -> Option<i64> {
        let (block, offset) = ctid.trim_matches(['(', ')']).split_once(',')?;
        Some(block.parse::<i64>().ok()? << OFFSET_BITS | offset.parse::<i64>().ok()?)
    }
}

/// 128 bits of hash, which stand for a text that may be much longer.
pub(super) type Fingerprint = [u8; 16];

pub(super) fn fingerprint(text: &[u8]) -> Fingerprint {
    let digest = Sha256::digest(text);
    std::array::from_fn(|index| digest[index])
}

/// A row of history. Row ids can be used again too, so it takes all of this to know one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Entry {
    pub place: Place,
    pub id: i64,
    pub event: Fingerprint,
    pub settled_at: i64,
    pub size: i64,
}

impl Entry {
    /// How many columns [`Tables::entry_columns`] has.
    const COLUMNS: usize = 6;

    /// Reads a row that begins with [`Tables::entry_columns`], and returns the rest of it too.
    pub fn read(mut row: Row) -> Result<(Self, Row), Error> {
        let entry = || {
            let position = row.int(1).or_else(|| Place::position_of(&row.text(1)?))?;
            let Value::Bytes(event_id) = row.values.get(3)? else { return None };
            Some(Self {
                place: Place { part: row.int(0)?.try_into().ok()?, position },
                id: row.int(2)?,
                event: fingerprint(event_id),
                settled_at: row.int(4)?,
                size: row.int(5)?,
            })
        };
        let entry = entry().ok_or_else(|| {
            Error::Schema("a row of history has no valid id or event_id; mend or delete it".into())
        })?;
        Ok((
            entry,
            Row {
                names: row.names[Self::COLUMNS..].into(),
                values: row.values.split_off(Self::COLUMNS),
            },
        ))
    }
}

/// What to look for in a stretch, as conditions on row `o`.
pub(super) struct Quest<'a> {
    pub wanted: &'a str,
    pub notable: &'a str,
    /// Further expressions to read from each wanted row.
    pub details: &'a [&'a str],
    /// About how many rows the stretch spans.
    pub rows: i64,
}

pub(super) struct Stretch {
    /// The wanted rows with their details, in the order of their places.
    pub found: Vec<(Entry, Row)>,
    pub has_notable: bool,
    /// Where the part's next stretch starts, if it has one.
    pub next: Option<Place>,
    /// A position that no row of the part is beyond.
    pub end: i64,
    /// The file that holds the part, on Postgres.
    file: Option<i64>,
}

/// Notices when a part is rewritten in the middle of a walk. `VACUUM FULL`, `CLUSTER` and pg_repack
/// each give it a new file, and may move rows from ahead of the walk to behind it.
#[derive(Debug, Default)]
pub(super) struct Rewrites {
    file: Option<i64>,
    restarts: u32,
}

impl Rewrites {
    /// Where to go back to, if `stretch`, read at `from`, does not follow on from the one before.
    pub fn restart(&mut self, from: Place, stretch: &Stretch) -> Result<Option<Place>, Error> {
        let before = std::mem::replace(&mut self.file, stretch.file);
        if from.position == 0 || before.is_none() || before == stretch.file {
            return Ok(None);
        }
        self.restarts += 1;
        if self.restarts > MOST_RESTARTS {
            return Err(Error::Schema(
                "history keeps being rewritten, as by VACUUM FULL, CLUSTER or pg_repack, so rows \
                 would be missed; run this again when that has ended"
                    .into(),
            ));
        }
        Ok(Some(Place { position: 0, ..from }))
    }

    /// The job has done work that a restart will not undo.
    pub fn note_progress(&mut self) {
        self.restarts = 0;
    }
}

impl Tables {
    pub(super) fn partition(&self, part: u32) -> String {
        self.name.table(self.dialect, &format!("_history_{part}"))
    }

    /// The start of the part of history after the one that `place` is in.
    pub(super) fn next_part(&self, place: Place) -> Option<Place> {
        let part = place.part + 1;
        (part < self.dialect.pick(WEEKS, 1, 1)).then_some(Place { part, position: 0 })
    }

    /// A condition that row `o` of history lies from `low` up to, but not at, `high` of the same part.
    pub(super) fn is_between(&self, low: Place, high: Place) -> String {
        if self.dialect == Dialect::Postgres {
            let (week, low, high) = (low.part, low.ctid(), high.ctid());
            return format!("o.week = {week} AND o.ctid >= '{low}' AND o.ctid < '{high}'");
        }
        format!("o.position >= {} AND o.position < {}", low.position, high.position)
    }

    /// A condition that row `o` of history is at the place of one of `entries`, and has the row id
    /// of one. On Postgres there must be some.
    pub(super) fn is_among(&self, entries: &[Entry]) -> String {
        let each = |field: fn(&Entry) -> i64| entries.iter().map(field).collect::<Vec<_>>();
        let places = match self.dialect {
            Dialect::Postgres => {
                let mut parts = BTreeMap::<u32, Vec<String>>::new();
                for Entry { place, .. } in entries {
                    parts.entry(place.part).or_default().push(format!("\"{}\"", place.ctid()));
                }
                let parts = parts.iter().map(|(week, ctids)| {
                    format!("o.week = {week} AND o.ctid = ANY('{{{}}}'::tid[])", ctids.join(","))
                });
                Vec::from_iter(parts).join(" OR ")
            }
            _ => self.dialect.among("o.position", &each(|entry| entry.place.position)),
        };
        format!("({places}) AND {}", self.dialect.among("o.id", &each(|entry| entry.id)))
    }

    /// What [`Entry::read`] needs of row `o`.
    pub(super) fn entry_columns(&self) -> String {
        format!(
            "{}, o.id, o.event_id, coalesce({}, 0), coalesce(o.size_bytes, 0)",
            self.dialect.pick("o.week, o.ctid::text", "0, o.position", "0, o.position"),
            self.dialect.micros("o.settled_at")
        )
    }
}

/// Reads history, and starts the jobs that work on it.
pub(crate) struct History<'a> {
    pub(crate) database: &'a Database,
}

impl<'a> History<'a> {
    pub fn of(database: &'a Database) -> Self {
        Self { database }
    }
}

impl History<'_> {
    pub(super) async fn stretch(&self, from: Place, quest: Quest<'_>) -> Result<Stretch, Error> {
        let Tables { dialect, history, .. } = &*self.database.tables;
        let Place { part, position } = from;
        let (until, onward, extent);
        if *dialect == Dialect::Postgres {
            let partition = self.database.tables.partition(part);
            until = ((position >> OFFSET_BITS) + quest.rows / ROWS_IN_A_BLOCK) << OFFSET_BITS;
            onward = format!("SELECT {until}");
            extent = format!(
                "SELECT ((pg_relation_size('{partition}') / current_setting('block_size')::bigint) \
                 << {OFFSET_BITS}) - 1, pg_relation_filenode('{partition}')::bigint"
            );
        } else {
            until = position.saturating_add(quest.rows);
            onward = format!("SELECT min(o.position) FROM {history} o WHERE o.position >= {until}");
            extent = format!("SELECT max(o.position) FROM {history} o");
        }
        let Quest { wanted, notable, details, .. } = quest;
        let columns =
            [&[self.database.tables.entry_columns().as_str()], details].concat().join(", ");
        let range = self.database.tables.is_between(from, Place { part, position: until });
        let rows = format!("FROM {history} o WHERE {range}");
        let queries = [
            format!("SELECT {columns} {rows} AND {wanted}"),
            format!("SELECT 1 {rows} AND {notable} LIMIT 1"),
            onward,
            extent,
        ];
        let [found, notable, onward, extent] =
            snapshot(&*self.database.pool, &[history], queries).await?;
        let mut found: Vec<_> = found.into_iter().map(Entry::read).collect::<Result<_, _>>()?;
        found.sort_unstable_by_key(|(entry, _)| entry.place);
        let end = scalar(&extent).unwrap_or(0);
        let file = extent.first().and_then(|row| row.int(1));
        let next = scalar(&onward).filter(|next| *next <= end);
        let next = next.map(|position| Place { part, position });
        Ok(Stretch { found, has_notable: !notable.is_empty(), next, end, file })
    }

    /// Those of `entries` that are still at their places. Asking takes a lock that keeps a rewrite
    /// out until `session` ends.
    pub(super) async fn still_there(
        &self,
        session: &mut Session,
        entries: &[Entry],
    ) -> Result<Vec<Entry>, Error> {
        let (columns, wanted) =
            (self.database.tables.entry_columns(), self.database.tables.is_among(entries));
        let query =
            format!("SELECT {columns} FROM {} o WHERE {wanted}", self.database.tables.history);
        let mut there = HashSet::new();
        for row in session.query(query, vec![]).await? {
            there.insert(Entry::read(row)?.0);
        }
        Ok(entries.iter().copied().filter(|entry| there.contains(entry)).collect())
    }
}
