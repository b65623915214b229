//! Whether consumers still remember every event that can be replayed.

use std::time::Duration;

use outbox_core::Finding;

use super::Doctor;
use crate::Error;
use crate::operate::StoredSettings;

const DAY: Duration = Duration::from_secs(86_400);

impl Doctor<'_> {
    pub(super) async fn examine_markers(&self, kept: Duration) -> Result<Vec<Finding>, Error> {
        let retention = StoredSettings::of(self.database).settings().await?.retention;
        // Postgres drops history a week at a time, once the whole week has expired.
        let overrun = if retention.is_zero() { 0 } else { self.database.dialect().pick(7, 0, 0) };
        let history = retention.saturating_add(overrun * DAY);
        let days = |span: Duration| (span.div_duration_f64(DAY) * 10.0).round() / 10.0;
        let seen = format!("markers last {} days, and history up to {}", days(kept), days(history));
        Ok(vec![if kept >= history {
            Finding::ok("markers", seen)
        } else {
            Finding::problem(
                "markers",
                format!("{seen}, so replaying an old event would repeat its effect"),
                "raise each consumer's `Inbox::retention` and tell the doctor with \
                 --marker-retention, or lower `outbox configure --retention`",
            )
        }])
    }
}
