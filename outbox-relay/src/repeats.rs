//! Keeps a fault that repeats from flooding the log.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;
use tracing::warn;

/// Of each kind, this many lines are written in a period. The rest are counted.
const LINES: u64 = 10;
const PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Repeats(Mutex<BTreeMap<&'static str, Period>>);

struct Period {
    ends_at: Instant,
    lines: u64,
    /// What the last line that was left out would have said.
    latest: String,
}

impl Repeats {
    /// Whether to log that `what` has happened. If not, the next summary counts it.
    pub fn admits(&self, what: &'static str, detail: &dyn Display) -> bool {
        let start = || Period { ends_at: Instant::now() + PERIOD, lines: 0, latest: String::new() };
        let mut periods = self.periods();
        let period = periods.entry(what).or_insert_with(start);
        period.lines += 1;
        if period.lines > LINES {
            period.latest = detail.to_string();
        }
        period.lines <= LINES
    }

    /// Logs what was left out in the periods that are over.
    pub fn summarise(&self) {
        self.summarise_until(Instant::now());
    }

    /// Logs all that was left out.
    pub fn finish(&self) {
        self.summarise_until(Instant::now() + PERIOD);
    }

    fn summarise_until(&self, time: Instant) {
        let over: Vec<_> = self.periods().extract_if(.., |_, it| it.ends_at <= time).collect();
        for (what, Period { lines, latest, .. }) in over {
            if lines > LINES {
                warn!(?latest, "{what} {} more times within a minute", lines - LINES);
            }
        }
    }

    fn periods(&self) -> MutexGuard<'_, BTreeMap<&'static str, Period>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
