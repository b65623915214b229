//! The dispatcher's choices, one at a time. The simulation checks its guarantees.

use std::time::{Duration, Instant};

use super::*;
use crate::inbox::{AggregateKey, Cause, Parked, Tries};

const SECOND: Duration = Duration::from_secs(1);

/// Each message is a name, whose first letter is its aggregate.
struct Bench {
    dispatcher: Dispatcher<String, String>,
    now: Instant,
    acknowledged: Vec<String>,
    surveys: usize,
}

impl Bench {
    fn new(config: Config) -> Self {
        let now = Instant::now();
        let dispatcher = Dispatcher::new(config, now, 0);
        Self { dispatcher, now, acknowledged: Vec::new(), surveys: 0 }
    }

    fn arrive(&mut self, names: &str, route: Route) {
        for name in names.split(' ') {
            let (message, receipt) = (name.to_owned(), name.to_owned());
            let aggregate = AggregateKey(name[..1].into());
            let arrival = Arrival { message, receipt, aggregate, bytes: 1, route };
            self.dispatcher.handle_arrival(self.now, arrival);
        }
    }

    fn jobs(&mut self) -> Vec<(Ticket, Job<String>)> {
        let mut jobs = Vec::new();
        loop {
            match self.dispatcher.poll(self.now) {
                Command::Start(ticket, job) => jobs.push((ticket, job)),
                Command::Conclude(_, receipt) => self.acknowledged.extend(receipt),
                Command::Survey(_) => self.surveys += 1,
                Command::Wait(_) | Command::Finish => return jobs,
            }
        }
    }

    fn job(&mut self) -> (Ticket, Job<String>) {
        let [job] = self.jobs().try_into().expect("one job");
        job
    }

    fn report(&mut self, ticket: Ticket, report: Report) {
        self.dispatcher.handle_report(self.now, ticket, report);
    }

    fn survey(&mut self, due: usize) {
        let due = (0..due).map(|number| AggregateKey(format!("due-{number}"))).collect();
        self.dispatcher.handle_survey(self.now, due);
    }
}

fn failed(fault: Fault) -> Failed {
    Failed { fault, why: String::new() }
}

#[test]
fn a_failing_batch_is_halved_until_the_culprit_is_alone() {
    let mut bench = Bench::new(Config::default());
    bench.arrive("a1 a2 a3 a4 a5 a6 a7 a8", Route::Batch(0));
    let mut batches = Vec::new();
    let culprit = loop {
        let (ticket, batch) = match bench.job() {
            (ticket, Job::Apply(batch)) => (ticket, batch),
            (_, job) => break job,
        };
        let names = Vec::from_iter(batch.into_iter().map(|(name, _)| name)).join(" ");
        let report = match names.contains("a6") {
            true => Report::Failed(failed(Fault::Permanent)),
            false => Report::Applied(names.split(' ').map(|_| Some(Outcome::Handled)).collect()),
        };
        bench.report(ticket, report);
        batches.push(names);
    };
    let halves = ["a1 a2 a3 a4", "a5 a6 a7 a8", "a5 a6", "a5", "a6"];
    assert_eq!(batches[1..], halves);
    let Job::Park(name, Cause::Deferred(deferral)) = culprit else { panic!("{culprit:?}") };
    assert_eq!((&*name, deferral.tries.failures), ("a6", 1));
    assert_eq!(bench.acknowledged.join(" "), "a1 a2 a3 a4 a5");
}

#[test]
fn a_batch_that_cannot_even_begin_is_halved_too() {
    let mut bench = Bench::new(Config::default());
    bench.arrive("a1 a2 a3 a4 a5 a6 a7 a8", Route::Batch(0));
    let sizes = [0; 5].map(|_| {
        let (ticket, Job::Apply(batch)) = bench.job() else { panic!("it is not applied") };
        bench.report(ticket, Report::Failed(failed(Fault::Outage)));
        bench.now += OUTAGE_BACKOFF.longest;
        batch.len()
    });
    assert_eq!(sizes, [8, 4, 2, 1, 1]);
}

