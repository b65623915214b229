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
        f.write_str(match self {
            Self::Postgres => "postgres",
            Self::MySql => "mysql",
            Self::Sqlite => "sqlite",
        })
    }
}

/// Conditions on lists of ids, whose shape depends on the list.
impl Dialect {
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
