//! How long a record lingers, by how many publishes are in flight.
//!
//! Lingering makes fewer and larger requests. It also saves CPU: an idempotent librdkafka producer
//! spins while a record whose linger has passed waits for the previous batch to be acknowledged.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use outbox_broker_common::lock;
use tokio::time::Instant;

pub(super) struct LingerTier {
    /// The tier applies once this many publishes are in flight.
    min_in_flight: usize,
    pub(super) linger_ms: &'static str,
}

pub(super) const LINGER_TIERS: [LingerTier; 3] = [
    LingerTier { min_in_flight: 0, linger_ms: "0" },
    LingerTier { min_in_flight: 256, linger_ms: "2" },
    LingerTier { min_in_flight: 1024, linger_ms: "10" },
];

/// A tier stays in use for this long after it was last needed. In a backlog, acknowledgements come
/// in waves, so the number in flight keeps dropping for a moment.
const KEEP_TIER_FOR: Duration = Duration::from_millis(100);

/// Counts the publishes in flight, and picks each one's tier.
pub(super) struct TierSelector {
    in_flight: AtomicUsize,
    current: Mutex<CurrentTier>,
}

struct CurrentTier {
    index: usize,
    last_needed: Instant,
}

/// A publish, which is counted until this is dropped.
pub(super) struct InFlight<'a> {
    /// An index into [`LINGER_TIERS`].
    pub(super) tier: usize,
    count: &'a AtomicUsize,
}

impl TierSelector {
    pub(super) fn new() -> Self {
        let current = CurrentTier { index: 0, last_needed: Instant::now() };
        Self { in_flight: AtomicUsize::new(0), current: Mutex::new(current) }
    }

    pub(super) fn begin_publish(&self, now: Instant) -> InFlight<'_> {
        let others = self.in_flight.fetch_add(1, Relaxed);
        let needed = LINGER_TIERS.iter().rposition(|tier| others >= tier.min_in_flight);
        let needed = needed.unwrap_or_default();
        let mut current = lock(&self.current);
        if needed >= current.index || now > current.last_needed + KEEP_TIER_FOR {
            *current = CurrentTier { index: needed, last_needed: now };
        }
        InFlight { tier: current.index, count: &self.in_flight }
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.count.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dip_in_a_backlog_does_not_lower_the_tier_but_its_end_does() {
        let tiers = TierSelector::new();
        let now = Instant::now();
        let wave = Vec::from_iter((0..1025).map(|_| tiers.begin_publish(now)));
        assert_eq!([255, 256, 1023, 1024].map(|nth| wave[nth].tier), [0, 1, 1, 2]);
        drop(wave);
        assert_eq!(tiers.begin_publish(now + KEEP_TIER_FOR).tier, 2);
        assert_eq!(tiers.begin_publish(now + 2 * KEEP_TIER_FOR).tier, 0);
    }
}
