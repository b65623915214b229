//! Relays, writers, operators and a broker around a `MemoryStore`, in virtual time.
//!
//! One seed decides everything about a run. `OUTBOX_SIM_SEED` is the first seed, and
//! `OUTBOX_SIM_RUNS` how many to try: one if a seed is given, otherwise a quick set.

mod broker;
mod faults;
mod ledger;
mod plan;
mod relay;
mod steps;
mod watch;
mod world;
mod writers;

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use plan::Plan;
use world::World;

fn setting(name: &str) -> Option<u64> {
    let value = std::env::var(name).ok()?;
    Some(value.trim().parse().unwrap_or_else(|_| panic!("{name} is {value:?}; give a number")))
}

fn seeds(quick: u64) -> Range<u64> {
    let first = setting("OUTBOX_SIM_SEED");
    let runs = setting("OUTBOX_SIM_RUNS").unwrap_or(if first.is_some() { 1 } else { quick });
    let first = first.unwrap_or(0);
    first..first.saturating_add(runs)
}

fn run(plan: Plan) -> World {
    let mut world = World::new(plan);
    if catch_unwind(AssertUnwindSafe(|| world.run())).is_err() {
        let (plan, now, unsettled) = (&world.plan, world.now, world.describe_unsettled());
        panic!("OUTBOX_SIM_SEED={} fails at {now:?}\n{plan:?}\nunsettled:\n{unsettled}", plan.seed);
    }
    world
}

#[test]
fn faults_lose_and_reorder_nothing_and_everything_settles_once_they_stop() {
    let (seeds, mut reached) = (seeds(400), BTreeSet::new());
    for seed in seeds.clone() {
        reached.append(&mut run(Plan::chaos(seed)).reached);
    }
    // A simulation that no longer gets to these would pass, and prove little.
    let missed = Vec::from_iter(world::Reached::ALL.iter().filter(|r| !reached.contains(r)));
    assert!(seeds.count() < 100 || missed.is_empty(), "no run reached {missed:?}");
}

#[test]
fn a_bad_event_a_missing_destination_or_a_hot_aggregate_holds_up_no_other() {
    for seed in seeds(40) {
        run(Plan::isolation(seed));
    }
}

#[test]
fn good_events_do_not_queue_for_a_probe_behind_those_that_only_time_out() {
    for seed in seeds(10) {
        run(Plan::many_silent_events(seed));
    }
}

#[test]
fn a_backlog_spread_over_many_aggregates_does_not_spill() {
    for seed in seeds(10) {
        run(Plan::spread_backlog(seed));
    }
}

#[test]
fn a_seed_reproduces_a_run_exactly() {
    let story = |seed| {
        let world = run(Plan::chaos(seed));
        (world.happenings, world.now, world.ledger.arrivals, world.store.events())
    };
    assert!(story(7) == story(7));
    assert!(story(7) != story(8));
}
