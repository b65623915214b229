//! Keeps a relay on its share of the lanes, for as long as its broker answers.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use outbox_core::StoreError::Misconfigured;
use outbox_core::relay::Pipeline;
use outbox_core::store::{Acquired, LeaseRequest, StepError};
use outbox_core::{Broker, BrokerError, Store};
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, debug, error, info};

use crate::driver::{self, Ended, Signals};
use crate::link::Link;
use crate::shared::Shared;
use crate::{Health, Nudger, deadline, purge};

/// How often a relay reports in. It is also how long a released lane can stay without an owner.
const HEARTBEAT: Duration = Duration::from_millis(500);
const HEARTBEAT_IN_A_FLEET: Duration = Duration::from_millis(1250);
/// How long a relay that is changing its lanes waits for what it has in flight.
pub(crate) const HANDOVER: Duration = Duration::from_secs(5);

/// The lease that the relay is working on.
struct Work<S: Store> {
    lanes: Vec<u32>,
    lease: Arc<S::Lease>,
    task: AbortOnDropHandle<Ended>,
    stop_by: watch::Sender<Option<Instant>>,
    /// It is stopping so that the relay can take its fair share, which starts with these lanes.
    is_rebalancing: bool,
}

pub(crate) struct Supervisor<S: Store, B> {
    shared: Arc<Shared<S, B>>,
    health: Health,
    nudger: Nudger,
    work: Option<Work<S>>,
    /// How the last lease ended.
    ended: Ended,
    /// It ended with events unsettled, and the store has not answered since. Once it answers, their
    /// lanes are this relay's again or another's.
    has_unsettled: bool,
    /// The store has passed its check, and no step has failed as misconfigured since.
    is_checked: bool,
    /// Whether this relay is the one to purge history.
    owns_first_lane: watch::Sender<bool>,
    database: Link,
    /// The store counts this relay when it shares out the lanes.
    joined: bool,
}

impl<S: Store + 'static, B: Broker + 'static> Supervisor<S, B> {
    pub fn new(
        shared: Arc<Shared<S, B>>,
        health: Health,
        nudger: Nudger,
        is_checked: bool,
    ) -> Self {
        Self {
            database: Link::new("database", &shared.metrics.database_up),
            shared,
            health,
            nudger,
            work: None,
            ended: Ended::default(),
            has_unsettled: false,
            is_checked,
            owns_first_lane: watch::Sender::new(false),
            joined: false,
        }
    }

    /// Runs until told when to stop by, and tells whether all that was sent was settled.
    pub async fn run(mut self, stop: oneshot::Receiver<Instant>) -> bool {
        if self.is_alone() {
            info!(name = self.shared.name, "the relay has started");
        }
        let purging = purge::run(self.shared.clone(), self.owns_first_lane.subscribe());
        let purging = AbortOnDropHandle::new(tokio::spawn(purging));
        let (shared, health) = (self.shared.clone(), self.health.clone());
        let (broker_is_up, watched) = watch::channel(false);
        let watched = shared.fleet.as_ref().map_or(watched, |fleet| fleet.broker_is_up.clone());
        let deadline = tokio::select! {
            deadline = stop => deadline.unwrap_or_else(|_| Instant::now()),
            never = watch_broker(&shared, broker_is_up), if shared.fleet.is_none() => never,
            never = self.keep_lanes(watched) => never,
            never = tick(&shared, &health) => never,
        };
        drop(purging);
        let mut clean = !self.has_unsettled;
        if let Some(work) = &mut self.work {
            work.stop_by.send_replace(Some(deadline));
            clean &= (&mut work.task).await.unwrap_or_default().clean;
        }
        // This frees its lanes too.
        self.leave().await;
        self.shared.repeats.finish();
        clean
    }

    /// A fleet's relays come and go all the time, which is not worth a line in the log.
    fn is_alone(&self) -> bool {
        self.shared.fleet.is_none()
    }

    async fn keep_lanes(&mut self, mut broker_is_up: watch::Receiver<bool>) -> Instant {
        loop {
            let is_up = *broker_is_up.borrow_and_update();
            match &mut self.work {
                _ if is_up => self.lease_lanes().await,
                // Another relay may be able to reach the broker.
                Some(work) => drop(work.stop_by.send_replace(Some(Instant::now()))),
                None => self.leave().await,
            }
            let lanes = self.work.as_ref().map_or(&[][..], |work| &work.lanes);
            // The owner of lane 0 purges history: every outbox has that lane, and it has one owner.
            self.owns_first_lane.send_replace(lanes.contains(&0));
            self.shared.metrics.lanes.set(lanes.len() as i64);

            let pause = match self.work {
                // Hundreds may be at work in one process, and none of them waits for a lane.
                Some(_) if !self.is_alone() => {
                    HEARTBEAT_IN_A_FLEET.min(self.shared.config.lease / 4)
                }
                _ => heartbeat(&self.shared),
            };
            let ending = async {
                match &mut self.work {
                    Some(work) => (&mut work.task).await,
                    None => pending().await,
                }
            };
            tokio::select! {
                () = sleep(pause) => {}
                Ok(()) = broker_is_up.changed() => {}
                ended = ending => {
                    let crashed = |error| {
                        error!(%error, "the relay crashed, and starts over");
                        Ended::default()
                    };
                    // Others get their chance at the lanes, and a failure is not retried at once.
                    if self.end_work(ended.unwrap_or_else(crashed)).await {
                        sleep(pause).await;
                    }
                }
            }
        }
    }

