//! The inbox's side of each job, with the locks that the SQL one takes.

use std::time::Duration;

use super::world::{Flaw, Line, Lock, World};
use crate::consumer::{Failed, Fault, Job, Outcome, Report};
use crate::inbox::{AggregateKey, Cause, Deferral, Parked, Tries};

const HANDLER_TIMEOUT: Duration = Duration::from_secs(15);

/// How far a job has come.
pub enum Stage {
    Beginning(Job<usize>),
    /// The handler has run on `applied`. The report holds if the transaction ends as planned.
    Ending {
        applied: Vec<usize>,
        head: Option<usize>,
        report: Report,
    },
    Answering(Report),
}

pub fn key(aggregate: usize) -> AggregateKey {
    AggregateKey(aggregate.to_string())
}

fn aggregate_of(key: &AggregateKey) -> usize {
    key.0.parse().unwrap()
}

fn failed(fault: Fault) -> Report {
    Report::Failed(Failed { fault, why: format!("{fault:?}") })
}

impl World {
    /// Takes job `number` one stage on. Returns the next, and how long until that.
    pub fn advance(&mut self, number: usize, stage: Stage) -> (Stage, Duration) {
        let latency = self.millis(4);
        let report = match stage {
            Stage::Beginning(_) if self.is_unreachable() => failed(Fault::Outage),
            Stage::Beginning(job) if !self.take_locks(number, &job) => {
                return match job {
                    Job::Resume(_) => (Stage::Answering(Report::NotDue), latency),
                    job => (Stage::Beginning(job), self.millis(400)),
                };
            }
            Stage::Beginning(Job::Apply(batch)) => return self.begin(&batch),
            Stage::Beginning(Job::Resume(aggregate)) => return self.resume(&aggregate),
            Stage::Beginning(Job::Park(event, cause)) => {
                let report = self.park(event, cause);
                self.unless_lost(report, Fault::Outage)
            }
            Stage::Beginning(Job::Defer(aggregate, row, deferral)) => {
                self.defer_head(aggregate_of(&aggregate), row as usize, deferral);
                self.unless_lost(Report::Deferred, Fault::Outage)
            }
            Stage::Ending {
                report: report @ (Report::Failed(_) | Report::HeadFailed { .. }),
                ..
            }
            | Stage::Ending { report: report @ Report::NotDue, .. } => report,
            Stage::Ending { .. } if self.is_unreachable() => failed(Fault::Interrupted),
            Stage::Ending { applied, head, report } => {
                self.commit(&applied, head);
                self.unless_lost(report, Fault::Interrupted)
            }
            Stage::Answering(_) => unreachable!("the fleet passes an answer on"),
        };
        self.locks.retain(|_, holder| *holder != number);
        (Stage::Answering(report), latency)
    }

    pub fn is_unreachable(&mut self) -> bool {
        self.now < self.outage_until || self.chance(self.lost_percent)
    }

    fn unless_lost(&mut self, report: Report, fault: Fault) -> Report {
        if !self.chance(self.lost_percent) {
            return report;
        }
        self.tell("commit unanswered", usize::MAX);
        failed(fault)
    }

    /// Takes all of the job's locks, or none.
    fn take_locks(&mut self, number: usize, job: &Job<usize>) -> bool {
        let locks: Vec<Lock> = match job {
            Job::Apply(batch) => batch.iter().map(|&(event, _)| Lock::Marker(event)).collect(),
            Job::Park(event, _) => {
                vec![Lock::Line(self.events[*event].aggregate), Lock::Marker(*event)]
            }
            Job::Resume(key) => {
                let head = self.lines.get(&aggregate_of(key)).map(|line| line.events[0]);
                head.map(Lock::Marker).into_iter().chain([Lock::Line(aggregate_of(key))]).collect()
            }
            Job::Defer(key, ..) => vec![Lock::Line(aggregate_of(key))],
        };
        let are_free = !locks.iter().any(|lock| self.locks.contains_key(lock));
        match are_free {
            true => self.locks.extend(locks.into_iter().map(|lock| (lock, number))),
            false => self.tell("lock waited for", usize::MAX),
        }
        are_free
    }

    fn begin(&mut self, batch: &[(usize, Tries)]) -> (Stage, Duration) {
        let (mut applied, mut outcomes) = (Vec::new(), Vec::new());
        for &(event, _) in batch {
            let record = &self.events[event];
            outcomes.push(if record.is_marked || applied.contains(&event) {
                Some(Outcome::Duplicate)
            } else if self.lines.contains_key(&record.aggregate) {
                if batch.len() > 1 {
                    self.tell("turned back from a batch", event);
                }
                None
            } else {
                applied.push(event);
                Some(Outcome::Handled)
            });
        }
        let (failure, time) = self.run_handler(&applied, batch.len() == 1);
        let report = failure.map_or(Report::Applied(outcomes), Report::Failed);
        (Stage::Ending { applied, head: None, report }, time)
    }

