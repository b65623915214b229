//! Closing, probing and reopening a destination.

use outbox_core::store::Until;

use super::*;

/// A pipeline whose only destination has refused one event of each of so many aggregates.
fn closed_on(aggregates: usize) -> Bench {
    let mut bench = Bench::new(rows(16));
    bench.verdict = Some(missing());
    bench.enqueue(0..aggregates);
    bench.run(NOW);
    bench.verdict = None;
    bench
}

/// A pipeline whose only destination has twice not answered each of so many events.
fn silent_on(events: usize) -> Bench {
    let mut bench = Bench::new(rows(64));
    bench.verdict = Some(timed_out());
    bench.enqueue(0..events);
    bench.run(200 * MS);
    bench.verdict = None;
    bench
}

/// How many of two new events are sent at once: both, if their destination is open.
fn sent_of_two(bench: &mut Bench) -> usize {
    bench.enqueue(["new", "newer"]);
    bench.run(100 * MS);
    bench.in_flight.len()
}

#[test]
fn a_missing_destination_is_probed_ever_less_often_by_one_event_at_a_time() {
    let mut bench = closed_on(5);
    bench.verdict = Some(missing());
    bench.run(100 * SECOND);
    let times = Vec::from_iter(bench.sent.iter().map(|(at, _)| *at));
    assert!(times.len() >= 9, "{times:?}");
    for (nth, pair) in (1..).zip(times.windows(2)) {
        assert!(backs_off(pair[1] - pair[0], nth, 500 * MS, 30 * SECOND), "{times:?}");
    }
    assert_eq!((bench.closings(), bench.notices.len()), (1, 1));
}

#[test]
fn an_acknowledged_probe_opens_its_destination_and_fills_the_window_from_those_waiting() {
    let mut bench = closed_on(40);
    bench.run(500 * MS);
    bench.answer(1, Outcome::Acked);
    bench.run(NOW);
    assert_eq!(bench.in_flight.len(), 16);
    assert_eq!(bench.notices[1..], [Notice::DestinationOpened("outbox.event.thing".into())]);
}

#[test]
fn an_acknowledgement_of_an_event_sent_before_its_destination_closed_does_not_open_it() {
    let mut bench = Bench::new(rows(16));
    bench.enqueue(["refused", "earlier"]);
    bench.run(NOW);
    bench.answer(1, missing());
    bench.answer(1, Outcome::Acked);
    assert_eq!((sent_of_two(&mut bench), bench.notices.len()), (0, 1));
}

#[test]
fn a_probe_that_is_itself_at_fault_makes_way_for_the_next_at_once() {
    let mut bench = closed_on(3);
    bench.run(500 * MS);
    bench.answer(1, rejected(true));
    bench.run(NOW);
    assert_eq!(bench.in_flight.len(), 1);
}

#[test]
fn a_new_owner_shares_its_room_among_the_destinations_that_heads_wait_for() {
    let mut first = Bench::new(rows(16));
    first.verdict = Some(missing());
    first.write((0..40).map(|n| event(n, 1).destination(["even", "odd"][n % 2])));
    first.run(NOW);

    let step = Bench::on(first.store, rows(16)).run_until(NOW, |_| true).unwrap();
    let wakes =
        Vec::from_iter(step.write().wake.iter().map(|wake| (&*wake.destination, wake.heads)));
    assert_eq!(wakes, [("even", 2), ("odd", 2)]);
}

#[test]
fn events_of_more_missing_destinations_than_a_pipeline_tracks_retry_on_a_timer() {
    let destination = "{aggregate_id}".parse().unwrap();
    let mut bench = Bench::new(Config { destination, ..Config::default() });
    bench.verdict = Some(missing());
    bench.enqueue(0..1026);
    bench.run(NOW);
    let on_timers = bench.setbacks().into_iter().filter(|s| matches!(s.until, Until::After(_)));
    assert_eq!((bench.closings(), on_timers.count()), (1024, 2));
}

