//! Which events are offered together, and what follows a run.

use outbox_core::Envelope;

use super::*;

fn taking(most: usize) -> Bench {
    let mut bench = Bench::new(Config::default());
    bench.takes = most;
    bench
}

#[test]
fn an_aggregates_events_go_as_one_run_and_the_next_waits_for_its_answer() {
    let mut bench = taking(usize::MAX);
    bench.enqueue(["a", "b", "a", "a"]);
    bench.run(NOW);
    bench.enqueue(["a", "a"]);
    bench.run(SECOND);
    assert_eq!(bench.runs, [3, 1]);
    bench.answer_all(Outcome::Acked);
    bench.run(SECOND);
    assert_eq!((bench.runs.clone(), bench.store.unsettled()), (vec![3, 1, 2], 2));
}

#[test]
fn a_run_ends_at_another_destination_or_key_and_at_an_event_that_cannot_be_sent() {
    let mut bench = taking(usize::MAX);
    let elsewhere = || event("a", 1).destination("elsewhere");
    bench.write([
        event("a", 1),
        event("a", 1),
        elsewhere(),
        elsewhere().key("k"),
        elsewhere().key("k"),
    ]);
    let headers = vec![("ce-id".into(), "forged".into())];
    let defective =
        Envelope { id: "bad".into(), headers, ..elsewhere().key("k").envelope().clone() };
    let mut transaction = bench.store.begin();
    transaction.insert_unchecked(defective);
    transaction.commit();
    bench.verdict = Some(Outcome::Acked);
    bench.run(SECOND);
    assert_eq!((bench.runs.clone(), bench.store.unsettled()), (vec![2, 1, 2], 1));
}

#[test]
fn the_events_of_a_failed_run_go_one_at_a_time_and_none_is_blamed_for_it() {
    let mut bench = taking(usize::MAX);
    bench.enqueue(["a"; 3]);
    bench.run(NOW);
    bench.enqueue(["a"; 4]);
    bench.run(SECOND);
    bench.answer(1, rejected(true));
    bench.verdict = Some(Outcome::Acked);
    bench.run(SECOND);
    assert_eq!((bench.runs.clone(), bench.sent.len()), (vec![3, 4], 3 + 3 + 4));
    assert_eq!((bench.setbacks().len(), bench.store.unsettled()), (0, 0));
}

#[test]
fn a_broker_that_leaves_part_of_a_run_is_offered_little_until_it_takes_all() {
    let mut bench = taking(1);
    bench.enqueue(["a"; 10]);
    bench.run(NOW);
    bench.takes = usize::MAX;
    bench.answer_all(Outcome::Acked);
    bench.verdict = Some(Outcome::Acked);
    bench.run(NOW);
    assert_eq!(bench.runs, [1, 2, 7]);
}

#[test]
fn an_aggregate_that_goes_in_runs_is_never_moved_to_the_held_table() {
    for (takes, spills) in [(4, false), (1, true)] {
        let mut bench = Bench::new(rows(64));
        bench.takes = takes;
        bench.enqueue(["hot"; 1000]);
        for _ in 0..20 {
            bench.run(100 * MS);
            bench.answer_all(Outcome::Acked);
        }
        assert_eq!(bench.has_spilled(), spills);
    }
}

#[test]
fn a_spill_leaves_the_run_in_flight_to_be_settled_and_not_sent_again() {
    let mut bench = Bench::new(rows(64));
    bench.takes = 5;
    bench.enqueue(["hot"; 100]);
    bench.run(SECOND);
    assert!(bench.has_spilled());
    bench.answer_all(Outcome::Acked);
    bench.verdict = Some(Outcome::Acked);
    bench.run(SECOND);
    assert!(bench.sent.iter().map(|(_, message)| message.row).eq(1..=100));
}

#[test]
fn a_run_that_is_never_answered_ends_the_lease_so_that_it_is_sent_again() {
    let mut bench = taking(usize::MAX);
    bench.enqueue(["a", "a"]);
    bench.run(140 * SECOND);
    assert_eq!(bench.released, None);
    bench.run(10 * SECOND);
    assert_eq!((bench.released.is_some(), bench.store.unsettled()), (true, 2));
}

#[test]
fn a_pipeline_shows_what_is_in_flight_and_what_it_has_in_memory() {
    let mut bench = taking(2);
    bench.enqueue(["a"; 3]);
    bench.run(NOW);
    let in_flight = bench.pipeline.in_flight(bench.in_flight[0].0).map(|message| message.row);
    assert_eq!((Vec::from_iter(in_flight), bench.pipeline.bytes()), (vec![1, 2], 3));
}
