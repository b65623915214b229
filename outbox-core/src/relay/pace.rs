//! When to fetch and settle, and how much to fetch.

use std::time::{Duration, Instant};

use crate::store::{Batch, FetchKind};

/// Fetching more often than this would take the database's time from its writers.
const SHORTEST: Duration = Duration::from_millis(1);
/// Polls are cheap enough to come this often, as long as they take no more than half of the time.
const SHORTEST_FOR_POLLS: Duration = Duration::from_micros(400);
/// Events come steadily if this many fetches found some between two thorough ones.
const STEADY: usize = 4;
/// A fetch that took longer met a distant database or a busy pool. Polls would gain nothing there.
const NEARBY: Duration = Duration::from_millis(3);
/// Many rows in a fetch mean busy writers, who need the database's time most. So each row, up to
/// `MOST_ROWS_COUNTED`, delays the next fetch by this much.
const FOR_EACH_ROW: Duration = Duration::from_micros(200);
const MOST_ROWS_COUNTED: usize = 40;
/// Between two thorough fetches, those of a busy relay look only for new events.
const THOROUGH_EVERY: Duration = Duration::from_millis(50);
/// How long acknowledged events may wait to be settled together.
const SETTLE_DELAY: Duration = Duration::from_millis(50);
/// Either step interrupts the polls, which are costly to start again. So during polls both come less
/// often, and the write first, which brings the thorough fetch forward.
const THOROUGH_EVERY_DURING_POLLS: Duration = Duration::from_millis(120);
const SETTLE_DELAY_DURING_POLLS: Duration = Duration::from_millis(100);

/// The size of the first fetch, which even a slow link carries in time.
const FIRST_BYTES: usize = 256 << 10;
const LEAST_BYTES: usize = 16 << 10;
/// What a row takes on the link beside its body.
const BYTES_OF_A_ROW: usize = 256;
/// A fetch that takes this much longer than the fastest is too large. A quarter of it is too small.
const SLOW: Duration = Duration::from_secs(1);

/// Adaptive polling: the longer the outbox has been quiet, the longer the wait for the next fetch.
/// And the faster the database answers, the larger a fetch.
#[derive(Debug)]
pub(super) struct Pace {
    last_fetch: Instant,
    last_activity: Instant,
    nudged: bool,
    shortest: Duration,
    pub longest: Duration,
    thorough_at: Instant,
    /// How many fetches have found events since the last thorough one, and before that one.
    finds: [usize; 2],
    may_poll: bool,
    bytes: usize,
    fastest: Duration,
}

impl Pace {
    pub fn new(now: Instant, longest: Duration) -> Self {
        Self {
            last_fetch: now,
            last_activity: now,
            nudged: true,
            shortest: SHORTEST,
            longest,
            thorough_at: now,
            finds: [0; 2],
            may_poll: false,
            bytes: FIRST_BYTES,
            fastest: Duration::MAX,
        }
    }

    pub fn next_fetch(&self) -> Instant {
        let quiet = self.last_fetch.saturating_duration_since(self.last_activity);
        let wait = if self.nudged { Duration::ZERO } else { (quiet / 4).min(self.longest) };
        self.last_fetch + wait.max(self.shortest)
    }

    /// The most rows and bytes that the link has shown it can carry in one fetch.
    pub fn largest_fetch(&self) -> (usize, usize) {
        (self.bytes / BYTES_OF_A_ROW, self.bytes)
    }

    pub fn settle_delay(&self) -> Duration {
        if self.may_poll { SETTLE_DELAY_DURING_POLLS } else { SETTLE_DELAY }
    }

    /// Notes that a write has ended the polls, so that this is a good time for a thorough fetch.
    pub fn interrupt_polls(&mut self, now: Instant) {
        self.thorough_at = now;
    }

    /// Notes that a fetch starts, and tells its kind.
    pub fn start_fetch(&mut self, expects_more: bool, now: Instant) -> FetchKind {
        self.last_fetch = now;
        self.nudged = false;
        if expects_more || now >= self.thorough_at {
            let every = if self.may_poll { THOROUGH_EVERY_DURING_POLLS } else { THOROUGH_EVERY };
            self.thorough_at = now + every;
            self.finds = [0, self.finds[0]];
            return FetchKind::Thorough;
        }
        if self.may_poll { FetchKind::Poll } else { FetchKind::Quick }
    }

    /// `most_bytes` is the largest fetch that the window could ever have room for.
    pub fn end_fetch(&mut self, batch: &Batch, most_bytes: usize, now: Instant) {
        let rows = batch.rows.len();
        let took = now.saturating_duration_since(self.last_fetch);
        self.finds[0] += usize::from(rows > 0);
        self.may_poll = self.finds[1] >= STEADY && took < NEARBY && !batch.more;
        let shortest = match self.may_poll {
            true => (2 * took).clamp(SHORTEST_FOR_POLLS, SHORTEST),
            false => SHORTEST,
        };
        self.shortest = shortest.max(FOR_EACH_ROW * rows.min(MOST_ROWS_COUNTED) as u32);
        if rows > 0 || batch.more {
            self.last_activity = now;
        }
        // Distance takes the same time whatever the size, so only what comes on top of it counts.
        self.fastest = self.fastest.min(took);
        if took - self.fastest > SLOW {
            self.bytes = LEAST_BYTES.max(self.bytes / 2);
        } else if batch.more && took - self.fastest < SLOW / 4 {
            self.bytes = FIRST_BYTES.max(most_bytes).min(self.bytes.saturating_mul(2));
        }
    }

    /// A signal can come before its commit is visible, so it counts as activity: if the next fetch
    /// finds nothing, another follows soon.
    pub fn nudge(&mut self, now: Instant) {
        self.nudged = true;
        self.last_activity = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The largest fetch after one that left events behind, for each of these times.
    fn after_fetches_of(times: &[Duration]) -> (usize, usize) {
        let now = Instant::now();
        let mut pace = Pace::new(now, SLOW);
        pace.fastest = Duration::ZERO;
        for took in times {
            pace.end_fetch(&Batch { more: true, ..Batch::default() }, usize::MAX, now + *took);
        }
        pace.largest_fetch()
    }

    #[test]
    fn a_fetch_keeps_its_size_unless_it_is_quick_or_slow_and_never_shrinks_to_nothing() {
        assert_eq!(after_fetches_of(&[SLOW]), (1024, 256 * 1024));
        assert_eq!(after_fetches_of(&[SLOW / 4]), (1024, 256 * 1024));
        assert_eq!(after_fetches_of(&[2 * SLOW; 10]), (64, 16 * 1024));
    }

    #[test]
    fn polls_are_for_a_database_nearby_and_a_write_brings_a_thorough_fetch_forward() {
        let now = Instant::now();
        let mut pace = Pace::new(now, SLOW);
        pace.start_fetch(false, now);
        pace.finds = [STEADY; 2];
        for (took, kind) in [(NEARBY, FetchKind::Quick), (NEARBY / 2, FetchKind::Poll)] {
            pace.end_fetch(&Batch::default(), 0, now + took);
            assert_eq!(pace.start_fetch(false, now), kind);
        }
        pace.interrupt_polls(now);
        assert_eq!(pace.start_fetch(false, now), FetchKind::Thorough);
    }
}
