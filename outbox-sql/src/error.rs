use outbox_core::store::StepError;
use outbox_core::{InvalidEvent, StoreError};

use crate::driver::{DbError, DbErrorKind};

/// What went wrong. Its text is one line that says what to do, with no secret or payload.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The event was refused before it reached the database.
    #[error(transparent)]
    InvalidEvent(#[from] InvalidEvent),
    /// A name, URL or setting cannot be used.
    #[error("{0}")]
    InvalidSetting(String),
    /// The tables are missing, or at a version that this code cannot use.
    #[error("{0}")]
    Schema(String),
    /// The database or its driver failed. A transaction it happened in must be rolled back.
    #[error(transparent)]
    Database(#[from] DbError),
}

impl From<Error> for StoreError {
    fn from(error: Error) -> Self {
        use DbErrorKind::{Conflict, Duplicate, Other, Unavailable};
        match &error {
            Error::Database(cause)
                if matches!(cause.kind(), Unavailable | Conflict | Duplicate | Other) =>
            {
                Self::Unavailable(error.to_string())
            }
            _ => Self::Misconfigured(error.to_string()),
        }
    }
}

impl From<Error> for StepError {
    fn from(error: Error) -> Self {
        Self::Store(error.into())
    }
}
