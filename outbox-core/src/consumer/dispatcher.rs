use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use super::queue::{Pending, Phase, Queue};
use super::surveys::Surveys;
use super::{
    Arrival, Command, Config, Failed, Fault, Job, MOST_MESSAGES, OUTAGE_BACKOFF, Outcome, Report,
    Route, Ticket, retry,
};
use crate::inbox::{AggregateKey, Cause, Parked, Tries};
use crate::jitter::Jitter;

/// How long an aggregate may keep others out of memory.
const LONGEST_STALL: Duration = Duration::from_secs(5);
/// How long a worker goes on with one aggregate's parked messages while others wait for a worker.
const CONTESTED_TURN: Duration = Duration::from_millis(250);
/// How many due aggregates one survey brings.
const SURVEY_LIMIT: usize = 1_000;

/// Decides what a consumer does with each message, from its arrival to its acknowledgement, and
/// with those that wait in the inbox.
///
/// - A message is acknowledged only after a job has committed its effect, or stored it.
/// - An aggregate has one job at a time, and its messages are taken in the order of their arrival.
/// - A message that must wait for long does so in the inbox, and nothing of it stays in memory.
/// - Messages from the inbox get at most half of the workers, and only one while others wait.
#[derive(Debug)]
pub struct Dispatcher<M, R> {
    config: Config,
    /// The aggregates that have a message in memory or a job.
    queues: BTreeMap<AggregateKey, Queue<M, R>>,
    /// Those that are [`Phase::Ready`], in turn.
    ready: VecDeque<AggregateKey>,
    /// Those that are [`Phase::BackingOff`].
    timers: BTreeSet<(Instant, AggregateKey)>,
    /// Aggregates whose parked head was due at the last survey, in turn.
    due: VecDeque<AggregateKey>,
    surveys: Surveys,
    commands: VecDeque<Command<M, R>>,
    /// The jobs under way, and those of them that resume or defer.
    running: usize,
    resuming: usize,
    /// Whether the last worker that was free went to the inbox.
    resumed_last: bool,
    messages: usize,
    bytes: usize,
    last_outage: Option<Instant>,
    jitter: Jitter,
    is_stopping: bool,
}

impl<M: Clone, R> Dispatcher<M, R> {
    /// `seed` sets the jitter of its waits.
    pub fn new(config: Config, now: Instant, seed: u64) -> Self {
        Self {
            config,
            queues: BTreeMap::new(),
            ready: VecDeque::new(),
            timers: BTreeSet::new(),
            due: VecDeque::new(),
            surveys: Surveys::new(now),
            commands: VecDeque::new(),
            running: 0,
            resuming: 0,
            resumed_last: false,
            messages: 0,
            bytes: 0,
            last_outage: None,
            jitter: Jitter::new(seed),
            is_stopping: false,
        }
    }

    /// Whether to receive another message.
    pub fn has_room(&self) -> bool {
        !self.is_stopping && self.messages < MOST_MESSAGES && self.bytes < self.config.max_bytes
    }

    /// How many messages it holds.
    pub fn unacknowledged(&self) -> usize {
        self.messages
    }

    /// When the oldest of them arrived.
    pub fn oldest_arrival(&self) -> Option<Instant> {
        self.queues.values().filter_map(|queue| Some(queue.messages.front()?.received)).min()
    }

    /// Lets the jobs that are under way end, and takes up no other message.
    pub fn stop(&mut self) {
        self.is_stopping = true;
    }

    /// What to do next. Call it until it says to wait or finish.
    pub fn poll(&mut self, now: Instant) -> Command<M, R> {
        if self.commands.is_empty() && !self.is_stopping {
            while self.timers.first().is_some_and(|(time, _)| *time <= now)
                && let Some((_, aggregate)) = self.timers.pop_first()
            {
                self.release(aggregate);
            }
            while self.running < self.config.concurrency && self.employ_worker(now) {}
        }
        if let Some(command) = self.commands.pop_front() {
            return command;
        }
        if self.is_stopping {
            return if self.running == 0 { Command::Finish } else { Command::Wait(None) };
        }
        let survey = self.surveys.next(!self.due.is_empty());
        if survey.is_some_and(|time| time <= now) {
            self.surveys.start(now);
            return Command::Survey(SURVEY_LIMIT);
        }
        let timer = self.timers.first().map(|(time, _)| *time);
        Command::Wait(survey.into_iter().chain(timer).min())
    }

