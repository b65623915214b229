//! Reading history a page at a time. It has no index to search, so that settling stays cheap.
//!
//! A row's [`Address`] is only a hint of where to find it. On Postgres a rewrite of the table or an
//! update moves rows, and both Postgres and SQLite give a deleted row's address to a new one. So a
//! scan keeps a [`RewriteWatch`], and what acts on rows first asks whether they are
//! [`still_there`](History::still_there).

use std::collections::{BTreeMap, HashSet};

use sha2::{Digest, Sha256};

use crate::database::Database;
use crate::database::rows::{FromRow, FromValue, Rows, row, take};
use crate::database::session::{Session, snapshot};
use crate::database::sql_file::{SqlFile, sql};
use crate::dialect::list;
use crate::driver::{Row, Value};
use crate::{Dialect, Error};

static SQL: SqlFile = SqlFile::new(include_str!("scan.sql"));

/// On Postgres, history is a ring of this many weekly partitions. Elsewhere it counts as one.
pub(super) const WEEKS: u32 = 8;
/// How often a job may have to go back without getting any further.
pub(super) const MOST_RESTARTS: u32 = 5;
/// About as many rows of a usual size as a Postgres block holds.
const ROWS_IN_A_BLOCK: i64 = 16;
/// On Postgres a position is a `ctid`: the block's number, and then this many bits of offset.
const OFFSET_BITS: u32 = 16;

/// Where a row of history is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Address {
    pub partition: u32,
    pub position: i64,
}

impl Address {
    pub fn starts_partition(self) -> bool {
        self.position == 0
    }

    fn ctid(self) -> String {
        let offset = self.position & ((1 << OFFSET_BITS) - 1);
        format!("({},{offset})", self.position >> OFFSET_BITS)
    }
}

/// A position, read from an integer or from the text of a `ctid`.
struct Position(i64);

impl FromValue for Position {
    fn from_value(value: Value) -> Option<Self> {
        if let Value::Int(position) = value {
            return Some(Self(position));
        }
        let ctid = String::from_value(value)?;
        let (block, offset) = ctid.trim_matches(['(', ')']).split_once(',')?;
        Some(Self(block.parse::<i64>().ok()? << OFFSET_BITS | offset.parse::<i64>().ok()?))
    }
}

/// 128 bits of hash, which stand for a text that may be much longer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Fingerprint([u8; 16]);

impl Fingerprint {
    pub fn of(text: &[u8]) -> Self {
        let digest = Sha256::digest(text);
        Self(std::array::from_fn(|index| digest[index]))
    }
}

impl FromValue for Fingerprint {
    fn from_value(value: Value) -> Option<Self> {
        Vec::from_value(value).map(|text| Self::of(&text))
    }
}

/// A row of history. Row ids can be used again too, so it takes all of this to know one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct HistoryRow {
    pub address: Address,
    pub id: i64,
    pub event_id: Fingerprint,
    pub settled_at: i64,
    pub size: i64,
}

impl HistoryRow {
    /// Takes the columns of [`History::row_identity`] out of `row`, and leaves nulls for them.
    pub fn take_from(row: &mut Row) -> Result<Self, Error> {
        let Position(position) = take(row, "row_position")?;
        Ok(Self {
            address: Address { partition: take(row, "row_partition")?, position },
            id: take(row, "row_id")?,
            event_id: take(row, "row_event_id")?,
            settled_at: take(row, "row_settled_at")?,
            size: take(row, "row_size")?,
        })
    }
}

impl FromRow for HistoryRow {
    fn from_row(mut row: Row) -> Result<Self, Error> {
        Self::take_from(&mut row)
    }
}

/// The addresses from `start` up to, but not at, the position `end` of the same partition.
#[derive(Clone, Copy)]
pub(super) struct AddressRange {
    pub start: Address,
    pub end: i64,
}

/// What [`History::read_page`] found.
pub(super) struct Page {
    /// The answer to each of the caller's queries.
    pub answers: [Vec<Row>; 2],
    /// Where the partition's next page starts, if it has one.
    pub next: Option<Address>,
    pub extent: Extent,
}

row! {
    /// How far a partition reaches, and the file that holds it.
    pub(super) struct Extent {
        /// No row is beyond this. It may be null if there is no row.
        pub last_position: Option<i64>,
        file_id: i64,
    }
}

/// Notices when a partition is rewritten in the middle of a scan. `VACUUM FULL`, `CLUSTER` and
/// pg_repack each give it a new file, and may move rows from ahead of the scan to behind it.
#[derive(Debug, Default)]
pub(super) struct RewriteWatch {
    file_id: Option<i64>,
    restarts: u32,
}

