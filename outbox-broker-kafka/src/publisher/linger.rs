//! How long a record lingers, by how many are in flight.
//!
//! Lingering makes fewer and larger requests. It also saves CPU: an idempotent librdkafka producer
//! spins while a record whose linger has passed waits for the previous batch to be acknowledged.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(super) struct LingerTier {
    /// The tier applies once this many records are in flight.
    min_in_flight: usize,
    pub(super) linger_ms: u64,
}

pub(super) const LINGER_TIERS: [LingerTier; 3] = [
    LingerTier { min_in_flight: 0, linger_ms: 0 },
    LingerTier { min_in_flight: 256, linger_ms: 2 },
    LingerTier { min_in_flight: 1024, linger_ms: 5 },
];

/// An index into [`LINGER_TIERS`].
pub(super) fn tier_for(records: usize) -> usize {
    LINGER_TIERS.iter().rposition(|tier| records >= tier.min_in_flight).unwrap_or_default()
}

/// Counts the records in flight.
///
/// The tier goes by the peak of this tick and the last. In a backlog, acknowledgements come in
/// waves, so the number in flight keeps dropping for a moment.
#[derive(Default)]
pub(super) struct Load {
    records: AtomicUsize,
    peak: AtomicUsize,
    last_peak: AtomicUsize,
}

/// A record that is counted until this is dropped.
pub(super) struct Counted<'a>(&'a Load);

impl Load {
    pub(super) fn tier(&self) -> usize {
        tier_for(self.peak.load(Relaxed).max(self.last_peak.load(Relaxed)))
    }

    pub(super) fn add(&self, records: usize) {
        let now = self.records.fetch_add(records, Relaxed) + records;
        // Two threads may race here, and a peak that is a little low does no harm.
        if now > self.peak.load(Relaxed) {
            self.peak.store(now, Relaxed);
        }
    }

    pub(super) fn remove(&self, records: usize) {
        self.records.fetch_sub(records, Relaxed);
    }

    pub(super) fn count_one(&self) -> Counted<'_> {
        self.add(1);
        Counted(self)
    }

    pub(super) fn tick(&self) {
        self.last_peak.store(self.peak.swap(self.records.load(Relaxed), Relaxed), Relaxed);
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.remove(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dip_in_a_backlog_does_not_lower_the_tier_but_its_end_does() {
        let load = Load::default();
        let tiers = [255, 1, 767, 1].map(|records| {
            load.add(records);
            load.tier()
        });
        assert_eq!(tiers, [0, 1, 1, 2]);
        load.remove(1024);
        load.tick();
        assert_eq!(load.tier(), 2);
        load.tick();
        assert_eq!(load.tier(), 0);
    }
}