    /// Takes a message from the broker.
    pub fn handle_arrival(&mut self, now: Instant, arrival: Arrival<M, R>) {
        let Arrival { message, receipt, aggregate, bytes, route } = arrival;
        let batch_limit = match route {
            Route::Ignored => {
                return self.commands.push_back(Command::Conclude(Outcome::Ignored, Some(receipt)));
            }
            Route::Batch(_) => self.config.batch_size.max(1),
            Route::Single | Route::Unhandled => 1,
        };
        self.messages += 1;
        self.bytes += bytes;
        let queue = self.queues.entry(aggregate).or_insert_with_key(|aggregate| {
            self.ready.push_back(aggregate.clone());
            Queue::new(Phase::Ready)
        });
        let tries = Tries::default();
        let pending = Pending { message, receipt, bytes, route, received: now, tries, batch_limit };
        queue.messages.push_back(pending);
    }

    /// Takes the aggregates whose parked head is due, longest due first.
    pub fn handle_survey(&mut self, now: Instant, due: Vec<AggregateKey>) {
        self.surveys.finish(now);
        if due.len() >= SURVEY_LIMIT {
            self.surveys.request(now, Duration::ZERO);
        }
        self.due = due.into();
        self.relieve_crowding(now);
    }

    /// Takes the result of the job that had this ticket.
    pub fn handle_report(&mut self, now: Instant, Ticket(members): Ticket, report: Report) {
        self.running -= 1;
        if let Report::Failed(Failed { fault: Fault::Outage, .. }) = report {
            self.last_outage = Some(now);
        }
        let aggregate = members[0].0.clone();
        let phase = self.queue(&aggregate).phase;
        if matches!(phase, Phase::Resuming(_) | Phase::Deferring(_)) {
            self.resuming -= 1;
        }
        match (phase, report) {
            (Phase::Applying, Report::Applied(outcomes)) => self.applied(members, outcomes),
            (Phase::Applying, Report::Failed(failed)) => self.not_applied(now, members, failed),
            (Phase::Parking(outcome), Report::Parked(parked)) => {
                self.parked(now, aggregate, outcome, parked);
            }
            (Phase::Parking(_), Report::Failed(failed)) => {
                if failed.fault == Fault::Unparkable {
                    // Its only way out is that the handler succeeds after all.
                    let queue = self.queue(&aggregate);
                    (queue.cause, queue.is_crowding) = (None, false);
                }
                self.wait_for_inbox(now, aggregate);
            }
            (Phase::Resuming(since), Report::Resumed { outcome, was_last }) => {
                self.commands.push_back(Command::Conclude(outcome, None));
                self.resumed(now, aggregate, since, was_last);
            }
            (Phase::Resuming(_), Report::HeadFailed { row, tries, failed }) => {
                let deferral = retry::defer(&self.config, tries, failed, self.jitter.draw());
                self.queue(&aggregate).phase = Phase::Deferring(deferral.retry_in);
                self.resuming += 1;
                self.start_alone(aggregate.clone(), Job::Defer(aggregate, row, deferral));
            }
            (Phase::Deferring(retry_in), Report::Deferred) => {
                match retry_in {
                    Some(wait) => self.surveys.request(now, wait),
                    None => self.commands.push_back(Command::Conclude(Outcome::Parked, None)),
                }
                self.release(aggregate);
            }
            (Phase::Resuming(_), Report::NotDue) => self.release(aggregate),
            (Phase::Resuming(_) | Phase::Deferring(_), Report::Failed(_)) => {
                // The others would fail too. A survey finds them all again once the inbox answers.
                self.due.clear();
                self.release(aggregate);
            }
            (phase, report) => unreachable!("{report:?} is no answer to a job in {phase:?}"),
        }
    }

    fn queue(&mut self, aggregate: &AggregateKey) -> &mut Queue<M, R> {
        self.queues.get_mut(aggregate).expect("an aggregate has a queue until it is released")
    }

    /// Gives a free worker its job, and says whether there was anything to consider.
    fn employ_worker(&mut self, now: Instant) -> bool {
        let inbox_has_share_left = self.resuming < self.config.concurrency.div_ceil(2);
        let may_resume = match self.ready.is_empty() {
            true => inbox_has_share_left,
            false => self.resuming == 0 && !self.resumed_last,
        };
        if may_resume && let Some(aggregate) = self.due.pop_front() {
            self.offer_turn(now, aggregate);
        } else if let Some(aggregate) = self.ready.pop_front() {
            self.resumed_last =
                inbox_has_share_left && self.queue(&aggregate).resumes_after == Some(0);
            match self.resumed_last {
                true => self.start_resuming(aggregate, now),
                false => self.start_first_message(aggregate),
            }
        } else {
            return false;
        }
        true
    }

