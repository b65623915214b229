//! A relay's own removal of expired history, a step at a time between its other work.

use std::time::Duration;

use super::cleanup::Cleanup;
use super::retention::Retention;
use super::scan::Address;
use crate::Error;
use crate::database::Database;

/// How soon a relay notices new settings.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// How far a relay has got with its passes over history.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Purge {
    next: Address,
    /// When the last pass ended, by the database's clock, unless another has begun.
    finished_at: Option<i64>,
}

impl Purge {
    /// Does a step if one is due, and returns how long to wait before the next call.
    pub async fn step(&mut self, database: &Database) -> Result<Duration, Error> {
        let retention = Retention::read(database).await?;
        if retention.settings.archive {
            return Ok(LONGEST_WAIT);
        }
        if let Some(finished_at) = self.finished_at {
            let idle = Duration::from_micros(retention.now.abs_diff(finished_at));
            if idle < retention.purge_interval() {
                return Ok((retention.purge_interval() - idle).min(LONGEST_WAIT));
            }
        }
        let mut cleanup = Cleanup::for_purge(database);
        let (next, rest) = cleanup.finish_page(self.next, &retention).await?;
        *self = match next {
            Some(next) => Self { next, finished_at: None },
            None => Self { next: Address::default(), finished_at: Some(retention.now) },
        };
        cleanup.check_all_deleted().map(|()| rest)
    }
}
