//! What a run consists of. Each seed turns on its own few kinds of trouble: with all of them at
//! once, the relays would seldom get far enough to make a subtle mistake.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use outbox_core::relay::{Config, RetryPolicy};

use super::faults::Fault;

pub const MS: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub seed: u64,
    pub config: Config,
    pub relays: usize,
    pub lanes: u32,
    /// How long the writers and the faults go on.
    pub storm: Duration,
    pub broker_latency: Range<Duration>,
    pub store_latency: Range<Duration>,
    pub publish_timeout: Duration,
    /// The most events that the broker takes of a run.
    pub longest_run: usize,
    pub nudges: bool,
    /// As with log capture, idle relays do not poll.
    pub relies_on_nudges: bool,

    pub aggregates: usize,
    pub destinations: usize,
    pub largest_payload: usize,
    /// Events that are there from the start, dealt out to the aggregates in turn.
    pub backlog: usize,
    /// Transactions of a few events, at random times.
    pub transactions: usize,
    pub bursts: Vec<Burst>,
    /// The chance that a transaction stays open while others commit.
    pub late_commits: f64,
    pub scheduled_events: f64,
    pub rejected_events: f64,
    pub silent_events: f64,
    /// A destination that is missing until the storm ends.
    pub missing_destination: Option<usize>,

    pub faults: Vec<Fault>,
    /// The chance that a publish, or its answer, is lost or late.
    pub lost_publishes: f64,
    /// The chance that a call to the store fails or stalls.
    pub lost_steps: f64,

    /// How soon an event that nothing is wrong with must reach the broker.
    pub prompt: Option<Duration>,
    pub forbids_holds: bool,
}

/// Many events of one aggregate.
#[derive(Clone, Debug)]
pub struct Burst {
    pub at: Duration,
    pub aggregate: usize,
    pub transactions: u32,
    pub apart: Duration,
    pub events_each: usize,
    /// Its first event only ever times out.
    pub starts_silent: bool,
}

impl Plan {
    fn quiet(seed: u64, rng: &mut Rng, windows: &[usize]) -> Self {
        let window_rows = windows[rng.usize(..windows.len())];
        let retry = RetryPolicy {
            max_attempts: rng.u32(1..5),
            first_delay: 200 * MS,
            max_delay: 2 * SECOND,
            skip_dead: rng.u8(..4) == 0,
        };
        let window_bytes = window_rows * [60, 1000][rng.usize(..2)];
        Self {
            seed,
            config: Config { window_rows, window_bytes, retry, ..Config::default() },
            relays: 1,
            lanes: rng.u32(1..4),
            broker_latency: MS / 10..MS * rng.u32(1..30),
            store_latency: MS / 10..MS * rng.u32(1..20),
            publish_timeout: 10 * SECOND,
            longest_run: [0, 1, 4, 1000][rng.usize(..4)],
            nudges: rng.bool(),
            destinations: 3,
            largest_payload: 100,
            ..Self::default()
        }
    }

    pub fn chaos(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let mut plan = Self::quiet(seed, rng, &[1, 2, 3, 5, 8, 16, 32, 64, 128]);
        plan.config.lease = SECOND * rng.u32(1..4);
        plan.relays = rng.usize(1..4);
        plan.storm = SECOND * rng.u32(2..12);
        plan.publish_timeout = MS * rng.u32(200..2500);
        plan.aggregates = [1, 3, 10, 100][rng.usize(..4)];
        plan.destinations = [1, 3, 3, 80][rng.usize(..4)];
        plan.relies_on_nudges = plan.nudges && rng.bool();
        plan.largest_payload = [100, 100, 1000][rng.usize(..3)];
        plan.backlog = rng.usize(..3) * 40;
        plan.transactions = rng.usize(10..60);
        plan.bursts = Vec::from_iter((0..rng.usize(..3)).map(|_| Burst {
            at: plan.storm.mul_f64(rng.f64() / 2.0),
            aggregate: rng.usize(..plan.aggregates),
            transactions: rng.u32(1..8),
            apart: MS * rng.u32(..50),
            events_each: rng.usize(1..16),
            starts_silent: false,
        }));
        let mut sometimes = |most: f64| if rng.bool() { rng.f64() * most } else { 0.0 };
        plan.late_commits = sometimes(0.6);
        plan.scheduled_events = sometimes(0.1);
        plan.rejected_events = sometimes(0.15);
        plan.silent_events = sometimes(0.02);
        plan.lost_publishes = sometimes(0.2);
        plan.lost_steps = sometimes(0.05);
        for fault in Fault::ALL {
            plan.faults.extend(vec![fault; if rng.bool() { rng.usize(1..5) } else { 0 }]);
        }
        plan
    }

    /// Relays, store and broker are sound. Only events, one destination and the load are not.
    pub fn isolation(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let plan = Self::quiet(seed, rng, &[32, 64]);
        let (transactions, events_each) = [(1, 300), (150, 1), (32, 4)][rng.usize(..3)];
        let burst = Burst {
            at: MS * rng.u32(..1000),
            aggregate: 0,
            transactions,
            apart: MS * rng.u32(1..30),
            events_each,
            starts_silent: rng.bool(),
        };
        Self {
            storm: 8 * SECOND,
            broker_latency: 10 * MS..30 * MS,
            store_latency: MS / 10..3 * MS,
            aggregates: 40,
            transactions: 40,
            bursts: vec![burst],
            rejected_events: 0.1,
            missing_destination: rng.bool().then_some(1),
            prompt: Some(2 * SECOND),
            ..plan
        }
    }

    /// So many events only ever time out that their destination looks broken.
    pub fn many_silent_events(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let plan = Self::quiet(seed, rng, &[256]);
        let silent = |aggregate| Burst {
            at: Duration::ZERO,
            aggregate,
            transactions: 1,
            apart: Duration::ZERO,
            events_each: 1,
            starts_silent: true,
        };
        Self {
            storm: 90 * SECOND,
            lanes: 1,
            aggregates: 10_000,
            destinations: 1,
            transactions: 4,
            bursts: (0..rng.usize(32..60)).map(silent).collect(),
            // The wait for the next probe.
            prompt: Some(31 * SECOND),
            ..plan
        }
    }

    pub fn spread_backlog(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let plan = Self::quiet(seed, rng, &[64, 128, 256]);
        let aggregates = plan.lanes as usize * rng.usize(40..200);
        Self { aggregates, backlog: 1500, storm: SECOND, forbids_holds: true, ..plan }
    }
}
