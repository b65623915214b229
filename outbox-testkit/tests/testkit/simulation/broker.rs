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

    pub fn publish(&mut self, sender: Sender) {
        let Sender { worker, event, .. } = sender;
        let no_answer = move |world: &mut Self| {
            // A broken connection says so at once, and a silent one does not.
            let quick = world.ledger.events[event].nature != Nature::Silent && world.rng.bool();
            let delay = if quick { world.broker_latency() } else { world.plan.publish_timeout };
            world.answer(sender, delay, Outcome::Unknown("no answer".into()));
        };
        if !self.reaches_broker(self.workers[worker].relay) {
            return no_answer(self);
        }
        if self.mishap(self.plan.lost_publishes) {
            // It is lost, or only its answer is, or it arrives long after the relay gave up.
            if let Some(&longest) = [0, 3].get(self.rng.usize(..3)) {
                let delay = self.broker_latency() + self.up_to(self.plan.publish_timeout * longest);
                self.ledger.events[event].excuses += 1;
                self.after(delay, move |world| drop(world.receive(event)));
            }
            return no_answer(self);
        }
        let (there, back) = (self.broker_latency() / 2, self.broker_latency() / 2);
        self.after(there, move |world| match world.receive(event) {
            Some(outcome) => world.answer(sender, back, outcome),
            None => no_answer(world),
        });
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
