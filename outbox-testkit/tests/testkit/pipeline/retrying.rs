//! What becomes of one event that fails.

use std::collections::BTreeSet;

use outbox_core::Envelope;
use outbox_core::relay::{RetryPolicy, Stuck};
use outbox_core::store::{Batch, Died, Failures, Until};
use outbox_testkit::EventState::{Dead, Published};

use super::*;

#[test]
fn a_write_says_how_many_bytes_it_holds() {
    let mut bench = Bench::new(Config::default());
    bench.write([event("a", 700), event("a", 50), event("b", 9)]);
    bench.run(NOW);
    bench.answer(1, rejected(true));
    bench.run(NOW);
    assert_eq!(bench.steps.iter().map(|(_, step)| step.write().held_bytes).sum::<usize>(), 750);
}

#[test]
fn a_rejected_event_backs_off_with_jitter_and_dies_at_the_limit_of_its_type() {
    let policy =
        RetryPolicy { max_attempts: 5, first_delay: 10 * MS, max_delay: 40 * MS, skip_dead: false };
    let retries = [("happened".into(), policy)].into();
    let mut bench = Bench::new(Config { retries, ..Config::default() });
    bench.verdict = Some(rejected(false));
    bench.enqueue(0..20);
    bench.run(SECOND);

    let mut first_waits = BTreeSet::new();
    for Setback { until, failures, .. } in bench.setbacks() {
        match (failures.rejections, until) {
            (5, Until::OperatorActs) => {}
            (nth @ ..5, &Until::After(wait)) if backs_off(wait, nth, 10 * MS, 40 * MS) => {
                first_waits.extend((nth == 1).then_some(wait));
            }
            other => panic!("{other:?}"),
        }
    }
    assert!(first_waits.len() > 4, "{first_waits:?}");
    assert_eq!((bench.sent.len(), bench.notices.len()), (100, 100));
}

#[test]
fn an_unanswered_event_is_sent_once_more_after_a_probe_and_then_backs_off() {
    let mut bench = Bench::new(Config::default());
    bench.verdict = Some(timed_out());
    bench.enqueue(["a"]);
    bench.run(200 * MS);
    assert_eq!((&*bench.probes, bench.sent.len()), (&[100 * MS, 200 * MS][..], 2));

    bench.run(5 * SECOND);
    assert!(bench.setbacks().len() >= 3);
    for (nth, setback) in (1..).zip(bench.setbacks()) {
        let Until::After(wait) = setback.until else { panic!("{setback:?}") };
        assert!(backs_off(wait, nth, 500 * MS, 30 * SECOND), "{setback:?}");
        assert_eq!((setback.failures.rejections, &*setback.error), (0, "timed out"));
    }
}

#[test]
fn a_destination_over_the_limit_kills_its_event_unsent() {
    let template = |text: &str| format!("{{aggregate_id}}{{aggregate_id}}{text}").parse().unwrap();
    let routes = [("over".into(), template("..."))].into();
    let mut bench = Bench::new(Config { destination: template(".."), routes, ..Config::default() });
    bench.verdict = Some(Outcome::Acked);
    let id = "é".repeat(255);
    bench.write([event(&id, 1), Message::bytes("other", &id, "over", [])]);
    bench.run(SECOND);
    assert_eq!(Vec::from_iter(bench.store.events().iter().map(|e| e.state)), [Published, Dead]);
    assert_eq!(bench.sent[0].1.destination, format!("{id}{id}.."));
    assert!(bench.setbacks()[0].error.contains("longer than 512 characters"));
}

#[test]
fn each_event_that_the_store_held_as_dead_is_reported_once_and_others_go_on() {
    let routes = [("routed".into(), "elsewhere".parse().unwrap())].into();
    let mut bench = Bench::new(Config { routes, ..Config::default() });
    bench.verdict = Some(Outcome::Acked);
    let failures = Failures { attempts: 1, rejections: 1 };
    let setback = Setback { until: Until::OperatorActs, failures, error: "a constraint".into() };
    let died = |id: &str, event_type: &str| Died {
        event: Envelope {
            id: id.into(),
            event_type: event_type.into(),
            aggregate_type: "thing".into(),
            aggregate_id: format!("a{id}"),
            ..Envelope::default()
        },
        setback: setback.clone(),
    };
    bench.run_until(SECOND, |_| true).expect("a new pipeline steps");
    let died = vec![died("1", "happened"), died("2", "routed")];
    bench.pipeline.handle_fetch(Ok(Batch { died, ..Batch::default() }), bench.instant());
    bench.enqueue(["other"]);
    bench.run(SECOND);

    let describe = |notice: &Notice| {
        let Notice::Stuck(stuck) = notice else { panic!("{notice:?}") };
        let Stuck { id, event_type, aggregate_type, aggregate_id, destination, .. } = &**stuck;
        assert_eq!(stuck.setback, setback);
        format!("{id} {event_type} {aggregate_type}/{aggregate_id} to {destination}")
    };
    assert_eq!(
        Vec::from_iter(bench.notices.iter().map(describe)),
        ["1 happened thing/a1 to outbox.event.thing", "2 routed thing/a2 to elsewhere"]
    );
    assert_eq!(bench.sent(), ["other"]);
    assert!(bench.setbacks().is_empty(), "the store has held them already");
}
