//! The transaction that applies messages: their markers, their handler and the commit.

use std::ops::RangeInclusive;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use outbox_core::consumer::Fault;
use outbox_core::inbox::{
    Admission, Begun, InboxError, InboxStore, InboxTransaction, Tries, Version,
};
use tokio::time::{Instant, timeout};

use crate::context::Scope;
use crate::delivery::Delivery;
use crate::follow_up::FollowUps;
use crate::handler::AnyHandler;
use crate::metadata::version;
use crate::{Consumer, Failure, Outcome, Received};

/// Messages whose handler has run, in a transaction that is yet to commit.
pub(crate) struct Staged<T> {
    /// `None` if no message was new.
    transaction: Option<T>,
    /// As for [`Report::Applied`](outbox_core::consumer::Report::Applied).
    pub outcomes: Vec<Option<Outcome>>,
    gaps: Vec<RangeInclusive<i64>>,
}

impl<S: InboxStore> Consumer<S> {
    /// For messages from the broker, which share one handler.
    pub(crate) async fn stage(
        &self,
        batch: &[(Arc<Delivery>, Tries)],
    ) -> Result<Staged<S::Transaction>, Failure> {
        let claims: Vec<_> = batch.iter().map(|(it, _)| it.claim()).collect::<Result<_, _>>()?;
        let handler = self.routes.handler(batch[0].0.metadata.event_type.as_deref())?;
        let begin = self.store.begin(&claims, self.idle_timeout());
        let begun = self.with_deadline(begin).await.map_err(Failure::outage)?;
        self.stage_admitted(begun, handler, batch).await
    }

    /// For a parked head, in the transaction that has taken it from the inbox.
    pub(crate) async fn stage_head(
        &self,
        mut transaction: S::Transaction,
        delivery: Arc<Delivery>,
        tries: Tries,
    ) -> Result<Staged<S::Transaction>, Failure> {
        // What was parked is never dropped for want of a handler: this may be an older release.
        let handler = self.routes.handler(delivery.metadata.event_type.as_deref());
        let (claim, handler) = match (delivery.claim(), handler) {
            (Ok(claim), Ok(handler)) => (claim, handler),
            (Err(failure), _) | (_, Err(failure)) => {
                return Err(self.abandon(transaction, failure).await);
            }
        };
        let is_new = self.with_deadline(transaction.claim(claim.key, claim.stored_at)).await;
        let admission =
            if is_new.map_err(Failure::outage)? { Admission::First } else { Admission::Duplicate };
        let begun = Begun { admissions: vec![admission], transaction: Some(transaction) };
        self.stage_admitted(begun, handler, &[(delivery, tries)]).await
    }

    async fn stage_admitted(
        &self,
        Begun { admissions, transaction }: Begun<S::Transaction>,
        handler: &dyn AnyHandler<S::Connection>,
        batch: &[(Arc<Delivery>, Tries)],
    ) -> Result<Staged<S::Transaction>, Failure> {
        let outcome = |admission| match admission {
            Admission::First => Some(Outcome::Handled),
            Admission::Duplicate => Some(Outcome::Duplicate),
            Admission::BehindParked | Admission::TooOld => None,
        };
        let mut outcomes = Vec::from_iter(admissions.into_iter().map(outcome));
        let Some(mut transaction) = transaction else {
            return Ok(Staged { transaction: None, outcomes, gaps: Vec::new() });
        };
        let mut messages = Vec::with_capacity(batch.len());
        for ((delivery, tries), outcome) in batch.iter().zip(&mut outcomes) {
            if *outcome != Some(Outcome::Handled) {
                continue;
            }
            let gap = match self.check_version(&mut transaction, delivery).await {
                Ok(Version::Older) => {
                    *outcome = Some(Outcome::Outdated);
                    continue;
                }
                Ok(Version::Gap(missed)) => Some(missed),
                Ok(Version::Same | Version::Next) => None,
                Err(failure) => return Err(self.abandon(transaction, failure).await),
            };
            messages.push(Received { delivery: delivery.clone(), tries: *tries, gap });
        }
        if !messages.is_empty() {
            transaction = self.run_handler(transaction, handler, &messages).await?;
        }
        let gaps = messages.into_iter().filter_map(|received| received.gap).collect();
        Ok(Staged { transaction: Some(transaction), outcomes, gaps })
    }

    async fn check_version(
        &self,
        transaction: &mut S::Transaction,
        delivery: &Delivery,
    ) -> Result<Version, Failure> {
        let text = delivery.metadata.aggregate_version.as_deref();
        match version("aggregate version", text.filter(|_| self.settings.version_guard))? {
            Some(version) => {
                let advance = transaction.advance(&delivery.aggregate, version);
                self.with_deadline(advance).await.map_err(Failure::outage)
            }
            None => Ok(Version::Next),
        }
    }

    /// Gives the transaction back unless the handler fails.
    async fn run_handler(
        &self,
        mut transaction: S::Transaction,
        handler: &dyn AnyHandler<S::Connection>,
        messages: &[Received],
    ) -> Result<S::Transaction, Failure> {
        let mut work = (&mut transaction, self.outbox.as_ref());
        let follow_ups = FollowUps::new(&self.settings.emitter);
        let run = handler.run(Scope { work: &mut work, follow_ups, failed_emit: None }, messages);
        let limit = self.settings.handler_timeout;
        let started = Instant::now();
        let ran = timeout(limit, AssertUnwindSafe(run).catch_unwind()).await;
        self.meter.seconds.observe(started.elapsed().as_secs_f64());
        let failure = match ran {
            Ok(Ok(Ok(()))) => return Ok(transaction),
            Ok(Ok(Err(failure))) => failure,
            // The panic's own text may quote the payload.
            Ok(Err(_)) => Failure::transient("the handler panicked; see the process's log"),
            // The connection may be in mid-statement, so it is dropped, which closes it.
            Err(_) => {
                let why =
                    format!("the handler took over {limit:?}; fix it, or raise `handler_timeout`");
                return Err(Failure::new(Fault::TimedOut, why));
            }
        };
        Err(self.abandon(transaction, failure).await)
    }

    /// If the commit gets no answer, the next try learns from the markers whether it happened.
    pub(crate) async fn commit(
        &self,
        Staged { transaction, outcomes, gaps }: Staged<S::Transaction>,
    ) -> Result<Vec<Option<Outcome>>, Failure> {
        if let Some(transaction) = transaction {
            self.with_deadline(transaction.commit()).await.map_err(Failure::of_step)?;
        }
        for missed in gaps {
            self.meter.gaps.inc();
            tracing::warn!(?missed, "the event skips versions of its aggregate");
        }
        Ok(outcomes)
    }

    /// Rolls back. If even that cannot reach the database, the handler was not to blame.
    async fn abandon(&self, transaction: S::Transaction, failure: Failure) -> Failure {
        match self.with_deadline(transaction.roll_back()).await {
            Err(error @ InboxError::Unavailable(_)) if failure.0.fault != Fault::Outage => {
                Failure::of_step(error)
            }
            _ => failure,
        }
    }
}
