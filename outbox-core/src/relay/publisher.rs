use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::config::OUTAGE_BACKOFF;
use super::destinations::{Admission, Cause, Destinations};
use super::jitter::Jitter;
use super::window::{Row, Ticket, Window};
use super::{Config, Notice};
use crate::limits::MAX_DESTINATION_CHARS;
use crate::store::{Fetched, Hold, RowKey, Setback, Until};
use crate::{InvalidEvent, Outcome, Outgoing};

/// The most publishes at once. More would only queue inside the broker's client, where they take
/// several times the memory. A larger window raises the limit, for distant brokers.
const MOST_IN_FLIGHT: usize = 2048;
/// An event that times out is sent once more before it is held.
const SENDS_BEFORE_A_HOLD: u32 = 2;

/// The broker's half of a lane: what to send next, and what each outcome means.
///
/// Every aggregate in the window is in exactly one place: `ready`, in flight, waiting for a probe,
/// or `stuck`. That is what keeps it to one event in flight.
#[derive(Debug)]
pub(super) struct Publisher {
    config: Arc<Config>,
    source: Arc<str>,
    jitter: Jitter,
    ready: VecDeque<Ticket>,
    /// Stuck aggregates stay in the window until a step holds them. The step under way may still
    /// bring more of their rows, which must queue behind them and not start afresh.
    stuck: Vec<(Ticket, Setback)>,
    /// Aggregates that take too much of the window, for the next step to hold.
    hot: Vec<Ticket>,
    pub window: Window,
    pub destinations: Destinations,
    pub in_flight: usize,
    /// Aggregates whose publish got no verdict. They wait for a probe.
    pub unanswered: Vec<Ticket>,
    /// Events that the broker has acknowledged, for the next write to settle.
    pub acked: Vec<RowKey>,
    /// A run of held rows is used up, and the next cannot be read until it is settled.
    pub run_finished: bool,
    pub notices: VecDeque<Notice>,
}

impl Publisher {
    pub fn new(config: Arc<Config>, source: Arc<str>, awaited: Vec<String>, seed: u64) -> Self {
        Self {
            config,
            source,
            jitter: Jitter::new(seed),
            ready: VecDeque::new(),
            stuck: Vec::new(),
            hot: Vec::new(),
            window: Window::new(seed),
            destinations: Destinations::new(awaited, !seed),
            in_flight: 0,
            unanswered: Vec::new(),
            acked: Vec::new(),
            run_finished: false,
            notices: VecDeque::new(),
        }
    }

    pub fn accept(&mut self, rows: Vec<Fetched>) {
        for Fetched { row, envelope, defect, size, failures, held } in rows {
            let destination = self.config.route(&envelope);
            let defect = defect.or_else(|| too_long(&destination));
            let source = self.source.clone();
            let message = Outgoing::new(source, row, destination, envelope);
            self.ready.extend(self.window.push(Row {
                message: Arc::new(message),
                defect,
                size,
                failures,
                held,
                unanswered: None,
                resent: false,
                probing: false,
            }));
        }
    }

    /// Other events are waiting for room, so aggregates that have more than their share of the
    /// window are marked as hot. The next step moves them to the held table.
    pub fn make_room(&mut self) {
        let share_of_rows = (self.config.window_rows / 8).max(2);
        let share_of_bytes = self.config.window_bytes / 2;
        self.hot = self.window.hot(share_of_rows, share_of_bytes).collect();
    }

    pub fn next(&mut self, now: Instant) -> Option<(Ticket, Arc<Outgoing>)> {
        while self.in_flight < MOST_IN_FLIGHT.max(self.config.window_rows / 4)
            && let Some(ticket) = self.ready.pop_front()
        {
            let Some(row) = self.window.first(ticket) else { continue };
            if let Some(defect) = &row.defect {
                let why = defect.to_string();
                self.rejected(ticket, true, why, now);
                continue;
            }
            let has_failed = row.failures.attempts > 0;
            row.probing = match self.destinations.admit(&row.message.destination, has_failed, now) {
                Admission::Open => false,
                Admission::Probe => true,
                Admission::Closed(until, error) => {
                    self.stuck.push((ticket, Setback { until, failures: row.failures, error }));
                    continue;
                }
            };
            self.in_flight += 1;
            return Some((ticket, row.message.clone()));
        }
        None
    }

    pub fn handle_outcome(&mut self, ticket: Ticket, outcome: Outcome, now: Instant) {
        self.in_flight = self.in_flight.saturating_sub(1);
        match outcome {
            Outcome::Acked => self.acknowledged(ticket),
            Outcome::Rejected { permanent, why } => self.rejected(ticket, permanent, why, now),
            Outcome::Unusable(why) => self.unusable(ticket, why, now),
            Outcome::Unknown(why) => {
                if let Some(row) = self.window.first(ticket) {
                    row.unanswered = Some(why);
                    self.unanswered.push(ticket);
                }
            }
        }
    }

    fn acknowledged(&mut self, ticket: Ticket) {
        let Some((row, more)) = self.window.pop(ticket) else { return };
        let destination = &row.message.destination;
        if self.destinations.acknowledged(destination, row.probing) {
            self.notices.push_back(Notice::DestinationOpened(destination.clone()));
        }
        self.acked.push(RowKey { row: row.message.row, event: row.message.envelope.id.clone() });
        if more {
            self.ready.push_back(ticket);
        } else {
            self.run_finished |= row.held;
        }
    }

    fn rejected(&mut self, ticket: Ticket, permanent: bool, error: String, now: Instant) {
        let Some(row) = self.window.first(ticket) else { return };
        if row.probing {
            self.destinations.probe_rejected(&row.message.destination, now);
        }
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
        let Some(row) = self.window.first(ticket) else { return };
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
    pub fn broker_answered(&mut self, ticket: Ticket, now: Instant) {
        let Some(row) = self.window.first(ticket) else { return };
        let error = row.unanswered.take().unwrap_or_default();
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

    /// Hands stuck and hot aggregates over to a step, with what to report once it has committed.
    pub fn take_holds(&mut self) -> (Vec<Hold>, Vec<Notice>) {
        let mut holds = Vec::new();
        let mut notices = Vec::new();
        for (ticket, setback) in self.stuck.drain(..) {
            if let Until::DestinationOpens(destination) = &setback.until {
                self.destinations.note_waiting_head(destination);
            } else if let Some(row) = self.window.first(ticket) {
                let Outgoing { envelope, destination, .. } = &*row.message;
                notices.push(Notice::stuck(envelope, destination, &setback));
            }
            holds.extend(self.window.hold(ticket, setback));
        }
        holds.extend(self.hot.drain(..).filter_map(|ticket| self.window.spill(ticket)));
        (holds, notices)
    }
}

fn too_long(destination: &str) -> Option<InvalidEvent> {
    let over = destination.chars().count() > MAX_DESTINATION_CHARS;
    over.then(|| InvalidEvent::new(format!(
        "its destination is longer than {MAX_DESTINATION_CHARS} characters; use a shorter template and retry it"
    )))
}
