//! The broker, and the network on the way to it.

use std::time::Duration;

use outbox_core::Outcome;

use super::ledger::Nature;
use super::relay::Sender;
use super::world::{Reached, World};

pub fn destination_name(destination: usize) -> String {
    format!("topic-{destination}")
}

/// Each time is when that trouble ends.
#[derive(Default)]
pub struct Broker {
    pub down_until: Duration,
    pub missing_until: Vec<Duration>,
    /// Its publishes time out, though probes are answered.
    pub silent_until: Vec<Duration>,
    /// Whatever was wrong with rejected and silent events has been put right.
    pub accepts_everything: bool,
}

impl Broker {
    pub fn new(destinations: usize) -> Self {
        let never = vec![Duration::ZERO; destinations];
        Self { missing_until: never.clone(), silent_until: never, ..Self::default() }
    }
}

impl World {
    pub fn reaches_broker(&self, relay: usize) -> bool {
        self.now >= self.broker.down_until.max(self.relays[relay].cut_off_until)
    }

    pub fn broker_latency(&mut self) -> Duration {
        self.within(self.plan.broker_latency.clone())
    }

    /// Sends one event, or a run.
    pub fn publish(&mut self, sender: Sender, events: Vec<usize>) {
        let is_silent = events.iter().any(|it| self.ledger.events[*it].nature == Nature::Silent);
        let no_answer = move |world: &mut Self| {
            // A broken connection says so at once, and a silent one does not.
            let quick = !is_silent && world.rng.bool();
            let delay = if quick { world.broker_latency() } else { world.plan.publish_timeout };
            let drops_its_receipt = sender.has_receipt && quick && world.rng.bool();
            let outcome = (!drops_its_receipt).then(|| Outcome::Unknown("no answer".into()));
            world.answer(sender, delay, outcome);
        };
        if !self.reaches_broker(self.workers[sender.worker].relay) {
            return no_answer(self);
        }
        if self.mishap(self.plan.lost_publishes) {
            // It is lost, or only its answer is, or it arrives long after the relay gave up.
            if let Some(&longest) = [0, 3].get(self.rng.usize(..3)) {
                let delay = self.broker_latency() + self.up_to(self.plan.publish_timeout * longest);
                let prefix = events[..self.rng.usize(1..=events.len())].to_vec();
                self.excuse(&prefix);
                self.after(delay, move |world| drop(world.receive_in_order(&prefix)));
            }
            return no_answer(self);
        }
        let (there, back) = (self.broker_latency() / 2, self.broker_latency() / 2);
        self.after(there, move |world| {
            let (stored, outcome) = world.receive_in_order(&events);
            if outcome != Some(Outcome::Acked) {
                world.excuse(&events[..stored]);
                world.reached.extend((stored > 0).then_some(Reached::FailedRun));
            }
            match outcome {
                Some(outcome) => world.answer(sender, back, Some(outcome)),
                None => no_answer(world),
            }
        });
    }

    fn excuse(&mut self, events: &[usize]) {
        events.iter().for_each(|event| self.ledger.events[*event].excuses += 1);
    }

    /// Stores events until one fails. Returns how many it stored, and the last one's outcome.
    fn receive_in_order(&mut self, events: &[usize]) -> (usize, Option<Outcome>) {
        for (stored, event) in events.iter().enumerate() {
            match self.receive(*event) {
                Some(Outcome::Acked) => {}
                failure => return (stored, failure),
            }
        }
        (events.len(), Some(Outcome::Acked))
    }

    fn receive(&mut self, number: usize) -> Option<Outcome> {
        let event = &mut self.ledger.events[number];
        if self.now < self.broker.down_until.max(self.broker.silent_until[event.destination]) {
            return None;
        }
        if self.now < self.broker.missing_until[event.destination] {
            return Some(Outcome::Unusable("no such topic".into()));
        }
        let permanent = match event.nature {
            _ if self.broker.accepts_everything => None,
            Nature::Silent => return None,
            Nature::Poison => Some(true),
            Nature::Flaky(times) if event.rejections < times => Some(false),
            _ => None,
        };
        if let Some(permanent) = permanent {
            event.rejections += 1;
            return Some(Outcome::Rejected { permanent, why: "rejected".into() });
        }
        if event.copies > 0 {
            self.reached.insert(Reached::Duplicate);
        }
        self.ledger.arrived(number, self.now);
        Some(Outcome::Acked)
    }
}