    /// Tells whether it gave up its lanes.
    async fn end_work(&mut self, ended: Ended) -> bool {
        let Some(work) = self.work.take() else { return false };
        *self.shared.busy_since() = None;
        if let Some(StepError::Store(error @ Misconfigured(_))) = &ended.failure {
            self.health.note_failure(error);
            self.is_checked = false;
        }
        self.has_unsettled |= !ended.unsettled.is_empty();
        self.ended = ended;
        if work.is_rebalancing && self.ended.failure.is_none() {
            return false;
        }
        self.shared.metrics.lanes.set(0);
        match deadline::store(deadline::LEASE_CALL, self.shared.store.release(&work.lease)).await {
            Ok(()) if self.ended.failure.is_none() && self.is_alone() => {
                info!(lanes = ?work.lanes, "released")
            }
            Ok(()) => {}
            Err(error) => debug!(%error, "the lease will lapse instead of being released"),
        }
        true
    }

    async fn lease_lanes(&mut self) {
        let Shared { store, config, name, repeats, .. } = &*self.shared;
        let working = self.work.as_ref().map(|work| work.lanes.clone()).unwrap_or_default();
        let request = LeaseRequest { relay: name.clone(), ttl: config.lease, working };
        let attempt = async {
            // Taking a lane that cannot be worked would only send its events again each time.
            if !self.is_checked {
                deadline::store(deadline::LEASE_CALL, store.check()).await?;
                self.is_checked = true;
            }
            // The lease runs from no earlier than this, however long the answer takes.
            let asked_at = Instant::now();
            self.joined = true;
            let grant = deadline::store(deadline::LEASE_CALL, store.lease_lanes(&request)).await?;
            Ok((asked_at, grant))
        };
        let answer = attempt.await;
        if let Err(error @ Misconfigured(_)) = &answer {
            self.health.note_failure(error);
        }
        let Some((asked_at, grant)) = self.database.note(answer, repeats) else { return };
        self.has_unsettled = false;
        if let Some(acquired) = grant.acquired {
            self.start_work(acquired, asked_at);
        } else if let Some(work) = self.work.as_mut().filter(|_| grant.should_rebalance) {
            work.is_rebalancing = true;
            work.stop_by.send_replace(Some(Instant::now() + HANDOVER));
        }
    }

    fn start_work(&mut self, acquired: Acquired<S::Lease>, asked_at: Instant) {
        let Acquired { lanes, lease, source, awaited } = acquired;
        let before = std::mem::take(&mut self.ended);
        // A relay that keeps failing does this twice a second. Its failures are logged, so this is not.
        if before.failure.is_none() && self.is_alone() {
            info!(?lanes, "acquired");
        }
        let (config, seed) = (self.shared.config.clone(), fastrand::u64(..));
        let pipeline = Pipeline::new(config, source, awaited, seed, asked_at.into_std())
            .with_wire(self.shared.wire.clone())
            .with_unsettled(before.unsettled);
        let (stop_by, stop) = watch::channel(None);
        let signals = Signals { stop_by: stop, nudges: self.nudger.subscribe() };
        let lease = Arc::new(lease);
        let work = driver::run(self.shared.clone(), lease.clone(), pipeline, signals);
        let task = AbortOnDropHandle::new(tokio::spawn(work.in_current_span()));
        self.work = Some(Work { lanes, lease, task, stop_by, is_rebalancing: false });
    }

    async fn leave(&mut self) {
        let Shared { store, name, .. } = &*self.shared;
        if std::mem::take(&mut self.joined)
            && let Err(error) = deadline::store(deadline::LEASE_CALL, store.leave(name)).await
        {
            debug!(%error, "the heartbeat will lapse instead of being withdrawn");
        }
    }
}

impl<S: Store, B> Drop for Supervisor<S, B> {
    fn drop(&mut self) {
        self.health.set_progress(None);
        self.shared.metrics.lanes.set(0);
    }
}

fn heartbeat<S, B>(shared: &Shared<S, B>) -> Duration {
    HEARTBEAT.min(shared.config.lease / 4)
}

/// Probes the broker, unless it is acknowledging events. On a slow link a probe waits behind those.
pub(crate) async fn watch_broker<S, B: Broker>(
    shared: &Shared<S, B>,
    is_up: watch::Sender<bool>,
) -> Instant {
    let mut link = Link::new("broker", &shared.metrics.broker_up);
    let mut published = shared.metrics.published.get();
    loop {
        let is_acknowledging = || shared.metrics.published.get() > published;
        let answer = match is_acknowledging() {
            true => Ok(()),
            false => deadline::probe(&shared.broker, shared.bytes_in_memory.load(Relaxed)).await,
        };
        let answer = if is_acknowledging() { Ok(()) } else { answer };
        published = shared.metrics.published.get();
        shared
            .metrics
            .set_locked_out("broker", matches!(answer, Err(BrokerError::Misconfigured(_))));
        let answered = link.note(answer, &shared.repeats).is_some();
        is_up.send_if_modified(|was_up| std::mem::replace(was_up, answered) != answered);
        sleep(heartbeat(shared)).await;
    }
}

/// Shows that this task is being run, and that no adapter or callback is blocking the driver's.
async fn tick<S, B>(shared: &Shared<S, B>, health: &Health) -> Instant {
    loop {
        health.set_progress(Some(shared.busy_since().unwrap_or_else(Instant::now)));
        shared.metrics.set_locked_out("database", health.blocked_by().is_some());
        shared.repeats.summarise();
        sleep(HEARTBEAT).await;
    }
}
