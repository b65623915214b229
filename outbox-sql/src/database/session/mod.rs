//! The transactions that the outbox opens for itself.

mod prepared;
mod settings;
mod write_lock;

pub(crate) use self::prepared::Prepared;
pub(crate) use self::settings::Timeouts;
use crate::driver::{Connection, Executor, Param, Pool, Row, Statement, TakeRow};
use crate::{Dialect, Error};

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
        Self::begin_within(pool, Timeouts::OPERATOR, first).await
    }

    pub async fn begin_within<const N: usize>(
        pool: &dyn Pool,
        timeouts: Timeouts,
        first: [String; N],
    ) -> Result<(Self, [Vec<Row>; N]), Error> {
        let dialect = pool.dialect();
        let mut connection = pool.connect().await?;
        let begin = match dialect {
            Dialect::Sqlite => write_lock::begin(&mut *connection).await.map(|()| None)?,
            // Under REPEATABLE READ our gap locks would block MySQL's writers.
            _ => Some(begin_sql(dialect, timeouts, "READ COMMITTED", "")),
        };
        let results = between(&mut *connection, begin, first, Vec::new(), &mut |_| false).await?;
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

    pub async fn script(&mut self, sql: &str) -> Result<(), Error> {
        Ok(self.connection.script(sql).await?)
    }

    /// Every statement's error has ended the session before now, so this cannot be a `COMMIT` that
    /// Postgres answers with a rollback.
    pub async fn commit(mut self) -> Result<(), Error> {
        self.script(&commit_sql(self.dialect).join("; ")).await?;
        self.connection.recycle();
        Ok(())
    }
}

/// Runs queries that need not agree with each other. An empty query is skipped and has no rows.
pub(crate) async fn read<const N: usize>(
    pool: &dyn Pool,
    queries: [String; N],
) -> Result<[Vec<Row>; N], Error> {
    read_within(pool, Timeouts::OPERATOR, queries).await
}

pub(crate) async fn read_within<const N: usize>(
    pool: &dyn Pool,
    timeouts: Timeouts,
    queries: [String; N],
) -> Result<[Vec<Row>; N], Error> {
    let begin = begin_sql(pool.dialect(), timeouts, "READ COMMITTED", "READ ONLY");
    read_only(pool, begin, queries, &mut |_| false).await
}

/// Runs queries in one snapshot of `tables`, which must name every table whose rows they read. It
/// holds up no writer.
pub(crate) async fn snapshot<const N: usize>(
    pool: &dyn Pool,
    tables: &[&str],
    queries: [String; N],
) -> Result<[Vec<Row>; N], Error> {
    snapshot_within(pool, Timeouts::OPERATOR, tables, queries).await
}

pub(crate) async fn snapshot_within<const N: usize>(
    pool: &dyn Pool,
    timeouts: Timeouts,
    tables: &[&str],
    queries: [String; N],
) -> Result<[Vec<Row>; N], Error> {
    snapshot_taking(pool, timeouts, tables, queries, &mut |_| false).await
}

/// The same, but rows that `take` wants go to it as they arrive.
pub(crate) async fn snapshot_taking<const N: usize>(
    pool: &dyn Pool,
    timeouts: Timeouts,
    tables: &[&str],
    queries: [String; N],
    take: &mut TakeRow<'_>,
) -> Result<[Vec<Row>; N], Error> {
    let dialect = pool.dialect();
    let begin = begin_sql(dialect, timeouts, "REPEATABLE READ", "READ ONLY");
    // A table that `ALTER TABLE` has rewritten, or that a migration tool has swapped for a copy,
    // shows an older snapshot none or only some of its rows. These statements wait for such a
    // change and keep the next one out, and neither starts the snapshot.
    let begin = match dialect {
        Dialect::Postgres => format!("{begin}; {}", lock_against_rewrites(tables)),
        Dialect::MySql => {
            format!("{begin}; DO EXISTS (SELECT 1 FROM {} WHERE FALSE)", tables.join(", "))
        }
        Dialect::Sqlite => begin,
    };
    read_only(pool, begin, queries, take).await
}

fn lock_against_rewrites(tables: &[&str]) -> String {
    format!("LOCK TABLE {} IN ACCESS SHARE MODE", tables.join(", "))
}

async fn read_only<const N: usize>(
    pool: &dyn Pool,
    begin: String,
    queries: [String; N],
    take: &mut TakeRow<'_>,
) -> Result<[Vec<Row>; N], Error> {
    let mut connection = pool.connect().await?;
    let results =
        between(&mut *connection, Some(begin), queries, commit_sql(pool.dialect()), take).await?;
    connection.recycle();
    Ok(results)
}

fn begin_sql(dialect: Dialect, timeouts: Timeouts, isolation: &str, access: &str) -> String {
    match dialect {
        Dialect::Postgres => {
            format!("BEGIN ISOLATION LEVEL {isolation} {access}; {}", settings::postgres(timeouts))
        }
        Dialect::MySql => format!(
            "{}; SET TRANSACTION ISOLATION LEVEL {isolation}; START TRANSACTION {access}",
            settings::mysql(timeouts)
        ),
        Dialect::Sqlite => "BEGIN".into(),
    }
}

fn commit_sql(dialect: Dialect) -> Vec<String> {
    match dialect {
        // A plain `COMMIT` would follow `completion_type`.
        Dialect::MySql => {
            vec!["COMMIT AND NO CHAIN NO RELEASE".into(), settings::MYSQL_RESTORE.clone()]
        }
        Dialect::Postgres | Dialect::Sqlite => vec!["COMMIT".into()],
    }
}

/// Runs the script `before`, `statements` and `after`, and returns the rows of each of `statements`.
async fn between<const N: usize>(
    connection: &mut dyn Connection,
    before: Option<String>,
    statements: [String; N],
    after: Vec<String>,
    take: &mut TakeRow<'_>,
) -> Result<[Vec<Row>; N], Error> {
    let present = statements.each_ref().map(|sql| !sql.is_empty());
    let (scripts, mut batch) = (before.iter().len(), Vec::from_iter(before));
    batch.extend(statements.into_iter().filter(|sql| !sql.is_empty()).chain(after));
    let results =
        if batch.is_empty() { Vec::new() } else { connection.batch_taking(&batch, take).await? };
    // A driver gives the script one result, or one for each of its statements.
    let of_the_script = results.len().saturating_sub(batch.len() - scripts);
    let mut results = results.into_iter().skip(of_the_script);
    Ok(present.map(|present| present.then(|| results.next()).flatten().unwrap_or_default()))
}
