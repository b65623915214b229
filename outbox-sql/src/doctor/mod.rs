//! Looking for what would stop delivery, or quietly break a guarantee. Nothing here changes a row.
//!
//! Each check is a module with a function `check`.

mod delivery;
mod destinations;
mod durability;
mod failover;
mod findings;
mod grants;
mod markers;
mod replication;
mod schema;
mod sequence;
mod transactions;

use std::time::Duration;

use outbox_core::Finding;
use outbox_core::relay::Config;

use crate::Error;
use crate::database::Database;
use crate::migrate::check_schema;

/// What [`SqlStore::doctor`](crate::SqlStore::doctor) looks at. Start from its default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Checkup {
    /// A transaction that has been open for this long is reported. The default is five minutes.
    pub transaction_age: Duration,
    /// The shortest time for which a consumer keeps its markers. That is set in the consumer's
    /// code, so the database cannot tell. The default is a consumer's own, 30 days.
    pub marker_retention: Duration,
}

impl Default for Checkup {
    fn default() -> Self {
        Self {
            transaction_age: Duration::from_secs(300),
            marker_retention: Duration::from_secs(30 * 86_400),
        }
    }
}

/// Runs the checks.
pub(crate) struct Doctor<'a> {
    database: &'a Database,
}

impl<'a> Doctor<'a> {
    pub fn of(database: &'a Database) -> Self {
        Self { database }
    }

    pub async fn destinations(&self, config: &Config) -> Result<Vec<String>, Error> {
        destinations::sample(self.database, config).await
    }

    pub async fn doctor(&self, checkup: &Checkup) -> Result<Vec<Finding>, Error> {
        let database = self.database;
        // A database that does not answer is one error, not a finding for each check.
        database.rows("SELECT 1").await?;

        let mut results = vec![(schema::CHECK, schema::check(database).await)];
        if check_schema(database).await.is_ok() {
            results.push((grants::CHECK, grants::check(database).await));
            results.push((sequence::CHECK, sequence::check(database).await));
            results.push((delivery::CHECK, delivery::check(database).await));
            results.push((replication::CHECK, replication::check(database).await));
            results
                .push((markers::CHECK, markers::check(database, checkup.marker_retention).await));
        }
        results.push((durability::CHECK, durability::check(database).await));
        results.push((failover::CHECK, failover::check(database).await));
        let old_transactions = transactions::check(database, checkup.transaction_age).await;
        results.push((transactions::CHECK, old_transactions));

        let findings = results.into_iter().flat_map(|(check, result)| {
            result.unwrap_or_else(|error| vec![could_not_run(check, &error)])
        });
        Ok(findings.collect())
    }
}

/// A check that could not run must not pass for one that found nothing.
fn could_not_run(check: &'static str, error: &Error) -> Finding {
    let fix = "mend that, and run the doctor again";
    Finding::problem(check, format!("the check could not run: {error}"), fix)
}
