//! `/metrics`, `/healthz`, the shipped rules and panels, the dashboard and the doctor.

pub mod browser;
mod dashboard;
mod doctor;
mod metrics;
mod readiness;
mod rules;
pub mod web;

pub use self::metrics::{reads, value};
use crate::support::Database;

/// Commits an event that dies as soon as a relay sees it, because its headers are no object.
pub async fn write_doomed(database: &Database, id: &str, aggregate: &str) {
    let insert = format!(
        "INSERT INTO @outbox (event_id, aggregate_type, aggregate_id, event_type, headers, payload) \
         VALUES ('{}', 'order', '{}', 'order.paid', '[1]', '\"secret payload\"')",
        id.replace('\'', "''"),
        aggregate.replace('\'', "''")
    );
    database.sql(&insert).await;
}
