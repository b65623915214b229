//! The driver: it leases lanes and carries out its pipelines' commands, over a network that fails.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use outbox_core::relay::{Command, Notice, Pipeline};
use outbox_core::run::Ticket;
use outbox_core::store::{Acquired, LeaseRequest, RowKey, Until};
use outbox_core::{Outcome, Outgoing, Store};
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
    unsettled: Vec<RowKey>,
}

impl Relay {
    pub fn is_running(&self) -> bool {
        !self.ended
    }
}

/// One lease.
pub struct Worker {
    pub relay: usize,
    lanes: Vec<u32>,
    /// `None` once it has finished, or its relay has crashed.
    pipeline: Option<Pipeline>,
    /// It outlives a crash, as a step that is on its way to the database does.
    pub lease: MemoryLease,
    is_rebalancing: bool,
    poll_at: Option<Duration>,
    pub watch: Watch,
}

pub fn at_once<T>(call: impl Future<Output = T>) -> T {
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
        if let Some(worker) = self.worker_of(relay) {
            self.workers[worker].pipeline = None;
        }
    }

    pub fn shut_down(&mut self, relay: usize, grace: Duration) {
        self.relays[relay].ended = true;
        if let Some(worker) = self.worker_of(relay) {
            self.tell(worker, Duration::ZERO, move |pipeline, _, now| pipeline.stop(now + grace));
        }
        self.after(2 * grace, move |world| {
            at_once(world.store.leave(&relay.to_string())).expect("leaving succeeds");
        });
    }

    pub fn nudge_relays(&mut self) {
        for worker in 0..self.workers.len() {
            if self.plan.nudges && self.workers[worker].pipeline.is_some() {
                self.tell(worker, Duration::ZERO, |pipeline, watch, now| {
                    watch.news();
                    pipeline.nudge(now);
                });
            }
        }
    }

    fn worker_of(&self, relay: usize) -> Option<usize> {
        self.workers.iter().position(|worker| worker.relay == relay && worker.pipeline.is_some())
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
        let worker = self.worker_of(relay);
        let working = worker.map(|worker| self.workers[worker].lanes.clone()).unwrap_or_default();
        let request = LeaseRequest { relay: relay.to_string(), ttl: self.config.lease, working };
        let grant = at_once(self.store.lease_lanes(&request)).expect("leasing succeeds");
        if let Some(acquired) = grant.acquired {
            self.start_worker(relay, acquired);
        } else if let Some(worker) = worker.filter(|_| grant.should_rebalance) {
            self.reached.insert(Reached::Rebalance);
            self.workers[worker].is_rebalancing = true;
            let grace = self.config.lease / 2;
            self.tell(worker, Duration::ZERO, move |pipeline, _, now| pipeline.stop(now + grace));
        }
    }

    fn start_worker(&mut self, relay: usize, acquired: Acquired<MemoryLease>) {
        let Acquired { lanes, lease, source, awaited } = acquired;
        for earlier in &mut self.workers {
            if earlier.lanes.iter().any(|lane| lanes.contains(lane)) {
                earlier.watch.superseded(&mut self.ledger);
            }
        }
        // The answer is lost.
        if self.mishap(self.plan.lost_steps) {
            return;
        }
        let (config, seed) = (self.config.clone(), self.rng.u64(..));
        let unsettled = std::mem::take(&mut self.relays[relay].unsettled);
        let watch = Watch::with_unsettled(&unsettled);
        let mut pipeline =
            Pipeline::new(config, source, awaited, seed, self.instant()).with_unsettled(unsettled);
        pipeline.rely_on_nudges(self.plan.relies_on_nudges);
        self.workers.push(Worker {
            relay,
            lanes,
            pipeline: Some(pipeline),
            lease,
            is_rebalancing: false,
            poll_at: None,
            watch,
        });
        self.poll_by(self.workers.len() - 1, self.now);
    }

    /// Hands a pipeline an input after `delay`, or when its relay thaws.
    pub fn tell(
        &mut self,
        worker: usize,
        delay: Duration,
        input: impl FnOnce(&mut Pipeline, &mut Watch, Instant) + 'static,
    ) {
        self.after(delay, move |world| {
            let (now, Worker { relay, pipeline, watch, .. }) =
                (world.now, &mut world.workers[worker]);
            let frozen_for = world.relays[*relay].frozen_until.saturating_sub(now);
            let Some(pipeline) = pipeline else { return };
            if !frozen_for.is_zero() {
                return world.tell(worker, frozen_for, input);
            }
            input(pipeline, watch, world.epoch + now);
            // A driver may take several inputs before it polls.
            let lag = if world.rng.bool() { Duration::ZERO } else { world.up_to(MS) };
            world.poll_by(worker, now + lag);
        });
    }

    pub fn answer(&mut self, to: Sender, delay: Duration, outcome: Option<Outcome>) {
        self.tell(to.worker, delay, move |pipeline, watch, now| {
            watch.answered(to.aggregate, outcome == Some(Outcome::Acked));
            pipeline.handle_outcome(to.ticket, outcome, now);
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
        while let Some(pipeline) = &mut self.workers[worker].pipeline {
            match pipeline.poll(now) {
                Command::Fetch(fetch) => self.fetch(worker, fetch),
                Command::Write(write) => self.write(worker, write),
                Command::Offer(ticket, run) => {
                    let is_ready = self.rng.u8(..10) > 0;
                    let taken = if is_ready { self.plan.longest_run.min(run.len()) } else { 0 };
                    pipeline.handle_offer(ticket, run.len(), taken);
                    self.send(worker, ticket, &run[..taken], true);
                }
                Command::Publish(ticket, message) => self.send(worker, ticket, &[message], false),
                Command::Probe => {
                    let (answered, delay) = (self.reaches_broker(relay), self.broker_latency());
                    self.tell(worker, delay, move |it, _, now| it.handle_probe(answered, now));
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
                    assert!(
                        until > now,
                        "busy loop: the pipeline waits for a time that has passed"
                    );
                    return self.poll_by(worker, until - self.epoch);
                }
                Command::Finish => self.finish(worker),
            }
        }
    }

    fn send(&mut self, worker: usize, ticket: Ticket, run: &[Arc<Outgoing>], has_receipt: bool) {
        let Some(first) = run.first() else { return };
        assert!(run.iter().all(|message| message.destination == first.destination));
        let events = Vec::from_iter(run.iter().map(|message| number(&message.envelope.id)));
        let aggregate = self.ledger.events[events[0]].aggregate;
        let watch = &mut self.workers[worker].watch;
        watch.publishing(&events, aggregate);
        self.reached.extend(watch.is_superseded.then_some(Reached::SendAfterTakeover));
        self.publish(Sender { worker, ticket, aggregate, has_receipt }, events);
    }

    fn finish(&mut self, worker: usize) {
        let Worker { relay, pipeline, is_rebalancing, .. } = &mut self.workers[worker];
        self.relays[*relay].unsettled = pipeline.take().expect("it finishes once").unsettled();
        if !*is_rebalancing {
            let delay = self.store_latency();
            if !self.mishap(10.0 * self.plan.lost_steps) {
                self.after(delay, move |world| {
                    let release = world.store.release(&world.workers[worker].lease);
                    at_once(release).expect("releasing succeeds");
                });
            }
        }
    }
}

/// Who waits for the outcome of a publish or a run.
#[derive(Clone, Copy)]
pub struct Sender {
    pub worker: usize,
    ticket: Ticket,
    aggregate: usize,
    pub has_receipt: bool,
}