    /// Starts a turn for a due aggregate's parked messages, or notes that it is owed one.
    fn offer_turn(&mut self, now: Instant, aggregate: AggregateKey) {
        if let Some(queue) = self.queues.get_mut(&aggregate) {
            match queue.phase {
                Phase::Resuming(_) | Phase::Deferring(_) => return,
                Phase::Ready if queue.resumes_after.is_none_or(|left| left == 0) => {
                    self.ready.retain(|other| *other != aggregate);
                }
                Phase::BackingOff(time) => drop(self.timers.remove(&(time, aggregate.clone()))),
                Phase::Ready | Phase::Applying | Phase::Parking(_) => {
                    queue.resumes_after.get_or_insert(queue.messages.len());
                    return;
                }
            }
        }
        self.resumed_last = true;
        self.start_resuming(aggregate, now);
    }

    fn start_resuming(&mut self, aggregate: AggregateKey, since: Instant) {
        let phase = Phase::Resuming(since);
        let queue = self.queues.entry(aggregate.clone()).or_insert_with(|| Queue::new(phase));
        (queue.phase, queue.resumes_after) = (phase, None);
        self.resuming += 1;
        self.start_alone(aggregate.clone(), Job::Resume(aggregate));
    }

    /// Parks or applies the aggregate's first message. A batch takes other aggregates' along.
    fn start_first_message(&mut self, aggregate: AggregateKey) {
        let queue = self.queue(&aggregate);
        if let Some(job) = queue.start_parking() {
            return self.start_alone(aggregate, job);
        }
        let route = queue.messages[0].route;
        let (mut batch, mut limit) = (Vec::new(), usize::MAX);
        let count = queue.join_batch(route, &mut batch, &mut limit);
        let mut members = vec![(aggregate, count)];
        let mut passed_over = Vec::new();
        while batch.len() < limit
            && let Some(other) = self.ready.pop_front()
        {
            match self.queue(&other).join_batch(route, &mut batch, &mut limit) {
                0 => passed_over.push(other),
                count => members.push((other, count)),
            }
        }
        passed_over.into_iter().rev().for_each(|other| self.ready.push_front(other));
        self.running += 1;
        self.commands.push_back(Command::Start(Ticket(members), Job::Apply(batch)));
    }

    fn start_alone(&mut self, aggregate: AggregateKey, job: Job<M>) {
        self.running += 1;
        self.commands.push_back(Command::Start(Ticket(vec![(aggregate, 1)]), job));
    }

    fn applied(&mut self, members: Vec<(AggregateKey, usize)>, outcomes: Vec<Option<Outcome>>) {
        let mut outcomes = outcomes.into_iter();
        for (aggregate, count) in members {
            let mut blocked = 0;
            for outcome in outcomes.by_ref().take(count) {
                match outcome {
                    Some(outcome) => self.acknowledge(&aggregate, blocked, outcome),
                    None => blocked += 1,
                }
            }
            self.queue(&aggregate).cause = (blocked > 0).then_some(Cause::NotBegun);
            self.release(aggregate);
        }
    }

    fn not_applied(&mut self, now: Instant, members: Vec<(AggregateKey, usize)>, failed: Failed) {
        let size: usize = members.iter().map(|(_, count)| count).sum();
        for (aggregate, count) in members {
            // Also after what looks like an outage: so many markers may take too long to write.
            let messages = self.queue(&aggregate).messages.iter_mut().take(count);
            messages.for_each(|pending| pending.batch_limit = size.div_ceil(2));
            if failed.fault == Fault::Outage {
                self.wait_for_inbox(now, aggregate);
            } else if size == 1 {
                return self.message_failed(now, aggregate, failed);
            } else {
                // Nothing tells which message is to blame, so none pays until it fails alone.
                self.release(aggregate);
            }
        }
    }

