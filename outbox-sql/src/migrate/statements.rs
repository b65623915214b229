//! What the other files here share.

use std::time::Duration;

use crate::database::sql_file::SqlFile;

pub(super) static SQL: SqlFile = SqlFile::new(include_str!("migrate.sql"));

/// Whoever needs a table queues behind our request to lock it, so that request is brief. On Postgres
/// it is under `deadlock_timeout`, so we are the one to give way. MySQL counts in whole seconds.
pub(super) const LOCK_WAIT: Duration = Duration::from_millis(250);
