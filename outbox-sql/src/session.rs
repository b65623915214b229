//! The transactions that the outbox opens for itself.

use crate::driver::{Connection, Executor, Param, Pool, Row, Statement};
use crate::{Dialect, Error};

/// The outbox's tables swing between empty and huge, so statistics mislead the planner. Every
/// statement is written for one index, and these settings leave it no other plan.
const POSTGRES_SETTINGS: &str = "SELECT set_config('enable_seqscan', 'off', true), \
    set_config('enable_bitmapscan', 'off', true), set_config('enable_sort', 'off', true), \
    set_config('jit', 'off', true), set_config('max_parallel_workers_per_gather', '0', true), \
    set_config('statement_timeout', '20s', true), \
    set_config('idle_in_transaction_session_timeout', '5s', true)";

/// An open write transaction. Dropping it closes its connection, which rolls it back.
///
/// The server ends it after five idle seconds, or a relay frozen while it holds a lease's lock
/// would keep everyone else from taking over.
pub(crate) struct Session {
    connection: Box<dyn Connection>,
    pub dialect: Dialect,
}

impl Session {
    pub async fn begin(pool: &dyn Pool) -> Result<Self, Error> {
        Ok(Self::begin_with(pool, []).await?.0)
    }

    /// Begins, and runs `first` in the same round trip.
    pub async fn begin_with<const N: usize>(
        pool: &dyn Pool,
        first: [String; N],
    ) -> Result<(Self, [Vec<Row>; N]), Error> {
        let dialect = pool.dialect();
        let begin: &[&str] = dialect.pick(
            &["BEGIN ISOLATION LEVEL READ COMMITTED", POSTGRES_SETTINGS],
            // Under REPEATABLE READ our gap locks would block writers.
            &[
                "SET @outbox_wait_timeout = @@wait_timeout, wait_timeout = 5",
                "SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
                "START TRANSACTION",
            ],
            // A transaction that reads and then writes fails if another wrote in between.
            &["BEGIN IMMEDIATE"],
        );
        let mut connection = pool.connect().await?;
        let results = between(&mut *connection, begin, first, &[]).await?;
        Ok((Self { connection, dialect }, results))
    }

    pub fn executor(&mut self) -> &mut dyn Executor {
        &mut *self.connection
    }

    pub async fn execute(&mut self, sql: String, params: Vec<Param<'_>>) -> Result<u64, Error> {
        Ok(self.connection.execute(&Statement::new(self.dialect, sql, params)).await?)
    }

    pub async fn query(&mut self, sql: String, params: Vec<Param<'_>>) -> Result<Vec<Row>, Error> {
        Ok(self.connection.query(&Statement::new(self.dialect, sql, params)).await?)
    }

    /// The integers in a query's first column.
    pub async fn ids(&mut self, sql: String, params: Vec<Param<'_>>) -> Result<Vec<i64>, Error> {
        Ok(first_column(&self.query(sql, params).await?))
    }

    pub async fn script(&mut self, sql: &str) -> Result<(), Error> {
        Ok(self.connection.script(sql).await?)
    }

    /// Every statement's error has ended the session before now, so this cannot be a `COMMIT` that
    /// Postgres answers with a rollback.
    pub async fn commit(mut self) -> Result<(), Error> {
        let restore = "COMMIT; SET wait_timeout = @outbox_wait_timeout";
        self.script(self.dialect.pick("COMMIT", restore, "COMMIT")).await?;
        self.connection.recycle();
        Ok(())
    }
}

/// Runs queries in one snapshot, taking no locks. An empty query is skipped and has no rows.
pub(crate) async fn snapshot<const N: usize>(
    pool: &dyn Pool,
    queries: [String; N],
) -> Result<[Vec<Row>; N], Error> {
    let begin: &[&str] = pool.dialect().pick(
        &["BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", POSTGRES_SETTINGS],
        &["SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "START TRANSACTION READ ONLY"],
        &["BEGIN"],
    );
    let mut connection = pool.connect().await?;
    let results = between(&mut *connection, begin, queries, &["COMMIT"]).await?;
    connection.recycle();
    Ok(results)
}

async fn between<const N: usize>(
    connection: &mut dyn Connection,
    before: &[&str],
    statements: [String; N],
    after: &[&str],
) -> Result<[Vec<Row>; N], Error> {
    let present = statements.each_ref().map(|sql| !sql.is_empty());
    let mut batch: Vec<String> = before.iter().map(|&sql| sql.into()).collect();
    batch.extend(statements.into_iter().filter(|sql| !sql.is_empty()));
    batch.extend(after.iter().map(|&sql| sql.into()));
    let mut results = connection.batch(&batch).await?.into_iter().skip(before.len());
    Ok(present.map(|present| present.then(|| results.next()).flatten().unwrap_or_default()))
}

pub(crate) fn first_column(rows: &[Row]) -> Vec<i64> {
    rows.iter().filter_map(|row| row.int(0)).collect()
}

/// The integer in the first row's first column.
pub(crate) fn scalar(rows: &[Row]) -> Option<i64> {
    rows.first()?.int(0)
}