#[test]
fn a_message_whose_service_is_down_leaves_memory_at_once_with_its_followers() {
    let mut bench = Bench::new(Config::default());
    bench.arrive("a1 a2", Route::Single);
    let (ticket, _) = bench.job();
    bench.report(ticket, Report::Failed(failed(Fault::Unavailable(None))));
    for is_head in [true, false] {
        let (ticket, Job::Park(_, cause)) = bench.job() else { panic!("it is not parked") };
        assert_eq!(matches!(cause, Cause::Deferred(_)), is_head);
        bench.report(ticket, Report::Parked(Parked::Stored));
    }
    assert!(bench.jobs().is_empty());
    assert_eq!((bench.acknowledged.len(), bench.dispatcher.unacknowledged()), (2, 0));

    // Its wait is shorter than the time between surveys, so it gets one of its own.
    bench.survey(0);
    bench.now += SECOND / 5;
    bench.jobs();
    assert_eq!(bench.surveys, 2);
}

#[test]
fn a_short_wait_is_spent_in_memory_and_a_long_one_in_the_inbox() {
    let mut bench = Bench::new(Config::default());
    bench.arrive("a1", Route::Single);
    let deferral = loop {
        match bench.job() {
            (ticket, Job::Apply(_)) => {
                bench.report(ticket, Report::Failed(failed(Fault::Transient)))
            }
            (_, Job::Park(_, Cause::Deferred(deferral))) => break deferral,
            (_, job) => panic!("{job:?}"),
        }
        bench.now += SECOND;
    };
    assert!(matches!(deferral.tries.attempts, 5 | 6), "{deferral:?}");
    assert!(deferral.retry_in > Some(SECOND));
}

#[test]
fn a_head_backs_off_by_all_its_failures_and_only_its_first_timeout_is_free() {
    let config = Config { park_after: 1, ..Config::default() };
    let defer = |tries, fault| retry::defer(&config, tries, failed(fault), 15);
    let mut tries = Tries::default();
    let waits = [0; 11].map(|_| {
        let deferral = defer(tries, Fault::Unavailable(None));
        tries = deferral.tries;
        deferral.retry_in.unwrap().as_millis()
    });
    assert_eq!(waits, [100, 200, 400, 800, 1600, 3200, 6400, 12_800, 25_600, 30_000, 30_000]);
    let first = defer(tries, Fault::TimedOut);
    assert!(first.retry_in.is_some());
    assert_eq!(defer(first.tries, Fault::TimedOut).retry_in, None);
}

#[test]
fn any_number_of_due_aggregates_leaves_half_the_workers_to_new_messages() {
    let mut bench = Bench::new(Config { concurrency: 8, ..Config::default() });
    bench.survey(1_000);
    let mut resuming = bench.jobs();
    assert_eq!(resuming.len(), 4);
    bench.arrive("a1 b1 c1 d1 e1 f1 g1 h1", Route::Single);
    assert_eq!(bench.jobs().len(), 4);

    // While new messages wait, the inbox keeps one worker.
    let mut taken_by_the_inbox = Vec::new();
    while let Some((ticket, _)) = resuming.pop() {
        bench.report(ticket, Report::NotDue);
        taken_by_the_inbox.push(matches!(bench.job().1, Job::Resume(_)));
    }
    assert_eq!(taken_by_the_inbox, [false, false, false, true]);
}

#[test]
fn one_worker_takes_turns_between_the_inbox_and_new_messages() {
    let mut bench = Bench::new(Config::default());
    bench.survey(1_000);
    bench.arrive("a1 b1", Route::Single);
    let turns = [0; 4].map(|_| {
        let (ticket, job) = bench.job();
        let is_resume = matches!(job, Job::Resume(_));
        let handled = Report::Applied(vec![Some(Outcome::Handled)]);
        bench.report(ticket, if is_resume { Report::NotDue } else { handled });
        is_resume
    });
    assert_eq!(turns, [true, false, true, false]);
}
