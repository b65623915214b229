//! Two dispatchers around a broker and an inbox in memory, in virtual time.
//!
//! One seed decides everything about a run. `OUTBOX_SIM_SEED` is the first seed, and
//! `OUTBOX_SIM_RUNS` how many to try: one if a seed is given, otherwise a quick set.

mod fleet;
mod jobs;
mod world;

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use self::fleet::Fleet;
use self::world::{Flaw, Happening, World};
use super::{Config, Route};

fn seeds(quick: u64) -> Range<u64> {
    let setting = |name| std::env::var(name).ok().map(|value| value.trim().parse().expect(name));
    let first: Option<u64> = setting("OUTBOX_SIM_SEED");
    let runs = setting("OUTBOX_SIM_RUNS").unwrap_or(if first.is_some() { 1 } else { quick });
    first.unwrap_or(0)..first.unwrap_or(0).saturating_add(runs)
}

fn run(seed: u64) -> Vec<Happening> {
    let mut world = World::new(seed);
    world.config = Config {
        park_after: world.pick(&[1, 2, 4, 10]),
        concurrency: world.pick(&[1, 2, 4, 8]),
        batch_size: world.pick(&[2, 5, 250]),
        // Each message takes one byte.
        max_bytes: world.pick(&[4, 20, usize::MAX]),
        ..Config::default()
    };
    let mut fleet = Fleet::new(world);
    storm(&mut fleet);

    // While only a service that some handlers need is down, nothing else may wait for it.
    fleet.calm_down(|flaw| matches!(flaw, Flaw::NeedsAService | Flaw::AsksToWait));
    fleet.finish_within(Duration::from_secs(120), World::is_held_up_by_a_service);
    fleet.calm_down(|_| false);
    fleet.finish_within(Duration::from_secs(120), |_, _| false);
    fleet.world.story
}

/// Events and faults at random.
fn storm(fleet: &mut Fleet) {
    let world = &mut fleet.world;
    let aggregates = 1 + world.below(8);
    let flawed_percent = world.below(40);
    let batched_percent = world.pick(&[0, 50, 100]);
    let pace = 1 + world.below(2_000);
    world.lost_percent = world.pick(&[0, 0, 1, 5]);
    // A run has only some kinds of fault, so that the frequent ones do not drown the others.
    let kinds = world.below(1 << 12);
    for _ in 0..25 {
        let world = &mut fleet.world;
        for _ in 0..world.pick(&[0, 1, 2, 8]) {
            let route = match world.below(20) {
                0 => Route::Unhandled,
                1 => Route::Ignored,
                _ if world.chance(batched_percent) => Route::Batch(world.pick(&[0, 0, 0, 1])),
                _ => Route::Single,
            };
            let flaw = world.chance(flawed_percent).then(|| world.pick(&Flaw::ALL));
            let aggregate = world.below(aggregates);
            world.publish(aggregate, route, flaw);
        }
        let pause = world.millis(20);
        fleet.run_for(pause);
        let world = &mut fleet.world;
        match world.below(12) {
            kind if kinds & (1 << kind) == 0 => {}
            0 => world.outage_until = world.now + world.millis(4 * pace),
            1 | 2 => fleet.crash_one(),
            3 => fleet.stop_one(),
            4 | 5 => world.reassign(),
            6 => world.rewind(),
            7 => world.repeat_one(),
            8 => world.discard_one(),
            _ => world.retry_heads(),
        }
        let pause = fleet.world.millis(pace);
        fleet.run_for(pause);
    }
}

#[test]
fn no_fault_loses_repeats_or_reorders_an_effect_and_a_dead_service_holds_up_no_other() {
    let (seeds, mut reached) = (seeds(500), BTreeSet::new());
    for seed in seeds.clone() {
        reached.extend(run(seed).into_iter().map(|(_, what, _)| what));
    }
    // A simulation that no longer gets to these would pass, and prove little.
    let wanted = [
        "applied",
        "applied from the inbox",
        "applied in a batch",
        "commit unanswered",
        "deferred",
        "deferred again",
        "discarded",
        "failed in a batch",
        "kept",
        "lock waited for",
        "parked",
        "parked again",
        "parked behind",
        "released meanwhile",
        "retried",
        "set aside",
        "too large to park",
        "turned back from a batch",
    ];
    let missed = Vec::from_iter(wanted.iter().filter(|what| !reached.contains(*what)));
    assert!(seeds.count() < 500 || missed.is_empty(), "no run reached {missed:?}");
}

#[test]
fn a_seed_reproduces_a_run_exactly() {
    for seed in seeds(10) {
        assert!(run(seed) == run(seed), "seed {seed}");
    }
    assert!(run(7) != run(8));
}
