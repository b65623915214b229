//! Finding the kind of a diesel error. diesel passes on an SQLSTATE, but not MySQL's or SQLite's own
//! error numbers, and only text for a failure to connect. So many are known by their words.

use diesel::result::{ConnectionError, DatabaseErrorKind, Error};
use outbox_sql::Dialect;
use outbox_sql::driver::DbError;
use outbox_sql::driver::DbErrorKind::{
    self, Conflict, Corrupt, Denied, Duplicate, Login, MissingTable, Other, Unavailable,
};

/// Phrases in lower case, and what a message that contains one means. The first match counts.
type Phrases = [(DbErrorKind, &'static [&'static str])];

const MYSQL: &Phrases = &[
    (Duplicate, &["duplicate entry"]),
    (Conflict, &["deadlock", "definition has changed", "record has changed", "re-prepared"]),
    (Corrupt, &["marked as crashed", "is corrupt"]),
    (Denied, &["command denied", "access denied; you need"]),
    (Login, &["access denied", "unknown database", "no database selected", "is not allowed to"]),
    (
        Login,
        &[
            "account is locked",
            "password has expired",
            "must reset your password",
            "must set password",
        ],
    ),
    (
        Unavailable,
        &["has exceeded the", "disk full", "disk is full", "out of memory", "offline mode"],
    ),
    (Unavailable, &["lost connection", "gone away", "disconnected", "killed", "tls/ssl error"]),
    (Unavailable, &["lock wait timeout", "read-only", "read only", "is full", "connections"]),
    (Unavailable, &["maximum statement execution time"]),
];

const SQLITE: &Phrases = &[
    (MissingTable, &["no such table", "no such column", "has no column named"]),
    (Denied, &["readonly database", "permission denied"]),
    (Login, &["unable to open database", "not a database"]),
    (Conflict, &["schema has changed"]),
    (Corrupt, &["disk image is malformed", "malformed database schema"]),
    (Unavailable, &["is locked", "disk i/o error", "disk is full"]),
];

const CONNECTING: &Phrases = &[
    (Login, &["authentication failed", "password", "pg_hba.conf", "access denied"]),
    (Login, &["does not exist", "no such database", "unknown database", "unable to open"]),
    (Login, &["certificate", "does not support", "invalid ", "connection info", "must be in"]),
];

fn by_phrase(phrases: &Phrases, message: &str) -> Option<DbErrorKind> {
    let message = message.to_lowercase();
    let matches = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    phrases.iter().find(|(_, phrases)| matches(phrases)).map(|(kind, _)| *kind)
}

/// The failure of a statement.
pub(crate) fn classify(dialect: Dialect, error: Error) -> DbError {
    let Error::DatabaseError(reported, details) = &error else {
        return DbError::new(Other, &error).caused_by(error);
    };
    let (state, message) = (details.sqlstate(), details.message());
    let kind = match (reported, dialect, state.as_ref().map(|state| state.as_str())) {
        (DatabaseErrorKind::UniqueViolation, ..) => Duplicate,
        (_, Dialect::Sqlite, _) => by_phrase(SQLITE, message).unwrap_or(Other),
        // Only a server sends an SQLSTATE.
        (.., None) => by_phrase(CONNECTING, message).unwrap_or(Unavailable),
        (_, Dialect::Postgres, Some(state)) => DbErrorKind::of(dialect, state, message),
        (_, Dialect::MySql, Some("42S02" | "42S22")) => MissingTable,
        (_, Dialect::MySql, Some("08004" | "08S01" | "25006" | "70100")) => Unavailable,
        (_, Dialect::MySql, Some(_)) => by_phrase(MYSQL, message).unwrap_or(Other),
    };
    // MySQL quotes a value that does not suit its column.
    let message = match (message.split_once(" value: '"), message.rsplit_once("' for column ")) {
        (Some((problem, _)), Some((_, column))) => format!("{problem} value for column {column}"),
        _ => message.to_owned(),
    };
    DbError::new(kind, message).caused_by(error)
}

/// A failure to connect.
pub(crate) fn classify_connecting(dialect: Dialect, error: ConnectionError) -> DbError {
    match error {
        ConnectionError::CouldntSetupConfiguration(error) => classify(dialect, error),
        ConnectionError::BadConnection(message) => not_connected(&message),
        // The driver's own words may quote the URL.
        _ => DbError::new(Login, "the URL cannot be read"),
    }
}

/// A failure to connect of which only the text is left.
pub(crate) fn not_connected(message: &str) -> DbError {
    let kind = by_phrase(CONNECTING, message).unwrap_or(Unavailable);
    // Until it has found a server, what libpq quotes can be a piece of a mistyped URL's password.
    match (message.split_once('"'), message.rsplit_once('"')) {
        (Some((before, _)), Some((_, after))) if !before.contains("connection to server") => {
            DbError::new(kind, format!("{before}(part of the URL){after}"))
        }
        _ => DbError::new(kind, message),
    }
}

pub(crate) fn connecting_timed_out() -> DbError {
    DbError::new(Unavailable, "no connection could be made in time")
}
