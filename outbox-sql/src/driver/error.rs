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
    /// Anything else.
    Other,
}

impl DbErrorKind {
    /// Classes a server's error by its code: an SQLSTATE on Postgres, the error number on MySQL,
    /// and the extended result code on SQLite.
    pub fn of(dialect: Dialect, code: &str, message: &str) -> Self {
        let number: u32 = code.parse().unwrap_or(0);
        match dialect {
            Dialect::Postgres => match (code, code.get(..2).unwrap_or_default()) {
                ("23505", _) => Self::Duplicate,
                ("42501", _) => Self::Denied,
                ("42P01" | "42703" | "3F000", _) => Self::MissingTable,
                ("3D000", _) | (_, "28") => Self::Login,
                // PgBouncer reports every failure of its own under one code.
                ("08P01", _) if message.contains("authentication failed") => Self::Login,
                ("25006" | "25P03" | "55P03", _) | (_, "08" | "53" | "57" | "58") => {
                    Self::Unavailable
                }
                _ => Self::Other,
            },
            Dialect::MySql => match number {
                1062 => Self::Duplicate,
                1142 | 1143 | 1227 => Self::Denied,
                1054 | 1146 => Self::MissingTable,
                1044..=1046 | 1049 | 1130 | 1698 | 3159 => Self::Login,
                1040
                | 1047
                | 1053
                | 1114
                | 1203
                | 1205
                | 1290
                | 1317
                | 1792
                | 1836
                | 1927
                | 2002..=2013
                | 4031 => Self::Unavailable,
                _ => Self::Other,
            },
            Dialect::Sqlite => match (number, number & 0xff) {
                (1555 | 2067, _) => Self::Duplicate,
                (_, 3 | 8) => Self::Denied,
                (_, 14 | 26) => Self::Login,
                (_, 5 | 6 | 10 | 13) => Self::Unavailable,
                _ if message.starts_with("no such table") => Self::MissingTable,
                _ => Self::Other,
            },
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

    /// The driver's own error, for code that retries serialization failures, say.
    pub fn driver_error<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.cause.as_ref()?.downcast_ref()
    }
}

impl fmt::Display for DbError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (what, advice) = match self.kind {
            DbErrorKind::Unavailable => {
                ("the database is not available", "; check that it is running at that address")
            }
            DbErrorKind::Login => (
                "cannot open the database",
                "; check the URL's user, password, database name and TLS options",
            ),
            DbErrorKind::Denied => ("the database denied access", "; grant this role the right"),
            DbErrorKind::MissingTable => {
                ("a table is missing", "; run `outbox migrate`, or check the table's name")
            }
            DbErrorKind::Duplicate | DbErrorKind::Other => ("the database refused", ""),
        };
        write!(f, "{what}: {}{advice}", self.message)
    }
}

/// Leaves out the driver's error, whose details may quote a payload.
impl fmt::Debug for DbError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.message)
    }
}

impl std::error::Error for DbError {}
