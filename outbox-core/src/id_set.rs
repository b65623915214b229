use std::ops::RangeInclusive;

use crate::store::RowId;

/// A set of row ids, kept as ranges. A window of thousands of events is usually one or two.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IdSet(
    /// Each range's first and last id. They ascend, and no two touch.
    Vec<(RowId, RowId)>,
);

impl IdSet {
    /// Whether it has no id.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many ids it has.
    pub fn len(&self) -> usize {
        self.0.iter().map(|(first, last)| last.abs_diff(*first) as usize + 1).sum()
    }

    /// Its lowest id.
    pub fn first(&self) -> Option<RowId> {
        self.0.first().map(|(first, _)| *first)
    }

    /// Its highest id.
    pub fn last(&self) -> Option<RowId> {
        self.0.last().map(|(_, last)| *last)
    }

    /// Whether it has `id`.
    pub fn contains(&self, id: RowId) -> bool {
        let index = self.0.partition_point(|(_, last)| *last < id);
        self.0.get(index).is_some_and(|(first, _)| *first <= id)
    }

    /// Its unbroken ranges, in ascending order.
    pub fn ranges(&self) -> impl Iterator<Item = RangeInclusive<RowId>> {
        self.0.iter().map(|&(first, last)| first..=last)
    }

    /// Its ids, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = RowId> {
        self.ranges().flatten()
    }

    /// The ids that are in either set.
    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        let mut ranges = [&self.0[..], &other.0].concat();
        ranges.sort();
        Self::from_sorted(ranges)
    }

    /// Its ids that are not in `other`.
    #[must_use]
    pub fn without(&self, other: &Self) -> Self {
        let mut kept = Vec::new();
        for &(first, last) in &self.0 {
            let cuts = &other.0[other.0.partition_point(|(_, end)| *end < first)..];
            let mut next = Some(first);
            for &(start, end) in cuts.iter().take_while(|(start, _)| *start <= last) {
                kept.extend(next.filter(|next| *next < start).map(|next| (next, start - 1)));
                next = end.checked_add(1);
            }
            kept.extend(next.filter(|next| *next <= last).map(|next| (next, last)));
        }
        Self(kept)
    }

    /// Its ids from `lowest` on.
    #[must_use]
    pub fn starting_at(&self, lowest: RowId) -> Self {
        let reaching = self.0.iter().filter(|(_, last)| *last >= lowest);
        Self(reaching.map(|&(first, last)| (first.max(lowest), last)).collect())
    }

    fn from_sorted(ranges: impl IntoIterator<Item = (RowId, RowId)>) -> Self {
        let mut joined: Vec<(RowId, RowId)> = Vec::new();
        for (first, last) in ranges {
            match joined.last_mut() {
                Some((_, end)) if first <= end.saturating_add(1) => *end = last.max(*end),
                _ => joined.push((first, last)),
            }
        }
        Self(joined)
    }
}

impl FromIterator<RowId> for IdSet {
    fn from_iter<I: IntoIterator<Item = RowId>>(ids: I) -> Self {
        let mut ids = Vec::from_iter(ids);
        // They come in a few ascending stretches, which this sort only has to merge.
        ids.sort();
        Self::from_sorted(ids.into_iter().map(|id| (id, id)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDS: [RowId; 7] = [RowId::MIN, -1, 0, 1, 2, RowId::MAX - 1, RowId::MAX];

    fn members(bits: u8) -> impl DoubleEndedIterator<Item = RowId> {
        (0..IDS.len()).filter(move |bit| bits >> bit & 1 == 1).map(|bit| IDS[bit])
    }

    fn set(bits: u8) -> IdSet {
        members(bits).rev().chain(members(bits)).collect()
    }

    #[test]
    fn every_operation_agrees_with_a_set_of_bits() {
        for a in 0..128 {
            assert!(set(a).iter().eq(members(a)));
            assert_eq!((set(a).len(), set(a).is_empty()), (a.count_ones() as usize, a == 0));
            assert_eq!((set(a).first(), set(a).last()), (members(a).min(), members(a).max()));
            for (bit, id) in IDS.into_iter().enumerate() {
                assert_eq!(set(a).contains(id), a >> bit & 1 == 1);
                assert_eq!(set(a).starting_at(id), set(a >> bit << bit));
            }
            for b in 0..128 {
                assert_eq!(set(a).union(&set(b)), set(a | b));
                assert_eq!(set(a).without(&set(b)), set(a & !b));
            }
        }
    }

    #[test]
    fn neighbours_share_a_range() {
        assert_eq!(
            Vec::from_iter(IdSet::from_iter([4, 1, 2, 5, 7]).ranges()),
            [1..=2, 4..=5, 7..=7]
        );
    }
}
