//! Working on a table that others are using: wait for a lock only briefly, and try again.

use std::time::{Duration, Instant};

use crate::database::session::{self, Session};
use crate::driver::{DbErrorKind, Pool, Row};
use crate::{Dialect, Error};

const GIVE_UP_AFTER: Duration = Duration::from_secs(60);
const SHORTEST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(4);

/// The longest that writers queue behind one attempt to lock the old table. MySQL counts in whole
/// seconds, once for the old table and once for the outbox. SQLite's writers do not queue.
pub(super) fn lock_wait(dialect: Dialect) -> Duration {
    Duration::from_millis(dialect.pick(250, 2000, 0))
}

/// The old table is not ours, so Postgres's planner gets its freedom back.
const FREE_PLANS: &str = "SELECT set_config('enable_seqscan', 'on', true), \
    set_config('enable_sort', 'on', true), set_config('enable_bitmapscan', 'on', true)";

pub(super) fn brief_waits(dialect: Dialect) -> &'static [&'static str] {
    dialect.pick(
        &["SET LOCAL lock_timeout = '250ms'"],
        &["SET lock_wait_timeout = 1, innodb_lock_wait_timeout = 1"],
        &[],
    )
}

pub(super) async fn begin(pool: &dyn Pool) -> Result<Session, Error> {
    let plans = pool.dialect().pick(FREE_PLANS, "", "");
    let (mut session, _) = Session::begin_with(pool, [plans.into()]).await?;
    run(&mut session, brief_waits(pool.dialect())).await?;
    Ok(session)
}

pub(super) async fn run(
    session: &mut Session,
    statements: &[impl AsRef<str>],
) -> Result<(), Error> {
    for statement in statements {
        session.script(statement.as_ref()).await?;
    }
    Ok(())
}

pub(super) fn ending(dialect: Dialect) -> &'static [&'static str] {
    let mysql = &["COMMIT AND NO CHAIN NO RELEASE", "UNLOCK TABLES", "SET autocommit = 1"];
    dialect.pick(&["COMMIT"], mysql, &["COMMIT"])
}

/// MySQL's timeouts outlast the transaction, so that connection is closed, not given back.
pub(super) async fn commit(mut session: Session) -> Result<(), Error> {
    match session.dialect {
        Dialect::MySql => run(&mut session, ending(Dialect::MySql)).await,
        Dialect::Postgres | Dialect::Sqlite => session.commit().await,
    }
}

/// Runs `statements` in one transaction.
pub(super) async fn transact(pool: &dyn Pool, statements: &[String]) -> Result<(), Error> {
    let mut session = begin(pool).await?;
    run(&mut session, statements).await?;
    commit(session).await
}

/// Reads without a lock, which on SQLite means outside a write transaction.
pub(super) async fn read(pool: &dyn Pool, query: String) -> Result<Vec<Row>, Error> {
    let plans = pool.dialect().pick(FREE_PLANS, "", "");
    let [_, rows] = session::read(pool, [plans.into(), query]).await.map_err(explain_slow_scan)?;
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
                "the old table takes too long to read, and writers would have to wait for one such \
                 reading ({}); nothing is lost, so index its published_at column or let the old \
                 relay catch up, and run this again, or pass --existing skip",
                cause.message()
            ))
        }
        _ => error,
    }
}

/// Turns a step that timed out into a rest before it is tried again.
#[derive(Debug, Default)]
pub(super) struct Patience {
    failing_since: Option<Instant>,
}

impl Patience {
    /// `step` tells whether there is more to do. The rest lets writers who queued get through.
    pub async fn attempt(
        &mut self,
        step: impl Future<Output = Result<bool, Error>>,
    ) -> Result<Option<Duration>, Error> {
        let started = Instant::now();
        match step.await.map_err(explain_slow_scan) {
            Err(Error::Database(cause)) if cause.kind() == DbErrorKind::Unavailable => {
                if self.failing_since.get_or_insert(started).elapsed() > GIVE_UP_AFTER {
                    return Err(Error::Schema(format!(
                        "the old table could not be locked for a minute; nothing is lost, so end \
                         any long transaction on it and run this again ({cause})"
                    )));
                }
                Ok(Some((2 * started.elapsed()).clamp(SHORTEST_RETRY, LONGEST_RETRY)))
            }
            outcome => {
                self.failing_since = None;
                Ok(outcome?.then(|| started.elapsed()))
            }
        }
    }
}
