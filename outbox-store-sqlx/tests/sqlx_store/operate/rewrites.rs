//! Jobs that walk Postgres's history while its rows move.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use async_trait::async_trait;
use outbox_sql::driver::{Connection, DbError, IntoPool, Pool};
use outbox_sql::{Dialect, Job, ReplayRequest, SqlStore};

use super::cleanup::read_archive;
use super::{count, run};
use crate::fixture::{Database, on};

/// More rows than a step of cleanup reads, and than a step of replay's search, at one row a block.
const FOR_CLEANUP: i64 = 350;
const FOR_REPLAY: i64 = 1300;

/// A pool that turns history's first partition upside down before some of its transactions.
struct Rewriting {
    pool: Box<dyn Pool>,
    partition: String,
    transactions: Arc<AtomicI64>,
    before: Range<i64>,
}

#[async_trait]
impl Pool for Rewriting {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    async fn connect(&self) -> Result<Box<dyn Connection>, DbError> {
        let mut connection = self.pool.connect().await?;
        let number = self.transactions.fetch_add(1, Relaxed);
        if self.before.contains(&number) {
            let index = if (number - self.before.start) % 2 == 0 { "falling" } else { "rising" };
            connection.script(&format!("CLUSTER {} USING {index}", self.partition)).await?;
        }
        Ok(connection)
    }
}

impl IntoPool<Self> for Rewriting {
    fn into_pool(self) -> Box<dyn Pool> {
        Box::new(self)
    }
}

/// Fills the partition with expired rows from 1 up, and a recent one that prevents truncation. Then
/// makes a job, and has the partition rewritten `before` those of its transactions.
async fn disturbed<J>(
    database: &Database,
    rows: i64,
    before: Range<i64>,
    job: impl AsyncFnOnce(SqlStore) -> J,
) -> J {
    let fill = format!(
        "TRUNCATE @outbox, @outbox_history_0; \
         ALTER TABLE @outbox_history_0 SET (fillfactor = 10, autovacuum_enabled = off); \
         CREATE INDEX IF NOT EXISTS rising ON @outbox_history_0 (id); \
         CREATE INDEX IF NOT EXISTS falling ON @outbox_history_0 (id DESC); \
         INSERT INTO @outbox_history (week, id, size_bytes, created_at, event_id, aggregate_type, \
             aggregate_id, event_type, state, attempts, reason, settled_at) \
         SELECT 0, n, 0, now(), n, 'a', 'a', 't', 'published', 1, repeat('x', 400), \
             CASE n WHEN 0 THEN now() ELSE '2020-01-01' END FROM generate_series(0, {rows}) n"
    );
    database.sql(&fill).await;
    let transactions = Arc::new(AtomicI64::new(i64::MIN));
    let pool = Rewriting {
        pool: database.pool.clone().into_pool(),
        partition: format!("{}.outbox_history_0", database.schema),
        transactions: transactions.clone(),
        before,
    };
    let job = job(database.outbox.store(pool)).await;
    transactions.store(0, Relaxed);
    job
}

on!(postgres: an_archive_has_each_deleted_row_once_whenever_history_is_rewritten);
async fn an_archive_has_each_deleted_row_once_whenever_history_is_rewritten(database: &Database) {
    // Twice puts the rows back where they were found, after they were not there to be read.
    for before in (3..8).flat_map(|first| [first..first + 2, first..first + 1]) {
        let directory = tempfile::tempdir().unwrap();
        let archive = async |store: SqlStore| store.cleanup_to_archive(directory.path()).await;
        run(disturbed(database, FOR_CLEANUP, before.clone(), archive).await.unwrap()).await;
        let lines = read_archive(directory.path());
        let archived = lines.iter().map(|line| line["id"].as_i64().unwrap());
        assert!(archived.eq(1..=FOR_CLEANUP), "{} lines after {before:?}", lines.len());
        assert_eq!(count(database, "@outbox_history").await, 1, "{before:?}");
    }
}

on!(postgres: cleanup_and_its_dry_run_miss_no_row_whenever_history_is_rewritten);
async fn cleanup_and_its_dry_run_miss_no_row_whenever_history_is_rewritten(database: &Database) {
    for first in 3..7 {
        let delete = async |store: SqlStore| store.cleanup().await.unwrap();
        let deleted = run(disturbed(database, FOR_CLEANUP, first..first + 1, delete).await).await;
        assert_eq!((deleted, count(database, "@outbox_history").await), (350, 1), "{first}");

        let dry = async |store: SqlStore| {
            let renew = "UPDATE @outbox_history SET settled_at = now() WHERE id < 20";
            database.sql(&format!("{renew}; CLUSTER @outbox_history_0 USING rising")).await;
            store.cleanup_dry_run(false).await.unwrap()
        };
        assert_eq!(run(disturbed(database, FOR_CLEANUP, first..first + 1, dry).await).await, 331);
    }
}

async fn search(store: SqlStore) -> outbox_sql::ReplaySearch {
    store.replay(&ReplayRequest::default()).await.unwrap()
}

on!(postgres: a_replay_is_whole_and_in_order_whenever_history_is_rewritten);
async fn a_replay_is_whole_and_in_order_whenever_history_is_rewritten(database: &Database) {
    // Within the search, before the first batch, and before the second.
    for first in [1, 9, 10] {
        let search = disturbed(database, FOR_REPLAY, first..first + 1, search).await;
        run(search.finish().await.unwrap()).await;
        let rows = database.sql("SELECT event_id::bigint FROM @outbox ORDER BY id").await;
        let replayed = rows.iter().map(|row| row.int(0).unwrap());
        assert!(replayed.eq(0..=FOR_REPLAY), "{} events after {first}", rows.len());
    }
}

on!(postgres: a_search_that_rewrites_never_let_finish_says_so);
async fn a_search_that_rewrites_never_let_finish_says_so(database: &Database) {
    let mut search = disturbed(database, FOR_REPLAY, 0..100, search).await;
    let error = search.run(|_| async {}).await.unwrap_err().to_string();
    assert!(error.contains("keeps being rewritten"), "{error}");
}