#[test]
fn a_missing_destination_that_nothing_waits_for_is_forgotten() {
    let mut bench = closed_on(1);
    bench.discard_all();
    bench.run(SECOND);
    assert_eq!(sent_of_two(&mut bench), 2);
}

#[test]
fn a_silent_destination_is_forgotten_only_once_every_timer_has_run_out() {
    for (seconds, sent) in [(50, 1), (70, 2)] {
        let mut bench = silent_on(32);
        bench.discard_all();
        // As in life, the pipeline is a little late for its first wake.
        bench.freeze(500 * MS);
        bench.run(seconds * SECOND);
        assert_eq!(sent_of_two(&mut bench), sent);
    }
}

#[test]
fn it_takes_32_different_silent_events_to_close_a_destination() {
    assert_eq!(silent_on(32).closings(), 1);
    let mut bench = silent_on(31);
    bench.verdict = Some(timed_out());
    bench.run(3 * SECOND);
    assert_eq!(bench.closings(), 0);
}

#[test]
fn at_a_silent_destination_fresh_events_queue_for_a_probe_and_failed_ones_do_not() {
    let mut bench = silent_on(32);
    bench.steps.clear();
    bench.enqueue(["fresh"]);
    bench.run(SECOND);
    assert_eq!(bench.sent()[64], "fresh");
    assert!(bench.setbacks().len() > 32);
    for Setback { until, failures, .. } in bench.setbacks() {
        assert_eq!(matches!(until, Until::DestinationOpens(_)), failures.attempts == 0);
    }
}

#[test]
fn events_that_silenced_a_destination_do_not_all_return_to_fill_the_window() {
    let mut bench = silent_on(32);
    bench.run(60 * SECOND);
    assert!((1..10).contains(&bench.in_flight.len()), "only probes go: {:?}", bench.in_flight);
}

#[test]
fn a_head_held_for_a_destination_that_was_just_forgotten_is_still_woken() {
    let mut bench = closed_on(1);
    bench.run(500 * MS);
    assert_eq!(bench.sent.len(), 2, "the head probes its destination");

    // The probe is refused during a step which finds that nothing waits for the destination.
    let wake =
        bench.run_until(SECOND, |step| !step.write().wake.is_empty()).expect("a probe is due");
    bench.answer(1, missing());
    bench.step(wake);
    bench.run(SECOND);
    assert_eq!(bench.sent.len(), 3);
}

#[test]
fn a_destination_that_closes_while_its_heads_are_being_woken_stays_closed() {
    let mut bench = closed_on(1);
    bench.enqueue([0]);
    bench.run(500 * MS);
    bench.answer(1, Outcome::Acked);
    let mut settle =
        bench.run_until(NOW, Step::writes).expect("the probe has opened it").write().clone();
    settle.wake.clear();
    bench.step(Step::Write(settle));

    let wake = bench.run_until(NOW, Step::writes).expect("heads may still be waiting");
    bench.run(NOW);
    assert_eq!((bench.sent.len(), wake.write().wake.len()), (3, 1));
    bench.answer(1, missing());
    bench.step(wake);
    bench.run(NOW);
    assert_eq!(bench.sent.len(), 3, "the refused event is sent again without a pause");
}

#[test]
fn heads_that_were_woken_are_fetched_before_more_are_woken() {
    let mut bench = closed_on(40);
    bench.verdict = Some(Outcome::Acked);
    bench.steps.clear();
    bench.run(10 * SECOND);
    let steps = bench.steps.iter().map(|(_, step)| step);
    let wakes = steps.filter(|step| step.fetches() || !step.write().wake.is_empty());
    let wakes = Vec::from_iter(wakes.map(Step::writes));
    assert!(!wakes.windows(2).any(|pair| pair == [true, true]), "{wakes:?}");
    assert_eq!(bench.store.unsettled(), 0);
}
