//! When to ask the inbox which parked heads are due.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// This finds what operators have retried, and what other instances have deferred.
const INTERVAL: Duration = Duration::from_secs(1);
/// Requests that are closer together than this share a survey.
const GRAIN: Duration = Duration::from_millis(50);
/// A longer wait is left to the regular surveys. That bounds the requests that are remembered.
const LONGEST_TIMED_WAIT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct Surveys {
    /// When the next regular one is due. `None` while one is under way.
    regular: Option<Instant>,
    requested: BTreeSet<Instant>,
    /// The requested times are whole grains after this.
    origin: Instant,
}

impl Surveys {
    pub fn new(now: Instant) -> Self {
        Self { regular: Some(now), requested: BTreeSet::new(), origin: now }
    }

    /// Asks for a survey just after `wait` has passed.
    pub fn request(&mut self, now: Instant, wait: Duration) {
        if wait <= LONGEST_TIMED_WAIT {
            let time = now + wait;
            let into_grain = (time - self.origin).as_nanos() % GRAIN.as_nanos();
            self.requested.insert(time + GRAIN - Duration::from_nanos(into_grain as u64));
            // While a survey hangs, none is started that would clear these.
            if self.requested.iter().nth(1).is_some_and(|second| *second <= now) {
                self.requested.pop_first();
            }
        }
    }

    /// When the next one is due. While there is work left from the last, no request is honoured.
    pub fn next(&self, has_work_left: bool) -> Option<Instant> {
        let regular = self.regular?;
        let requested = self.requested.first().filter(|_| !has_work_left);
        Some(requested.map_or(regular, |requested| regular.min(*requested)))
    }

    pub fn start(&mut self, now: Instant) {
        self.regular = None;
        self.requested.retain(|time| *time > now);
    }

    pub fn finish(&mut self, now: Instant) {
        self.regular = Some(now + INTERVAL);
    }
}
