//! How much a pipeline keeps in memory and in flight, and who gives way.

use super::*;

fn bytes(window_bytes: usize) -> Config {
    Config { window_bytes, ..Config::default() }
}

#[test]
fn publishes_in_flight_are_capped_and_a_large_window_raises_the_cap() {
    for (window_rows, cap) in [(8192, 4096), (17_600, 4400)] {
        let mut bench = Bench::new(rows(window_rows));
        // So that the link has shown that it can carry them.
        bench.write((0..20).map(|aggregate| event(aggregate, 100_000)));
        bench.verdict = Some(Outcome::Acked);
        bench.run(100 * MS);
        bench.verdict = None;
        bench.sent.clear();
        bench.enqueue(0..cap + 2);
        bench.run(100 * MS);
        bench.answer(1, Outcome::Acked);
        bench.run(NOW);
        assert_eq!((bench.in_flight.len(), bench.sent.len()), (cap, cap + 1));
    }
}

#[test]
fn acknowledged_events_take_up_the_window_until_they_are_settled() {
    let mut bench = Bench::new(rows(32));
    bench.enqueue(0..30);
    bench.run(NOW);
    bench.answer(2, Outcome::Acked);
    let look = bench.run_until(10 * MS, |_| true).unwrap();
    assert_eq!((look.writes(), look.room().rows), (false, 2));
}

#[test]
fn an_aggregate_spills_only_when_it_is_over_its_share_and_others_wait() {
    let spills = |config, sizes: &[usize], others: usize| {
        let mut bench = Bench::new(config);
        bench.write(sizes.iter().map(|size| event("hot", *size)));
        bench.write((0..others).map(|aggregate| event(aggregate, 50)));
        bench.run(399 * MS);
        assert!(!bench.has_spilled(), "its broker may be getting ready to take runs");
        bench.run(MS);
        bench.has_spilled()
    };
    assert!(spills(rows(64), &[1; 9], 100));
    assert!(!spills(rows(64), &[1; 8], 100));
    assert!(!spills(rows(64), &[1; 20], 5));
    assert!(spills(bytes(1000), &[250, 251], 100));
    assert!(!spills(bytes(1000), &[250, 250], 100));
    assert!(!spills(bytes(1000), &[900], 100), "one event has nothing behind it to give up");
}

#[test]
fn an_aggregate_that_fills_the_window_little_by_little_gives_way() {
    let mut bench = Bench::new(rows(16));
    // One at a time, so that no fetch leaves a backlog.
    for aggregate in ["stalled"; 16].into_iter().chain(["other"]) {
        bench.enqueue([aggregate]);
        bench.run(200 * MS);
    }
    bench.run(SECOND);
    assert_eq!(bench.sent(), ["stalled", "other"]);
}

#[test]
fn settled_held_and_spilled_events_give_back_all_their_room() {
    for (config, fits) in [(rows(16), 16), (bytes(1000), 1000)] {
        let mut bench = Bench::new(config);
        bench.write(vec![event("dies", 100); 4]);
        for outcome in [Outcome::Acked, rejected(true)] {
            bench.run(SECOND);
            bench.answer_all(outcome);
        }
        bench.write(vec![event("hot", 100); 20]);
        bench.run(SECOND);
        bench.answer_all(Outcome::Acked);
        bench.verdict = Some(Outcome::Acked);
        bench.run(SECOND);
        assert_eq!((bench.has_spilled(), bench.store.unsettled()), (true, 3));

        bench.verdict = None;
        bench.enqueue(0..fits + 10);
        bench.run(SECOND);
        assert_eq!(bench.in_flight.len(), fits);
    }
}
