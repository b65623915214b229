use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::config::OUTAGE_BACKOFF;
use super::destinations::{Admission, Cause, Destinations};
use super::flight::Flight;
use super::window::{Queue, Row, Sent, Window};
use super::{Command, Config, Notice};
use crate::jitter::Jitter;
use crate::limits::{MAX_DESTINATION_CHARS, transfer_time};
use crate::run::Ticket;
use crate::store::{Fetched, Hold, RowId, RowKey, Setback, Until};
use crate::wire::Wire;
use crate::{InvalidEvent, Outcome, Outgoing};

/// The most aggregates in flight, and the most events in a run. More would only queue inside the
/// broker's client, where they take several times the memory. A larger window raises the limit.
const MOST_IN_FLIGHT: usize = 4096;
/// Fetched rows join the window this many at a time, and are sent while they are still in the CPU's
/// cache. The next fetch need not wait for that work either.
const QUEUED_AT_ONCE: usize = 128;
/// Adapters give up much sooner, and so does the driver on a publish.
const LONGEST_SEND: Duration = Duration::from_secs(60);
/// An event that times out is sent once more before it is held.
const SENDS_BEFORE_A_HOLD: u32 = 2;
/// An aggregate may crowd the window for this long, while its broker gets ready to take runs.
const CROWDING_TOLERATED: Duration = Duration::from_millis(400);

/// The broker's half of a pipeline: what to send next, and what each outcome means.
///
/// Every aggregate in the window is in exactly one place: `ready`, in flight, waiting for a probe,
/// or `stuck`. That is what keeps it to one send at a time.
#[derive(Debug)]
pub(super) struct Publisher {
    config: Arc<Config>,
    source: Arc<str>,
    pub wire: Wire,
    jitter: Jitter,
    /// The rest of the last fetch, which is not yet in the window.
    fetched: std::vec::IntoIter<Fetched>,
    fetched_bytes: usize,
    ready: VecDeque<Ticket>,
    /// Stuck aggregates stay in the window until a write holds them. The fetch under way may still
    /// bring more of their rows, which must queue behind them and not start afresh.
    stuck: Vec<(Ticket, Setback)>,
    /// Aggregates that take too much of the window, for the next write to hold.
    hot: Vec<Ticket>,
    window: Window,
    pub destinations: Destinations,
    pub flight: Flight,
    offered_at: Instant,
    /// Aggregates whose publish got no verdict, and why. They wait for a probe.
    pub unanswered: Vec<(Ticket, String)>,
    /// Events that the broker has acknowledged, for the next write to settle.
    pub acked: Vec<RowKey>,
    /// Some of those are in the held table.
    pub has_acked_held: bool,
    /// An aggregate's held rows are used up, and the next cannot be read until they are settled.
    pub held_run_finished: bool,
    pub notices: VecDeque<Notice>,
}

impl Publisher {
    pub fn new(
        config: Arc<Config>,
        source: Arc<str>,
        awaited: Vec<String>,
        seed: u64,
        now: Instant,
    ) -> Self {
        Self {
            config,
            source,
            wire: Wire::default(),
            jitter: Jitter::new(seed),
            fetched: Default::default(),
            fetched_bytes: 0,
            ready: VecDeque::new(),
            stuck: Vec::new(),
            hot: Vec::new(),
            window: Window::new(seed),
            destinations: Destinations::new(awaited, !seed),
            flight: Flight::new(now),
            offered_at: now,
            unanswered: Vec::new(),
            acked: Vec::new(),
            has_acked_held: false,
            held_run_finished: false,
            notices: VecDeque::new(),
        }
    }

    pub fn receive(&mut self, rows: Vec<Fetched>) {
        self.queue(usize::MAX);
        self.fetched_bytes = rows.iter().map(|row| row.size).sum();
        self.fetched = rows.into_iter();
    }

    /// The size of the events in memory.
    pub fn bytes(&self) -> usize {
        self.window.bytes() + self.fetched_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.window.is_empty() && self.fetched.len() == 0
    }

