use std::time::{Duration, Instant};

/// Fetching more often than this would take the database's time from its writers.
const SHORTEST: Duration = Duration::from_millis(1);
/// Many rows in a fetch mean busy writers, who need the database's time most. So each row, up to
/// `MOST_ROWS_COUNTED`, delays the next fetch by this much.
const FOR_EACH_ROW: Duration = Duration::from_micros(200);
const MOST_ROWS_COUNTED: usize = 30;

/// Adaptive polling: the longer the outbox has been quiet, the longer the wait for the next fetch.
#[derive(Debug)]
pub(super) struct Pace {
    last_fetch: Instant,
    last_activity: Instant,
    nudged: bool,
    shortest: Duration,
    pub longest: Duration,
}

impl Pace {
    pub fn new(now: Instant, longest: Duration) -> Self {
        Self { last_fetch: now, last_activity: now, nudged: true, shortest: SHORTEST, longest }
    }

    pub fn next_fetch(&self) -> Instant {
        let quiet = self.last_fetch.saturating_duration_since(self.last_activity);
        let wait = if self.nudged { Duration::ZERO } else { (quiet / 2).min(self.longest) };
        self.last_fetch + wait.max(self.shortest)
    }

    pub fn step_started(&mut self, now: Instant) {
        self.last_fetch = now;
        self.nudged = false;
        self.shortest = SHORTEST;
    }

    pub fn found_work(&mut self, rows: usize, now: Instant) {
        self.shortest = SHORTEST.max(FOR_EACH_ROW * rows.min(MOST_ROWS_COUNTED) as u32);
        self.last_activity = now;
    }

    /// A signal can come before its commit is visible, so it counts as activity: if the next fetch
    /// finds nothing, another follows soon.
    pub fn nudge(&mut self, now: Instant) {
        self.nudged = true;
        self.last_activity = now;
    }
}
