use std::sync::Arc;
use std::time::{Duration, Instant};

use super::lease::LeaseClock;
use super::pace::Pace;
use super::publisher::Publisher;
use super::unsettled::Unsettled;
use super::{Command, Config, Notice};
use crate::run::Ticket;
use crate::store::{Batch, Died, Fetch, FetchKind, Room, RowKey, StepError, Write, Written};
use crate::wire::Wire;
use crate::{IdSet, Outcome, Outgoing};

/// A store may keep a connection from one poll to the next, until a step of another kind. If none
/// has come after this long, an empty write does it.
const LONGEST_AFTER_A_POLL: Duration = Duration::from_millis(50);
/// The pause between a publish with no verdict and the probe that decides what follows.
const PROBE_DELAY: Duration = Duration::from_millis(100);
/// How often a crowded window is searched for hot aggregates.
const HOT_CHECK_EVERY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// It settles what an earlier lease left, and fetches nothing yet. After a failover those row
    /// ids may belong to other events, which a fetch would skip.
    Recovering,
    Running,
    /// It starts nothing new, and waits until then for what is in flight.
    Stopping(Instant),
    /// A fetch or a write has failed, and only a fresh start can find out what the store holds.
    Failed,
}

/// A write that is under way.
#[derive(Debug)]
struct Writing {
    since: Instant,
    /// It moves aggregates to the held table.
    holds: bool,
    /// It may make heads due, or free an aggregate that was held.
    frees_heads: bool,
    /// The rows that are no longer ours once it has committed.
    leaving: IdSet,
    /// What to report then.
    notices: Vec<Notice>,
}

/// The state machine for one lease, of any number of lanes.
///
/// Fetching, publishing and writing go on side by side, with one fetch and one write at a time. A
/// write that holds an aggregate is the exception. A fetch beside it could bring the aggregate's
/// next event, which would overtake those being held.
#[derive(Debug)]
pub struct Pipeline {
    config: Arc<Config>,
    phase: Phase,
    publisher: Publisher,
    pace: Pace,
    lease: LeaseClock,
    unsettled: Unsettled,
    fetching: Option<FetchKind>,
    writing: Option<Writing>,
    /// The last fetch left events behind.
    backlog: bool,
    /// It did so without bringing any, so it has to do with those in other tables.
    has_work_aside: bool,
    /// A write has made heads due since the last fetch began.
    heads_are_due: bool,
    /// The heads that the last write woke have had their chance to be fetched.
    may_wake: bool,
    settle_at: Option<Instant>,
    /// Set while the last step was a poll.
    end_polls_at: Option<Instant>,
    probe_at: Option<Instant>,
    hot_check_at: Instant,
    /// The aggregates whose publishes failed before the probe under way began.
    probing: Option<Vec<(Ticket, String)>>,
}

impl Pipeline {
    /// Starts on a lease that was asked for at `asked_at`. `source` and `awaited` come with the
    /// lease, and `seed` drives all jitter.
    pub fn new(
        config: Arc<Config>,
        source: Arc<str>,
        awaited: Vec<String>,
        seed: u64,
        asked_at: Instant,
    ) -> Self {
        Self {
            phase: Phase::Running,
            publisher: Publisher::new(config.clone(), source, awaited, seed, asked_at),
            pace: Pace::new(asked_at, config.idle_poll),
            lease: LeaseClock::new(config.lease, asked_at),
            unsettled: Unsettled::new(config.window_rows),
            config,
            fetching: None,
            writing: None,
            backlog: true,
            has_work_aside: false,
            heads_are_due: false,
            may_wake: true,
            settle_at: None,
            end_polls_at: None,
            probe_at: None,
            hot_check_at: asked_at,
            probing: None,
        }
    }

    /// Sends messages in this format.
    pub fn with_wire(mut self, wire: Wire) -> Self {
        self.publisher.wire = wire;
        self
    }

    /// Takes over what this relay's last lease [left unsettled](Self::unsettled). The first write
    /// settles it, so a store that cannot settle, as when its disk is full, does not have the same
    /// events sent again and again.
    pub fn with_unsettled(mut self, unsettled: Vec<RowKey>) -> Self {
        if !unsettled.is_empty() {
            self.phase = Phase::Recovering;
        }
        self.publisher.acked = unsettled;
        self
    }

