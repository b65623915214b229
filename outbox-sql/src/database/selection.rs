//! Reading, changing and moving rows by their ids.

use std::fmt::Write;

use outbox_core::store::RowKey;

use crate::database::names::EVENT_COLUMNS;
use crate::database::session::Session;
use crate::dialect::list;
use crate::driver::{Param, Row};
use crate::{Dialect, Error};

/// Some rows of one table, which statements call `o`.
pub(crate) struct Selection<'a> {
    dialect: Dialect,
    table: String,
    source: String,
    condition: String,
    params: Vec<Param<'a>>,
}

/// Where moved rows go, and what they get there besides the event itself.
pub(crate) struct Target<'a> {
    pub table: &'a str,
    pub columns: &'a str,
    /// An expression over `o` for each of `columns`.
    pub values: String,
    pub params: Vec<Param<'a>>,
}

impl<'a> Selection<'a> {
    pub fn by_id(dialect: Dialect, table: &str, ids: &[i64]) -> Self {
        let (source, condition) = match dialect {
            // Given `IN`, MySQL may scan the table, and then waits for writers' open inserts.
            Dialect::MySql => (
                format!(
                    "JSON_TABLE('[{}]', '$[*]' COLUMNS (wanted BIGINT PATH '$')) j \
                     STRAIGHT_JOIN {table} o FORCE INDEX (PRIMARY)",
                    list(ids)
                ),
                "o.id = j.wanted".into(),
            ),
            Dialect::Postgres => (format!("{table} AS o"), dialect.among("o.id", ids)),
            Dialect::Sqlite => (format!("{table} AS o NOT INDEXED"), dialect.among("o.id", ids)),
        };
        Self { dialect, table: table.into(), source, condition, params: Vec::new() }
    }

    /// After a failover or a restore a row id may stand for another event, which must not be settled unsent.
    pub fn by_key(dialect: Dialect, table: &str, keys: &'a [RowKey]) -> Self {
        let mut ids: Vec<i64> = keys.iter().map(|key| key.row).collect();
        ids.sort_unstable();
        let mut rows = Self::by_id(dialect, table, &ids);
        match dialect {
            Dialect::Postgres => {
                // A join on the pairs invites a plan that scans the table.
                let pairs = keys.iter().map(|key| format!("{} {}", key.row, key.event));
                rows.params.push(Param::Texts(pairs.collect()));
                // The pairs are exact, so where ids lie close together one walk along them will do.
                if let [first, .., last] = ids[..]
                    && last.abs_diff(first) < 3 * ids.len() as u64
                {
                    rows.condition = format!("o.id BETWEEN {first} AND {last}");
                }
                // The `CASE` spares the planner an estimate for each pair.
                rows.and("CASE WHEN o.id::text || ' ' || o.event_id = ANY(?) THEN true END")
            }
            Dialect::MySql => {
                rows.params.push(keys_as_json(keys).into());
                rows.source = format!(
                    "JSON_TABLE(?, '$[*]' COLUMNS (wanted BIGINT PATH '$[0]', \
                     event VARCHAR(2040) CHARACTER SET ascii PATH '$[1]')) j \
                     STRAIGHT_JOIN {table} o FORCE INDEX (PRIMARY)"
                );
                rows.and("CAST(CONVERT(o.event_id USING utf8mb4) AS BINARY) = UNHEX(j.event)")
            }
            Dialect::Sqlite => {
                rows.params.push(keys_as_json(keys).into());
                rows.and("json_array(o.id, hex(o.event_id)) IN (SELECT value FROM json_each(?))")
            }
        }
    }

    /// Narrows it by a condition that has no parameters.
    pub fn and(mut self, condition: &str) -> Self {
        self.condition = format!("{} AND {condition}", self.condition);
        self
    }

    pub fn select_sql(&self, columns: &str) -> String {
        format!("SELECT {columns} FROM {} WHERE {}", self.source, self.condition)
    }

    pub async fn select(self, session: &mut Session, columns: &str) -> Result<Vec<Row>, Error> {
        session.query(self.select_sql(columns), self.params).await
    }

    /// For selections by id, which have no parameters of their own to come between `params`.
    pub async fn update(
        self,
        session: &mut Session,
        assignments: &str,
        params: Vec<Param<'_>>,
    ) -> Result<u64, Error> {
        let sql = format!("UPDATE {} SET {assignments} WHERE {}", self.source, self.condition);
        session.execute(sql, params).await
    }

    pub async fn delete(self, session: &mut Session) -> Result<u64, Error> {
        session.execute(self.delete_sql(), self.params).await
    }

    fn delete_sql(&self) -> String {
        let delete = self.dialect.pick("DELETE", "DELETE o", "DELETE");
        format!("{delete} FROM {} WHERE {}", self.source, self.condition)
    }

    /// Moves the rows to `target` if there is one, and otherwise deletes them.
    pub async fn remove(
        self,
        session: &mut Session,
        target: Option<Target<'_>>,
    ) -> Result<u64, Error> {
        match target {
            Some(target) => self.move_to(session, target).await,
            None => self.delete(session).await,
        }
    }

    /// Moves the rows inside the database, keeping their ids, and counts them.
    pub async fn move_to(self, session: &mut Session, target: Target<'_>) -> Result<u64, Error> {
        let Target { table, columns, values, params } = target;
        let insert = format!("INSERT INTO {table} (id, size_bytes, {EVENT_COLUMNS}, {columns})");
        let values = format!("id, size_bytes, {EVENT_COLUMNS}, {values}");
        let source = self.table.clone();
        let (inserted, deleted);
        if self.dialect == Dialect::Postgres {
            let sql = format!(
                "WITH deleted AS ({} RETURNING o.*), \
                 inserted AS ({insert} SELECT {values} FROM deleted o RETURNING 1) \
                 SELECT (SELECT count(*) FROM inserted), (SELECT count(*) FROM deleted)",
                self.delete_sql()
            );
            let params = self.params.into_iter().chain(params).collect();
            let counts = session.query(sql, params).await?.pop().unwrap_or_default();
            [inserted, deleted] = [0, 1].map(|at| counts.int(at).unwrap_or(0).unsigned_abs());
        } else {
            // Both meet the same rows: they are committed, and ours while we hold the lock.
            let copy = format!("{insert} {}", self.select_sql(&values));
            inserted = session.execute(copy, [params, self.params.clone()].concat()).await?;
            deleted = if inserted == 0 { 0 } else { self.delete(session).await? };
        }
        match inserted == deleted {
            true => Ok(deleted),
            false => Err(not_moved(&source)),
        }
    }

    /// Fails if any of the rows is still there.
    pub async fn check_gone(self, session: &mut Session) -> Result<(), Error> {
        let error = not_moved(&self.table);
        if self.select(session, "1").await?.is_empty() { Ok(()) } else { Err(error) }
    }
}

/// A statement that should have taken rows out of `table` reported success, but did not do it all.
pub(crate) fn not_moved(table: &str) -> Error {
    Error::Schema(format!(
        "the database left out rows that were to be moved or deleted from {table}, with no error; \
         remove the trigger or rule that swallows changes to the outbox's tables"
    ))
}

/// `[[ROW,"EVENT"],…]`, with each event's id in hex: older MariaDB does not undo JSON's escapes.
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
