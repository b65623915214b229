//! Two instances of a consumer, each a driver of a real dispatcher, and what happens to a process.

use std::time::{Duration, Instant};

use super::jobs::{Stage, key};
use super::world::{Flaw, World};
use crate::consumer::{Arrival, Command, Dispatcher, Job, Route, Ticket};
use crate::inbox::AggregateKey;

struct Instance {
    number: usize,
    /// A message is its event, and a receipt its copy.
    dispatcher: Dispatcher<usize, usize>,
    jobs: Vec<Running>,
    /// When its survey is answered, and with what.
    survey: Option<(Instant, Vec<AggregateKey>)>,
    wake: Option<Instant>,
}

struct Running {
    number: usize,
    ticket: Ticket,
    stage: Stage,
    next_at: Instant,
}

pub struct Fleet {
    pub world: World,
    instances: Vec<Instance>,
    /// Numbers instances and jobs.
    counter: usize,
}

impl Fleet {
    pub fn new(world: World) -> Self {
        let mut fleet = Self { world, instances: Vec::new(), counter: 0 };
        fleet.instances = vec![fleet.start_instance(), fleet.start_instance()];
        fleet
    }

    fn start_instance(&mut self) -> Instance {
        self.counter += 1;
        let seed = self.world.below(usize::MAX) as u64;
        let dispatcher = Dispatcher::new(self.world.config, self.world.now, seed);
        Instance { number: self.counter, dispatcher, jobs: Vec::new(), survey: None, wake: None }
    }

    pub fn crash_one(&mut self) {
        let place = self.world.below(2);
        self.replace(place);
    }

    pub fn stop_one(&mut self) {
        self.instances[self.world.below(2)].dispatcher.stop();
    }

    fn replace(&mut self, place: usize) {
        let successor = self.start_instance();
        let ended = std::mem::replace(&mut self.instances[place], successor);
        self.world.locks.retain(|_, holder| !ended.jobs.iter().any(|job| job.number == *holder));
        self.world.reader.take_if(|(reader, _)| *reader == ended.number);
    }

    /// Ends every fault, and every flaw but those that `stay`.
    pub fn calm_down(&mut self, stay: impl Fn(&Flaw) -> bool) {
        let world = &mut self.world;
        world.events.iter_mut().for_each(|record| record.flaw = record.flaw.filter(&stay));
        (world.is_stormy, world.lost_percent, world.outage_until) = (false, 0, world.now);
        // Only this brings back the messages whose acknowledgement was lost.
        world.reassign();
    }

    /// Requires that in this time every copy is acknowledged, and every event that is not
    /// `excused` is finished and out of the inbox. An operator retries what is parked.
    pub fn finish_within(&mut self, time: Duration, excused: impl Fn(&World, usize) -> bool) {
        let deadline = self.world.now + time;
        loop {
            self.world.retry_heads();
            self.run_for(Duration::from_secs(1));
            let world = &self.world;
            let is_left = |&&(event, is_acknowledged): &&(usize, bool)| {
                let is_done = world.is_finished(event) && !world.is_parked(event);
                !is_acknowledged || !(is_done || excused(world, event))
            };
            match world.log.iter().find(is_left) {
                Some(&(event, _)) => world.require(world.now < deadline, event, "has not finished"),
                None if self.instances.iter().all(|it| it.dispatcher.unacknowledged() == 0) => {
                    return;
                }
                None => world.require(world.now < deadline, usize::MAX, "is still in memory"),
            }
        }
    }

    pub fn run_for(&mut self, time: Duration) {
        let end = self.world.now + time;
        while self.world.now < end {
            let first = self.world.below(2);
            for place in [first, 1 - first] {
                self.take_results(place);
                while self.receive(place) | self.obey(place) {}
            }
            let times = self.instances.iter().flat_map(|it| {
                let survey = it.survey.as_ref().map(|(time, _)| *time);
                it.jobs.iter().map(|job| job.next_at).chain(survey).chain(it.wake)
            });
            self.world.now = times.fold(end, Instant::min);
        }
    }

