use std::sync::Arc;
use std::time::{Duration, Instant};

use super::pace::Pace;
use super::publisher::Publisher;
use super::{Config, Notice, Ticket};
use crate::store::{Batch, Died, Room, RowKey, Step, StepError};
use crate::{Outcome, Outgoing};

/// How long acknowledged events may wait to be settled together. Until then steps only read, so a
/// fresh event does not queue behind a commit.
const SETTLE_DELAY: Duration = Duration::from_millis(50);
/// The pause between a publish with no verdict and the probe that decides what follows.
const PROBE_DELAY: Duration = Duration::from_millis(100);

/// What a driver must do next.
#[derive(Debug)]
pub enum Command {
    /// Run this step, and pass the result to [`Lane::handle_step`].
    Step(Step),
    /// Publish this, and pass the outcome to [`Lane::handle_outcome`].
    Publish(Ticket, Arc<Outgoing>),
    /// Probe the broker, and pass the result to [`Lane::handle_probe`].
    Probe,
    /// Log this, or tell whoever asked to know.
    Report(Notice),
    /// Poll again after the next result, or at this time if there is one.
    Wait(Option<Instant>),
    /// Drop whatever is in flight and release the lease. The lane is finished.
    Release,
}

#[derive(Debug)]
struct RunningStep {
    /// The lease's new end, if the step writes and commits.
    renews_until: Option<Instant>,
    fetches: bool,
    settles: Vec<RowKey>,
    notices: Vec<Notice>,
}

/// The state machine for one leased lane.
#[derive(Debug)]
pub struct Lane {
    config: Arc<Config>,
    publisher: Publisher,
    pace: Pace,
    lease_ends: Instant,
    running_step: Option<RunningStep>,
    /// The last fetch left events behind.
    backlog: bool,
    /// An earlier lease left events to settle.
    has_leftovers: bool,
    settle_at: Option<Instant>,
    probe_at: Option<Instant>,
    /// The aggregates whose publishes failed before the probe under way began.
    probing: Option<Vec<Ticket>>,
    stop_by: Option<Instant>,
    /// A step has failed, so the lease must not be used again.
    lost: bool,
}

