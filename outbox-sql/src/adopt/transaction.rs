//! Working on a table that others are using: wait for a lock only briefly, and try again.

use std::time::{Duration, Instant};

use super::statements::Statements;
use crate::database::rows::Rows;
use crate::database::session::{self, Session};
use crate::driver::{DbError, DbErrorKind, Pool, Row};
use crate::{Dialect, Error};

const GIVE_UP_AFTER: Duration = Duration::from_secs(60);
const SHORTEST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(4);

/// The longest that writers queue behind one attempt to lock the old table.
pub(super) fn lock_wait(dialect: Dialect) -> Duration {
    match dialect {
        Dialect::Postgres => Duration::from_millis(250),
        // It counts in whole seconds, once for the old table and once for the outbox.
        Dialect::MySql => Duration::from_secs(2),
        // Its writers do not queue.
        Dialect::Sqlite => Duration::ZERO,
    }
}

/// A write transaction that waits only briefly for any lock.
pub(super) struct Transaction<'a> {
    session: Session,
    statements: &'a Statements,
}

impl<'a> Transaction<'a> {
    pub async fn begin(pool: &dyn Pool, statements: &'a Statements) -> Result<Self, Error> {
        let (session, _) = Session::begin_with(pool, [statements.render("allow_any_plan")]).await?;
        let mut transaction = Self { session, statements };
        transaction.run([statements.render("shorten_lock_waits")]).await?;
        Ok(transaction)
    }

    /// Begins, and keeps other adoptions into this outbox out until it ends.
    pub async fn begin_exclusive(
        pool: &dyn Pool,
        statements: &'a Statements,
    ) -> Result<Self, Error> {
        let mut transaction = Self::begin(pool, statements).await?;
        let answer = transaction.query(statements.render("lock_out_other_adoptions")).await?;
        match answer.optional::<Option<i64>>()?.flatten() {
            Some(1) => Ok(transaction),
            _ => Err(DbError::new(DbErrorKind::Unavailable, "another adoption is at work").into()),
        }
    }

    /// Runs each script that is not empty.
    pub async fn run(&mut self, scripts: impl IntoIterator<Item = String>) -> Result<(), Error> {
        for script in scripts {
            if !script.is_empty() {
                self.session.script(&script).await?;
            }
        }
        Ok(())
    }

    pub async fn query(&mut self, sql: String) -> Result<Vec<Row>, Error> {
        self.session.query(sql, Vec::new()).await
    }

    pub async fn execute(&mut self, sql: String) -> Result<u64, Error> {
        self.session.execute(sql, Vec::new()).await
    }

    pub async fn commit(mut self) -> Result<(), Error> {
        match self.statements.dialect {
            // The named lock outlasts the transaction, so the connection is closed, not given back.
            Dialect::MySql => {
                self.session.script(&self.statements.render("commit_and_unlock")).await
            }
            Dialect::Postgres | Dialect::Sqlite => self.session.commit().await,
        }
    }
}

/// Runs one script in a transaction of its own.
pub(super) async fn run_alone(
    pool: &dyn Pool,
    statements: &Statements,
    name: &str,
) -> Result<(), Error> {
    let mut transaction = Transaction::begin(pool, statements).await?;
    transaction.run([statements.render(name)]).await?;
    transaction.commit().await
}

/// Runs a query of the old table with no lock, which on SQLite means outside a write transaction.
pub(super) async fn read(
    pool: &dyn Pool,
    statements: &Statements,
    name: &str,
) -> Result<Vec<Row>, Error> {
    let queries = [statements.render("allow_any_plan"), statements.render(name)];
    let [_, rows] = session::read(pool, queries).await.map_err(explain_slow_scan)?;
    Ok(rows)
}

/// A scan that ran out of time would do so again, and at the cut-over writers would wait for it each
/// time. So it becomes an error that is not retried.
fn explain_slow_scan(error: Error) -> Error {
    const TIMED_OUT: [&str; 3] =
        ["statement timeout", "max_statement_time", "statement execution time"];
    match &error {
        Error::Database(cause) if TIMED_OUT.iter().any(|it| cause.message().contains(it)) => {
            Error::Schema(format!(
                "the old table takes too long to read ({}); nothing is lost, so index its \
                 published_at column in every row, let the old relay catch up, and run this again, \
                 or pass --existing skip",
                cause.message()
            ))
        }
        _ => error,
    }
}

/// Tries a step again if it could not get a lock, for up to a minute.
#[derive(Debug, Default)]
pub(super) struct LockRetry {
    failing_since: Option<Instant>,
}

impl LockRetry {
    /// How long to rest after a step that began at `started`, or `None` if the job is finished.
    /// `has_more` is the step's outcome. The rest lets the writers who queued behind it get through.
    pub fn rest_after(
        &mut self,
        started: Instant,
        has_more: Result<bool, Error>,
    ) -> Result<Option<Duration>, Error> {
        match has_more.map_err(explain_slow_scan) {
            Err(Error::Database(cause)) if cause.kind() == DbErrorKind::Unavailable => {
                if self.failing_since.get_or_insert(started).elapsed() > GIVE_UP_AFTER {
                    return Err(Error::Schema(format!(
                        "the old table could not be locked for a minute; nothing is lost, so end \
                         any long transaction on it and run this again ({cause})"
                    )));
                }
                Ok(Some((2 * started.elapsed()).clamp(SHORTEST_RETRY, LONGEST_RETRY)))
            }
            has_more => {
                self.failing_since = None;
                Ok(has_more?.then(|| started.elapsed()))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rest_after_failure(message: &str) -> Result<Option<Duration>, Error> {
        let failure = DbError::new(DbErrorKind::Unavailable, message);
        LockRetry::default().rest_after(Instant::now(), Err(failure.into()))
    }

    #[test]
    fn a_lock_that_was_not_granted_is_asked_for_again_and_a_scan_that_timed_out_is_not() {
        assert!(rest_after_failure("canceling statement due to lock timeout").unwrap().is_some());
        let refusal =
            rest_after_failure("canceling statement due to statement timeout").unwrap_err();
        assert!(refusal.to_string().contains("index its published_at"), "{refusal}");
    }
}
