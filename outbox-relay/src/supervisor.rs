//! Keeps a relay on its share of the lanes, for as long as its broker answers.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use outbox_core::StoreError::Misconfigured;
use outbox_core::store::{Acquired, LeaseRequest, StepError};
use outbox_core::{Broker, Store};
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, debug, error, info, info_span, warn};

use crate::lane::{self, Ended, Signals};
use crate::repeats::Repeats;
use crate::shared::Shared;
use crate::{Health, Nudger, deadline, purge};

/// How often a relay reports in. It is also how long a released lane can stay without an owner.
const HEARTBEAT: Duration = Duration::from_millis(500);
/// How long a lane that is being handed over waits for what it has in flight.
const HANDOVER: Duration = Duration::from_secs(5);

struct Running {
    task: AbortOnDropHandle<Ended>,
    stop_by: watch::Sender<Option<Instant>>,
    progress: watch::Receiver<Instant>,
}

impl Running {
    fn stop(&self, deadline: Instant) {
        self.stop_by.send_replace(Some(deadline));
    }
}

pub(crate) struct Supervisor<S, B> {
    shared: Arc<Shared<S, B>>,
    health: Health,
    nudger: Nudger,
    lanes: BTreeMap<u32, Running>,
    /// How each lane's last lease ended.
    ended: BTreeMap<u32, Ended>,
    /// A lane ended with events unsettled, and the store has not answered since. Once it answers,
    /// the lane is this relay's again or another's.
    has_unsettled: bool,
    /// The store has passed its check, and no step has failed as misconfigured since.
    is_checked: bool,
    /// Whether this relay is the one to purge history.
    owns_first_lane: watch::Sender<bool>,
    broker: Link,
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
            broker: Link::new("broker", &shared.metrics.broker_up),
            database: Link::new("database", &shared.metrics.database_up),
            shared,
            health,
            nudger,
            lanes: BTreeMap::new(),
            ended: BTreeMap::new(),
            has_unsettled: false,
            is_checked,
            owns_first_lane: watch::Sender::new(false),
            joined: false,
        }
    }

    /// Runs until told when to stop by, and tells whether all that was sent was settled.
    pub async fn run(mut self, stop: oneshot::Receiver<Instant>) -> bool {
        info!(name = self.shared.name, "the relay has started");
        let purging = purge::run(self.shared.clone(), self.owns_first_lane.subscribe());
        let purging = AbortOnDropHandle::new(tokio::spawn(purging));
        let turning = async {
            loop {
                self.turn().await;
                sleep(HEARTBEAT.min(self.shared.config.lease / 4)).await;
            }
        };
        let deadline = tokio::select! {
            deadline = stop => deadline.unwrap_or_else(|_| Instant::now()),
            never = turning => never,
        };
        drop(purging);
        self.lanes.values().for_each(|lane| lane.stop(deadline));
        let mut clean = !self.has_unsettled;
        while let Some((_, lane)) = self.lanes.pop_first() {
            clean &= lane.task.await.unwrap_or_default().clean;
        }
        self.leave().await;
        self.shared.repeats.finish();
        clean
    }

    async fn turn(&mut self) {
        let answer = deadline::probe(&self.shared.broker).await;
        self.reap().await;
        self.shared.repeats.summarise();
        if self.broker.note(answer, &self.shared.repeats).is_some() {
            self.lease_lanes().await;
        } else {
            // Another relay may be able to reach the broker.
            self.lanes.values().for_each(|lane| lane.stop(Instant::now()));
            if self.lanes.is_empty() {
                self.leave().await;
            }
        }
        // The owner of lane 0 purges history: every outbox has that lane, and it has one owner.
        self.owns_first_lane.send_replace(self.lanes.contains_key(&0));
        self.shared.metrics.lanes.set(self.lanes.len() as i64);
        // A lane steps at least to renew its lease, however long that is.
        let lanes =
            self.lanes.values().map(|lane| *lane.progress.borrow() + self.shared.config.lease);
        self.health.set_progress(Some(lanes.fold(Instant::now(), Instant::min)));
    }

    async fn reap(&mut self) {
        let finished: Vec<_> =
            self.lanes.extract_if(.., |_, lane| lane.task.is_finished()).collect();
        for (number, lane) in finished {
            match lane.task.await {
                Ok(ended) => {
                    if let Some(StepError::Store(error @ Misconfigured(_))) = &ended.failure {
                        self.health.note_failure(error);
                        self.is_checked = false;
                    }
                    self.has_unsettled |= !ended.unsettled.is_empty();
                    self.ended.insert(number, ended);
                }
                Err(error) => error!(lane = number, %error, "a lane crashed, and starts over"),
            }
        }
    }

    async fn lease_lanes(&mut self) {
        let Shared { store, config, name, repeats, .. } = &*self.shared;
        let working = self.lanes.keys().copied().collect();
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
        for acquired in grant.acquired {
            self.start(acquired, asked_at);
        }
        let staying = self.lanes.values().filter(|lane| lane.stop_by.borrow().is_none());
        staying.skip(grant.share).for_each(|lane| lane.stop(Instant::now() + HANDOVER));
    }

    fn start(&mut self, acquired: Acquired<S::Lease>, asked_at: Instant) {
        let number = acquired.lane;
        let (stop_by, stop) = watch::channel(None);
        let (report, progress) = watch::channel(asked_at);
        let signals = Signals { stop_by: stop, nudges: self.nudger.subscribe(), progress: report };
        let before = self.ended.remove(&number).unwrap_or_default();
        let lane = lane::run(self.shared.clone(), acquired, asked_at, before, signals);
        let task = tokio::spawn(lane.instrument(info_span!("lane", number)));
        self.lanes
            .insert(number, Running { task: AbortOnDropHandle::new(task), stop_by, progress });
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

impl<S, B> Drop for Supervisor<S, B> {
    fn drop(&mut self) {
        self.health.set_progress(None);
        self.shared.metrics.lanes.set(0);
    }
}

/// Logs an outage when it begins, changes and ends, and not on every try.
struct Link {
    server: &'static str,
    up: Gauge,
    problem: Option<String>,
}

impl Link {
    fn new(server: &'static str, up: &Gauge) -> Self {
        Self { server, up: up.clone(), problem: None }
    }

    fn note<T>(&mut self, answer: Result<T, impl Display>, repeats: &Repeats) -> Option<T> {
        let problem = answer.as_ref().err().map(ToString::to_string);
        match &problem {
            _ if problem == self.problem => {}
            // An outage's cause may read differently on each try.
            Some(cause)
                if self.problem.is_some() && !repeats.admits("an outage changed", cause) => {}
            Some(cause) => {
                warn!(%cause, "waiting for the {}; events stay in the outbox", self.server)
            }
            None => info!("the {} is back", self.server),
        }
        self.up.set(i64::from(problem.is_none()));
        self.problem = problem;
        answer.ok()
    }
}
