use std::fmt::{self, Display};
use std::str::FromStr;

use crate::Error;

/// A family of databases that speak the same SQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// PostgreSQL 14 and later.
    Postgres,
    /// MySQL 8.0.17 and later, and MariaDB 10.6 and later.
    MySql,
    /// SQLite 3.38 and later.
    Sqlite,
}

impl FromStr for Dialect {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name.trim().to_ascii_lowercase().as_str() {
            "postgres" | "postgresql" => Ok(Self::Postgres),
            "mysql" | "mariadb" => Ok(Self::MySql),
            "sqlite" | "sqlite3" => Ok(Self::Sqlite),
            _ => Err(Error::InvalidSetting(format!(
                "{name:?} is not a database that the outbox supports; use postgres, mysql or sqlite"
            ))),
        }
    }
}

impl Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.pick("postgres", "mysql", "sqlite"))
    }
}

/// The fragments in which the dialects differ. All times are the database's, in microseconds since
/// the Unix epoch.
impl Dialect {
    pub(crate) fn pick<T>(self, postgres: T, mysql: T, sqlite: T) -> T {
        match self {
            Self::Postgres => postgres,
            Self::MySql => mysql,
            Self::Sqlite => sqlite,
        }
    }

    pub(crate) fn now(self) -> &'static str {
        self.pick(
            "(date_part('epoch', statement_timestamp()) * 1000000)::bigint",
            "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))",
            "(CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)",
        )
    }

    /// Reads a timestamp column. It never fails, whatever a writer put there.
    pub(crate) fn micros(self, column: &str) -> String {
        match self {
            // The bounds turn 'infinity' into a number. They would turn a null into one too.
            Self::Postgres => format!(
                "CASE WHEN {column} IS NOT NULL THEN \
                 (least(greatest(date_part('epoch', {column}), -1e12::float8), 1e12::float8) * 1000000)::bigint END"
            ),
            Self::MySql => format!("CAST(UNIX_TIMESTAMP({column}) * 1000000 AS SIGNED)"),
            Self::Sqlite => format!(
                "(CAST(round((julianday({column}, 'auto') - 2440587.5) * 86400000) AS INTEGER) * 1000)"
            ),
        }
    }

    /// Makes a value for a timestamp column.
    pub(crate) fn timestamp(self, micros: &str) -> String {
        match self {
            Self::Postgres => format!("to_timestamp(({micros}) / 1000000.0)"),
            // A `TIMESTAMP` begins one second after the epoch, and refuses anything earlier.
            Self::MySql => format!("FROM_UNIXTIME(GREATEST({micros}, 1000000) * 0.000001)"),
            Self::Sqlite => {
                format!("strftime('%Y-%m-%d %H:%M:%f', ({micros}) / 1000000.0, 'unixepoch')")
            }
        }
    }

    /// SQLite needs no row locks: its write transactions take turns.
    pub(crate) fn for_update(self) -> &'static str {
        self.pick("FOR UPDATE", "FOR UPDATE", "")
    }

    pub(crate) fn for_update_skip_locked(self) -> &'static str {
        self.pick("FOR UPDATE SKIP LOCKED", "FOR UPDATE SKIP LOCKED", "")
    }

    /// A condition that `column` is one of `ids`.
    pub(crate) fn among(self, column: &str, ids: &[i64]) -> String {
        match self {
            _ if ids.is_empty() => "1 = 0".into(),
            Self::Postgres => format!("{column} = ANY('{{{}}}'::bigint[])", list(ids)),
            Self::MySql | Self::Sqlite => format!("{column} IN ({})", list(ids)),
        }
    }

    /// A condition that `column` is none of `ids`. Long runs of them become ranges, which are much
    /// cheaper to parse and plan.
    pub(crate) fn not_among(self, column: &str, ids: &[i64]) -> String {
        let (mut ranges, mut singles) = (String::new(), Vec::new());
        for run in ids.chunk_by(|id, next| id.checked_add(1) == Some(*next)) {
            match run {
                [first, .., last] if run.len() > 8 + ids.len() / 16 => {
                    ranges += &format!("{column} BETWEEN {first} AND {last} OR ");
                }
                _ => singles.extend(run),
            }
        }
        format!("NOT ({ranges}{})", self.among(column, &singles))
    }

    /// A number from 0 for the row `o`, the same for all rows of an aggregate.
    pub(crate) fn aggregate_hash(self) -> &'static str {
        self.pick(
            "(hashtext(o.aggregate_id) & 2147483647)",
            "CRC32(o.aggregate_id)",
            // SQLite has no hash function. The ends of ids differ most.
            "(coalesce(unicode(substr(o.aggregate_id, -1)), 0) \
             + 31 * coalesce(unicode(substr(o.aggregate_id, -2)), 0))",
        )
    }

    /// A number that changes when another server takes over, which may hand out used ids again.
    pub(crate) fn server_identity(self) -> &'static str {
        self.pick(
            "(date_part('epoch', pg_postmaster_start_time()) * 1000000)::bigint",
            "CAST(CRC32(CONCAT(@@hostname, ':', @@port, ':', @@server_id)) AS SIGNED)",
            "0",
        )
    }
}

/// Integers as SQL, which needs no escaping and no round trip to prepare.
pub(crate) fn list(ids: &[i64]) -> impl Display {
    fmt::from_fn(move |f| {
        ids.iter().enumerate().try_for_each(|(index, id)| {
            f.write_str(if index == 0 { "" } else { "," })?;
            id.fmt(f)
        })
    })
}

/// A span as the microseconds that SQL adds to a time, capped so that the sum cannot overflow.
pub(crate) fn span_micros(span: std::time::Duration) -> i64 {
    const THOUSAND_YEARS: i64 = 1000 * 365 * 86_400 * 1_000_000;
    i64::try_from(span.as_micros()).map_or(THOUSAND_YEARS, |micros| micros.min(THOUSAND_YEARS))
}
