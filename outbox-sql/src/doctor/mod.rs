//! Looking for what would stop delivery, or quietly break a guarantee. Nothing here changes a row.

mod destinations;
mod durability;
mod failover;
mod markers;
mod replication;
mod schema;
mod sequence;
mod transactions;

use std::time::Duration;

use outbox_core::Finding;

use crate::Error;
use crate::database::Database;
use crate::migrate::check_schema;

/// What [`crate::SqlStore::doctor`] looks at.
#[derive(Clone, Debug)]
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
    pub(crate) database: &'a Database,
}

impl<'a> Doctor<'a> {
    pub fn of(database: &'a Database) -> Self {
        Self { database }
    }
}

impl Doctor<'_> {
    pub(crate) async fn doctor(&self, checkup: &Checkup) -> Result<Vec<Finding>, Error> {
        self.database.rows("SELECT 1").await?;
        let mut findings = judged("schema", self.examine_schema().await);
        if check_schema(self.database).await.is_ok() {
            findings.extend(judged("grants", self.examine_grants().await));
            findings.extend(judged("sequence", self.examine_sequence().await));
            findings.extend(judged("delivery", self.examine_delivery().await));
            findings.extend(judged("replication", self.examine_replication().await));
            let markers = self.examine_markers(checkup.marker_retention).await;
            findings.extend(judged("markers", markers));
        }
        findings.extend(judged("durability", self.examine_durability().await));
        findings.extend(judged("failover", self.examine_failover().await));
        let transactions = self.examine_transactions(checkup.transaction_age).await;
        findings.extend(judged("transactions", transactions));
        Ok(findings)
    }
}

/// A check that could not run must not pass for one that found nothing.
fn judged(check: &'static str, result: Result<Vec<Finding>, Error>) -> Vec<Finding> {
    result.unwrap_or_else(|error| {
        let fix = "mend that, and run the doctor again";
        vec![Finding::problem(check, format!("the check could not run: {error}"), fix)]
    })
}

/// The findings, or one that says all is well.
fn or_ok(findings: Vec<Finding>, check: &'static str, seen: impl Into<String>) -> Vec<Finding> {
    if findings.is_empty() { vec![Finding::ok(check, seen)] } else { findings }
}