impl Lane {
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
            publisher: Publisher::new(config.clone(), source, awaited, seed),
            pace: Pace::new(asked_at, config.idle_poll),
            lease_ends: asked_at + config.lease,
            config,
            running_step: None,
            backlog: true,
            has_leftovers: false,
            settle_at: None,
            probe_at: None,
            probing: None,
            stop_by: None,
            lost: false,
        }
    }

    /// Takes over what this relay's last lease of the lane [left unsettled](Self::unsettled). The
    /// first step settles it, so a store that cannot settle, as when its disk is full, does not have
    /// the same events sent again and again.
    pub fn with_unsettled(mut self, unsettled: Vec<RowKey>) -> Self {
        self.has_leftovers = !unsettled.is_empty();
        self.publisher.acked = unsettled;
        self
    }

    /// The events that the broker has acknowledged, but that are not known to be settled.
    pub fn unsettled(self) -> Vec<RowKey> {
        self.publisher.acked
    }

    /// The next thing to do. Call it until it says to wait.
    pub fn poll(&mut self, now: Instant) -> Command {
        if let Some(notice) = self.publisher.notices.pop_front() {
            return Command::Report(notice);
        }
        if self.lost {
            return Command::Release;
        }
        // A relay that wakes from a long pause has probably been replaced. Sending its window
        // would keep the order, but only add duplicates.
        if self.stop_by.is_none()
            && now < self.lease_ends
            && let Some((ticket, message)) = self.publisher.next(now)
        {
            return Command::Publish(ticket, message);
        }
        let probe_at = self.probe_at.filter(|_| self.probing.is_none() && self.stop_by.is_none());
        if probe_at.is_some_and(|at| at <= now) {
            self.probe_at = None;
            self.probing = Some(std::mem::take(&mut self.publisher.unanswered));
            return Command::Probe;
        }
        if self.running_step.is_some() {
            return Command::Wait(probe_at);
        }
        let has_writes = !self.publisher.acked.is_empty() || self.publisher.has_holds();
        if self.stop_by.is_some_and(|deadline| self.publisher.in_flight == 0 || deadline <= now) {
            return if has_writes { Command::Step(self.step(true, now)) } else { Command::Release };
        }
        let write_at = self.next_write(now);
        let fetch_at = (self.room().rows > 0).then(|| self.next_fetch());
        if write_at <= now || fetch_at.is_some_and(|at| at <= now) {
            return Command::Step(self.step(write_at <= now, now));
        }
        Command::Wait(
            [Some(write_at), fetch_at, probe_at, self.stop_by].into_iter().flatten().min(),
        )
    }

    /// Takes the result of a [`Command::Step`].
    pub fn handle_step(&mut self, result: Result<Batch, StepError>, now: Instant) {
        let Some(step) = self.running_step.take() else { return };
        let Ok(batch) = result else {
            // What the store holds is no longer known, and only a fresh start can find out.
            self.publisher.acked.extend(step.settles);
            self.lost = true;
            return;
        };
        self.lease_ends = step.renews_until.unwrap_or(self.lease_ends);
        self.publisher.notices.extend(step.notices);
        for Died { event, setback } in &batch.died {
            let notice = Notice::stuck(event, &self.config.route(event), setback);
            self.publisher.notices.push_back(notice);
        }
        for destination in &batch.unawaited {
            self.publisher.destinations.forget(destination);
        }
        if !batch.rows.is_empty() || batch.more {
            self.pace.found_work(batch.rows.len(), now);
        }
        if step.fetches {
            self.backlog = batch.more;
        }
        self.publisher.accept(batch.rows);
        // With a full window nothing is fetched, so the lane cannot learn that other events are
        // waiting. It assumes that they are.
        if self.stop_by.is_none() && (self.backlog || self.room().rows == 0) {
            self.publisher.make_room();
        }
        // On a pause the lane stops, and its next lease starts with an empty window. Otherwise an
        // event that an operator discards during the pause would still be sent from memory.
        if batch.paused && self.publisher.window.rows() > 0 {
            self.stop(now + self.config.lease);
        }
    }

    /// Takes the outcome of a [`Command::Publish`].
    pub fn handle_outcome(&mut self, ticket: Ticket, outcome: Outcome, now: Instant) {
        match outcome {
            Outcome::Acked => self.settle_at = self.settle_at.or(Some(now + SETTLE_DELAY)),
            Outcome::Unknown(_) => self.probe_at = self.probe_at.or(Some(now + PROBE_DELAY)),
            Outcome::Rejected { .. } | Outcome::Unusable(_) => {}
        }
        self.publisher.handle_outcome(ticket, outcome, now);
    }

    /// Takes the result of a [`Command::Probe`]. If the broker did not answer, the lane stops, so
    /// that a relay which can reach it may take over.
    pub fn handle_probe(&mut self, answered: bool, now: Instant) {
        let waiting = self.probing.take().unwrap_or_default();
        if !answered {
            return self.stop(now);
        }
        for ticket in waiting {
            self.publisher.broker_answered(ticket, now);
        }
    }

    /// Says that something was just committed, so that the lane fetches at once.
    pub fn nudge(&mut self, now: Instant) {
        self.pace.nudge(now);
    }

    /// Says whether every commit brings a [nudge](Self::nudge). While that is so, an idle lane
    /// fetches only when it renews its lease.
    pub fn rely_on_nudges(&mut self, rely: bool) {
        self.pace.longest = if rely { self.config.lease } else { self.config.idle_poll };
    }

    /// Stops publishing, waits until `deadline` for what is in flight, settles, and releases.
    pub fn stop(&mut self, deadline: Instant) {
        self.stop_by = Some(self.stop_by.map_or(deadline, |earlier| earlier.min(deadline)));
    }

    /// The room there is once acknowledged events are settled.
    fn room(&self) -> Room {
        let config = &self.config;
        let window = &self.publisher.window;
        // Half a window at a time lets the store fetch one half while the broker takes the other.
        let free = |size: usize, used: usize| size.saturating_sub(used).min(size.div_ceil(2));
        let rows = free(config.window_rows, window.rows());
        let bytes = free(config.window_bytes, window.bytes());
        if rows == 0 || bytes == 0 || self.stop_by.is_some() {
            return Room::default();
        }
        Room { rows, bytes, run: (config.window_rows / 16).max(1) }
    }

    fn has_room_for_a_batch(&self) -> bool {
        let room = self.room();
        room.rows >= self.config.window_rows.div_ceil(4)
            && room.bytes >= self.config.window_bytes / 4
    }

    fn next_fetch(&self) -> Instant {
        // With a backlog, a write refills the window whenever there is room for a batch. A fetch by
        // itself is then needed only if that room never comes, so it can wait longer.
        let extra_wait = if self.backlog { self.config.idle_poll } else { Duration::ZERO };
        self.pace.next_fetch() + extra_wait
    }

    fn next_write(&self, now: Instant) -> Instant {
        let publisher = &self.publisher;
        let more_to_fetch = self.backlog || publisher.destinations.any_awaited();
        if publisher.has_holds()
            || publisher.run_finished
            || publisher.acked.len() >= self.config.window_rows.div_ceil(4)
            || (more_to_fetch && self.has_room_for_a_batch())
        {
            return now;
        }
        // A lease is renewed once a third of it has passed.
        let renew_at = self.lease_ends - self.config.lease * 2 / 3;
        let wake_at = publisher.destinations.next_wake().filter(|_| self.stop_by.is_none());
        [self.settle_at, wake_at].into_iter().flatten().fold(renew_at, Instant::min)
    }

    fn step(&mut self, write: bool, now: Instant) -> Step {
        let mut step = Step { renew: write, ..Step::default() };
        let mut notices = Vec::new();
        if write {
            (step.hold, notices) = self.publisher.take_holds();
            step.settle = std::mem::take(&mut self.publisher.acked);
            self.settle_at = None;
            self.publisher.run_finished = false;
        }
        // A lapsed lease is renewed without a fetch. If fetches outlast the lease, it would lapse
        // again during each one, and nothing would ever be sent.
        let has_lapsed = self.lease_ends <= now;
        // What an earlier lease left is also settled without a fetch. After a failover those row
        // ids may belong to other events, which the fetch would skip.
        let settles_leftovers = std::mem::take(&mut self.has_leftovers);
        if !has_lapsed && !settles_leftovers {
            step.room = self.room();
        }
        // Acknowledged events count until they are settled: a crash would send them again.
        let unsettled = self.publisher.window.rows() + self.publisher.acked.len();
        step.room.rows = step.room.rows.min(self.config.window_rows.saturating_sub(unsettled));
        if write && self.stop_by.is_none() {
            step.wake = self.publisher.destinations.wakes(step.room.rows, now);
        }
        let acked = self.publisher.acked.iter().map(|key| key.row);
        step.in_memory = self.publisher.window.ids().chain(acked).collect();
        self.pace.step_started(now);
        let renews_until = write.then(|| now + self.config.lease);
        let fetches = step.room.rows > 0;
        let settles = step.settle.clone();
        self.running_step = Some(RunningStep { renews_until, fetches, settles, notices });
        step
    }
}
