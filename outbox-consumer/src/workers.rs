//! The tasks that run beside the loop: finishing one message, with the retries that takes, and
//! resuming one aggregate's parked messages.

use std::time::Duration;

use outbox_core::inbox::{AggregateKey, Cause, Deferral, InboxStore};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::attempt::Ending;
use crate::delivery::Delivery;
use crate::failure::Kind;
use crate::outage::outage_delay;
use crate::{Consumer, Failure, Outcome};

/// How long an aggregate's parked messages are applied before its messages in memory get a turn.
const RESUMING_TURN: Duration = Duration::from_secs(1);

/// In an outage, transactions soon cannot even begin. If this many in a row begin and are then cut
/// off, the handler is the likely cause.
const MOST_INTERRUPTIONS: u32 = 3;

/// What the tasks of one running loop share.
pub(crate) struct Workers<S: InboxStore> {
    pub consumer: Consumer<S>,
    /// One for each open transaction. A task that waits to retry holds none.
    pub permits: Semaphore,
    pub stopping: CancellationToken,
}

/// One message's failures so far.
#[derive(Default)]
pub(crate) struct Tries {
    attempts: u32,
    interruptions: u32,
    has_timed_out: bool,
}

impl<S: InboxStore> Consumer<S> {
    /// Tries a message once, and parks it if that was its last attempt.
    pub(crate) async fn try_once(
        &self,
        delivery: &Delivery,
        tries: &mut Tries,
        ending: Ending,
    ) -> Result<Outcome, Failure> {
        let failure = loop {
            match self.attempt(delivery, ending).await {
                Ok(Some(outcome)) => return Ok(self.meter.finished(outcome)),
                Ok(None) => {}
                Err(failure) if failure.kind == Kind::Crashed => return Err(failure),
                Err(failure) => break failure,
            }
        };
        self.report_failure(&failure);
        tries.interruptions = match failure.kind {
            Kind::Interrupted => tries.interruptions.saturating_add(1),
            _ => 0,
        };
        // A connection that has gone silent looks just like a handler that hangs. The next try
        // tells them apart: it reaches the handler only if the database answers.
        if failure.kind == Kind::TimedOut && !std::mem::replace(&mut tries.has_timed_out, true) {
            return Err(failure);
        }
        tries.attempts = tries.attempts.saturating_add(failure.kind.spends_an_attempt().into());
        let retry_in = if self.is_out_of_attempts(&failure, tries.attempts) {
            None
        } else if tries.interruptions >= MOST_INTERRUPTIONS {
            // The database may still be the cause. So the message is parked where an operator can
            // see it, but stays due and needs no operator.
            Some(Duration::ZERO)
        } else {
            return Err(failure);
        };
        let deferral = Deferral { why: &failure.why, attempts: tries.attempts, retry_in };
        self.set_aside(delivery, deferral).await
    }

    async fn set_aside(
        &self,
        delivery: &Delivery,
        deferral: Deferral<'_>,
    ) -> Result<Outcome, Failure> {
        let parked = self.park(delivery, Cause::Deferred(deferral)).await;
        let outcome = parked.inspect_err(|failure| self.report_failure(failure))?;
        let outcome = outcome.ok_or_else(|| Failure::unavailable("the inbox did not store it"))?;
        Ok(self.meter.finished(outcome))
    }
}

impl<S: InboxStore> Workers<S> {
    /// Works until the message may be acknowledged. `None` means that the loop is stopping.
    ///
    /// Once `crowding` fires, the message moves to the inbox, due at once. Its followers then move
    /// in behind it, which frees their memory for other aggregates.
    pub async fn finish(
        &self,
        delivery: &Delivery,
        crowding: &CancellationToken,
    ) -> Option<Outcome> {
        let consumer = &self.consumer;
        let mut tries = Tries::default();
        let mut failures = 0_u32;
        let mut is_unparkable = false;
        loop {
            let permit = self.stopping.run_until_cancelled(self.permits.acquire()).await?;
            let is_crowding = crowding.is_cancelled();
            // A type with no handler is not set aside: on being resumed it would be parked for an
            // operator, and its aggregate would wait.
            let tried = if is_crowding && !is_unparkable && !consumer.is_skipped(delivery) {
                let why = "its aggregate is slow, and was set aside to let others pass";
                let retry_in = Some(Duration::ZERO);
                consumer
                    .set_aside(delivery, Deferral { why, attempts: tries.attempts, retry_in })
                    .await
            } else {
                consumer.try_once(delivery, &mut tries, Ending::Commit).await
            };
            drop(permit);
            let kind = match tried {
                Ok(outcome) => return Some(outcome),
                Err(failure) => failure.kind,
            };
            failures = failures.saturating_add(1);
            is_unparkable = kind == Kind::Unparkable;
            let wait = match kind.spends_an_attempt() {
                true => consumer.retry_delay(tries.attempts),
                false => outage_delay(failures),
            };
            tokio::select! {
                biased;
                () = self.stopping.cancelled() => return None,
                () = crowding.cancelled(), if !is_crowding => {}
                () = sleep(wait) => {}
            }
        }
    }

    /// Applies an aggregate's parked messages for one turn, and says whether to come straight back.
    /// After a failure the inbox knows when, and a later survey finds it.
    pub async fn resume(&self, aggregate: &AggregateKey) -> bool {
        let Some(_permit) = self.stopping.run_until_cancelled(self.permits.acquire()).await else {
            return false;
        };
        let consumer = &self.consumer;
        let started = Instant::now();
        let backoff = |attempts| consumer.retry_delay(attempts);
        while started.elapsed() < RESUMING_TURN && !self.stopping.is_cancelled() {
            match consumer.attempt_head(aggregate, backoff).await {
                Ok(None | Some(Outcome::Parked)) => return false,
                Ok(Some(_)) => {}
                Err(failure) => {
                    if failure.kind == Kind::Outage {
                        consumer.report_failure(&failure);
                    }
                    return false;
                }
            }
        }
        true
    }
}