    /// Moves up to `most` fetched rows to their aggregates' queues.
    fn queue(&mut self, most: usize) {
        for Fetched { row, envelope, defect, size, failures, held } in
            self.fetched.by_ref().take(most)
        {
            self.fetched_bytes -= size;
            let destination = self.config.route(&envelope);
            let defect = defect.or_else(|| too_long(&destination)).map(Box::new);
            let mut message = Outgoing::new(self.source.clone(), row, destination, envelope);
            self.wire.reshape(&mut message);
            let message = Arc::new(message);
            let row = Row { message, defect, size, failures, held, resent: false };
            self.ready.extend(self.window.push(row));
        }
    }

    /// Other events are waiting for room. So an aggregate that keeps more than its share of the
    /// window, and does not go in runs, is marked as hot. The next write moves it to the held table.
    pub fn find_hot(&mut self, now: Instant) {
        let share_of_rows = (self.config.window_rows / 8).max(2);
        let share_of_bytes = self.config.window_bytes / 2;
        self.hot.clear();
        for (ticket, queue) in self.window.queues() {
            if !queue.exceeds(share_of_rows, share_of_bytes) {
                queue.crowding_since = None;
            } else if *queue.crowding_since.get_or_insert(now) + CROWDING_TOLERATED <= now {
                self.hot.push(*ticket);
            }
        }
    }

    /// Whether a send has gone unanswered for longer than any adapter may take.
    pub fn is_abandoned(&mut self, now: Instant) -> bool {
        let limit = LONGEST_SEND + transfer_time(self.config.window_bytes.max(self.bytes()));
        self.window.queues().any(|(_, queue)| queue.sent.is_some_and(|sent| sent.at + limit < now))
    }

    fn most_in_flight(&self) -> usize {
        MOST_IN_FLIGHT.max(self.config.window_rows / 4)
    }

    /// When an aggregate that is ready may be sent even if no answer comes.
    pub fn next_send(&self) -> Option<Instant> {
        let waits_for_the_link =
            !self.ready.is_empty() && self.flight.sends < self.most_in_flight();
        waits_for_the_link.then_some(self.flight.period_ends)
    }

    pub fn next(&mut self, now: Instant) -> Option<Command> {
        loop {
            let command = self.next_of_the_ready(now);
            if command.is_some() || self.fetched.len() == 0 {
                return command;
            }
            self.queue(QUEUED_AT_ONCE);
        }
    }

    fn next_of_the_ready(&mut self, now: Instant) -> Option<Command> {
        let (room, most) = (self.flight.room(now), self.most_in_flight());
        while room > 0
            && self.flight.sends < most
            && let Some(ticket) = self.ready.pop_front()
        {
            let Some(queue) = self.window.get_mut(ticket) else { continue };
            let row = &queue.first;
            if let Some(defect) = &row.defect {
                let why = defect.to_string();
                self.rejected(ticket, true, why);
                continue;
            }
            let has_failed = row.failures.attempts > 0;
            let is_probe = match self.destinations.admit(&row.message.destination, has_failed, now)
            {
                Admission::Open => false,
                Admission::Probe => true,
                Admission::Closed(until, error) => {
                    self.stuck.push((ticket, Setback { until, failures: row.failures, error }));
                    continue;
                }
            };
            if !is_probe && !has_failed && queue.singles == 0 {
                self.offered_at = now;
                return Some(Command::Offer(ticket, run_of(queue, most, room)));
            }
            let load = self.flight.send(Flight::weight(row.size));
            queue.sent = Some(Sent { rows: 1, load, at: now, is_probe });
            return Some(Command::Publish(ticket, row.message.clone()));
        }
        None
    }

    pub fn handle_offer(&mut self, ticket: Ticket, offered: usize, taken: usize) {
        let Some(queue) = self.window.get_mut(ticket) else { return };
        queue.takes_short_runs = taken < offered;
        if taken == 0 {
            queue.singles = 1;
            return self.ready.push_front(ticket);
        }
        let rows = taken.min(offered);
        let weight = queue.rows().take(rows).map(|row| Flight::weight(row.size)).sum();
        let load = self.flight.send(weight);
        queue.sent = Some(Sent { rows, load, at: self.offered_at, is_probe: false });
    }

