//! Carries out the commands of one lease's state machine.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use outbox_core::relay::{Command, Pipeline};
use outbox_core::run::{Answers, Run, Ticket};
use outbox_core::store::{Batch, Fetch, RowKey, StepError, Write, Written};
use outbox_core::{Broker, Outcome, Outgoing, Store};
use tokio::sync::watch;
use tokio::task::coop::{consume_budget, unconstrained};
use tokio::task::{JoinSet, yield_now};
use tokio::time::Instant;
use tracing::{debug, warn};

use crate::alarm::Alarm;
use crate::deadline;
use crate::shared::Shared;
use crate::trace::Spans;

/// After this many messages, other tasks get a turn. On one thread, each round trip of a step would
/// otherwise wait for a whole burst.
const OFFERS_IN_A_TURN: usize = 256;

/// The channels between a driver and its supervisor.
pub(crate) struct Signals {
    /// When to stop waiting for the broker, once it is to stop.
    pub stop_by: watch::Receiver<Option<Instant>>,
    /// Changes on each nudge. It is true while every commit brings one.
    pub nudges: watch::Receiver<bool>,
}

#[derive(Default)]
pub(crate) struct Ended {
    /// All that it sent was settled.
    pub clean: bool,
    /// What the broker has acknowledged, for the next lease to settle.
    pub unsettled: Vec<RowKey>,
    /// Why a step failed, if one did.
    pub failure: Option<StepError>,
}

/// A step that has ended.
enum Step {
    Fetch(Result<Batch, StepError>),
    Write(Write, Result<Written, StepError>),
}

struct Driver<S: Store, B> {
    shared: Arc<Shared<S, B>>,
    lease: Arc<S::Lease>,
    pipeline: Pipeline,
    /// Each is a task of its own, so that reading a batch does not hold up acknowledgements.
    steps: JoinSet<Step>,
    answers: Answers,
    spans: Spans,
    failure: Option<StepError>,
}

/// Runs until the pipeline has stopped or failed.
pub(crate) async fn run<S: Store + 'static, B: Broker + 'static>(
    shared: Arc<Shared<S, B>>,
    lease: Arc<S::Lease>,
    mut pipeline: Pipeline,
    mut signals: Signals,
) -> Ended {
    pipeline.rely_on_nudges(*signals.nudges.borrow());
    let mut driver = Driver {
        shared: shared.clone(),
        lease,
        pipeline,
        steps: JoinSet::new(),
        answers: Answers::default(),
        spans: Spans::default(),
        failure: None,
    };
    let mut publishes = FuturesUnordered::new();
    let mut probes = FuturesUnordered::new();
    let mut alarm = Alarm::new();
    let mut offered = 0;
    loop {
        consume_budget().await;
        let now = shared.busy_since().insert(Instant::now()).into_std();
        let wake_at = loop {
            match driver.pipeline.poll(now) {
                Command::Fetch(fetch) => driver.start_fetch(fetch).await,
                Command::Write(write) => driver.start_write(write).await,
                Command::Offer(ticket, run) => {
                    offered += driver.offer(ticket, &run);
                    if offered >= OFFERS_IN_A_TURN {
                        offered = 0;
                        yield_now().await;
                    }
                }
                Command::Publish(ticket, message) => {
                    driver.spans.open::<B>(ticket, &message);
                    publishes.push(publish(&shared, ticket, message, driver.pipeline.bytes()));
                }
                Command::Probe => {
                    probes.push(deadline::probe(&shared.broker, driver.pipeline.bytes()))
                }
                Command::Report(notice) => shared.report(&notice),
                Command::Wait(until) => break until.map(Instant::from_std),
                Command::Finish => return driver.finish(),
            }
        };
        *shared.busy_since() = None;
        shared.bytes_in_memory.store(driver.pipeline.bytes(), Relaxed);
        tokio::select! {
            answers = poll_fn(|context| driver.answers.poll_take(context)) => driver.answered(answers),
            // Once the task's budget is spent, each of thousands of ready publishes would be polled
            // only to be told to wait, over and over.
            Some(first) = unconstrained(publishes.next()) => {
                let rest = std::iter::from_fn(|| unconstrained(publishes.next()).now_or_never().flatten());
                driver.answered(std::iter::once(first).chain(rest).collect());
            }
            Some(joined) = driver.steps.join_next() => match joined {
                Ok(step) => driver.stepped(step),
                Err(_panic) => return Ended::default(),
            },
            Some(answer) = probes.next() => {
                driver.pipeline.handle_probe(answer.is_ok(), Instant::now().into_std());
            }
            Ok(()) = signals.stop_by.changed() => {
                if let Some(deadline) = *signals.stop_by.borrow() {
                    driver.pipeline.stop(deadline.into_std());
                }
            }
            Ok(()) = signals.nudges.changed() => {
                driver.pipeline.rely_on_nudges(*signals.nudges.borrow());
                driver.pipeline.nudge(Instant::now().into_std());
            }
            () = alarm.until(wake_at) => {}
        }
    }
}

