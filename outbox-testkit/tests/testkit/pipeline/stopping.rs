//! Shutting down, being paused, and outliving a lease.

use super::*;

#[test]
fn a_stopping_pipeline_settles_what_is_in_flight_and_starts_nothing() {
    let mut bench = Bench::new(rows(16));
    bench.write([event("lost", 1).destination("missing")]);
    bench.enqueue(["unanswered", "slow", "slow"]);
    bench.run(NOW);
    bench.answer(1, missing());
    bench.run(NOW);
    bench.steps.clear();

    bench.pipeline.stop(bench.instant() + 60 * SECOND);
    bench.answer(1, timed_out());
    bench.run(3 * SECOND);
    bench.answer(1, Outcome::Acked);
    bench.run(NOW);
    assert_eq!((bench.released, bench.store.unsettled()), (Some(3 * SECOND), 3));
    assert_eq!((bench.sent.len(), bench.probes.len()), (3, 0));
    assert!(bench.steps.iter().all(|(_, step)| step.writes() && step.write().wake.is_empty()));
}

#[test]
fn a_stopping_pipeline_waits_for_the_broker_until_its_earliest_deadline() {
    let mut bench = Bench::new(rows(16));
    bench.enqueue(["a"]);
    bench.run(NOW);
    for seconds in [3, 2, 4] {
        bench.pipeline.stop(bench.instant() + seconds * SECOND);
    }
    bench.run(5 * SECOND);
    assert_eq!(bench.released, Some(2 * SECOND));
}

#[test]
fn a_stopping_pipeline_settles_scattered_acknowledgements_in_one_write() {
    let mut bench = Bench::new(rows(64));
    bench.enqueue(0..20);
    bench.run(NOW);
    let _thirteenth = bench.in_flight.remove(12);
    bench.answer_all(Outcome::Acked);
    bench.pipeline.stop(bench.instant());
    assert_eq!(bench.run_until(NOW, Step::writes).unwrap().write().settle.len(), 19);
}

#[test]
fn a_pipeline_whose_broker_fails_a_probe_gives_way_at_once() {
    let mut bench = Bench::new(rows(16));
    bench.enqueue(["a", "b"]);
    bench.run(NOW);
    bench.answer(1, timed_out());
    bench.freeze(SECOND);
    assert!(matches!(bench.pipeline.poll(bench.instant()), Command::Fetch(_)));
    bench.pipeline.handle_fetch(Ok(Default::default()), bench.instant());
    assert!(matches!(bench.pipeline.poll(bench.instant()), Command::Probe));
    bench.pipeline.handle_probe(false, bench.instant());
    bench.run(NOW);
    assert_eq!((bench.released, bench.sent.len()), (Some(SECOND), 2));
}

#[test]
fn a_pause_makes_a_pipeline_forget_its_window_but_an_idle_one_keeps_its_lease() {
    let mut idle = Bench::new(rows(16));
    idle.store.set_paused(true);
    idle.run(10 * SECOND);
    assert_eq!(idle.released, None);

    let mut busy = Bench::new(rows(16));
    busy.enqueue(["a", "a"]);
    busy.run(NOW);
    busy.store.set_paused(true);
    busy.run(SECOND);
    busy.answer(1, Outcome::Acked);
    busy.run(NOW);
    assert_eq!((busy.released, busy.sent.len(), busy.store.unsettled()), (Some(SECOND), 1, 1));
}

#[test]
fn a_pipeline_whose_lease_has_lapsed_renews_it_before_it_sends_or_fetches() {
    let mut bench = Bench::new(rows(16));
    bench.enqueue(0..100);
    let first = bench.run_until(NOW, |_| true).unwrap();
    bench.step(first);
    bench.freeze(Config::default().lease);
    let renewal = bench.run_until(NOW, |_| true).unwrap();
    bench.run(NOW);
    assert_eq!((bench.sent.len(), renewal.write().renew), (0, Some(Config::default().lease)));
    bench.step(renewal);
    bench.run(NOW);
    assert_eq!(bench.sent.len(), 16, "it still knows of the backlog");
}

#[test]
fn events_are_sent_even_if_every_fetch_outlasts_the_lease() {
    let mut bench = Bench::new(rows(16));
    bench.enqueue(["a"]);
    for _ in 0..5 {
        let Some(step) = bench.run_until(NOW, Step::fetches) else { break };
        // Publishing goes on beside the fetch.
        bench.run(NOW);
        bench.now += Config::default().lease + SECOND;
        bench.step(step);
    }
    assert_eq!(bench.sent(), ["a"]);
}

#[test]
fn what_a_failed_step_leaves_unsettled_is_settled_by_the_next_lease_before_it_fetches() {
    let mut first = Bench::new(rows(16));
    first.enqueue(["a", "b", "c"]);
    first.run(NOW);
    first.answer(1, Outcome::Acked);
    let settle = first.run_until(SECOND, Step::settles).unwrap();
    first.answer(1, Outcome::Acked);
    let failure = outbox_core::StoreError::Unavailable("no space left".into());
    first.pipeline.handle_write(settle.write().clone(), Err(failure.into()), first.instant());

    let mut next = Bench::on(first.store, rows(16));
    next.pipeline = next.pipeline.with_unsettled(first.pipeline.unsettled());
    next.run(NOW);
    let (_, step) = &next.steps[0];
    assert_eq!(step.write().settle.len(), 2);
    assert_eq!(next.sent(), ["c"]);
}
