use std::fmt::{self, Display};
use std::str::FromStr;

use outbox_core::IdSet;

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

    /// The same for a set. Its long ranges stay ranges, which are much cheaper to parse and plan.
    pub(crate) fn in_set(self, column: &str, ids: &IdSet) -> String {
        let long = 8 + ids.len() as u64 / 16;
        let (mut terms, mut singles) = (Vec::new(), Vec::new());
        for range in ids.ranges() {
            match range.end().abs_diff(*range.start()) >= long {
                true => {
                    terms.push(format!("{column} BETWEEN {} AND {}", range.start(), range.end()))
                }
                false => singles.extend(range),
            }
        }
        if terms.is_empty() || !singles.is_empty() {
            terms.push(self.among(column, &singles));
        }
        format!("({})", terms.join(" OR "))
    }

    /// The same again, for one walk along the primary key from the set's first id to its last. The
    /// `CASE` keeps the planner from estimating, or looking up, each id by itself.
    pub(crate) fn in_span_of(self, column: &str, ids: &IdSet) -> String {
        let (Some(first), Some(last)) = (ids.first(), ids.last()) else { return "1 = 0".into() };
        let span = format!("{column} BETWEEN {first} AND {last}");
        match ids.ranges().nth(1) {
            None => span,
            Some(_) => format!("{span} AND CASE WHEN {} THEN true END", self.in_set(column, ids)),
        }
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
