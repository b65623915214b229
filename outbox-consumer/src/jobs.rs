//! Carrying out the dispatcher's jobs, and logging what goes wrong. Nothing is decided here.

use std::sync::Arc;

use futures_util::TryFutureExt;
use outbox_core::consumer::{Failed, Fault, Job, Report, Route};
use outbox_core::inbox::{
    AggregateKey, Cause, Deferral, Head, InboxStore, InboxTransaction, Parked, Parking,
};
use tracing::Instrument;

use crate::delivery::Delivery;
use crate::trace::{handling_span, job_span};
use crate::{Consumer, Failure, Outcome};

impl<S: InboxStore> Consumer<S> {
    /// `system` is the broker's name for traces.
    pub(crate) async fn carry_out(&self, job: Job<Arc<Delivery>>, system: &str) -> Report {
        let span = job_span(self.name(), &job);
        span.record("messaging.system", system);
        let reporting = async {
            let done = match job {
                Job::Apply(batch) => {
                    let staged = self.stage(&batch);
                    staged.and_then(|staged| self.commit(staged)).await.map(Report::Applied)
                }
                Job::Park(delivery, cause) => self.park(&delivery, &cause).await,
                Job::Resume(aggregate) => self.resume(&aggregate).await,
                Job::Defer(aggregate, row, deferral) => {
                    self.defer(&aggregate, row, &deferral).await
                }
            };
            done.unwrap_or_else(|failure| Report::Failed(self.report_failure(failure)))
        };
        reporting.instrument(span).await
    }

    async fn park(&self, delivery: &Delivery, cause: &Cause) -> Result<Report, Failure> {
        let Delivery { message, metadata, .. } = delivery;
        let parking = Parking {
            message,
            id: metadata.key().ok().map(|key| key.id()),
            event_type: metadata.event_type.as_deref(),
            aggregate: metadata.aggregate(),
            cause,
        };
        let parked = self.with_deadline(self.store.park(parking)).await;
        let parked = parked.map_err(Failure::of_parking)?;
        match (parked, cause) {
            (Parked::Stored, Cause::Deferred(deferral)) => report_if_stuck(deferral),
            (Parked::TooOld, _) if self.logs.too_old.allows() => tracing::error!(
                "parking messages that are older than the markers, because they may have had their \
                 effect; later events go on. See `outbox inbox list --state too-old`"
            ),
            _ => {}
        }
        Ok(Report::Parked(parked))
    }

    async fn resume(&self, aggregate: &AggregateKey) -> Result<Report, Failure> {
        let resume = self.with_deadline(self.store.resume(aggregate, self.idle_timeout())).await;
        let Some((transaction, head)) = resume.map_err(Failure::outage)? else {
            return Ok(Report::NotDue);
        };
        let Head { row, tries, is_last: was_last, was_kept, message } = head;
        let head_failed = |failure: Failure| match failure.0.fault {
            Fault::Outage => Err(failure),
            _ => Ok(Report::HeadFailed { row, tries, failed: self.report_failure(failure) }),
        };
        let delivery = match message {
            Ok(message) => Arc::new(self.identify_message(message)),
            Err(error) => {
                let _ = self.with_deadline(transaction.roll_back()).await;
                return head_failed(Failure::of_reading(error));
            }
        };
        // It was retried before it had a handler. Parking it would make its aggregate wait.
        if was_kept && matches!(self.route(&delivery), Route::Unhandled | Route::Ignored) {
            self.with_deadline(transaction.roll_back()).await.map_err(Failure::outage)?;
            let kept = self.with_deadline(self.store.keep_again(aggregate, row)).await;
            kept.map_err(Failure::outage)?;
            return Ok(Report::Resumed { outcome: Outcome::Unhandled, was_last });
        }
        let span = handling_span(self.name(), &delivery);
        let applying = async {
            let staged = self.stage_head(transaction, delivery, tries);
            match staged.and_then(|staged| self.commit(staged)).await {
                Ok(outcomes) => {
                    let outcome = outcomes[0].expect("nothing is ahead of a head");
                    Ok(Report::Resumed { outcome, was_last })
                }
                Err(failure) => head_failed(failure),
            }
        };
        applying.instrument(span).await
    }

    async fn defer(
        &self,
        aggregate: &AggregateKey,
        row: i64,
        deferral: &Deferral,
    ) -> Result<Report, Failure> {
        let deferred = self.with_deadline(self.store.defer_head(aggregate, row, deferral)).await;
        deferred.map_err(Failure::outage)?;
        report_if_stuck(deferral);
        Ok(Report::Deferred)
    }

    /// Counts and logs a failure. When something is down every message that needs it fails, so only
    /// one of those in a while is logged.
    pub(crate) fn report_failure(&self, Failure(failed): Failure) -> Failed {
        let why = &failed.why;
        match failed.fault {
            Fault::Outage | Fault::Interrupted | Fault::Unparkable => &self.meter.database_failures,
            _ => &self.meter.handler_failures,
        }
        .inc();
        match failed.fault {
            Fault::Outage if self.logs.outage.allows() => {
                tracing::warn!(error = ?why, "the inbox cannot be used; trying again");
            }
            Fault::Unavailable(_) if self.logs.unavailable.allows() => tracing::warn!(
                error = ?why,
                "something that a handler needs is down; the messages that need it wait in the \
                 inbox. See `outbox inbox list --state retrying`"
            ),
            Fault::Outage | Fault::Unavailable(_) => {}
            Fault::Unparkable => tracing::error!(
                error = ?why,
                "cannot park a message, so it stays unacknowledged and its aggregate waits"
            ),
            _ => tracing::warn!(error = ?why, "handling failed"),
        }
        failed
    }
}

fn report_if_stuck(deferral: &Deferral) {
    if deferral.retry_in.is_none() {
        tracing::error!(
            error = ?deferral.why,
            "parked a message, and its aggregate waits; fix the cause and run `outbox inbox retry`, \
             or drop it with `outbox inbox discard`"
        );
    }
}
