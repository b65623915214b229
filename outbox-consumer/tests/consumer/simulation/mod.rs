//! The real loop around a database and a broker in memory, in virtual time. The core's
//! simulation has the dispatcher alone; this one adds its driver, with deadlines and silent sockets.
//!
//! One seed decides everything about a run. `OUTBOX_SIM_SEED` is the first seed, and
//! `OUTBOX_SIM_RUNS` how many to try: one if a seed is given, otherwise a quick set.

mod broker;
mod database;
mod fleet;
mod handler;
mod inbox;
mod storm;
mod world;

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use outbox_testkit::Outage;
use tokio::time::sleep;

use self::fleet::Fleet;
use self::world::{Happening, Shared};

fn seeds(quick: u64) -> Range<u64> {
    let setting = |name| std::env::var(name).ok().map(|value| value.trim().parse().expect(name));
    let first: Option<u64> = setting("OUTBOX_SIM_SEED");
    let runs = setting("OUTBOX_SIM_RUNS").unwrap_or(if first.is_some() { 1 } else { quick });
    first.unwrap_or(0)..first.unwrap_or(0).saturating_add(runs)
}

fn run(seed: u64, scenario: impl AsyncFnOnce(&Shared)) -> Vec<Happening> {
    // The loop draws its jitter from this.
    fastrand::seed(seed);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let (violations, story) =
        runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
            let shared = Shared::new(seed);
            scenario(&shared).await;
            let mut world = shared.lock();
            (std::mem::take(&mut world.violations), std::mem::take(&mut world.story))
        });
    assert!(violations.is_empty(), "OUTBOX_SIM_SEED={seed} fails: {}", violations[0]);
    story
}

#[test]
fn faults_lose_repeat_and_reorder_no_effect_and_everything_finishes_once_they_stop() {
    let (seeds, mut reached) = (seeds(200), BTreeSet::new());
    for seed in seeds.clone() {
        reached.extend(run(seed, storm::run).into_iter().map(|(_, what, _)| what));
    }
    // A simulation that no longer gets to these would pass, and prove little.
    let wanted = [
        "applied",
        "applied from the inbox",
        "commit unanswered",
        "lock waited for",
        "session expired",
        "kept",
        "parked",
        "parked again",
        "parked behind",
        "set aside",
        "too large to park",
        "released meanwhile",
        "retried",
        "discarded",
    ];
    let missed = Vec::from_iter(wanted.iter().filter(|what| !reached.contains(*what)));
    assert!(seeds.count() < 100 || missed.is_empty(), "no run reached {missed:?}");
}

#[test]
fn a_seed_reproduces_a_run_exactly() {
    for seed in seeds(20) {
        assert!(run(seed, storm::run) == run(seed, storm::run), "seed {seed}");
    }
    assert!(run(7, storm::run) != run(8, storm::run));
}

/// Strikes two consumers with default settings and full pools, at any point of their work.
async fn recover(shared: &Shared, strike: impl AsyncFnOnce(&mut Fleet)) {
    let mut fleet = Fleet::start(shared, 10, |consumer| consumer);
    let aggregates = shared.draw(|rng| rng.usize(1..12));
    let publish = |aggregates| (0..aggregates).for_each(|it| shared.publish(it, None));
    publish(20);
    sleep(shared.millis(1_000..2_000)).await;
    publish(aggregates);
    sleep(shared.millis(0..30)).await;
    let struck = tokio::time::Instant::now();
    strike(&mut fleet).await;
    publish(aggregates);
    shared.finishes_by(struck + Duration::from_secs(20)).await;
}

#[test]
fn a_consumer_resumes_within_twenty_seconds_of_its_connections_going_silent() {
    let silence = async |fleet: &mut Fleet| {
        let spell = fleet.shared.millis(0..4_000);
        fleet.shared.clone().interrupt(Outage::Silent, spell).await;
    };
    for seed in seeds(100) {
        run(seed, async |shared| recover(shared, silence).await);
    }
}

#[test]
fn a_consumer_takes_over_within_twenty_seconds_of_its_fellow_freezing() {
    let freeze = async |fleet: &mut Fleet| fleet.freeze_active(Duration::from_secs(60));
    for seed in seeds(100) {
        run(seed, async |shared| recover(shared, freeze).await);
    }
}