    fn message_failed(&mut self, now: Instant, aggregate: AggregateKey, failed: Failed) {
        let (config, random, fault) = (self.config, self.jitter.draw(), failed.fault);
        let queue = self.queue(&aggregate);
        let pending = &mut queue.messages[0];
        let deferral = retry::defer(&config, pending.tries, failed, random);
        pending.tries = deferral.tries;
        match retry::wait_in_memory(fault, &deferral) {
            Some(wait) => self.back_off(aggregate, now + wait),
            None => {
                queue.cause = Some(Cause::Deferred(deferral));
                self.start_first_message(aggregate);
            }
        }
    }

    fn parked(&mut self, now: Instant, aggregate: AggregateKey, outcome: Outcome, parked: Parked) {
        let queue = self.queue(&aggregate);
        if outcome != Outcome::Unhandled {
            let cause = queue.cause.take();
            if parked == Parked::Stored {
                // Its followers go in behind it, with no try that could only be turned back.
                (queue.cause, queue.is_crowding) = (Some(Cause::NotBegun), false);
                if let Some(Cause::Deferred(deferral)) = cause
                    && let Some(wait) = deferral.retry_in
                {
                    self.surveys.request(now, wait);
                }
            }
        }
        match parked {
            Parked::Stored => self.acknowledge(&aggregate, 0, outcome),
            Parked::TooOld => self.acknowledge(&aggregate, 0, Outcome::Parked),
            Parked::Duplicate => self.acknowledge(&aggregate, 0, Outcome::Duplicate),
            Parked::NothingAhead => {}
        }
        self.release(aggregate);
    }

    fn resumed(&mut self, now: Instant, aggregate: AggregateKey, since: Instant, was_last: bool) {
        let is_contested = !self.ready.is_empty() || !self.due.is_empty();
        let turn = if is_contested { CONTESTED_TURN } else { LONGEST_STALL };
        if !was_last && !self.is_stopping && now - since < turn {
            return self.start_resuming(aggregate, since);
        }
        let queue = self.queue(&aggregate);
        match was_last {
            true => drop(queue.cause.take_if(|cause| *cause == Cause::NotBegun)),
            false => queue.resumes_after = Some(queue.messages.len()),
        }
        self.release(aggregate);
    }

    fn acknowledge(&mut self, aggregate: &AggregateKey, index: usize, outcome: Outcome) {
        if let Some(Pending { receipt, bytes, .. }) = self.queue(aggregate).remove(index) {
            self.messages -= 1;
            self.bytes -= bytes;
            self.commands.push_back(Command::Conclude(outcome, Some(receipt)));
        }
    }

    /// Ends the aggregate's job or wait, and puts it in line for whatever it needs next.
    fn release(&mut self, aggregate: AggregateKey) {
        let queue = self.queue(&aggregate);
        queue.phase = Phase::Ready;
        if !queue.messages.is_empty() {
            return self.ready.push_back(aggregate);
        }
        let is_due = queue.resumes_after.is_some();
        self.queues.remove(&aggregate);
        if is_due {
            self.due.push_back(aggregate);
        }
    }

    fn wait_for_inbox(&mut self, now: Instant, aggregate: AggregateKey) {
        let random = self.jitter.draw();
        let queue = self.queue(&aggregate);
        queue.outages = queue.outages.saturating_add(1);
        let wait = OUTAGE_BACKOFF.delay(queue.outages, random);
        self.back_off(aggregate, now + wait);
    }

    fn back_off(&mut self, aggregate: AggregateKey, until: Instant) {
        self.queue(&aggregate).phase = Phase::BackingOff(until);
        self.timers.insert((until, aggregate));
    }

    /// With memory full, has slow aggregates move to the inbox, except after an outage, which makes
    /// every aggregate slow. If workers are idle, one that has a sixteenth of the memory moves. If
    /// all are busy, little is gained, so only one that has half of it does.
    fn relieve_crowding(&mut self, now: Instant) {
        if self.has_room() || self.last_outage.is_some_and(|time| now - time <= 3 * LONGEST_STALL) {
            return;
        }
        let parts = if self.running < self.config.concurrency { 16 } else { 2 };
        for queue in self.queues.values_mut() {
            let count = queue.messages.len();
            let is_large = count >= MOST_MESSAGES / parts
                || (count > 1 && queue.bytes() >= self.config.max_bytes / parts);
            let is_slow =
                queue.messages.front().is_some_and(|it| now - it.received > LONGEST_STALL);
            // One that the inbox has just refused gets its next try at the handler first.
            queue.is_crowding |= is_large && is_slow && queue.outages == 0;
        }
    }
}
