//! This crate's errors, and sqlx's as the outbox sees them.

use outbox_sql::Error;
use outbox_sql::driver::{DbError, DbErrorKind};

use crate::backend::Backend;

pub(crate) fn classify<DB: Backend>(error: sqlx::Error) -> DbError {
    use sqlx::Error::{
        Configuration, Database, Io, PoolClosed, PoolTimedOut, Protocol, Tls, WorkerCrashed,
    };
    use std::io::ErrorKind::{InvalidData, NotFound, PermissionDenied};

    let (kind, message) = match &error {
        Database(server) => {
            let kind = DbErrorKind::of(DB::DIALECT, &DB::code(&**server), server.message());
            (kind, server.message().to_owned())
        }
        // A refused certificate and an unreadable certificate file both arrive as I/O errors.
        Io(cause) if matches!(cause.kind(), InvalidData | NotFound | PermissionDenied) => {
            (DbErrorKind::Login, cause.to_string())
        }
        Configuration(cause) | Tls(cause) => (DbErrorKind::Login, cause.to_string()),
        PoolTimedOut => return connecting_timed_out().caused_by(error),
        Io(_) | Protocol(_) | PoolClosed | WorkerCrashed => {
            (DbErrorKind::Unavailable, error.to_string())
        }
        _ => (DbErrorKind::Other, error.to_string()),
    };
    DbError::new(kind, message).caused_by(error)
}

/// Whether Postgres has refused a statement because its transaction has failed, or there is none.
pub(crate) fn is_outside_transaction(error: &DbError) -> bool {
    let code =
        error.driver_error::<sqlx::Error>().and_then(|cause| cause.as_database_error()?.code());
    matches!(code.as_deref(), Some("25P01" | "25P02"))
}

pub(crate) fn connecting_timed_out() -> DbError {
    DbError::new(DbErrorKind::Unavailable, "no connection could be made in time")
}

pub(crate) fn all_in_use(size: u32) -> DbError {
    let why = format!("all {size} of the pool's connections are busy, or waiting for the server");
    DbError::new(DbErrorKind::Unavailable, why)
}

#[allow(dead_code, reason = "a build with every feature lacks none")]
pub(crate) fn missing_feature(what: &str, feature: &str) -> Error {
    Error::InvalidSetting(format!(
        "this build lacks {what}; turn on outbox's feature `sqlx-{feature}`, \
         or outbox-store-sqlx's `{feature}`"
    ))
}
