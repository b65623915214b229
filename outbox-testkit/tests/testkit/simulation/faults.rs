//! What befalls relays and the broker, and what operators do. All of it ends with the storm.

use outbox_testkit::EventState;

use super::ledger::number;
use super::plan::{MS, SECOND};
use super::world::{Reached, World};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Crash,
    Shutdown,
    Freeze,
    CutOff,
    BrokerOutage,
    MissingDestination,
    SilentDestination,
    Pause,
    LaneCount,
    /// An operator retries and discards heads, even ones that a relay is sending.
    Meddling,
    /// A restore takes back the newest events, and their ids are given out again.
    Restore,
    Rewrite,
}

impl Fault {
    pub const ALL: [Self; 12] = [
        Self::Crash,
        Self::Shutdown,
        Self::Freeze,
        Self::CutOff,
        Self::BrokerOutage,
        Self::MissingDestination,
        Self::SilentDestination,
        Self::Pause,
        Self::LaneCount,
        Self::Meddling,
        Self::Restore,
        Self::Rewrite,
    ];
}

impl World {
    pub fn start_faults(&mut self) {
        if let Some(destination) = self.plan.missing_destination {
            self.broker.missing_until[destination] = self.plan.storm;
        }
        for fault in self.plan.faults.clone() {
            // Some strike while the backlog drains, when the window is full.
            let latest = if self.rng.u8(..4) == 0 { 200 * MS } else { self.plan.storm };
            let at = self.up_to(latest);
            self.after(at, move |world| world.strike(fault));
        }
    }

    fn strike(&mut self, fault: Fault) {
        let span = self.up_to(2 * self.config.lease).min(self.plan.storm - self.now);
        let until = self.now + span;
        let first = self.rng.usize(..self.plan.destinations);
        let some = first..=self.rng.usize(first..self.plan.destinations);
        let running = (0..self.relays.len()).filter(|&relay| self.relays[relay].is_running());
        match (fault, self.rng.choice(Vec::from_iter(running))) {
            (Fault::Crash, Some(relay)) => {
                self.crash(relay);
                self.after(span / 4, Self::start_relay);
            }
            (Fault::Shutdown, Some(relay)) => {
                let grace = self.up_to(SECOND / 10);
                self.shut_down(relay, grace);
                self.after(span / 4, Self::start_relay);
            }
            (Fault::Freeze, Some(relay)) => self.relays[relay].frozen_until = until,
            (Fault::CutOff, Some(relay)) => self.relays[relay].cut_off_until = until,
            (Fault::Crash | Fault::Shutdown | Fault::Freeze | Fault::CutOff, None) => {}
            (Fault::BrokerOutage, _) => self.broker.down_until = until,
            (Fault::MissingDestination, _) => self.broker.missing_until[some].fill(until),
            (Fault::SilentDestination, _) => self.broker.silent_until[some].fill(until),
            (Fault::Pause, _) => {
                self.store.set_paused(true);
                self.after(span / 2, |world| world.store.set_paused(false));
            }
            (Fault::LaneCount, _) => self.change_lane_count(),
            (Fault::Restore, _) => self.restore(),
            (Fault::Rewrite, _) => self.rewriting_until = until,
            (Fault::Meddling, _) => {
                for _ in 0..10 {
                    let at = self.up_to(span);
                    self.after(at, Self::meddle);
                }
            }
        }
    }

    fn change_lane_count(&mut self) {
        self.plan.lanes = (self.plan.lanes + self.rng.u32(..3)) % 4 + 1;
        self.store.set_lanes(self.plan.lanes);
        for worker in &mut self.workers {
            worker.watch.superseded(&mut self.ledger);
        }
    }

    fn restore(&mut self) {
        let lost = self.store.lose_newest(self.rng.u32(1..40));
        self.reached.extend((!lost.is_empty()).then_some(Reached::ReusedId));
        for id in &lost {
            self.ledger.lose(number(id));
        }
        // New events often take those ids before any relay has looked.
        if self.rng.bool() {
            self.write_at_once(lost.len() + 2);
        }
    }

    fn meddle(&mut self) {
        let mut held = self.unsettled();
        held.retain(|event| !matches!(event.state, EventState::Pending | EventState::Scheduled));
        let front = self.rng.usize(..=held.len());
        let Some(event) = self.rng.choice(held.into_iter().take(front + 1)) else { return };
        let id = event.envelope.id.clone();
        if self.rng.bool() {
            self.store.retry(&id);
        }
        if self.rng.bool() {
            let hesitation = self.up_to(120 * MS);
            self.after(hesitation, move |world| world.discard(&id));
        }
    }

    pub fn discard(&mut self, id: &str) {
        if self.store.discard(id) {
            self.ledger.events[number(id)].discarded_by_operator = true;
            self.reached.insert(Reached::Discard);
        }
    }
}
