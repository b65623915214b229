//! The zone of the old table's times that have none. Left to the database, it would be our session's
//! for a copied row, and each writer's own for a forwarded one.

use super::Adopter;
use super::columns::Columns;
use crate::{Dialect, Error};

const UTC: &str = "+00:00";

/// An offset such as `+02:00`, or a name such as `Europe/Berlin`, checked so that it is safe in SQL.
#[derive(Debug)]
pub(super) struct Zone(String);

impl Zone {
    /// Postgres's `timestamp` as a `timestamptz`, or MySQL's `DATETIME` as a `TIMESTAMP`.
    pub fn instant(&self, dialect: Dialect, value: &str) -> String {
        if dialect == Dialect::Postgres {
            return format!("({value} AT TIME ZONE {})", self.for_postgres());
        }
        let utc = format!("CONVERT_TZ({value}, '{}', '{UTC}')", self.0);
        dialect.timestamp(&format!("TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {utc})"))
    }

    /// The present, as a clock in this zone shows it.
    pub fn now(&self, dialect: Dialect) -> String {
        match dialect {
            Dialect::Postgres => {
                format!("(CURRENT_TIMESTAMP AT TIME ZONE {})", self.for_postgres())
            }
            Dialect::MySql => format!("CONVERT_TZ(UTC_TIMESTAMP(), '{UTC}', '{}')", self.0),
            Dialect::Sqlite => "CURRENT_TIMESTAMP".into(),
        }
    }

    pub fn name(&self) -> &str {
        if self.0 == UTC { "UTC" } else { &self.0 }
    }

    /// Postgres would read the text `+02:00` as POSIX does, as two hours *west* of Greenwich.
    fn for_postgres(&self) -> String {
        format!("{}'{}'", if is_offset(&self.0) { "INTERVAL " } else { "" }, self.0)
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

impl Adopter<'_> {
    /// The zone that was `asked` for, if the database knows it; by default UTC.
    pub(super) async fn zone(&self, asked: Option<&str>, columns: &Columns) -> Result<Zone, Error> {
        let is_utc = |zone: &&str| zone.eq_ignore_ascii_case("UTC") || *zone == UTC;
        let Some(zone) = asked.map(str::trim).filter(|zone| !is_utc(zone)) else {
            return Ok(Zone(UTC.into()));
        };
        let refuse = |why| Err(Error::InvalidSetting(format!("--time-zone {zone:?} {why}")));
        if !is_offset(zone) && !is_name(zone) {
            return refuse(
                "is not a zone; use UTC, an offset such as +02:00, or a name such as Europe/Berlin",
            );
        } else if columns.without_zone(self.database.dialect()).next().is_none() {
            return refuse(
                "would have no effect, as no column holds times without a zone; leave it out",
            );
        }
        let known = match self.database.dialect() {
            Dialect::Sqlite => {
                return refuse("cannot be used on SQLite, whose times are in UTC; leave it out");
            }
            Dialect::Postgres if is_offset(zone) => return Ok(Zone(zone.into())),
            Dialect::Postgres => {
                format!("SELECT 1 FROM pg_timezone_names WHERE lower(name) = lower('{zone}')")
            }
            Dialect::MySql => format!(
                "SELECT 1 FROM DUAL WHERE CONVERT_TZ('2000-01-01', '{zone}', '{UTC}') IS NOT NULL"
            ),
        };
        if self.database.rows(known).await?.is_empty() {
            return refuse(
                "is not known to this server; check its spelling, or use an offset such as +02:00",
            );
        }
        Ok(Zone(zone.into()))
    }
}
