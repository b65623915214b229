//! The driver: it leases lanes and carries out their commands, over a network that fails.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use outbox_core::relay::{Command, Lane, Notice, Ticket};
use outbox_core::store::{Acquired, Batch, LeaseRequest, RowKey, Step, StepError, Until};
use outbox_core::{Outcome, Store, StoreError};
use outbox_testkit::MemoryLease;

use super::ledger::number;
use super::plan::MS;
use super::watch::Watch;
use super::world::{Reached, World};

/// One process. A restart makes a new one.
#[derive(Default)]
pub struct Relay {
    ended: bool,
    pub frozen_until: Duration,
    /// It cannot reach the broker, though others can.
    pub cut_off_until: Duration,
    unsettled: BTreeMap<u32, Vec<RowKey>>,
}

impl Relay {
    pub fn is_running(&self) -> bool {
        !self.ended
    }
}

/// One lease of one lane.
pub struct Worker {
    pub relay: usize,
    number: u32,
    /// `None` once it has been released, or its relay has crashed.
    lane: Option<Lane>,
    /// It outlives a crash, as a step that is on its way to the database does.
    lease: Option<MemoryLease>,
    poll_at: Option<Duration>,
    pub watch: Watch,
}

fn at_once<T>(call: impl Future<Output = T>) -> T {
    call.now_or_never().expect("the memory store is always ready")
}

impl World {
    pub fn start_relay(&mut self) {
        let relay = self.relays.len();
        self.relays.push(Relay::default());
        self.after(Duration::ZERO, move |world| world.heartbeat(relay));
    }

    pub fn crash(&mut self, relay: usize) {
        self.relays[relay].ended = true;
        for worker in self.workers_of(relay) {
            self.workers[worker].lane = None;
        }
    }

    pub fn shut_down(&mut self, relay: usize, grace: Duration) {
        self.relays[relay].ended = true;
        for worker in self.workers_of(relay) {
            self.tell(worker, Duration::ZERO, move |lane, _, now| lane.stop(now + grace));
        }
        self.after(2 * grace, move |world| {
            at_once(world.store.leave(&relay.to_string())).expect("leaving succeeds");
        });
    }

    pub fn nudge_lanes(&mut self) {
        for worker in 0..self.workers.len() {
            if self.plan.nudges && self.workers[worker].lane.is_some() {
                self.tell(worker, Duration::ZERO, |lane, watch, now| {
                    watch.news();
                    lane.nudge(now);
                });
            }
        }
    }

    fn workers_of(&self, relay: usize) -> Vec<usize> {
        let working = |worker: &Worker| worker.relay == relay && worker.lane.is_some();
        (0..self.workers.len()).filter(|&worker| working(&self.workers[worker])).collect()
    }

    fn heartbeat(&mut self, relay: usize) {
        if self.relays[relay].ended {
            return;
        }
        let pause = self.within(self.config.lease / 8..self.config.lease / 4);
        self.after(pause, move |world| world.heartbeat(relay));
        if self.now < self.relays[relay].frozen_until || !self.reaches_broker(relay) {
            return;
        }
        let workers = self.workers_of(relay);
        let working = workers.iter().map(|&worker| self.workers[worker].number).collect();
        let request = LeaseRequest { relay: relay.to_string(), ttl: self.config.lease, working };
        let grant = at_once(self.store.lease_lanes(&request)).expect("leasing succeeds");
        let answer_lost = self.mishap(self.plan.lost_steps);
        for Acquired { lane: number, lease, source, awaited } in grant.acquired {
            for earlier in self.workers.iter_mut().filter(|worker| worker.number == number) {
                earlier.watch.superseded(&mut self.ledger);
            }
            if !answer_lost {
                let (config, seed) = (self.config.clone(), self.rng.u64(..));
                let unsettled = self.relays[relay].unsettled.remove(&number).unwrap_or_default();
                let watch = Watch::with_unsettled(&unsettled);
                let mut lane = Lane::new(config, source, awaited, seed, self.instant())
                    .with_unsettled(unsettled);
                lane.rely_on_nudges(self.plan.relies_on_nudges);
                let (lane, lease) = (Some(lane), Some(lease));
                self.workers.push(Worker { relay, number, lane, lease, poll_at: None, watch });
                self.poll_by(self.workers.len() - 1, self.now);
            }
        }
        for surplus in workers.into_iter().skip(grant.share) {
            let grace = self.config.lease / 2;
            self.tell(surplus, Duration::ZERO, move |lane, _, now| lane.stop(now + grace));
        }
    }

    /// Hands a lane an input after `delay`, or when its relay thaws.
    fn tell(
        &mut self,
        worker: usize,
        delay: Duration,
        input: impl FnOnce(&mut Lane, &mut Watch, Instant) + 'static,
    ) {
        self.after(delay, move |world| {
            let (now, Worker { relay, lane, watch, .. }) = (world.now, &mut world.workers[worker]);
            let frozen_for = world.relays[*relay].frozen_until.saturating_sub(now);
            let Some(lane) = lane else { return };
            if !frozen_for.is_zero() {
                return world.tell(worker, frozen_for, input);
            }
            input(lane, watch, world.epoch + now);
            // A driver may take several inputs before it polls.
            let lag = if world.rng.bool() { Duration::ZERO } else { world.up_to(MS) };
            world.poll_by(worker, now + lag);
        });
    }

