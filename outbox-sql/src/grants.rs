//! The least that each role must be granted.

use crate::database::names::TableName;
use crate::{Dialect, Error, Outbox};

/// Privileges, and the suffixes of the tables they are on.
pub(crate) type Grants = &'static [(&'static str, &'static [&'static str])];

/// What a database user does with an outbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Enqueues events, and can read none.
    Writer,
    /// Delivers events and cleans up history, but changes no setting.
    Relay,
    /// Inspects, configures, retries, discards, replays and cleans up, but settles nothing.
    Operator,
}

const WRITER: Grants = &[("INSERT", &[""])];

const RELAY: Grants = &[
    ("SELECT", &["_migrations", "_settings"]),
    ("SELECT, INSERT, DELETE", &["", "_scheduled", "_history"]),
    ("SELECT, INSERT, UPDATE, DELETE", &["_held", "_relays"]),
    ("SELECT, UPDATE", &["_lanes"]),
];

const OPERATOR: Grants = &[
    ("SELECT", &["_migrations", "_scheduled", "_relays", "_events"]),
    ("SELECT, INSERT", &[""]),
    ("SELECT, INSERT, DELETE", &["_history"]),
    ("SELECT, UPDATE, DELETE", &["_held"]),
    ("SELECT, UPDATE", &["_settings"]),
    ("SELECT, INSERT, UPDATE, DELETE", &["_lanes"]),
];

/// Relays and operators read the sequence, and truncate history's weekly partitions.
const POSTGRES_ONLY: Grants = &[
    ("SELECT", &["_id_seq"]),
    (
        "TRUNCATE",
        &[
            "_history_0",
            "_history_1",
            "_history_2",
            "_history_3",
            "_history_4",
            "_history_5",
            "_history_6",
            "_history_7",
        ],
    ),
];

impl Outbox {
    /// The `GRANT` statements that let `user` do the job of `role` and no more. On MySQL `user` is
    /// `NAME` or `NAME@HOST`.
    pub fn grants_sql(&self, dialect: Dialect, role: Role, user: &str) -> Result<String, Error> {
        let postgres_only = if dialect == Dialect::Postgres { POSTGRES_ONLY } else { &[] };
        let grants: &[Grants] = match role {
            Role::Writer => &[WRITER],
            Role::Relay => &[RELAY, postgres_only],
            Role::Operator => &[OPERATOR, postgres_only],
        };
        sql(&self.name, dialect, grants, user)
    }
}

pub(crate) fn sql(
    name: &TableName,
    dialect: Dialect,
    grants: &[Grants],
    user: &str,
) -> Result<String, Error> {
    if user.is_empty() || user.contains(char::is_control) {
        return Err(Error::InvalidSetting(format!("{user:?} cannot be a database user; name one")));
    }
    let user = match dialect {
        Dialect::Postgres => format!("\"{}\"", user.replace('"', "\"\"")),
        Dialect::MySql => {
            let (user, host) = user.rsplit_once('@').unwrap_or((user, "%"));
            let quoted =
                |part: &str| format!("`{}`", part.trim_matches(['\'', '`']).replace('`', "``"));
            format!("{}@{}", quoted(user), quoted(host))
        }
        Dialect::Sqlite => {
            return Err(Error::InvalidSetting(
                "SQLite has no grants; set the file's permissions".into(),
            ));
        }
    };
    let mut sql = match &name.schema {
        Some(schema) if dialect == Dialect::Postgres => {
            format!("GRANT USAGE ON SCHEMA \"{schema}\" TO {user};\n")
        }
        _ => String::new(),
    };
    for (privileges, suffixes) in grants.iter().copied().flatten() {
        for suffix in *suffixes {
            sql += &format!("GRANT {privileges} ON {} TO {user};\n", name.table(dialect, suffix));
        }
    }
    Ok(sql)
}