impl<S: Store + 'static, B: Broker + 'static> Driver<S, B> {
    async fn start_fetch(&mut self, fetch: Fetch) {
        let (shared, lease) = (self.shared.clone(), self.lease.clone());
        self.start(async move {
            let started = Instant::now();
            let result = deadline::store(deadline::STEP, shared.store.fetch(&lease, &fetch)).await;
            if let Ok(Batch { rows, .. }) = &result
                && !rows.is_empty()
            {
                debug!(fetched = rows.len(), took = ?started.elapsed(), "step");
            }
            Step::Fetch(result)
        })
        .await;
    }

    async fn start_write(&mut self, write: Write) {
        let (shared, lease) = (self.shared.clone(), self.lease.clone());
        self.start(async move {
            let (settled, held, started) = (write.settle.len(), write.hold.len(), Instant::now());
            let result = deadline::store(deadline::STEP, shared.store.write(&lease, &write)).await;
            if result.is_ok() && settled + held > 0 {
                debug!(settled, held, took = ?started.elapsed(), "step");
            }
            Step::Write(write, result)
        })
        .await;
    }

    async fn start(&mut self, step: impl Future<Output = Step> + Send + 'static) {
        self.steps.spawn(step);
        // On one thread, the step would otherwise reach the database only after a burst of publishes.
        yield_now().await;
    }

    fn stepped(&mut self, step: Step) {
        self.shared.metrics.steps.inc();
        if let Step::Fetch(Err(error)) | Step::Write(_, Err(error)) = &step {
            if self.shared.repeats.admits("the relay started over", error) {
                warn!(%error, "starting over; events that were in flight will be sent again");
            }
            self.shared.metrics.step_failures.inc();
            // The other step may fail for this one's sake, and a cause says more than a lost fence.
            if matches!(self.failure, None | Some(StepError::Fenced)) {
                self.failure = Some(error.clone());
            }
        }
        let now = Instant::now().into_std();
        match step {
            Step::Fetch(result) => self.pipeline.handle_fetch(result, now),
            Step::Write(write, result) => self.pipeline.handle_write(write, result, now),
        }
    }

    fn offer(&mut self, ticket: Ticket, run: &[Arc<Outgoing>]) -> usize {
        let taken = self.shared.broker.send(Run::new(run, ticket, &self.answers));
        self.pipeline.handle_offer(ticket, run.len(), taken);
        for message in run.iter().take(taken) {
            self.spans.open::<B>(ticket, message);
        }
        taken
    }

    fn answered(&mut self, answers: Vec<(Ticket, Option<Outcome>)>) {
        let (now, metrics) = (Instant::now().into_std(), &self.shared.metrics);
        // These messages have left the CPU's cache. A loop that does nothing else lets it wait for
        // many of them at once.
        let acked = answers.iter().filter(|(_, outcome)| *outcome == Some(Outcome::Acked));
        let acked = acked.flat_map(|(ticket, _)| self.pipeline.in_flight(*ticket));
        let created = Vec::from_iter(acked.map(|message| message.envelope.created_at));
        metrics.count_published(&created, SystemTime::now().into());
        for (ticket, outcome) in answers {
            self.spans.close(ticket, outcome.as_ref());
            outcome.iter().for_each(|outcome| metrics.count_if_failed(outcome));
            self.pipeline.handle_outcome(ticket, outcome, now);
        }
    }

    fn finish(self) -> Ended {
        self.shared.bytes_in_memory.store(0, Relaxed);
        let clean = self.failure.is_none() && self.pipeline.is_all_answered();
        Ended { clean, unsettled: self.pipeline.unsettled(), failure: self.failure }
    }
}

async fn publish<S, B: Broker>(
    shared: &Shared<S, B>,
    ticket: Ticket,
    message: Arc<Outgoing>,
    ahead: usize,
) -> (Ticket, Option<Outcome>) {
    (ticket, Some(deadline::publish(&shared.broker, &message, ahead).await))
}