    pub fn answer(&mut self, to: Sender, delay: Duration, outcome: Outcome) {
        let Sender { worker, ticket, event } = to;
        let aggregate = self.ledger.events[event].aggregate;
        self.tell(worker, delay, move |lane, watch, now| {
            watch.answered(event, aggregate, outcome == Outcome::Acked);
            lane.handle_outcome(ticket, outcome, now);
        });
    }

    fn poll_by(&mut self, worker: usize, time: Duration) {
        if self.workers[worker].poll_at.is_some_and(|sooner| sooner <= time) {
            return;
        }
        self.workers[worker].poll_at = Some(time);
        self.after(time - self.now, move |world| {
            if world.workers[worker].poll_at.take_if(|due| *due == time).is_some() {
                world.poll(worker);
            }
        });
    }

    fn poll(&mut self, worker: usize) {
        let (relay, now) = (self.workers[worker].relay, self.instant());
        if self.now < self.relays[relay].frozen_until {
            return self.poll_by(worker, self.relays[relay].frozen_until);
        }
        while let Some(lane) = &mut self.workers[worker].lane {
            match lane.poll(now) {
                Command::Step(step) => self.step(worker, step),
                Command::Publish(ticket, message) => {
                    let event = number(&message.envelope.id);
                    let watch = &mut self.workers[worker].watch;
                    watch.publishing(event, self.ledger.events[event].aggregate);
                    self.reached.extend(watch.is_superseded.then_some(Reached::SendAfterTakeover));
                    self.publish(Sender { worker, ticket, event });
                }
                Command::Probe => {
                    let (answered, delay) = (self.reaches_broker(relay), self.broker_latency());
                    self.tell(worker, delay, move |lane, _, now| lane.handle_probe(answered, now));
                }
                Command::Report(notice) => self.reached.extend(match notice {
                    Notice::DestinationOpened(_) => Some(Reached::DestinationReopened),
                    Notice::DestinationClosed { .. } => None,
                    Notice::Stuck(stuck) => match stuck.setback.until {
                        Until::OperatorActs => Some(Reached::Death),
                        Until::Skipped => Some(Reached::Skip),
                        Until::After(_) | Until::DestinationOpens(_) => None,
                    },
                }),
                Command::Wait(None) => return,
                Command::Wait(Some(until)) => {
                    assert!(until > now, "busy loop: the lane waits for a time that has passed");
                    return self.poll_by(worker, until - self.epoch);
                }
                Command::Release => self.release(worker),
            }
        }
    }

    fn release(&mut self, worker: usize) {
        let Worker { relay, number, lane, .. } = &mut self.workers[worker];
        self.relays[*relay].unsettled.extend(lane.take().map(|lane| (*number, lane.unsettled())));
        if !self.mishap(10.0 * self.plan.lost_steps) {
            let delay = self.store_latency();
            self.after(delay, move |world| {
                let lease = world.workers[worker].lease.take().expect("it is released once");
                at_once(world.store.release(lease)).expect("releasing succeeds");
            });
        }
    }

    fn store_latency(&mut self) -> Duration {
        match self.mishap(self.plan.lost_steps / 4.0) {
            true => self.up_to(2 * self.config.lease),
            false => self.within(self.plan.store_latency.clone()) / 2,
        }
    }

    fn step(&mut self, worker: usize, step: Step) {
        self.workers[worker].watch.stepping(&step, &self.ledger, &self.plan);
        let spills = step.hold.iter().any(|hold| hold.setback.is_none());
        self.reached.extend(spills.then_some(Reached::Spill));
        let answer = move |world: &mut Self, result: Result<Batch, StepError>| {
            let delay = world.store_latency();
            world.tell(worker, delay, |lane, watch, now| {
                watch.stepped();
                lane.handle_step(result, now);
            });
        };
        // The step fails, yet may take effect, even after the lane has heard that it failed.
        let fails = self.mishap(self.plan.lost_steps);
        if fails {
            answer(self, Err(StoreError::Unavailable("connection lost".into()).into()));
            if self.rng.bool() {
                return;
            }
        }
        let delay = self.store_latency();
        self.after(delay, move |world| match world.apply(worker, step) {
            Some(result) if !fails => answer(world, result),
            Some(Ok(_)) => world.reached.extend([Reached::StepAppliedUnbeknown]),
            _ => {}
        });
    }

    fn apply(&mut self, worker: usize, step: Step) -> Option<Result<Batch, StepError>> {
        let Worker { lease, watch, .. } = &mut self.workers[worker];
        let result = at_once(self.store.step(lease.as_mut()?, step.clone()));
        match &result {
            Ok(batch) => {
                watch.applied(&step, batch, self.store.unsettled(), self.now);
                watch.check_memory(&self.plan);
                self.reached.extend(batch.paused.then_some(Reached::Pause));
            }
            Err(_) => self.reached.extend([Reached::FencedStep]),
        }
        Some(result)
    }
}

/// Who waits for the outcome of a publish.
#[derive(Clone, Copy)]
pub struct Sender {
    pub worker: usize,
    ticket: Ticket,
    pub event: usize,
}