    pub fn in_flight(&self, ticket: Ticket) -> impl Iterator<Item = &Outgoing> {
        let queue = self.window.get(ticket).into_iter();
        let rows =
            queue.flat_map(|queue| queue.rows().take(queue.sent.map_or(0, |sent| sent.rows)));
        rows.map(|row| &*row.message)
    }

    pub fn handle_outcome(&mut self, ticket: Ticket, outcome: Option<Outcome>, now: Instant) {
        let Some(queue) = self.window.get_mut(ticket) else { return };
        let Some(sent) = queue.sent.take() else { return };
        self.flight.answered(sent.load, outcome == Some(Outcome::Acked));
        let destination = &queue.first.message.destination;
        match (outcome, sent.rows) {
            (Some(Outcome::Acked), rows) => {
                if self.destinations.acknowledged(destination, sent.is_probe) {
                    self.notices.push_back(Notice::DestinationOpened(destination.clone()));
                }
                if rows > 1 {
                    queue.crowding_since = None;
                }
                self.acknowledged(ticket, rows);
            }
            (Some(Outcome::Rejected { permanent, why }), 1) => {
                if sent.is_probe {
                    self.destinations.probe_rejected(destination, now);
                }
                self.rejected(ticket, permanent, why);
            }
            (Some(Outcome::Unusable(why)), 1) => self.unusable(ticket, why, now),
            (Some(Outcome::Unknown(why)), 1) => self.unanswered.push((ticket, why)),
            // Only a message that is sent alone can be blamed.
            (_, rows) => {
                queue.singles = rows;
                self.ready.push_back(ticket);
            }
        }
    }

    fn acknowledged(&mut self, ticket: Ticket, rows: usize) {
        for _ in 0..rows {
            let Some((mut row, more)) = self.window.pop(ticket) else { return };
            let id = row.message.row;
            let event = match Arc::get_mut(&mut row.message) {
                Some(message) => std::mem::take(&mut message.envelope.id),
                None => row.message.envelope.id.clone(),
            };
            self.acked.push(RowKey { row: id, event });
            self.has_acked_held |= row.held;
            if !more {
                return self.held_run_finished |= row.held;
            }
        }
        self.ready.push_back(ticket);
    }

    fn first(&mut self, ticket: Ticket) -> Option<&mut Row> {
        self.window.get_mut(ticket).map(|queue| &mut queue.first)
    }

    fn rejected(&mut self, ticket: Ticket, permanent: bool, error: String) {
        let Some(Queue { first: row, .. }) = self.window.get(ticket) else { return };
        let mut failures = row.failures;
        failures.attempts = failures.attempts.saturating_add(1);
        failures.rejections = failures.rejections.saturating_add(1);
        let policy = self.config.retry_policy(&row.message.envelope);
        let until = if !permanent && failures.rejections < policy.max_attempts {
            Until::After(policy.backoff().delay(failures.rejections, self.jitter.draw()))
        } else if policy.skip_dead {
            Until::Skipped
        } else {
            Until::OperatorActs
        };
        self.stuck.push((ticket, Setback { until, failures, error }));
    }

    fn unusable(&mut self, ticket: Ticket, error: String, now: Instant) {
        let Some(row) = self.first(ticket) else { return };
        let destination = row.message.destination.clone();
        let mut failures = row.failures;
        failures.attempts = failures.attempts.saturating_add(1);
        self.close(&destination, &error, Cause::Refusal, now);
        let until = match self.destinations.is_closed(&destination) {
            true => Until::DestinationOpens(destination),
            // Too many destinations are closed to track this one, so nothing would wake the event.
            false => Until::After(OUTAGE_BACKOFF.longest_delay(self.jitter.draw())),
        };
        self.stuck.push((ticket, Setback { until, failures, error }));
    }

    fn close(&mut self, destination: &str, why: &str, cause: Cause, now: Instant) {
        if self.destinations.close(destination, why, cause, now) {
            self.notices.push_back(Notice::DestinationClosed {
                destination: destination.to_owned(),
                why: why.to_owned(),
            });
        }
    }