    /// The events that the broker has acknowledged, but that are not known to be settled.
    pub fn unsettled(self) -> Vec<RowKey> {
        self.publisher.acked
    }

    /// The messages that an aggregate has in flight.
    pub fn in_flight(&self, ticket: Ticket) -> impl Iterator<Item = &Outgoing> {
        self.publisher.in_flight(ticket)
    }

    /// The size of the events in memory.
    pub fn bytes(&self) -> usize {
        self.publisher.bytes()
    }

    /// Whether the broker has answered for everything that it was sent.
    pub fn is_all_answered(&self) -> bool {
        self.publisher.flight.sends == 0
    }

    /// The next thing to do. Call it until it says to wait.
    pub fn poll(&mut self, now: Instant) -> Command {
        if let Some(notice) = self.publisher.notices.pop_front() {
            return Command::Report(notice);
        }
        if self.writing.is_none() && self.unsettled.is_worth_a_write(&self.publisher.acked) {
            self.settle_at = Some(now);
        }
        match self.phase {
            Phase::Running => self.poll_running(now),
            Phase::Stopping(deadline) => self.poll_stopping(deadline, now),
            // A write is never cut short, or its events would be sent again.
            _ if self.writing.is_some() || self.fetching.is_some() => Command::Wait(None),
            Phase::Recovering => self.start_write(now),
            Phase::Failed => Command::Finish,
        }
    }

    fn poll_running(&mut self, now: Instant) -> Command {
        // A relay that wakes from a long pause has probably been replaced. Sending its window
        // would keep the order, but only add duplicates.
        let is_leased = now < self.lease.ends_at;
        // The database goes first, so that it works while the driver is busy with publishes. Holds
        // go last, since looking for something to send may find more of them.
        if !self.publisher.has_holds() && self.next_write(now).is_some_and(|at| at <= now) {
            return self.start_write(now);
        }
        let fetch_at = self.next_fetch(now).filter(|_| is_leased);
        if fetch_at.is_some_and(|at| at <= now) {
            return self.start_fetch(now);
        }
        if is_leased && let Some(command) = self.publisher.next(now) {
            return command;
        }
        let probe_at = self.probe_at.filter(|_| self.probing.is_none());
        if probe_at.is_some_and(|at| at <= now) {
            self.probe_at = None;
            self.probing = Some(std::mem::take(&mut self.publisher.unanswered));
            return Command::Probe;
        }
        let hot_check_at = self.is_crowded().then_some(self.hot_check_at);
        if hot_check_at.is_some_and(|at| at <= now) {
            self.hot_check_at = now + HOT_CHECK_EVERY;
            self.publisher.find_hot(now);
            return self.poll(now);
        }
        let write_at = self.next_write(now);
        if write_at.is_some_and(|at| at <= now) {
            return self.start_write(now);
        }
        let send_at = self.publisher.next_send().filter(|_| is_leased);
        let times = [write_at, fetch_at, probe_at, hot_check_at, send_at];
        Command::Wait(times.into_iter().flatten().min())
    }

    fn poll_stopping(&mut self, deadline: Instant, now: Instant) -> Command {
        if self.writing.is_some() {
            return Command::Wait(None);
        }
        if now < deadline && (self.fetching.is_some() || !self.is_all_answered()) {
            return match self.next_write(now) {
                Some(at) if at <= now => self.start_write(now),
                write_at => Command::Wait(Some(write_at.map_or(deadline, |at| at.min(deadline)))),
            };
        }
        if self.publisher.acked.is_empty() && !self.can_hold() && self.end_polls_at.is_none() {
            return Command::Finish;
        }
        self.start_write(now)
    }

    /// Takes the result of a [`Command::Fetch`].
    pub fn handle_fetch(&mut self, result: Result<Batch, StepError>, now: Instant) {
        let was_a_poll = self.fetching.take() == Some(FetchKind::Poll);
        self.end_polls_at = was_a_poll.then(|| now + LONGEST_AFTER_A_POLL);
        let Ok(batch) = result else { return self.phase = Phase::Failed };
        self.pace.end_fetch(&batch, self.config.window_bytes, now);
        self.backlog = batch.more;
        self.has_work_aside = batch.more && batch.rows.is_empty();
        self.may_wake |= !self.heads_are_due;
        self.report_deaths(&batch.died);
        self.unsettled.add(&batch.rows.iter().map(|row| row.row).collect());
        self.publisher.receive(batch.rows);
        // On a pause it stops, and its next lease starts with an empty window. Otherwise an event
        // that an operator discards during the pause would still be sent from memory.
        if batch.paused && !self.publisher.is_empty() {
            self.stop(now + self.config.lease);
        }
    }

