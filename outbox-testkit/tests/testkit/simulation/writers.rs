//! The services that enqueue.

use std::time::Duration;

use outbox_core::{Envelope, Message};

use super::broker::destination_name;
use super::ledger::{Event, Nature, id};
use super::plan::SECOND;
use super::world::{Reached, World};

impl World {
    pub fn start_writers(&mut self) {
        self.write_at_once(self.plan.backlog);
        for _ in 0..self.plan.transactions {
            let at = self.up_to(self.plan.storm);
            self.after(at, |world| {
                let aggregates = world.plan.aggregates;
                let mut aggregate = world.rng.usize(..aggregates);
                let events = (0..world.rng.usize(1..5)).map(|_| {
                    aggregate = (aggregate + world.rng.usize(..2)) % aggregates;
                    world.invent(aggregate)
                });
                let events = events.collect();
                world.enqueue(events);
            });
        }
        for burst in self.plan.bursts.clone() {
            for n in 0..burst.transactions {
                self.after(burst.at + burst.apart * n, move |world| {
                    let events = (0..burst.events_each).map(|_| world.invent(burst.aggregate));
                    let mut events = Vec::from_iter(events);
                    if burst.starts_silent && n == 0 {
                        events[0].nature = Nature::Silent;
                    }
                    world.enqueue(events);
                });
            }
        }
    }

    /// Deals `count` events out to the aggregates, in one transaction.
    pub fn write_at_once(&mut self, count: usize) {
        let events = (0..count).map(|n| self.invent(n % self.plan.aggregates)).collect();
        self.enqueue(events);
    }

    fn invent(&mut self, aggregate: usize) -> Event {
        let nature = if self.mishap(self.plan.rejected_events) {
            let flaky = Nature::Flaky(self.rng.u32(1..5));
            [flaky, flaky, Nature::Poison, Nature::Defective][self.rng.usize(..4)]
        } else if self.mishap(self.plan.silent_events) {
            Nature::Silent
        } else {
            Nature::Good
        };
        let scheduled = self.mishap(self.plan.scheduled_events) && nature != Nature::Defective;
        let not_before = scheduled.then(|| self.now + self.up_to(4 * SECOND));
        // An aggregate mostly keeps to one destination.
        let destination =
            (aggregate + usize::from(self.rng.u8(..20) == 0)) % self.plan.destinations;
        Event { aggregate, destination, nature, not_before, ..Event::default() }
    }

    fn enqueue(&mut self, events: Vec<Event>) {
        let mut transaction = self.store.begin();
        let first = self.ledger.events.len();
        for event in events {
            let id = id(self.ledger.events.len());
            let body = vec![0; self.rng.usize(..=self.plan.largest_payload)];
            let mut message =
                Message::bytes("thing", event.aggregate.to_string(), "happened", body)
                    .destination(destination_name(event.destination));
            if let Some(time) = event.not_before {
                message = message.deliver_after(time - self.now);
            }
            if event.nature == Nature::Defective {
                let (id, headers) = (id.into(), vec![("ce-id".into(), "forged".into())]);
                transaction.insert_unchecked(Envelope {
                    id,
                    headers,
                    ..message.envelope().clone()
                });
            } else {
                transaction.enqueue(message.id(id)).expect("the message is valid");
            }
            self.ledger.events.push(event);
        }
        let numbers = first..self.ledger.events.len();
        let late = self.mishap(self.plan.late_commits);
        let longest = [SECOND / 20, 3 * SECOND][self.rng.usize(..2)];
        let open_for = if late { self.up_to(longest) } else { Duration::ZERO };
        let rolls_back = late && self.rng.u8(..5) == 0;
        self.ledger.open_transactions += 1;
        self.after(open_for, move |world| {
            world.ledger.open_transactions -= 1;
            if rolls_back {
                return;
            }
            if world.ledger.events[numbers.end..].iter().any(|later| later.copies > 0) {
                world.reached.insert(Reached::OvertakenCommit);
            }
            transaction.commit();
            world.ledger.committed(numbers, world.now);
            world.nudge_relays();
        });
    }
}
