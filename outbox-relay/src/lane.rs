//! Drives one lane's state machine.

use std::sync::Arc;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use outbox_core::relay::{Command, Lane, Ticket};
use outbox_core::store::{Acquired, Batch, RowKey, Step, StepError};
use outbox_core::{Broker, Outcome, Outgoing, Store};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::task::coop::{consume_budget, unconstrained};
use tokio::time::{Instant, sleep_until};
use tracing::{debug, info, warn};

use crate::deadline;
use crate::shared::Shared;

/// The channels between a lane and its supervisor.
pub(crate) struct Signals {
    /// When to stop waiting for the broker, once the lane is to stop.
    pub stop_by: watch::Receiver<Option<Instant>>,
    /// Changes on each nudge. It is true while every commit brings one.
    pub nudges: watch::Receiver<bool>,
    /// When the lane last finished a step.
    pub progress: watch::Sender<Instant>,
}

#[derive(Default)]
pub(crate) struct Ended {
    /// All that it sent was settled.
    pub clean: bool,
    /// What the broker has acknowledged, for the next lease of the lane to settle.
    pub unsettled: Vec<RowKey>,
    /// Why its last step failed, if it did.
    pub failure: Option<StepError>,
}

/// Runs until the lane is released or lost. `before` is how this relay's last lease of it ended.
pub(crate) async fn run<S: Store + 'static, B: Broker + 'static>(
    shared: Arc<Shared<S, B>>,
    acquired: Acquired<S::Lease>,
    asked_at: Instant,
    before: Ended,
    mut signals: Signals,
) -> Ended {
    let Acquired { lease, source, awaited, .. } = acquired;
    let config = shared.config.clone();
    let mut lane = Lane::new(config, source, awaited, fastrand::u64(..), asked_at.into_std())
        .with_unsettled(before.unsettled);
    lane.rely_on_nudges(*signals.nudges.borrow());
    let mut lease = Some(lease);
    // A step is a task of its own, so that decoding a batch does not hold up acknowledgements.
    let mut steps = JoinSet::new();
    let mut publishes = FuturesUnordered::new();
    let mut probes = FuturesUnordered::new();
    let mut failure = None;
    // A lane that keeps failing is acquired twice a second. Its failures are logged, so this is not.
    if before.failure.is_none() {
        info!("acquired");
    }
    loop {
        consume_budget().await;
        let now = Instant::now().into_std();
        let wake_at = loop {
            match lane.poll(now) {
                Command::Publish(ticket, message) => {
                    publishes.push(publish(&shared, ticket, message))
                }
                Command::Step(work) => {
                    let lease = lease.take().expect("a lane has one step at a time");
                    steps.spawn(step(shared.clone(), lease, work));
                }
                Command::Probe => probes.push(deadline::probe(&shared.broker)),
                Command::Report(notice) => shared.report(&notice),
                Command::Wait(until) => break until.map(Instant::from_std),
                Command::Release => {
                    let clean = failure.is_none() && publishes.is_empty();
                    publishes.clear();
                    if release(&shared.store, lease).await && failure.is_none() {
                        info!("released");
                    }
                    return Ended { clean, unsettled: lane.unsettled(), failure };
                }
            }
        };
        tokio::select! {
            // Once the task's budget is spent, each of thousands of ready publishes would be polled
            // only to be told to wait, over and over.
            Some(first) = unconstrained(publishes.next()) => {
                let now = Instant::now().into_std();
                let rest = std::iter::from_fn(|| unconstrained(publishes.next()).now_or_never().flatten());
                for (ticket, outcome) in std::iter::once(first).chain(rest.take(OUTCOMES_IN_A_TURN)) {
                    lane.handle_outcome(ticket, outcome, now);
                }
            }
            Some(joined) = steps.join_next() => {
                let Ok((returned, result)) = joined else { return Ended::default() };
                lease = Some(returned);
                if let Err(error) = &result {
                    if shared.repeats.admits("a lane started over", error) {
                        warn!(%error, "starting over; events that were in flight will be sent again");
                    }
                    shared.metrics.step_failures.inc();
                    failure = Some(error.clone());
                }
                signals.progress.send_replace(Instant::now());
                lane.handle_step(result, Instant::now().into_std());
            }
            Some(answer) = probes.next() => lane.handle_probe(answer.is_ok(), Instant::now().into_std()),
            Ok(()) = signals.stop_by.changed() => {
                if let Some(deadline) = *signals.stop_by.borrow() {
                    lane.stop(deadline.into_std());
                }
            }
            Ok(()) = signals.nudges.changed() => {
                lane.rely_on_nudges(*signals.nudges.borrow());
                lane.nudge(Instant::now().into_std());
            }
            () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {}
        }
    }
}

/// Outcomes that are ready together are taken together, up to this many.
const OUTCOMES_IN_A_TURN: usize = 1024;

async fn publish<S, B: Broker>(
    shared: &Shared<S, B>,
    ticket: Ticket,
    message: Arc<Outgoing>,
) -> (Ticket, Outcome) {
    #[cfg(feature = "otel")]
    let span = crate::trace::publish_span::<B>(&message);
    let reshaped = shared.wire.reshape(&message);
    let outcome = deadline::publish(&shared.broker, reshaped.as_deref().unwrap_or(&message)).await;
    #[cfg(feature = "otel")]
    crate::trace::record(&span, &outcome);
    shared.metrics.count(&message, &outcome);
    (ticket, outcome)
}

async fn step<S: Store, B>(
    shared: Arc<Shared<S, B>>,
    mut lease: S::Lease,
    step: Step,
) -> (S::Lease, Result<Batch, StepError>) {
    let (settled, held, started) = (step.settle.len(), step.hold.len(), Instant::now());
    let result = deadline::store(deadline::STEP, shared.store.step(&mut lease, step)).await;
    shared.metrics.steps.inc();
    if let Ok(Batch { rows, .. }) = &result
        && rows.len() + settled + held > 0
    {
        debug!(settled, held, fetched = rows.len(), took = ?started.elapsed(), "step");
    }
    (lease, result)
}

/// Tells whether the lease was released.
async fn release<S: Store>(store: &S, lease: Option<S::Lease>) -> bool {
    let Some(lease) = lease else { return false };
    let released = deadline::store(deadline::LEASE_CALL, store.release(lease)).await;
    released
        .inspect_err(|error| debug!(%error, "the lease will lapse instead of being released"))
        .is_ok()
}
