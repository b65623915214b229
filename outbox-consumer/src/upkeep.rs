//! What a running consumer does besides receiving.

use std::convert::Infallible;
use std::time::Duration;

use outbox_core::consumer::OUTAGE_BACKOFF;
use outbox_core::inbox::{AggregateKey, InboxError, InboxStore};
use tokio::time::{Instant, sleep};

use crate::{Consumer, Failure};

const CLEANUP_INTERVAL: Duration = Duration::from_secs(60);
/// Between batches, so that writers get a turn on SQLite.
const CLEANUP_PAUSE: Duration = Duration::from_millis(10);

impl<S: InboxStore> Consumer<S> {
    /// Waits out an outage, but fails on missing tables or a wrong password.
    pub(crate) async fn wait_for_inbox(&self) -> Result<(), InboxError> {
        let mut failures = 0_u32;
        loop {
            let preparing = async {
                self.watching_for_silence(self.store.check(self.outbox.as_ref())).await?;
                self.with_deadline(self.store.prepare()).await
            };
            match preparing.await {
                Err(error @ InboxError::Unavailable(_)) => {
                    self.report_failure(Failure::outage(error));
                }
                checked => return checked,
            }
            failures = failures.saturating_add(1);
            sleep(OUTAGE_BACKOFF.delay(failures, fastrand::u64(..))).await;
        }
    }

    /// The aggregates whose parked head is due. What else it learns goes to the health and metrics.
    pub(crate) async fn survey(&self, limit: usize) -> Vec<AggregateKey> {
        let surveyed = self.watching_for_silence(self.store.survey(limit)).await;
        self.health.state().database_up = surveyed.is_ok();
        let survey = match surveyed {
            Ok(survey) => survey,
            Err(error) => {
                self.report_failure(Failure::outage(error));
                return Vec::new();
            }
        };
        self.meter.stuck.set(survey.stuck.try_into().unwrap_or(i64::MAX));
        let mut health = self.health.state();
        health.stuck = survey.stuck;
        health.oldest_in_inbox = survey.oldest.map(|age| (age, Instant::now()));
        survey.due
    }

    pub(crate) async fn clean_up(&self) -> Infallible {
        loop {
            let more = self.with_deadline(self.store.clean_up_some()).await.unwrap_or_else(|error| {
                tracing::warn!(%error, "could not delete expired markers; trying again in a minute");
                false
            });
            sleep(if more { CLEANUP_PAUSE } else { CLEANUP_INTERVAL }).await;
        }
    }
}
