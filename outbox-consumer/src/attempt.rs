//! One try at one message: a single transaction, and what to make of its failure.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use outbox_core::inbox::{
    AggregateKey, Begun, Cause, Deferral, InboxError, InboxStore, InboxTransaction, Parked,
    Parking, Version,
};
use tokio::time::{Instant, timeout};
use tracing::{Instrument, Span};

use crate::consumer::Unhandled;
use crate::delivery::Delivery;
use crate::failure::Kind;
use crate::handler::Route;
use crate::metadata::version;
use crate::trace::handling_span;
use crate::{Consumer, Context, Failure, Outcome};

/// Whether a test stops the attempt just short of its commit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Commit,
    Crash,
}

impl<S: InboxStore> Consumer<S> {
    /// Tries a message from the broker. `None` means that it must be tried again, because the
    /// parked messages that were ahead of it have just gone.
    pub(crate) async fn attempt(
        &self,
        delivery: &Delivery,
        ending: Ending,
    ) -> Result<Option<Outcome>, Failure> {
        let unhandled = self.unhandled(delivery);
        if let (Some(policy), Some(event_type)) = (unhandled, &delivery.metadata.event_type) {
            self.meter.unhandled(event_type, policy == Unhandled::Keep);
        }
        if unhandled == Some(Unhandled::Ignore) {
            return Ok(Some(Outcome::Ignored));
        }
        let key = delivery.metadata.key()?;
        if unhandled == Some(Unhandled::Keep) {
            return self.park(delivery, Cause::Unhandled).await;
        }
        let route = self.route(delivery)?;
        let stored_at = delivery.message.stored_at;
        let begin = self.store.begin(key, stored_at, &delivery.aggregate, self.idle_timeout());
        match self.with_deadline(begin).await.map_err(Failure::outage)? {
            Begun::First(transaction) => {
                self.apply(transaction, route, delivery, ending).await.map(Some)
            }
            Begun::Duplicate => Ok(Some(Outcome::Duplicate)),
            Begun::BehindParked | Begun::TooOld => self.park(delivery, Cause::NotBegun).await,
        }
    }

    /// Tries an aggregate's parked head, and records a failure with it. `None` means that no head is
    /// due.
    pub(crate) async fn attempt_head(
        &self,
        aggregate: &AggregateKey,
        backoff: impl Fn(u32) -> Duration,
    ) -> Result<Option<Outcome>, Failure> {
        let mut timed_out = None;
        let (row, attempts, failure, span) = loop {
            let resume =
                self.with_deadline(self.store.resume(aggregate, self.idle_timeout())).await;
            let Some((transaction, head)) = resume.map_err(Failure::outage)? else {
                return Ok(None);
            };
            let delivery = match head.message {
                Ok(message) => self.identify_message(message),
                Err(error) => {
                    let _ = self.with_deadline(transaction.roll_back()).await;
                    let failure = Failure::of_reading(error);
                    self.report_failure(&failure);
                    break (head.row, head.attempts, failure, Span::current());
                }
            };
            if head.was_kept && self.is_skipped(&delivery) {
                return self.keep_again(transaction, aggregate, head.row).await.map(Some);
            }
            let span = handling_span(self.name(), &delivery);
            let applied = self.apply_head(transaction, &delivery).instrument(span.clone()).await;
            let failure = match applied {
                Ok(outcome) => return Ok(Some(self.meter.finished(outcome))),
                Err(failure) if failure.kind == Kind::Outage => return Err(failure),
                Err(failure) => failure,
            };
            span.in_scope(|| self.report_failure(&failure));
            // As for a message from the broker, the first timeout spends no attempt.
            let is_first_timeout = failure.kind == Kind::TimedOut && timed_out != Some(head.row);
            if !is_first_timeout {
                let attempts =
                    head.attempts.saturating_add(failure.kind.spends_an_attempt().into());
                break (head.row, attempts, failure, span);
            }
            timed_out = Some(head.row);
        };
        let retry_in = (!self.is_out_of_attempts(&failure, attempts)).then(|| backoff(attempts));
        let deferral = Deferral { why: &failure.why, attempts, retry_in };
        let recorded = self.with_deadline(self.store.defer_head(aggregate, row, deferral)).await;
        recorded.map_err(Failure::outage)?;
        match retry_in {
            Some(_) => Err(failure),
            None => {
                span.in_scope(|| report_parked(&failure.why));
                Ok(Some(self.meter.finished(Outcome::Parked)))
            }
        }
    }

    /// A kept message that was retried before it had a handler is kept again. Parking it would make
    /// its aggregate wait.
    async fn keep_again(
        &self,
        transaction: S::Transaction,
        aggregate: &AggregateKey,
        row: i64,
    ) -> Result<Outcome, Failure> {
        self.with_deadline(transaction.roll_back()).await.map_err(Failure::outage)?;
        self.with_deadline(self.store.keep_again(aggregate, row)).await.map_err(Failure::outage)?;
        Ok(self.meter.finished(Outcome::Unhandled))
    }

    async fn apply_head(
        &self,
        mut transaction: S::Transaction,
        delivery: &Delivery,
    ) -> Result<Outcome, Failure> {
        // What was parked is never dropped for want of a handler: this may be an older release.
        let (key, route) = match (delivery.metadata.key(), self.route(delivery)) {
            (Ok(key), Ok(route)) => (key, route),
            (Err(failure), _) | (_, Err(failure)) => {
                return Err(self.abandon(transaction, failure).await);
            }
        };
        let claim = transaction.claim(key, delivery.message.stored_at);
        match self.with_deadline(claim).await.map_err(Failure::outage)? {
            true => self.apply(transaction, route, delivery, Ending::Commit).await,
            false => self.commit(transaction).await.map(|()| Outcome::Duplicate),
        }
    }