    fn take_results(&mut self, place: usize) {
        let (world, instance) = (&mut self.world, &mut self.instances[place]);
        let now = world.now;
        if let Some((_, due)) = instance.survey.take_if(|(time, _)| *time <= now) {
            instance.dispatcher.handle_survey(now, due);
        }
        while let Some(index) = instance.jobs.iter().position(|job| job.next_at <= now) {
            let job = instance.jobs.swap_remove(index);
            match job.stage {
                Stage::Answering(report) => {
                    instance.dispatcher.handle_report(now, job.ticket, report);
                }
                stage => {
                    let (stage, wait) = world.advance(job.number, stage);
                    instance.jobs.push(Running { stage, next_at: now + wait, ..job });
                }
            }
        }
    }

    /// Says whether any message came.
    fn receive(&mut self, place: usize) -> bool {
        let (world, instance) = (&mut self.world, &mut self.instances[place]);
        let mut has_received = false;
        while instance.dispatcher.has_room()
            && let (reader, next) = world.reader.get_or_insert((instance.number, 0))
            && *reader == instance.number
            && let Some(&(event, is_acknowledged)) = world.log.get(*next)
        {
            let receipt = std::mem::replace(next, *next + 1);
            if !is_acknowledged {
                let record = &world.events[event];
                let (aggregate, route) = (key(record.aggregate), record.route);
                let arrival = Arrival { message: event, receipt, aggregate, bytes: 1, route };
                instance.dispatcher.handle_arrival(world.now, arrival);
                has_received = true;
            }
        }
        has_received
    }

    /// Carries out commands until the dispatcher waits. Says whether the instance was replaced.
    fn obey(&mut self, place: usize) -> bool {
        loop {
            let (world, instance) = (&mut self.world, &mut self.instances[place]);
            match instance.dispatcher.poll(world.now) {
                Command::Start(ticket, job) => {
                    check_start(world, instance, &ticket, &job);
                    self.counter += 1;
                    let (stage, next_at) = (Stage::Beginning(job), world.now + world.millis(4));
                    instance.jobs.push(Running { number: self.counter, ticket, stage, next_at });
                }
                Command::Conclude(_, receipt) => {
                    receipt.into_iter().for_each(|copy| world.acknowledge(copy));
                }
                Command::Survey(limit) => {
                    let due = if world.is_unreachable() { Vec::new() } else { world.survey(limit) };
                    instance.survey = Some((world.now + world.millis(8), due));
                }
                Command::Wait(time) => {
                    let is_ahead = time.is_none_or(|time| time > world.now);
                    world.require(is_ahead, usize::MAX, "makes its driver spin");
                    instance.wake = time;
                    return false;
                }
                Command::Finish => {
                    world.require(instance.jobs.is_empty(), usize::MAX, "is abandoned");
                    self.replace(place);
                    return true;
                }
            }
        }
    }
}

fn check_start(world: &World, instance: &Instance, ticket: &Ticket, job: &Job<usize>) {
    let has_worker = instance.jobs.len() < world.config.concurrency;
    world.require(has_worker, usize::MAX, "starts with no worker free");
    let mut busy = instance.jobs.iter().flat_map(|job| &job.ticket.0);
    let is_shared = busy.any(|(busy, _)| ticket.0.iter().any(|(aggregate, _)| aggregate == busy));
    world.require(!is_shared, usize::MAX, "has an aggregate with two jobs");
    if let Job::Apply(batch) = job {
        let route = world.events[batch[0].0].route;
        let most = if matches!(route, Route::Batch(_)) { world.config.batch_size } else { 1 };
        for &(event, _) in batch {
            let fits = world.events[event].route == route && batch.len() <= most;
            world.require(fits && world.events[event].has_handler(), event, "is in a wrong batch");
        }
    }
}
