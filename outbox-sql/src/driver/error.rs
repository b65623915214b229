use std::fmt;

use crate::Dialect;

/// What kind of failure a [`DbError`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DbErrorKind {
    /// The server cannot be reached, is shutting down, is read-only, or timed out.
    Unavailable,
    /// The user, password, database name, file or certificate is wrong.
    Login,
    /// A grant is missing.
    Denied,
    /// A table or column is missing.
    MissingTable,
    /// A unique key is taken.
    Duplicate,
    /// The transaction lost to another: a deadlock, a serialization failure, or a table that was
    /// changed under it. It may succeed if it is run again.
    Conflict,
    /// The database's files are damaged.
    Corrupt,
    /// Anything else.
    Other,
}

impl DbErrorKind {
    /// The kind of a server's error, by its code: an SQLSTATE on Postgres, the error number on MySQL,
    /// and the extended result code on SQLite.
    pub fn of(dialect: Dialect, code: &str, message: &str) -> Self {
        match dialect {
            Dialect::Postgres => Self::of_postgres(code, message),
            Dialect::MySql => Self::of_mysql(code.parse().unwrap_or(0)),
            Dialect::Sqlite => Self::of_sqlite(code.parse().unwrap_or(0), message),
        }
    }

    fn of_postgres(code: &str, message: &str) -> Self {
        let says = |phrase| message.contains(phrase);
        match (code, code.get(..2).unwrap_or_default()) {
            ("23505", _) => Self::Duplicate,
            ("40001" | "40P01", _) => Self::Conflict,
            ("XX001" | "XX002", _) => Self::Corrupt,
            ("42501", _) => Self::Denied,
            ("42P01" | "42703" | "3F000", _) => Self::MissingTable,
            ("3D000", _) | (_, "28") => Self::Login,
            // PgBouncer reports every failure of its own under one code.
            ("08P01", _) if says("authentication failed") || says("no such ") => Self::Login,
            // Closed to writes by wraparound, or to connections by its owner.
            ("54000" | "55000", _) if says(" accepting ") => Self::Unavailable,
            // Read-only; or idle, in a transaction or waiting for a lock for too long.
            ("25006" | "25P03" | "25P04" | "55P03", _) => Self::Unavailable,
            (_, "08" | "53" | "57" | "58") => Self::Unavailable,
            _ => Self::Other,
        }
    }

    fn of_mysql(number: u32) -> Self {
        match number {
            1062 => Self::Duplicate,
            1020 | 1213 | 1412 | 1615 | 3101 => Self::Conflict,
            1034 | 1194 | 1195 | 1712 => Self::Corrupt,
            1142 | 1143 | 1227 | 1370 => Self::Denied,
            1054 | 1146 => Self::MissingTable,
            1044..=1046 | 1049 | 1130 | 1251 | 1698 | 3159 => Self::Login,
            // The password has expired, or the account is locked.
            1820 | 1862 | 3118 | 4151 => Self::Login,
            // Out of disk, memory or threads.
            1021 | 1030 | 1037 | 1041 | 1114 | 1135 => Self::Unavailable,
            // Over a limit on connections, queries or prepared statements.
            1040 | 1203 | 1226 | 1461 => Self::Unavailable,
            // Stopping, offline, or cut off from its cluster.
            1047 | 1053 | 1180 | 3032 | 3100 | 3168 => Self::Unavailable,
            // Read-only.
            1290 | 1792 | 1836 | 1874 => Self::Unavailable,
            // Timed out, or killed.
            1205 | 1317 | 1927 | 1969 | 3024 | 3169 | 4031 => Self::Unavailable,
            // The connection failed, or its host is blocked for failing too often.
            1129 | 1152 | 1158..=1161 | 1184 | 2002..=2013 => Self::Unavailable,
            _ => Self::Other,
        }
    }

    fn of_sqlite(extended: u32, message: &str) -> Self {
        let missing = ["no such table", "no such column", "has no column named"];
        match (extended, extended & 0xff) {
            (1555 | 2067, _) => Self::Duplicate,
            (_, 17) => Self::Conflict,
            (_, 11) => Self::Corrupt,
            (_, 3 | 8) => Self::Denied,
            (_, 14 | 26) => Self::Login,
            // Busy, locked, out of memory, an I/O error, a full disk, a lost race for a lock.
            (_, 5 | 6 | 7 | 10 | 13 | 15) => Self::Unavailable,
            (_, 1) if missing.iter().any(|phrase| message.contains(phrase)) => Self::MissingTable,
            _ => Self::Other,
        }
    }
}

