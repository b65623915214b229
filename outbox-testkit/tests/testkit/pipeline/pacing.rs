//! When a pipeline looks, settles and renews.

use super::*;
use outbox_core::store::FetchKind;

#[test]
fn an_idle_pipeline_looks_ever_less_often_down_to_its_idle_poll() {
    let mut bench = Bench::new(Config::default());
    bench.run(SECOND);
    let times = bench.times_of(Step::fetches);
    let gaps = Vec::from_iter(times.windows(2).map(|pair| pair[1] - pair[0]));
    assert!(gaps.is_sorted() && gaps.len() < 40, "{gaps:?}");
    assert!(times.iter().zip(&gaps).all(|(quiet, gap)| *gap <= MS.max(*quiet / 4)), "{gaps:?}");
    assert_eq!(gaps.last(), Some(&Config::default().idle_poll));
}

#[test]
fn a_pipeline_that_found_work_looks_again_soon_but_less_so_under_busy_writers() {
    let next_look_after = |events: usize| {
        let mut bench = Bench::new(Config::default());
        bench.run(SECOND);
        bench.enqueue(0..events);
        while bench.sent.is_empty() {
            bench.run(MS / 10);
        }
        bench.run_until(SECOND, Step::fetches).unwrap();
        bench.now - bench.sent[0].0
    };
    let (calm, busy) = (next_look_after(1), next_look_after(200));
    assert!(calm < busy && busy < 10 * MS, "{calm:?}, {busy:?}");
}

#[test]
fn a_pipeline_that_relies_on_nudges_looks_only_when_nudged_or_as_often_as_it_renews() {
    let mut bench = Bench::new(Config::default());
    bench.pipeline.rely_on_nudges(true);
    bench.run(12 * SECOND);
    bench.steps.clear();
    bench.run(9 * SECOND);
    assert!((5..=6).contains(&bench.times_of(Step::fetches).len()), "{:?}", bench.steps);

    bench.enqueue(["a"]);
    bench.pipeline.nudge(bench.instant());
    bench.run(NOW);
    assert_eq!(bench.sent(), ["a"]);
}

#[test]
fn a_lease_is_renewed_when_a_third_of_it_has_passed() {
    let mut bench = Bench::new(Config { lease: 3 * SECOND, ..Config::default() });
    bench.run(3 * SECOND);
    assert_eq!(bench.times_of(Step::writes), [SECOND, 2 * SECOND, 3 * SECOND]);
}

#[test]
fn acknowledgements_wait_a_moment_to_be_settled_together() {
    let mut bench = Bench::new(Config::default());
    bench.enqueue(["a", "b"]);
    for _ in 0..2 {
        bench.run(10 * MS);
        bench.answer(1, Outcome::Acked);
    }
    bench.run(SECOND);
    assert_eq!((bench.times_of(Step::settles), bench.store.unsettled()), (vec![60 * MS], 0));
}

#[test]
fn an_eighth_of_the_window_is_settled_at_once() {
    let mut bench = Bench::new(rows(64));
    bench.enqueue(0..20);
    bench.run(NOW);
    for (acknowledged, unsettled) in [(7, 20), (1, 12)] {
        bench.answer(acknowledged, Outcome::Acked);
        bench.run(NOW);
        assert_eq!(bench.store.unsettled(), unsettled);
    }
}

#[test]
fn a_backlog_refills_the_window_once_there_is_room_for_a_batch() {
    let by_bytes = Config { window_bytes: 2000, ..Config::default() };
    for (config, batch) in [(rows(40), 5), (by_bytes, 10)] {
        let mut bench = Bench::new(config);
        bench.write((0..100).map(|aggregate| event(aggregate, 50)));
        bench.run(NOW);
        assert_eq!(bench.in_flight.len(), 40);
        bench.steps.clear();
        bench.answer(batch - 1, Outcome::Acked);
        bench.run(10 * MS);
        assert_eq!(bench.steps, []);
        bench.answer(1, Outcome::Acked);
        bench.run(NOW);
        assert_eq!(bench.in_flight.len(), 40);
    }
}

#[test]
fn a_busy_relay_fetches_thoroughly_only_now_and_then() {
    let mut bench = Bench::new(Config::default());
    bench.verdict = Some(Outcome::Acked);
    for _ in 0..120 {
        bench.enqueue(["a"]);
        bench.run(MS);
    }
    let thorough = bench
        .times_of(|step| matches!(step, Step::Fetch(fetch) if fetch.kind == FetchKind::Thorough));
    assert_eq!((thorough, bench.sent.len()), (vec![NOW, 50 * MS, 100 * MS], 120));
}