    fn resume(&mut self, aggregate: &AggregateKey) -> (Stage, Duration) {
        let line = self.lines.get(&aggregate_of(aggregate));
        let Some(line) = line.filter(|line| line.due.is_some_and(|due| due <= self.now)) else {
            let ending = Stage::Ending { applied: Vec::new(), head: None, report: Report::NotDue };
            return (ending, self.millis(4));
        };
        let (head, tries, was_last) = (line.events[0], line.tries, line.events.len() == 1);
        let applied = if self.events[head].is_marked { Vec::new() } else { vec![head] };
        let (failure, time) = self.run_handler(&applied, true);
        let report = match failure {
            Some(failed) => Report::HeadFailed { row: head as i64, tries, failed },
            None => Report::Resumed { outcome: Outcome::Handled, was_last },
        };
        (Stage::Ending { applied, head: Some(head), report }, time)
    }

    /// It stops at the first event that fails. Returns that failure, and the time that it took.
    fn run_handler(&mut self, events: &[usize], is_alone: bool) -> (Option<Failed>, Duration) {
        let mut time = self.millis(8);
        for &event in events {
            if self.events[event].flaw.is_some() && self.is_stormy && self.chance(12) {
                self.events[event].flaw = None;
            }
            let Some(flaw) = self.events[event].flaw else { continue };
            let fault = match flaw {
                Flaw::Slow => {
                    time = time.max(self.millis(14_000));
                    continue;
                }
                Flaw::Fails | Flaw::TooLarge => Fault::Transient,
                Flaw::Poison => Fault::Permanent,
                Flaw::Hangs => Fault::TimedOut,
                Flaw::NeedsAService => Fault::Unavailable(None),
                Flaw::AsksToWait => Fault::Unavailable(Some(Flaw::WAIT)),
                Flaw::EndsItsConnection => Fault::Interrupted,
            };
            match fault {
                _ if !is_alone => self.tell("failed in a batch", event),
                Fault::Transient | Fault::Permanent => self.events[event].failed += 1,
                Fault::TimedOut => self.events[event].timed_out += 1,
                _ => {}
            }
            let time = if fault == Fault::TimedOut { HANDLER_TIMEOUT } else { time };
            return (Some(Failed { fault, why: format!("{flaw:?}") }), time);
        }
        (None, time)
    }

    fn commit(&mut self, applied: &[usize], head: Option<usize>) {
        applied.iter().for_each(|&event| self.apply(event));
        if let [event, _, ..] = *applied {
            self.tell("applied in a batch", event);
        }
        if let Some(head) = head {
            self.unpark(head);
            self.tell("applied from the inbox", head);
        }
    }

    fn park(&mut self, event: usize, cause: Cause) -> Report {
        let record = &self.events[event];
        let aggregate = record.aggregate;
        let is_for_its_cause = record.has_handler() != (cause == Cause::Unhandled);
        self.require(is_for_its_cause, event, "is stored in the wrong place");
        if self.is_parked(event) {
            return Report::Parked(Parked::Stored);
        } else if record.is_marked {
            return Report::Parked(Parked::Duplicate);
        } else if cause == Cause::NotBegun && !self.lines.contains_key(&aggregate) {
            self.tell("released meanwhile", event);
            return Report::Parked(Parked::NothingAhead);
        } else if record.flaw == Some(Flaw::TooLarge) {
            self.tell("too large to park", event);
            return failed(Fault::Unparkable);
        }
        let what = match (cause, self.lines.get_mut(&aggregate)) {
            (Cause::Unhandled, _) => {
                self.events[event].is_kept = true;
                "kept"
            }
            (Cause::Deferred(deferral), None) => {
                let is_set_aside = deferral.retry_in == Some(Duration::ZERO);
                if !is_set_aside {
                    self.check_deferral(event, &deferral);
                }
                let due = deferral.retry_in.map(|wait| self.now + wait);
                let line = Line { events: [event].into(), tries: deferral.tries, due };
                self.lines.insert(aggregate, line);
                match due {
                    None => "parked",
                    Some(_) if is_set_aside => "set aside",
                    Some(_) => "deferred",
                }
            }
            (_, line) => {
                line.unwrap().events.push_back(event);
                "parked behind"
            }
        };
        self.tell(what, event);
        Report::Parked(Parked::Stored)
    }

    fn defer_head(&mut self, aggregate: usize, event: usize, deferral: Deferral) {
        self.check_deferral(event, &deferral);
        let Some(line) = self.lines.get_mut(&aggregate).filter(|line| line.events[0] == event)
        else {
            return;
        };
        (line.tries, line.due) = (deferral.tries, deferral.retry_in.map(|wait| self.now + wait));
        self.tell(
            if deferral.retry_in.is_some() { "deferred again" } else { "parked again" },
            event,
        );
    }

    pub fn survey(&self, limit: usize) -> Vec<AggregateKey> {
        let due_at = |(aggregate, line): (&usize, &Line)| Some((line.due?, *aggregate));
        let mut due = Vec::from_iter(self.lines.iter().filter_map(due_at));
        due.retain(|(time, _)| *time <= self.now);
        due.sort();
        due.into_iter().take(limit).map(|(_, aggregate)| key(aggregate)).collect()
    }
}