/// A failure of the database or its driver.
pub struct DbError {
    kind: DbErrorKind,
    message: String,
    cause: Option<Box<dyn std::error::Error + Send + Sync>>,
}

impl DbError {
    /// An error with the server's or driver's own short message. Leave out any detail, which may
    /// quote a row.
    pub fn new(kind: DbErrorKind, message: impl fmt::Display) -> Self {
        let message = message.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
        Self { kind, message, cause: None }
    }

    /// Keeps the driver's own error, for [`driver_error`](Self::driver_error).
    pub fn caused_by(mut self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.cause = Some(Box::new(cause));
        self
    }

    /// What kind of failure it is.
    pub fn kind(&self) -> DbErrorKind {
        self.kind
    }

    /// The server's or driver's own words, without our advice.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The driver's own error, with its code and details.
    pub fn driver_error<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.cause.as_ref()?.downcast_ref()
    }
}

/// A kind of error, phrases in lower case, and the advice for such an error whose message contains
/// one of them. The first match counts, and the empty phrase always matches.
const ADVICE: &[(DbErrorKind, &[&str], &str)] = &[
    (
        DbErrorKind::Unavailable,
        &["too many", "connection slots", "no more connections", "max_user_connections"],
        "raise that limit, or close other sessions",
    ),
    (
        DbErrorKind::Unavailable,
        &["lock timeout", "lock wait timeout", "obtain lock", "is locked"],
        "another session holds a lock; let it finish, or end it",
    ),
    (
        DbErrorKind::Unavailable,
        &["statement timeout", "max_statement_time", "statement execution time"],
        "look for a session that holds a lock, or for an overloaded server",
    ),
    (DbErrorKind::Unavailable, &["read-only", "read only"], "connect to the primary"),
    (DbErrorKind::Unavailable, &["is full", "disk full", "no space left"], "free some disk space"),
    (
        DbErrorKind::Unavailable,
        &[
            "refused",
            "in time",
            "communicating",
            "connecting",
            "connect to",
            "connection to",
            "to host",
            "host name",
        ],
        "check that it is running at that address",
    ),
    (DbErrorKind::Login, &["cannot get the present "], "check what supplies it"),
    (
        DbErrorKind::Login,
        &["certificate"],
        "check the URL's host and certificate files; sslrootcert, or ssl-ca on MySQL, names the \
         server's authority",
    ),
    (
        DbErrorKind::Login,
        &["startup parameter", "not in the schema"],
        "a pooler may not pass on `schema` or `options`, so leave them out of the URL and name the \
         table as SCHEMA.NAME",
    ),
    (DbErrorKind::Login, &["replaced or removed"], "restart this program"),
    (DbErrorKind::Login, &[""], "check the URL's user, password, database name and TLS options"),
    (
        DbErrorKind::Denied,
        &["row-level security"],
        "give this role BYPASSRLS, make it the table's owner, or turn row security off for the table",
    ),
    (DbErrorKind::Denied, &[""], "grant this role the right"),
    (DbErrorKind::MissingTable, &[""], "run `outbox migrate`, or check the table's name"),
    (DbErrorKind::Conflict, &[""], "run the transaction again"),
    (DbErrorKind::Corrupt, &[""], "repair it, or restore it from a backup"),
];

impl fmt::Display for DbError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.kind {
            DbErrorKind::Unavailable => "the database is not available",
            DbErrorKind::Login => "cannot open the database",
            DbErrorKind::Denied => "the database denied access",
            DbErrorKind::MissingTable => "a table is missing",
            DbErrorKind::Corrupt => "the database is damaged",
            DbErrorKind::Conflict | DbErrorKind::Duplicate | DbErrorKind::Other => {
                "the database refused"
            }
        };
        write!(f, "{what}: {}", self.message)?;
        let message = self.message.to_lowercase();
        let fitting = ADVICE.iter().find(|(kind, phrases, _)| {
            *kind == self.kind && phrases.iter().any(|phrase| message.contains(phrase))
        });
        fitting.map_or(Ok(()), |(.., advice)| write!(f, "; {advice}"))
    }
}

/// Leaves out the driver's error, whose details may quote a payload.
impl fmt::Debug for DbError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.message)
    }
}

impl std::error::Error for DbError {}
