//! The clock, the agenda, and the course of a run.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use outbox_core::relay::Config;
use outbox_testkit::{EventState, MemoryStore, StoredEvent};

use super::broker::Broker;
use super::ledger::{Ledger, Nature, number};
use super::plan::{MS, Plan, SECOND};
use super::relay::{Relay, Worker};

type Happening = Box<dyn FnOnce(&mut World)>;

/// Situations that the quick set of seeds has to get into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reached {
    Duplicate,
    FencedStep,
    SendAfterTakeover,
    StepAppliedUnbeknown,
    OvertakenCommit,
    Spill,
    Death,
    Skip,
    DestinationReopened,
    Discard,
    Pause,
    FetchBesideWrite,
    FailedRun,
    ReusedId,
    Rebalance,
}

impl Reached {
    pub const ALL: [Self; 15] = [
        Self::Duplicate,
        Self::FencedStep,
        Self::SendAfterTakeover,
        Self::StepAppliedUnbeknown,
        Self::OvertakenCommit,
        Self::Spill,
        Self::Death,
        Self::Skip,
        Self::DestinationReopened,
        Self::Discard,
        Self::Pause,
        Self::FetchBesideWrite,
        Self::FailedRun,
        Self::ReusedId,
        Self::Rebalance,
    ];
}

pub struct World {
    pub plan: Plan,
    pub config: Arc<Config>,
    pub rng: Rng,
    pub now: Duration,
    pub epoch: Instant,
    agenda: BTreeMap<(Duration, u64), Happening>,
    pub happenings: u64,
    pub store: MemoryStore,
    /// Until then the tables are locked, because they are being rewritten.
    pub rewriting_until: Duration,
    pub broker: Broker,
    pub relays: Vec<Relay>,
    pub workers: Vec<Worker>,
    pub ledger: Ledger,
    pub reached: BTreeSet<Reached>,
}

impl World {
    pub fn new(plan: Plan) -> Self {
        let store = MemoryStore::with_manual_clock();
        store.set_lanes(plan.lanes);
        Self {
            config: Arc::new(plan.config.clone()),
            rng: Rng::with_seed(!plan.seed),
            now: Duration::ZERO,
            epoch: Instant::now(),
            agenda: BTreeMap::new(),
            happenings: 0,
            rewriting_until: Duration::ZERO,
            broker: Broker::new(plan.destinations),
            relays: Vec::new(),
            workers: Vec::new(),
            ledger: Ledger::new(store.clone()),
            reached: BTreeSet::new(),
            store,
            plan,
        }
    }

    pub fn run(&mut self) {
        self.start_writers();
        self.start_faults();
        for _ in 0..self.plan.relays {
            self.start_relay();
        }
        self.run_for(self.plan.storm);

        // Bad events stay bad for now, and must keep no other aggregate from settling.
        let troubled = self.ledger.troubled_aggregates();
        self.converge("aggregates with no bad event settle", |world, event| {
            !troubled.contains(&world.ledger.events[number(&event.envelope.id)].aggregate)
        });

        self.broker.accepts_everything = true;
        self.converge("everything settles once it is put right", |world, event| {
            if event.state == EventState::Dead {
                match world.ledger.events[number(&event.envelope.id)].nature {
                    Nature::Defective => world.discard(&event.envelope.id),
                    _ => assert!(world.store.retry(&event.envelope.id)),
                }
            }
            true
        });
        // Late sends are still on their way.
        self.run_for(self.config.lease);
        self.ledger.audit();
        if let Some(limit) = self.plan.prompt {
            let bursts = self.plan.bursts.iter().map(|burst| burst.aggregate);
            let excused = troubled.into_iter().chain(bursts).collect();
            self.ledger.check_promptness(limit, &excused, self.plan.missing_destination);
        }
    }

    /// Runs until no event that `awaits` is unsettled.
    fn converge(&mut self, what: &str, awaits: impl Fn(&mut Self, &StoredEvent) -> bool) {
        // A closed destination is probed at most 30 s apart, and a silent event can waste a probe.
        let silent = self.ledger.events.iter().filter(|event| event.nature == Nature::Silent);
        let silent = silent.count();
        let mut deadline = self.now + 30 * SECOND * (3 + silent as u32);
        // Enough of them fill the window, and then each batch of others waits out their two timeouts.
        if silent >= self.config.window_rows {
            let batches = self.unsettled().len().div_ceil(self.config.window_rows.div_ceil(4));
            deadline += 2 * self.plan.publish_timeout * batches as u32;
        }
        loop {
            let awaited = self.unsettled().iter().filter(|event| awaits(self, event)).count();
            if awaited == 0 && self.ledger.open_transactions == 0 {
                return;
            }
            assert!(self.now < deadline, "{awaited} events are left; expected that {what}");
            self.run_for(250 * MS);
        }
    }

    fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        while let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 <= end) {
            let ((time, _), happening) = next.remove_entry();
            self.set_clock(time);
            happening(self);
        }
        self.set_clock(end);
    }

    fn set_clock(&mut self, time: Duration) {
        // The store counts whole microseconds, and would fall behind by the remainders.
        self.store.advance(Duration::from_micros((time.as_micros() - self.now.as_micros()) as u64));
        self.now = time;
    }

    pub fn after(&mut self, delay: Duration, happening: impl FnOnce(&mut Self) + 'static) {
        self.happenings += 1;
        self.agenda.insert((self.now + delay, self.happenings), Box::new(happening));
    }

    pub fn instant(&self) -> Instant {
        self.epoch + self.now
    }

    pub fn within(&mut self, range: Range<Duration>) -> Duration {
        range.start + (range.end - range.start).mul_f64(self.rng.f64())
    }

    pub fn up_to(&mut self, most: Duration) -> Duration {
        self.within(Duration::ZERO..most)
    }

    /// Whether a mishap of this likelihood happens now. None does once the storm is over.
    pub fn mishap(&mut self, chance: f64) -> bool {
        self.now < self.plan.storm && self.rng.f64() < chance
    }

    pub fn unsettled(&self) -> Vec<StoredEvent> {
        let mut events = self.store.events();
        events.retain(|e| !matches!(e.state, EventState::Published | EventState::Discarded));
        events
    }

    pub fn describe_unsettled(&self) -> String {
        let line = |StoredEvent { row, envelope, state, failures, error }: StoredEvent| {
            let event = &self.ledger.events[number(&envelope.id)];
            format!("  row {row}, {}: {state}, {failures:?}, {error:?}, {event:?}\n", envelope.id)
        };
        self.unsettled().into_iter().take(40).map(line).collect()
    }
}
