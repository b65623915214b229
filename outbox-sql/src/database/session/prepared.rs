//! A Postgres query that is planned once and then run many times.

use uuid::Uuid;

use super::{Timeouts, begin_sql, lock_against_rewrites};
use crate::driver::{Connection, Pool, TakeRow};
use crate::{Dialect, Error};

const PLAN_ONCE: &str = "SET LOCAL plan_cache_mode = force_generic_plan";
/// Gives up the locks that a run took, and keeps the transaction and its settings.
const UNLOCK: &str = "ROLLBACK TO SAVEPOINT outbox_prepared";

/// A prepared query, and the read-only transaction that it lives in.
///
/// The transaction is there for poolers, which keep one on the same session. The query is gone again
/// before it ends. Between two runs it has no lock and no snapshot, so it holds nobody up.
pub(crate) struct Prepared {
    connection: Box<dyn Connection>,
    /// Unique, as a pooler may hand on a session whose client died.
    name: String,
    lock: String,
    /// What the first run starts with.
    opening: Option<[String; 2]>,
}

impl Prepared {
    /// `query` has parameters of these `types`, and reads rows of `tables` only.
    pub async fn new(
        pool: &dyn Pool,
        tables: &[&str],
        types: &str,
        query: &str,
    ) -> Result<Self, Error> {
        let name = format!("\"outbox {}\"", Uuid::now_v7().as_u128());
        let lock = lock_against_rewrites(tables);
        let begin = begin_sql(Dialect::Postgres, Timeouts::RELAY, "READ COMMITTED", "READ ONLY");
        let opening = [
            format!("{begin}; {PLAN_ONCE}; SAVEPOINT outbox_prepared; {lock}"),
            format!("PREPARE {name} ({types}) AS {query}"),
        ];
        Ok(Self { connection: pool.connect().await?, name, lock, opening: Some(opening) })
    }

    /// Runs it in a snapshot of its own, in one round trip. `arguments` are pasted in.
    pub async fn run(&mut self, arguments: &str, take: &mut TakeRow<'_>) -> Result<(), Error> {
        let mut batch = self.opening.take().map_or_else(|| vec![self.lock.clone()], Vec::from);
        batch.extend([format!("EXECUTE {} ({arguments})", self.name), UNLOCK.into()]);
        Ok(self.connection.batch_taking(&batch, take).await.map(drop)?)
    }

    /// Ends the transaction. If that fails, the connection is closed, which ends it too.
    pub async fn close(mut self) {
        if self.connection.script(&format!("DEALLOCATE {}; COMMIT", self.name)).await.is_ok() {
            self.connection.recycle();
        }
    }
}

impl std::fmt::Debug for Prepared {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}