#[test]
fn a_relay_polls_only_while_events_come_steadily() {
    let polls = |step: &Step| matches!(step, Step::Fetch(fetch) if fetch.kind == FetchKind::Poll);
    for (gap, are_polls) in [(10 * MS, true), (20 * MS, false)] {
        let mut bench = Bench::new(Config::default());
        bench.verdict = Some(Outcome::Acked);
        while bench.now < SECOND {
            bench.enqueue(["a"]);
            bench.run(gap);
        }
        bench.run(SECOND);
        let times = bench.times_of(polls);
        assert_eq!(!times.is_empty(), are_polls, "{gap:?}");
        assert!(times.iter().all(|time| (50 * MS..1300 * MS).contains(time)), "{times:?}");
    }
}

/// A relay that has settled all, and is about to poll.
fn about_to_poll() -> (Bench, Step) {
    let mut bench = Bench::new(Config { window_bytes: 20, ..Config::default() });
    bench.verdict = Some(Outcome::Acked);
    while bench.now < 140 * MS {
        bench.enqueue(["a"]);
        bench.run(5 * MS);
    }
    while bench.store.unsettled() > 0 {
        bench.run(MS);
    }
    let polls = |step: &Step| matches!(step, Step::Fetch(fetch) if fetch.kind == FetchKind::Poll);
    let poll = bench.run_until(SECOND, polls).unwrap();
    bench.steps.clear();
    (bench, poll)
}

#[test]
fn a_write_ends_the_polls_when_no_fetch_can_follow() {
    let (mut bench, poll) = about_to_poll();
    bench.verdict = None;
    bench.write([event("fills the window", 20)]);
    let polled_at = bench.now;
    bench.step(poll);
    bench.run(SECOND);
    assert_eq!(bench.times_of(Step::writes), [polled_at + 50 * MS]);
}

#[test]
fn a_write_ends_the_polls_before_the_pipeline_finishes() {
    let (mut bench, poll) = about_to_poll();
    bench.step(poll);
    bench.pipeline.stop(bench.instant() + SECOND);
    bench.run(NOW);
    assert_eq!((bench.times_of(Step::writes), bench.released), (vec![bench.now], Some(bench.now)));
}

#[test]
fn a_backlog_is_settled_in_unbroken_ranges_and_the_rest_a_moment_later() {
    let mut bench = Bench::new(rows(64));
    bench.enqueue(0..20);
    bench.run(NOW);
    // The first event, and then the thirteenth, have no answer.
    let thirteenth = bench.in_flight.remove(12);
    let first = bench.in_flight.remove(0);
    bench.answer(16, Outcome::Acked);
    bench.run(MS);
    assert_eq!(bench.store.unsettled(), 20);
    bench.in_flight.insert(0, first);
    bench.answer(3, Outcome::Acked);
    bench.in_flight.insert(0, thirteenth);
    bench.run(NOW);
    assert_eq!(bench.store.unsettled(), 8);
    bench.run(50 * MS);
    assert_eq!(bench.store.unsettled(), 1);
}

#[test]
fn half_of_the_window_is_settled_at_once_however_scattered() {
    let mut bench = Bench::new(rows(64));
    bench.enqueue(0..40);
    bench.run(NOW);
    let _first = bench.in_flight.remove(0);
    for (acknowledged, unsettled) in [(30, 40), (2, 8)] {
        bench.answer(acknowledged, Outcome::Acked);
        bench.run(NOW);
        assert_eq!(bench.store.unsettled(), unsettled);
    }
}

#[test]
fn a_full_window_steps_only_to_renew() {
    for config in [rows(20), Config { window_bytes: 20, ..Config::default() }] {
        let mut bench = Bench::new(config);
        bench.enqueue(0..100);
        bench.run(NOW);
        bench.steps.clear();
        bench.run(2 * SECOND);
        assert_eq!((bench.steps.len(), bench.in_flight.len()), (1, 20));
    }
}

#[test]
fn each_run_of_held_events_follows_the_last_without_a_pause() {
    let mut bench = Bench::new(rows(64));
    bench.enqueue(["a"; 11]);
    bench.run(NOW);
    bench.answer_all(rejected(true));
    bench.run(NOW);
    assert!(bench.store.retry("event-1"), "a dead event is held at once");

    bench.verdict = Some(Outcome::Acked);
    bench.run(SECOND);
    let batches =
        bench.steps.iter().map(|(_, step)| step.write().settle.len()).filter(|rows| *rows > 0);
    assert_eq!(Vec::from_iter(batches), [1, 4, 4, 2], "a run is a sixteenth of the window");
    assert_eq!(bench.sent[1].0, bench.sent[11].0);
    for pair in bench.steps.windows(2).filter(|pair| pair[0].1.settles()) {
        let finds_heads = matches!(&pair[1].1, Step::Fetch(it) if it.kind == FetchKind::Thorough);
        assert!(finds_heads, "{pair:?}");
    }
}
