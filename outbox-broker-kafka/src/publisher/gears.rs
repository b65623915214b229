//! How long a record lingers, by how many publishes are under way.
//!
//! Lingering spares both sides a stream of small requests. It also keeps librdkafka from spinning,
//! which an idempotent producer does while a record past its linger waits for the batch ahead.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

use crate::threads::lock;

/// From how many publishes each gear is used, and its `linger.ms`.
pub(super) const GEARS: [(usize, &str); 3] = [(0, "0"), (256, "2"), (1024, "10")];

/// In a backlog acknowledgements come in waves, so the count dips all the time.
const SHIFT_DOWN_AFTER: Duration = Duration::from_millis(100);

pub(super) struct Gears {
    under_way: AtomicUsize,
    /// The gear in use, and when it was last needed.
    engaged: Mutex<(usize, Instant)>,
}

/// A publish under way.
pub(super) struct Counted<'a> {
    /// Its place in [`GEARS`].
    pub(super) gear: usize,
    under_way: &'a AtomicUsize,
}

impl Gears {
    pub(super) fn new() -> Self {
        Self { under_way: AtomicUsize::new(0), engaged: Mutex::new((0, Instant::now())) }
    }

    pub(super) fn count(&self, now: Instant) -> Counted<'_> {
        let others = self.under_way.fetch_add(1, Relaxed);
        let needed = GEARS.iter().rposition(|(from, _)| others >= *from).unwrap_or_default();
        let (gear, needed_at) = &mut *lock(&self.engaged);
        if needed >= *gear || now > *needed_at + SHIFT_DOWN_AFTER {
            (*gear, *needed_at) = (needed, now);
        }
        Counted { gear: *gear, under_way: &self.under_way }
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.under_way.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dip_in_a_backlog_does_not_shift_down_but_its_end_does() {
        let (gears, now) = (Gears::new(), Instant::now());
        let wave = Vec::from_iter((0..1025).map(|_| gears.count(now)));
        assert_eq!([255, 256, 1023, 1024].map(|nth| wave[nth].gear), [0, 1, 1, 2]);
        drop(wave);
        assert_eq!(gears.count(now + SHIFT_DOWN_AFTER).gear, 2);
        assert_eq!(gears.count(now + 2 * SHIFT_DOWN_AFTER).gear, 0);
    }
}