    /// Takes a [`Command::Write`] back, with its result.
    pub fn handle_write(&mut self, write: Write, result: Result<Written, StepError>, now: Instant) {
        let Some(writing) = self.writing.take() else { return };
        let Ok(written) = result else {
            self.publisher.acked.extend(write.settle);
            return self.phase = Phase::Failed;
        };
        if self.phase == Phase::Recovering {
            self.phase = Phase::Running;
        }
        // An adapter that has lost a receipt must not hold up its aggregate for good.
        if write.renew.is_some() && self.publisher.is_abandoned(now) {
            self.stop(now);
        }
        self.lease.written(write.renew, writing.since, now);
        self.unsettled.remove(&writing.leaving);
        self.heads_are_due |= writing.frees_heads;
        self.may_wake &= write.wake.is_empty();
        self.publisher.notices.extend(writing.notices);
        self.report_deaths(&written.died);
        for destination in &written.unawaited {
            self.publisher.destinations.forget(destination);
        }
    }

    /// Says how many messages of a [`Command::Offer`] the broker took.
    pub fn handle_offer(&mut self, ticket: Ticket, offered: usize, taken: usize) {
        self.publisher.handle_offer(ticket, offered, taken);
    }

    /// Takes the outcome of a [`Command::Publish`] or of a run. It is `None` if the run's receipt
    /// was dropped.
    pub fn handle_outcome(&mut self, ticket: Ticket, outcome: Option<Outcome>, now: Instant) {
        self.publisher.handle_outcome(ticket, outcome, now);
        if !self.publisher.acked.is_empty() {
            self.settle_at.get_or_insert_with(|| now + self.pace.settle_delay());
        }
        if !self.publisher.unanswered.is_empty() {
            self.probe_at.get_or_insert_with(|| now + PROBE_DELAY);
        }
    }

    /// Takes the result of a [`Command::Probe`]. If the broker did not answer, the pipeline stops,
    /// so that a relay which can reach it may take over.
    pub fn handle_probe(&mut self, answered: bool, now: Instant) {
        let waiting = self.probing.take().unwrap_or_default();
        if !answered {
            return self.stop(now);
        }
        for (ticket, error) in waiting {
            self.publisher.broker_answered(ticket, error, now);
        }
    }

    /// Says that something was just committed, so that it fetches at once.
    pub fn nudge(&mut self, now: Instant) {
        self.pace.nudge(now);
    }

    /// Says whether every commit brings a [nudge](Self::nudge). While that is so, an idle pipeline
    /// fetches only about as often as it renews its lease.
    pub fn rely_on_nudges(&mut self, rely: bool) {
        self.pace.longest = if rely { self.config.lease / 3 } else { self.config.idle_poll };
    }

    /// Stops publishing, waits until `deadline` for what is in flight, settles, and finishes.
    pub fn stop(&mut self, deadline: Instant) {
        self.phase = match self.phase {
            Phase::Failed => Phase::Failed,
            Phase::Stopping(earlier) => Phase::Stopping(earlier.min(deadline)),
            Phase::Recovering | Phase::Running => Phase::Stopping(deadline),
        };
    }

    fn report_deaths(&mut self, died: &[Died]) {
        for Died { event, setback } in died {
            let notice = Notice::stuck(event, &self.config.route(event), setback);
            self.publisher.notices.push_back(notice);
        }
    }

    /// The rows and bytes that the window has room for.
    fn free(&self) -> (usize, usize) {
        (self.unsettled.room(), self.config.window_bytes.saturating_sub(self.publisher.bytes()))
    }

    fn is_full(&self) -> bool {
        matches!(self.free(), (0, _) | (_, 0))
    }

    fn has_room_for_a_batch(&self) -> bool {
        let (rows, bytes) = self.free();
        rows >= self.unsettled.batch_rows() && bytes >= self.config.window_bytes.div_ceil(4)
    }