impl RewriteWatch {
    /// Where to go back to, if the page at `from` is in another file than the page before it.
    pub fn restart(&mut self, from: Address, extent: &Extent) -> Result<Option<Address>, Error> {
        let before = self.file_id.replace(extent.file_id);
        if from.starts_partition() || before.is_none_or(|before| before == extent.file_id) {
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
        Ok(Some(Address { position: 0, ..from }))
    }

    /// The job has done work that a restart will not undo.
    pub fn note_progress(&mut self) {
        self.restarts = 0;
    }
}

/// Finds rows of history by their addresses.
pub(super) struct History<'a> {
    database: &'a Database,
}

impl<'a> History<'a> {
    pub fn of(database: &'a Database) -> Self {
        Self { database }
    }

    fn is_partitioned(&self) -> bool {
        self.database.dialect() == Dialect::Postgres
    }

    /// The partition's quoted name, on Postgres.
    pub fn partition_table(&self, partition: u32) -> String {
        self.database.tables.name.table(self.database.dialect(), &format!("_history_{partition}"))
    }

    /// The start of the partition after the one that `address` is in.
    pub fn next_partition(&self, address: Address) -> Option<Address> {
        let partition = address.partition + 1;
        (self.is_partitioned() && partition < WEEKS).then_some(Address { partition, position: 0 })
    }

    /// A range from `start` that has room for about this many rows.
    pub fn page_at(&self, start: Address, rows: i64) -> AddressRange {
        let end = if self.is_partitioned() {
            let block = start.position >> OFFSET_BITS;
            (block + rows / ROWS_IN_A_BLOCK) << OFFSET_BITS
        } else {
            start.position.saturating_add(rows)
        };
        AddressRange { start, end }
    }

    /// The columns of row `o` that a [`HistoryRow`] is read from.
    pub fn row_identity(&self) -> String {
        sql!(self.database.tables, SQL.row_identity)
    }

    /// A condition that row `o` lies in the range.
    pub fn in_range(&self, AddressRange { start, end }: AddressRange) -> String {
        sql!(
            self.database.tables,
            SQL.in_range,
            partition = start.partition,
            low = start.position,
            low_ctid = start.ctid(),
            high = end,
            high_ctid = Address { position: end, ..start }.ctid(),
        )
    }

    /// A condition that row `o` has the address of a row of `batch`, and the row id of one. The
    /// batch must not be empty.
    pub fn in_batch(&self, batch: &[HistoryRow]) -> String {
        let tables = &self.database.tables;
        let ids = Vec::from_iter(batch.iter().map(|row| row.id));
        if !self.is_partitioned() {
            let positions = Vec::from_iter(batch.iter().map(|row| row.address.position));
            return sql!(tables, SQL.in_batch, positions = list(&positions), ids = list(&ids));
        }
        let mut partitions = BTreeMap::<u32, Vec<String>>::new();
        for HistoryRow { address, .. } in batch {
            let quoted = format!("\"{}\"", address.ctid());
            partitions.entry(address.partition).or_default().push(quoted);
        }
        let each = partitions.iter().map(|(partition, ctids)| {
            sql!(tables, SQL.at_ctids, partition, ctids = ctids.join(","))
        });
        sql!(tables, SQL.in_batch, addresses = Vec::from_iter(each).join(" OR "), ids = list(&ids))
    }

    /// Runs the caller's two queries about `page`, and finds the next page in the same snapshot.
    /// The first selects rows. The second may be empty.
    pub async fn read_page(
        &self,
        page: AddressRange,
        [rows, extra]: [String; 2],
    ) -> Result<Page, Error> {
        let Database { pool, tables, .. } = self.database;
        let partition = page.start.partition;
        let partition_table = self.partition_table(partition);
        let queries = [
            rows,
            extra,
            sql!(tables, SQL.next_position, page_end = page.end),
            sql!(tables, SQL.extent, partition_table, offset_bits = OFFSET_BITS),
        ];
        let [rows, extra, next, extent] = snapshot(&**pool, &[&tables.history], queries).await?;
        let extent: Extent = extent.one()?;
        let next = next.one::<Option<i64>>()?.filter(|next| Some(*next) <= extent.last_position);
        let next = next.map(|position| Address { partition, position });
        Ok(Page { answers: [rows, extra], next, extent })
    }

    /// Those of `batch` that are still at their addresses. Asking takes a lock that keeps a rewrite
    /// out until `session` ends.
    pub async fn still_there(
        &self,
        session: &mut Session,
        batch: &[HistoryRow],
    ) -> Result<Vec<HistoryRow>, Error> {
        let query = sql!(self.database.tables, SQL.still_there, in_batch = self.in_batch(batch));
        let there = HashSet::<HistoryRow>::from_iter(session.query(query, vec![]).await?.all()?);
        Ok(batch.iter().copied().filter(|row| there.contains(row)).collect())
    }
}