    fn route(&self, delivery: &Delivery) -> Result<&dyn Route<S::Connection>, Failure> {
        let event_type = delivery.metadata.event_type.as_deref().ok_or_else(|| {
            Failure::permanent(
                "the message has no type; tell the consumer where to find it with `identify`",
            )
        })?;
        let route = self.routes.get(event_type).map(|route| &**route);
        route.ok_or_else(|| Failure::permanent("its type has no handler; add one, or discard it"))
    }

    /// Runs the handler in a transaction that holds the marker, and commits.
    async fn apply(
        &self,
        mut transaction: S::Transaction,
        route: &dyn Route<S::Connection>,
        delivery: &Delivery,
        ending: Ending,
    ) -> Result<Outcome, Failure> {
        let gap = match self.check_version(&mut transaction, delivery).await {
            Ok(Version::Older) => {
                return self.commit(transaction).await.map(|()| Outcome::Outdated);
            }
            Ok(Version::Gap(missed)) => Some(missed),
            Ok(Version::Same | Version::Next) => None,
            Err(failure) => return Err(self.abandon(transaction, failure).await),
        };
        let Delivery { message, metadata, .. } = delivery;
        let mut work = (&mut transaction, self.outbox.as_ref());
        let mut cx =
            Context { work: &mut work, message, metadata, gap: gap.clone(), failed_emit: None };
        let limit = self.settings.handler_timeout;
        let started = Instant::now();
        let ran = timeout(limit, AssertUnwindSafe(route.run(&mut cx)).catch_unwind()).await;
        self.meter.seconds.observe(started.elapsed().as_secs_f64());
        let failure = match ran {
            // The connection may be in mid-statement, so it is dropped, which closes it.
            Err(_) => {
                let why =
                    format!("the handler took over {limit:?}; fix it, or raise `handler_timeout`");
                return Err(Failure::new(Kind::TimedOut, why));
            }
            // The panic's own text may quote the payload.
            Ok(Err(_)) => Some(Failure::transient("the handler panicked; see the process's log")),
            Ok(Ok(result)) => result.err().or(cx.failed_emit),
        };
        if let Some(failure) = failure {
            return Err(self.abandon(transaction, failure).await);
        }
        if ending == Ending::Crash {
            return Err(Failure::new(Kind::Crashed, "crashed before the commit"));
        }
        self.commit(transaction).await?;
        if let Some(missed) = gap {
            self.meter.gaps.inc();
            tracing::warn!(?missed, "the event skips versions of its aggregate");
        }
        Ok(Outcome::Handled)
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

    /// If the commit gets no answer, the next try learns from the marker whether it happened.
    async fn commit(&self, transaction: S::Transaction) -> Result<(), Failure> {
        self.with_deadline(transaction.commit()).await.map_err(Failure::of_step)
    }

    /// Rolls back. If even that cannot reach the database, the handler was not to blame.
    async fn abandon(&self, transaction: S::Transaction, failure: Failure) -> Failure {
        match self.with_deadline(transaction.roll_back()).await {
            Err(error @ InboxError::Unavailable(_)) if failure.kind != Kind::Outage => {
                Failure::of_step(error)
            }
            _ => failure,
        }
    }

    /// `None` is as for [`attempt`](Self::attempt), and comes only of [`Cause::NotBegun`].
    pub(crate) async fn park(
        &self,
        Delivery { message, metadata, .. }: &Delivery,
        cause: Cause<'_>,
    ) -> Result<Option<Outcome>, Failure> {
        let parking = Parking {
            message,
            id: metadata.key().ok().map(|key| key.id()),
            event_type: metadata.event_type.as_deref(),
            aggregate: metadata.aggregate(),
            cause,
        };
        Ok(
            match self.with_deadline(self.store.park(parking)).await.map_err(Failure::of_parking)? {
                Parked::Stored => Some(match cause {
                    Cause::Unhandled => Outcome::Unhandled,
                    Cause::Deferred(Deferral { why, retry_in: None, .. }) => {
                        report_parked(why);
                        Outcome::Parked
                    }
                    Cause::Deferred(_) | Cause::NotBegun => Outcome::Parked,
                }),
                Parked::TooOld => {
                    self.meter.too_old();
                    Some(Outcome::Parked)
                }
                Parked::Duplicate => Some(Outcome::Duplicate),
                Parked::NothingAhead => None,
            },
        )
    }

    pub(crate) fn is_out_of_attempts(&self, failure: &Failure, attempts: u32) -> bool {
        failure.kind == Kind::Permanent
            || (failure.kind.spends_an_attempt() && attempts >= self.settings.attempts)
    }

    /// Counts and logs a failure.
    pub(crate) fn report_failure(&self, Failure { kind, why }: &Failure) {
        match kind {
            Kind::Outage | Kind::Interrupted | Kind::Unparkable => &self.meter.database_failures,
            _ => &self.meter.handler_failures,
        }
        .inc();
        match kind {
            Kind::Outage => self.outages.note(why),
            Kind::Unparkable => tracing::error!(
                error = ?why,
                "cannot park a message, so it stays unacknowledged and its aggregate waits"
            ),
            _ => tracing::warn!(error = ?why, "handling failed"),
        }
    }
}

fn report_parked(why: &str) {
    tracing::error!(
        error = ?why,
        "parked a message, and its aggregate waits; fix the cause and run `outbox inbox retry`, \
         or drop it with `outbox inbox discard`"
    );
}
