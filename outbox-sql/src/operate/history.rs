//! Walking history a stretch at a time. It has no index to search, so that settling stays cheap.

use crate::dialect::list;
use crate::driver::Row;
use crate::session::{scalar, snapshot};
use crate::tables::Tables;
use crate::{Dialect, Error, SqlStore};

/// On Postgres, history is a ring of this many weekly partitions.
pub(super) const WEEKS: u32 = 8;
/// About as many rows of a usual size as a Postgres block holds.
const ROWS_IN_A_BLOCK: i64 = 16;
const OFFSET_BITS: u32 = 16;

/// Where a row of history is: on Postgres a partition and a `ctid`, elsewhere a `position`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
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

/// A row of history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Entry {
    pub id: i64,
    pub place: Place,
    pub size: i64,
}

/// What to look for in a stretch, as conditions on row `o`.
pub(super) struct Quest<'a> {
    pub wanted: &'a str,
    pub notable: &'a str,
    /// An expression to read from each wanted row.
    pub detail: &'a str,
    /// About how many rows the stretch spans.
    pub rows: i64,
}

pub(super) struct Stretch<T> {
    /// The wanted rows with their details, in the order of their places.
    pub found: Vec<(Entry, T)>,
    pub has_notable: bool,
    /// Where the part's next stretch starts, if it has one.
    pub next: Option<Place>,
    /// A position that no row of the part is beyond.
    pub end: i64,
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

    /// A condition that row `o` of history is one of `entries`. A place can be used again once its
    /// row is gone, so the row id must match too.
    pub(super) fn is_among(&self, entries: &[Entry]) -> String {
        let each = |field: fn(&Entry) -> i64| entries.iter().map(field).collect::<Vec<_>>();
        let places = match self.dialect {
            Dialect::Postgres => {
                let ctids = entries.iter().map(|entry| format!("\"{}\"", entry.place.ctid()));
                let mut parts = each(|entry| entry.place.part.into());
                parts.sort_unstable();
                parts.dedup();
                let ctids = ctids.collect::<Vec<_>>().join(",");
                format!("o.week IN ({}) AND o.ctid = ANY('{{{ctids}}}'::tid[])", list(&parts))
            }
            _ => self.dialect.among("o.position", &each(|entry| entry.place.position)),
        };
        format!("{places} AND {}", self.dialect.among("o.id", &each(|entry| entry.id)))
    }
}

impl SqlStore {
    pub(super) async fn stretch<T>(
        &self,
        from: Place,
        quest: Quest<'_>,
        read_detail: fn(&Row, usize) -> Option<T>,
    ) -> Result<Stretch<T>, Error> {
        let Tables { dialect, history, .. } = &*self.tables;
        let Place { part, position } = from;
        let (locator, until, onward, end);
        if *dialect == Dialect::Postgres {
            locator = "o.ctid::text";
            until = ((position >> OFFSET_BITS) + quest.rows / ROWS_IN_A_BLOCK) << OFFSET_BITS;
            onward = format!("SELECT {until}");
            end = format!(
                "SELECT ((pg_relation_size('{}') / current_setting('block_size')::bigint) \
                 << {OFFSET_BITS}) - 1",
                self.tables.partition(part)
            );
        } else {
            locator = "o.position";
            until = position.saturating_add(quest.rows);
            onward = format!("SELECT min(o.position) FROM {history} o WHERE o.position >= {until}");
            end = format!("SELECT max(o.position) FROM {history} o");
        }
        let Quest { wanted, notable, detail, .. } = quest;
        let range = self.tables.is_between(from, Place { part, position: until });
        let rows = format!("FROM {history} o WHERE {range}");
        let queries = [
            format!("SELECT {locator}, o.id, o.size_bytes, {detail} {rows} AND {wanted}"),
            format!("SELECT 1 {rows} AND {notable} LIMIT 1"),
            onward,
            end,
        ];
        let [found, notable, onward, end] = snapshot(&*self.pool, &[history], queries).await?;
        let found = found.iter().filter_map(|row| {
            let position = row.int(0).or_else(|| Place::position_of(&row.text(0)?))?;
            let place = Place { part, position };
            Some((Entry { id: row.int(1)?, place, size: row.int(2)? }, read_detail(row, 3)?))
        });
        let mut found: Vec<_> = found.collect();
        found.sort_unstable_by_key(|(entry, _)| entry.place);
        let end = scalar(&end).unwrap_or(0);
        let next = scalar(&onward).filter(|next| *next <= end);
        let next = next.map(|position| Place { part, position });
        Ok(Stretch { found, has_notable: !notable.is_empty(), next, end })
    }
}
