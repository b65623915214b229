//! Whether consumers still remember every event that can be replayed.

use std::time::Duration;

use outbox_core::Finding;

use crate::database::Database;
use crate::operate::StoredSettings;
use crate::{Dialect, Error};

pub(super) const CHECK: &str = "markers";
const DAY: Duration = Duration::from_secs(86_400);

pub(super) async fn check(
    database: &Database,
    marker_retention: Duration,
) -> Result<Vec<Finding>, Error> {
    let mut history = StoredSettings::of(database).settings().await?.retention;
    // Postgres drops history a week at a time, once the whole week has expired.
    if database.dialect() == Dialect::Postgres && !history.is_zero() {
        history = history.saturating_add(7 * DAY);
    }
    let days = |span: Duration| (span.div_duration_f64(DAY) * 10.0).round() / 10.0;
    let seen = format!(
        "markers last {} days, and history up to {}",
        days(marker_retention),
        days(history)
    );
    if marker_retention >= history {
        return Ok(vec![Finding::ok(CHECK, seen)]);
    }
    Ok(vec![Finding::problem(
        CHECK,
        format!("{seen}, so replaying an old event would repeat its effect"),
        "raise each consumer's `Inbox::retention` and tell the doctor with --marker-retention, or \
         lower `outbox configure --retention`",
    )])
}
