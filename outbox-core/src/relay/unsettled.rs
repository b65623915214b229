//! The rows that a crash would send again, and which of them to settle next.

use crate::IdSet;
use crate::store::{RowId, RowKey};

/// The rows that are fetched, and not yet settled or held.
///
/// A broker answers for one partition after another, so the ids that it has acknowledged are
/// scattered for a moment. The database settles an unbroken range at half the cost, so a backlog is
/// settled only up to its first row that has no answer yet.
#[derive(Debug)]
pub(super) struct Unsettled {
    ids: IdSet,
    len: usize,
    window_rows: usize,
    /// Looking for a range sorts the acknowledged ids, so it waits until there are this many.
    look_at: usize,
}

impl Unsettled {
    pub fn new(window_rows: usize) -> Self {
        Self { ids: IdSet::default(), len: 0, window_rows, look_at: 0 }
    }

    pub fn ids(&self) -> &IdSet {
        &self.ids
    }

    /// How many more rows the window has room for.
    pub fn room(&self) -> usize {
        self.window_rows.saturating_sub(self.len)
    }

    /// How many rows are worth a fetch or a write of their own.
    pub fn batch_rows(&self) -> usize {
        self.window_rows.div_ceil(8)
    }

    pub fn add(&mut self, ids: &IdSet) {
        self.ids = self.ids.union(ids);
        self.len = self.ids.len();
    }

    pub fn remove(&mut self, ids: &IdSet) {
        self.ids = self.ids.without(ids);
        self.len = self.ids.len();
        self.look_at = 0;
    }

    /// Whether `acked` are worth a write at once: they have a batch in an unbroken range, or take
    /// so much of the window that waiting for one would stop the fetching.
    pub fn is_worth_a_write(&mut self, acked: &[RowKey]) -> bool {
        if acked.len() < self.look_at.max(self.batch_rows()) {
            return false;
        }
        self.look_at = acked.len() + self.batch_rows().div_ceil(4);
        acked.len() >= self.window_rows / 2 || self.end_of_range(acked).is_some()
    }

    /// Takes the unbroken range at the start of `acked` if that is a batch, and otherwise all.
    pub fn take_range(&self, acked: &mut Vec<RowKey>) -> Vec<RowKey> {
        let Some(end) = self.end_of_range(acked) else { return std::mem::take(acked) };
        let (range, rest) = std::mem::take(acked).into_iter().partition(|key| key.row < end);
        *acked = rest;
        range
    }

    /// The first row that has no answer, if a batch of `acked` comes before it.
    fn end_of_range(&self, acked: &[RowKey]) -> Option<RowId> {
        let unanswered = self.ids.without(&acked.iter().map(|key| key.row).collect());
        let end = unanswered.first().unwrap_or(RowId::MAX);
        (acked.iter().filter(|key| key.row < end).count() >= self.batch_rows()).then_some(end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_looked_for_again_only_after_a_quarter_of_a_batch() {
        let mut unsettled = Unsettled::new(64);
        unsettled.add(&(0..20).collect());
        let acked = |rows: std::ops::Range<RowId>| {
            Vec::from_iter(rows.map(|row| RowKey { row, event: "e".into() }))
        };
        let verdicts = [1..9, 0..9, 0..10].map(|rows| unsettled.is_worth_a_write(&acked(rows)));
        assert_eq!(verdicts, [false, false, true]);
    }
}