    /// Whether other events may be waiting for room. With a full window nothing is fetched, so it
    /// cannot learn that they are, and assumes it.
    fn is_crowded(&self) -> bool {
        (self.backlog || self.is_full()) && !self.publisher.is_empty()
    }

    fn can_hold(&self) -> bool {
        self.publisher.has_holds() && self.fetching.is_none()
    }

    fn can_wake(&self) -> bool {
        self.may_wake && self.publisher.destinations.any_awaited() && self.has_room_for_a_batch()
    }

    /// `None` if it waits for something other than time.
    fn next_fetch(&self, now: Instant) -> Option<Instant> {
        let is_holding =
            self.publisher.has_holds() || self.writing.as_ref().is_some_and(|write| write.holds);
        if self.fetching.is_some() || is_holding || self.is_full() {
            return None;
        }
        Some(match (self.backlog || self.heads_are_due, self.has_room_for_a_batch()) {
            (true, true) => now,
            // Room for a batch will probably come soon, and a fetch is needed only if it never does.
            (true, false) => self.pace.next_fetch() + self.config.idle_poll,
            (false, _) => self.pace.next_fetch(),
        })
    }

    fn start_fetch(&mut self, now: Instant) -> Command {
        let Config { window_rows, window_bytes, .. } = *self.config;
        let (free_rows, free_bytes) = self.free();
        let (link_rows, link_bytes) = self.pace.largest_fetch();
        // Part of the window at a time, so that the broker has the rest to work on meanwhile.
        let room = Room {
            rows: free_rows.min(link_rows).min(window_rows.div_ceil(4)),
            bytes: free_bytes.min(link_bytes).min(window_bytes.div_ceil(2)),
            run: window_rows.div_ceil(16),
        };
        let expects_more = std::mem::take(&mut self.heads_are_due) || self.has_work_aside;
        let kind = self.pace.start_fetch(expects_more, now);
        self.fetching = Some(kind);
        Command::Fetch(Fetch { in_memory: self.unsettled.ids().clone(), room, kind })
    }

    /// `None` if it waits for something other than time.
    fn next_write(&self, now: Instant) -> Option<Instant> {
        if self.writing.is_some() {
            return None;
        }
        let publisher = &self.publisher;
        let is_running = self.phase == Phase::Running;
        if self.can_hold() || publisher.held_run_finished || (is_running && self.can_wake()) {
            return Some(now);
        }
        let wake_at = publisher.destinations.next_wake().filter(|_| is_running);
        let times = [self.settle_at, self.end_polls_at, wake_at, Some(self.lease.renew_at)];
        times.into_iter().flatten().min()
    }

    fn start_write(&mut self, now: Instant) -> Command {
        let mut write = Write { renew: self.lease.renewal(now), ..Write::default() };
        let settles_held = std::mem::take(&mut self.publisher.has_acked_held);
        // A held aggregate's next row waits until those before it are settled, so none may be left.
        let may_leave_some = self.phase == Phase::Running && !settles_held && !self.can_hold();
        write.settle = match may_leave_some {
            true => self.unsettled.take_range(&mut self.publisher.acked),
            false => std::mem::take(&mut self.publisher.acked),
        };
        self.publisher.held_run_finished = false;
        if self.end_polls_at.take().is_some() {
            self.pace.interrupt_polls(now);
        }
        self.settle_at = (!self.publisher.acked.is_empty()).then(|| now + self.pace.settle_delay());
        let mut leaving = Vec::from_iter(write.settle.iter().map(|key| key.row));
        let mut notices = Vec::new();
        if self.can_hold() {
            let before = self.publisher.bytes();
            write.hold = self.publisher.take_holds(&mut leaving, &mut notices);
            write.held_bytes = before - self.publisher.bytes();
        }
        if self.phase == Phase::Running {
            let heads = self.free().0.min(self.config.window_rows.div_ceil(4));
            let heads = if self.can_wake() { heads } else { 0 };
            write.wake = self.publisher.destinations.wakes(heads, now);
        }
        let holds = !write.hold.is_empty();
        let frees_heads = holds || settles_held || !write.wake.is_empty();
        let leaving = leaving.into_iter().collect();
        self.writing = Some(Writing { since: now, holds, frees_heads, leaving, notices });
        Command::Write(write)
    }
}