    /// The broker has answered a probe since this aggregate's publish timed out, so it is not down.
    ///
    /// After one timeout the event is sent again. After a second, the event itself may be the
    /// cause, so it is held. The random delay keeps it from being retried with the events that
    /// failed beside it.
    pub fn broker_answered(&mut self, ticket: Ticket, error: String, now: Instant) {
        let Some(row) = self.first(ticket) else { return };
        row.failures.attempts = row.failures.attempts.saturating_add(1);
        if !row.resent {
            row.resent = true;
            self.ready.push_back(ticket);
            return;
        }
        let destination = row.message.destination.clone();
        let failures = row.failures;
        // An event counts against its destination only the first time that it is held, when these
        // two timeouts are all its failures. Otherwise one bad event could close a destination.
        let is_held_for_the_first_time = failures.attempts == SENDS_BEFORE_A_HOLD;
        if is_held_for_the_first_time && self.destinations.count_timeout(&destination) {
            self.close(&destination, &error, Cause::Timeouts, now);
        }
        let times_held = failures.attempts / SENDS_BEFORE_A_HOLD;
        let until = Until::After(OUTAGE_BACKOFF.delay(times_held, self.jitter.draw()));
        self.stuck.push((ticket, Setback { until, failures, error }));
    }

    pub fn has_holds(&self) -> bool {
        !self.stuck.is_empty() || !self.hot.is_empty()
    }

    /// Hands stuck and hot aggregates over to a write. It adds the rows that leave the window to
    /// `leaving`, and what to report once the write has committed to `notices`.
    pub fn take_holds(&mut self, leaving: &mut Vec<RowId>, notices: &mut Vec<Notice>) -> Vec<Hold> {
        self.queue(usize::MAX);
        let mut holds = Vec::new();
        for (ticket, setback) in self.stuck.drain(..) {
            if let Until::DestinationOpens(destination) = &setback.until {
                self.destinations.note_waiting_head(destination);
            } else if let Some(queue) = self.window.get(ticket) {
                let Outgoing { envelope, destination, .. } = &*queue.first.message;
                notices.push(Notice::stuck(envelope, destination, &setback));
            }
            holds.extend(self.window.hold(ticket, setback));
        }
        leaving.extend(holds.iter().flat_map(|hold| &hold.rows));
        for (hold, kept) in self.hot.drain(..).filter_map(|ticket| self.window.spill(ticket)) {
            leaving.extend(&hold.rows[kept..]);
            holds.push(hold);
        }
        holds
    }
}

/// The longest run at the front of `queue`, within `most` messages and the link's `room`.
fn run_of(queue: &Queue, most: usize, room: usize) -> Vec<Arc<Outgoing>> {
    let first = &queue.first.message;
    let mut run = vec![first.clone()];
    let mut weight = Flight::weight(queue.first.size);
    for row in queue.rows().take(if queue.takes_short_runs { 2 } else { most }).skip(1) {
        let goes_along = row.defect.is_none()
            && row.message.destination == first.destination
            && row.message.key() == first.key();
        if !goes_along || weight >= room {
            break;
        }
        weight += Flight::weight(row.size);
        run.push(row.message.clone());
    }
    run
}

fn too_long(destination: &str) -> Option<InvalidEvent> {
    let over = destination.len() > MAX_DESTINATION_CHARS
        && destination.chars().count() > MAX_DESTINATION_CHARS;
    over.then(|| InvalidEvent::new(format!(
        "its destination is longer than {MAX_DESTINATION_CHARS} characters; use a shorter template and retry it"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_alone_lets_an_aggregate_go_only_if_one_is_ready_and_few_are_in_flight() {
        let mut publisher = Publisher::new(Arc::default(), "".into(), vec![], 0, Instant::now());
        assert_eq!(publisher.next_send(), None);
        publisher.ready.push_back(Ticket(1));
        assert_eq!(publisher.next_send(), Some(publisher.flight.period_ends));
        publisher.flight.sends = MOST_IN_FLIGHT;
        assert_eq!(publisher.next_send(), None);
    }
}
