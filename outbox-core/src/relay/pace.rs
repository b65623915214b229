use std::time::{Duration, Instant};

/// Looking more often than this would take the database's time from its writers.
const SHORTEST: Duration = Duration::from_millis(1);
/// Busy writers need that time most, so each row found puts the next look off, up to a point.
const FOR_EACH_ROW: Duration = Duration::from_micros(200);
const MOST_ROWS_COUNTED: usize = 30;

/// Adaptive polling: the longer the outbox has been quiet, the longer the wait for the next look.
#[derive(Debug)]
pub(super) struct Pace {
    last_look: Instant,
    last_activity: Instant,
    nudged: bool,
    shortest: Duration,
    pub longest: Duration,
}

impl Pace {
    pub fn new(now: Instant, longest: Duration) -> Self {
        Self { last_look: now, last_activity: now, nudged: true, shortest: SHORTEST, longest }
    }

    pub fn next_look(&self) -> Instant {
        let quiet = self.last_look.saturating_duration_since(self.last_activity);
        let wait = if self.nudged { Duration::ZERO } else { (quiet / 2).min(self.longest) };
        self.last_look + wait.max(self.shortest)
    }

    pub fn looking(&mut self, now: Instant) {
        self.last_look = now;
        (self.nudged, self.shortest) = (false, SHORTEST);
    }

    pub fn found_work(&mut self, rows: usize, now: Instant) {
        self.shortest = SHORTEST.max(FOR_EACH_ROW * rows.min(MOST_ROWS_COUNTED) as u32);
        self.last_activity = now;
    }

    /// A signal can come before its commit is visible, so it counts as activity: if the next look
    /// finds nothing, another follows soon.
    pub fn nudge(&mut self, now: Instant) {
        self.nudged = true;
        self.last_activity = now;
    }
}
