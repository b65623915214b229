//! Running messages through a consumer one at a time, with no loop and no waiting.
//!
//! This is a second driver of the loop's dispatcher, so the loop itself has no crash points.

use std::sync::Arc;
use std::time::{Duration, Instant};

use outbox_core::Incoming;
use outbox_core::backoff::Backoff;
use outbox_core::consumer::{Command, Config, Dispatcher, Fault, Job, MOST_MESSAGES, Report};
use outbox_core::inbox::{InboxError, InboxStore};

use crate::delivery::Delivery;
use crate::{Consumer, Counts, Error, Outcome};

/// What traces call the broker when there is none.
const SYSTEM: &str = "other";

/// Where a test stops a consumer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    /// The handler has succeeded, and its connection is closed with the transaction open.
    BeforeCommit,
    /// The transaction has committed, and the broker never hears of it.
    AfterCommitBeforeAck,
}

type TestDispatcher = Dispatcher<Arc<Delivery>, ()>;

impl<S: InboxStore> Consumer<S> {
    /// For tests: does with one message what the loop would, but retries without waiting. After
    /// `Ok` the loop would acknowledge it. An outage, of the database or of something that the
    /// handler needs, is an error here.
    pub async fn deliver(&self, message: Incoming) -> Result<Outcome, Error> {
        let outcome = self.deliver_one(message, None).await?;
        Ok(outcome.expect("only a crash leaves a message with no outcome"))
    }

    /// Like [`deliver`](Self::deliver), but if the handler succeeds it crashes at `point` and
    /// returns `None`: leave that message unacknowledged.
    pub async fn deliver_until(
        &self,
        message: Incoming,
        point: Crash,
    ) -> Result<Option<Outcome>, Error> {
        let outcome = self.deliver_one(message, Some(point)).await?;
        Ok(outcome.filter(|outcome| *outcome != Outcome::Handled))
    }

    /// For tests: applies the parked messages that are due, such as those an operator has retried,
    /// and the ones behind them.
    pub async fn deliver_retried(&self) -> Result<Counts, Error> {
        let mut counts = Counts::default();
        loop {
            let due = self.with_deadline(self.store.survey(MOST_MESSAGES)).await?.due;
            if due.is_empty() {
                return Ok(counts);
            }
            let now = Instant::now();
            let mut dispatcher = self.test_dispatcher(now);
            dispatcher.handle_survey(now, due);
            let outcomes = self.drive(dispatcher, now, None).await?;
            outcomes.into_iter().for_each(|outcome| counts.add(outcome));
        }
    }

    async fn deliver_one(
        &self,
        message: Incoming,
        crash: Option<Crash>,
    ) -> Result<Option<Outcome>, Error> {
        self.with_deadline(self.store.prepare()).await.map_err(|it| unavailable(it.to_string()))?;
        let now = Instant::now();
        let mut dispatcher = self.test_dispatcher(now);
        dispatcher.handle_arrival(now, self.arrival(message, ()));
        Ok(self.drive(dispatcher, now, crash).await?.pop())
    }

    fn test_dispatcher(&self, now: Instant) -> TestDispatcher {
        let backoff = Backoff { first: Duration::ZERO, longest: Duration::ZERO };
        Dispatcher::new(Config { backoff, concurrency: 1, ..self.settings.config }, now, 0)
    }

    /// Runs jobs until none is left, with the time standing still. Returns the outcomes.
    async fn drive(
        &self,
        mut dispatcher: TestDispatcher,
        now: Instant,
        crash: Option<Crash>,
    ) -> Result<Vec<Outcome>, Error> {
        let mut outcomes = Vec::new();
        loop {
            let (ticket, job) = match dispatcher.poll(now) {
                Command::Start(ticket, job) => (ticket, job),
                Command::Conclude(outcome, _) => {
                    self.meter.finished(outcome);
                    outcomes.push(outcome);
                    continue;
                }
                Command::Survey(_) => continue,
                Command::Wait(_) | Command::Finish => return Ok(outcomes),
            };
            let report = match job {
                Job::Apply(batch) if crash == Some(Crash::BeforeCommit) => {
                    let ended = match self.stage(&batch).await {
                        Ok(staged) if staged.outcomes == [Some(Outcome::Handled)] => {
                            return Ok(outcomes);
                        }
                        Ok(staged) => self.commit(staged).await,
                        Err(failure) => Err(failure),
                    };
                    ended.map_or_else(|it| Report::Failed(self.report_failure(it)), Report::Applied)
                }
                job => self.carry_out(job, SYSTEM).await,
            };
            if let Report::Failed(failed) | Report::HeadFailed { failed, .. } = &report
                && !matches!(failed.fault, Fault::Transient | Fault::Permanent | Fault::TimedOut)
            {
                return Err(unavailable(failed.why.clone()));
            }
            dispatcher.handle_report(now, ticket, report);
        }
    }
}

fn unavailable(why: String) -> Error {
    InboxError::Unavailable(why).into()
}
