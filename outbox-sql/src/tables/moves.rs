//! Moving and deleting rows, and noticing any that the database leaves out.

use std::fmt::Write;

use outbox_core::IdSet;
use outbox_core::store::RowKey;

use crate::database::names::Tables;
use crate::database::rows::{Rows, row};
use crate::database::session::Session;
use crate::database::sql_file::{SqlFile, sql};
use crate::dialect::list;
use crate::driver::Param;
use crate::{Dialect, Error};

static SQL: SqlFile = SqlFile::new(include_str!("moves.sql"));

/// Some rows of one table.
pub(crate) struct Selection<'a> {
    tables: &'a Tables,
    table: &'a str,
    /// What follows `FROM`.
    rows: String,
    params: Vec<Param<'a>>,
}

/// Where rows go.
pub(crate) enum Target {
    /// They are deleted.
    Nowhere,
    /// Behind their aggregates' heads.
    Held,
    Scheduled,
    /// History. A row that was held brings its count of attempts along.
    Published {
        was_held: bool,
    },
    /// History. Without a reason, each row keeps its last error as one.
    Discarded {
        reason: Option<String>,
    },
}

row! {
    pub(crate) struct Found {
        pub id: i64,
        pub event_id: String,
    }
}

row! {
    pub(crate) struct FoundHeld {
        pub id: i64,
        pub is_head: bool,
    }
}

impl<'a> Selection<'a> {
    pub fn by_id(tables: &'a Tables, table: &'a str, ids: &[i64]) -> Self {
        let rows = sql!(tables, SQL.rows_by_id, table, ids = list(ids));
        Self { tables, table, rows, params: Vec::new() }
    }

    /// Where `ids` lie close together, one walk along them is cheaper than a lookup for each. On
    /// MySQL that walk would wait for writers' open inserts between them.
    pub fn in_set(tables: &'a Tables, table: &'a str, ids: &IdSet) -> Self {
        let span = ids.last().unwrap_or_default().abs_diff(ids.first().unwrap_or_default());
        if tables.dialect == Dialect::MySql || span >= 8 * ids.len() as u64 {
            return Self::by_id(tables, table, &Vec::from_iter(ids.iter()));
        }
        let is_in_the_set = tables.dialect.in_span_of("o.id", ids);
        let rows = sql!(tables, SQL.rows_in_a_span, table, is_in_the_set);
        Self { tables, table, rows, params: Vec::new() }
    }

    /// Only the rows that still hold the events that they held when they were fetched.
    pub fn by_key(tables: &'a Tables, table: &'a str, keys: &[RowKey]) -> Self {
        let mut ids: Vec<i64> = keys.iter().map(|key| key.row).collect();
        ids.sort_unstable();
        let is_postgres = tables.dialect == Dialect::Postgres;
        let has_a_likely_id = match ids[..] {
            // The keys are exact, so where ids lie close together one walk along them will do.
            [first, .., last] if is_postgres && last.abs_diff(first) < 3 * ids.len() as u64 => {
                format!("o.id BETWEEN {first} AND {last}")
            }
            _ => sql!(tables, SQL.has_one_of_the_ids, ids = list(&ids)),
        };
        let keys = match is_postgres {
            true => {
                Param::Texts(keys.iter().map(|key| format!("{} {}", key.row, key.event)).collect())
            }
            false => keys_as_json(keys).into(),
        };
        let rows = sql!(tables, SQL.rows_by_key, table, has_a_likely_id);
        Self { tables, table, rows, params: vec![keys] }
    }

    /// Narrows it by a condition on the row `o` that has no parameters.
    pub fn and(mut self, condition: &str) -> Self {
        self.rows = format!("{} AND {condition}", self.rows);
        self
    }

    pub async fn find(self, session: &mut Session) -> Result<Vec<Found>, Error> {
        session.query(sql!(self.tables, SQL.find, rows = self.rows), self.params).await?.all()
    }

    pub async fn find_held(self, session: &mut Session) -> Result<Vec<FoundHeld>, Error> {
        session.query(sql!(self.tables, SQL.find_held, rows = self.rows), self.params).await?.all()
    }

    /// Moves the rows inside the database, and counts them.
    pub async fn move_to(self, session: &mut Session, target: Target) -> Result<u64, Error> {
        let Self { tables, table, rows, params } = self;
        let delete = || sql!(tables, SQL.delete, rows);
        let (target, target_params) = match target {
            Target::Nowhere => return session.execute(delete(), params).await,
            Target::Held => (sql!(tables, SQL.to_held), vec![]),
            Target::Scheduled => (sql!(tables, SQL.to_scheduled), vec![]),
            Target::Published { was_held } => {
                let attempts = if was_held { "o.attempts + 1" } else { "1" };
                (sql!(tables, SQL.to_history_as_published, attempts), vec![])
            }
            Target::Discarded { reason } => {
                let reason = Param::Text(reason.map(Into::into));
                (sql!(tables, SQL.to_history_as_discarded), vec![reason])
            }
        };
        let copy = sql!(tables, SQL.copy, rows, target);
        let inserted = session.execute(copy, [target_params, params.clone()].concat()).await?;
        let deleted = if inserted == 0 { 0 } else { session.execute(delete(), params).await? };
        if inserted == deleted { Ok(deleted) } else { Err(not_moved(table)) }
    }
}

/// Moves those of `ids` that are in `table`, counts them, and fails if one stays there.
pub(crate) async fn move_all(
    session: &mut Session,
    tables: &Tables,
    table: &str,
    ids: &[i64],
    target: Target,
) -> Result<u64, Error> {
    if ids.is_empty() {
        return Ok(0);
    }
    let rows = || Selection::by_id(tables, table, ids);
    let moved = rows().move_to(session, target).await?;
    if moved < ids.len() as u64 && !rows().find(session).await?.is_empty() {
        return Err(not_moved(table));
    }
    Ok(moved)
}

/// A statement that should have taken rows out of `table` reported success, but did not do it all.
pub(crate) fn not_moved(table: &str) -> Error {
    Error::Schema(format!(
        "the database left out rows that were to be moved or deleted from {table}, with no error; \
         remove the trigger or rule that swallows changes to the outbox's tables"
    ))
}

/// `[[ROW,"EVENT"],…]`, with each event's id in hex.
fn keys_as_json(keys: &[RowKey]) -> String {
    const DIGITS: &[u8; 16] = b"0123456789ABCDEF";
    let mut json = String::from("[");
    for (index, key) in keys.iter().enumerate() {
        let _ = write!(json, "{}[{},\"", if index == 0 { "" } else { "," }, key.row);
        let digits = key.event.bytes().flat_map(|byte| [byte >> 4, byte & 15]);
        json.extend(digits.map(|digit| char::from(DIGITS[usize::from(digit)])));
        json += "\"]";
    }
    json + "]"
}
