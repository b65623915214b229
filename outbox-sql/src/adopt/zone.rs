//! The zone of the old table's times that have none. Left to the database, it would be our session's
//! for a copied row, and each writer's own for a forwarded one.

use super::columns::Columns;
use super::statements::Statements;
use crate::database::Database;
use crate::{Dialect, Error};

const UTC: &str = "+00:00";

/// An offset such as `+02:00`, or a name such as `Europe/Berlin`, checked so that it is safe in SQL.
#[derive(Debug)]
pub(super) struct Zone(String);

impl Zone {
    /// The zone that was `asked` for, if it applies to `columns` and the database knows it. The
    /// default is UTC.
    pub async fn choose(
        asked: Option<&str>,
        columns: &Columns,
        database: &Database,
        statements: &Statements,
    ) -> Result<Self, Error> {
        let dialect = database.dialect();
        let is_utc = |zone: &&str| zone.eq_ignore_ascii_case("UTC") || *zone == UTC;
        let Some(zone) = asked.map(str::trim).filter(|zone| !is_utc(zone)) else {
            return Ok(Self(UTC.into()));
        };
        let refuse = |why| Err(Error::InvalidSetting(format!("--time-zone {zone:?} {why}")));
        if !is_offset(zone) && !is_name(zone) {
            return refuse(
                "is not a zone; use UTC, an offset such as +02:00, or a name such as Europe/Berlin",
            );
        }
        if columns.without_zone(dialect).next().is_none() {
            return refuse(
                "would have no effect, as no column holds times without a zone; leave it out",
            );
        }
        if dialect == Dialect::Sqlite {
            return refuse("cannot be used on SQLite, whose times are in UTC; leave it out");
        }
        let is_always_known = dialect == Dialect::Postgres && is_offset(zone);
        let find = statements.with("zone", zone).render("find_time_zone");
        if !is_always_known && database.rows(find).await?.is_empty() {
            return refuse(
                "is not known to this server; check its spelling, or use an offset such as +02:00",
            );
        }
        Ok(Self(zone.into()))
    }

    pub fn name(&self) -> &str {
        if self.0 == UTC { "UTC" } else { &self.0 }
    }

    pub fn literal(&self, dialect: Dialect) -> String {
        if dialect == Dialect::Postgres && is_offset(&self.0) {
            // Postgres would read the text `+02:00` as POSIX does, as two hours *west* of Greenwich.
            format!("INTERVAL '{}'", self.0)
        } else {
            format!("'{}'", self.0)
        }
    }
}

fn is_offset(text: &str) -> bool {
    matches!(
        text.as_bytes(),
        [b'+' | b'-', b'0' | b'1', b'0'..=b'9', b':', b'0'..=b'5', b'0'..=b'9']
    )
}

/// Abbreviations and forms such as `UTC+2` are left out: their meaning varies.
fn is_name(text: &str) -> bool {
    text.contains('/') && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"/_+-".contains(&b))
}
