//! Slow and distant servers.

use super::*;

const MEGABYTE: usize = 1 << 20;

/// With its envelope, an event of this size counts for 16 kB.
const SIZE: usize = 16 * 1024 - 256;

#[test]
fn what_is_in_flight_follows_what_the_link_has_carried() {
    let mut bench = Bench::new(Config::default());
    bench.write((0..1000).map(|aggregate| event(aggregate, SIZE)));
    for expected in [64, 64, 128, 256] {
        bench.run(10 * MS);
        assert_eq!(bench.in_flight.len(), expected);
        bench.answer_all(Outcome::Acked);
    }
}

#[test]
fn messages_that_get_no_answer_keep_others_waiting_for_two_seconds_at_most() {
    let mut bench = Bench::new(Config::default());
    bench.write((0..65).map(|aggregate| event(aggregate, SIZE)));
    bench.run(3 * SECOND);
    assert_eq!([bench.sent[63].0, bench.sent[64].0], [NOW, 2 * SECOND]);

    let mut bench = Bench::new(Config::default());
    bench.write([event("large", 3 * MEGABYTE), event("small", 1)]);
    bench.run(NOW);
    assert_eq!(bench.sent(), ["large", "small"]);
}

#[test]
fn fetches_start_small_grow_while_they_are_fast_and_shrink_when_they_are_slow() {
    let mut bench = Bench::new(Config::default());
    bench.verdict = Some(Outcome::Acked);
    bench.write((0..900).map(|aggregate| event(aggregate, SIZE)));
    // Every answer takes two seconds to travel, which is no reason to ask for less.
    let mut sizes = Vec::new();
    for millis in [2000, 2000, 2500, 3100, 3100, 2000, 2000] {
        let fetch = bench.run_until(SECOND, Step::fetches).unwrap();
        sizes.push(fetch.room().bytes / 1024);
        bench.freeze(millis * MS);
        bench.step(fetch);
    }
    assert_eq!(sizes, [256, 512, 1024, 1024, 512, 256, 512]);
}

#[test]
fn events_are_sent_even_if_every_write_outlasts_the_lease() {
    let mut bench = Bench::new(rows(16));
    bench.freeze(Config::default().lease);
    bench.enqueue(["a"]);
    let mut renewals = Vec::new();
    for _ in 0..4 {
        let write = bench.run_until(SECOND, Step::writes).unwrap();
        renewals.extend(write.write().renew);
        bench.freeze(6 * SECOND);
        bench.step(write);
    }
    assert_eq!(renewals, [5, 5, 18, 18].map(Duration::from_secs));
    bench.run(NOW);
    assert_eq!(bench.sent(), ["a"]);
}

#[test]
fn a_fetch_goes_on_beside_a_settle_and_skips_its_rows() {
    let mut bench = Bench::new(rows(16));
    bench.enqueue(["a"]);
    bench.verdict = Some(Outcome::Acked);
    let settle = bench.run_until(SECOND, Step::writes).unwrap();
    bench.enqueue(["b"]);
    bench.run(SECOND / 2);
    assert_eq!((bench.sent(), bench.store.unsettled()), (vec!["a", "b"], 2));
    bench.step(settle);
    bench.run(NOW);
    assert_eq!(bench.store.unsettled(), 0);
}
