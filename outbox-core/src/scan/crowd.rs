//! Looking past a backlog of a few hot aggregates, so that other events do not wait behind it.
//!
//! Order is kept, because such a fetch passes over whole aggregates. It has to walk their rows, so
//! it is done only now and then, and only so far.

use std::time::Duration;

use crate::store::RowId;

/// This many rows of a fetch show whose the backlog is.
const SAMPLE: usize = 16;
const SMALLEST_SAMPLE: usize = 8;
/// A backlog that is gone sooner is not worth looking past.
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
/// The pause after a look is this many times as long as the look.
const PAUSE_FACTOR: u32 = 6;
/// How many ids ahead it looks. That grows only while looks are quick, since rows may be large and
/// the disk slow.
const LEAST_REACH: RowId = 32_000;
const MOST_REACH: RowId = 16 * LEAST_REACH;
const QUICK: Duration = Duration::from_millis(100);
const SLOW: Duration = Duration::from_millis(500);

/// Narrows a fetch to the events of other aggregates.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LookAhead {
    /// The aggregate ids to pass over, of whatever type.
    pub past: Vec<String>,
    /// The highest row id to read.
    pub up_to: RowId,
    began: Duration,
}

#[derive(Debug)]
pub(super) struct Crowd {
    reach: RowId,
    /// The aggregates that filled the last fetch, and its last row.
    hot: Option<(Vec<String>, RowId)>,
    look_at: Option<Duration>,
}

impl Default for Crowd {
    fn default() -> Self {
        Self { reach: LEAST_REACH, hot: None, look_at: None }
    }
}

impl Crowd {
    /// Notes whose rows an ordinary fetch took.
    pub fn note(&mut self, rows: &[(RowId, &str)], leaves_more: bool, now: Duration) {
        let stride = (rows.len() / SAMPLE).max(1);
        let mut sample =
            Vec::from_iter(rows.iter().step_by(stride).map(|(_, aggregate)| *aggregate));
        sample.sort_unstable();
        let repeated = Vec::from_iter(sample.chunk_by(|a, b| a == b).filter(|same| same.len() > 1));
        let share: usize = repeated.iter().map(|same| same.len()).sum();
        let is_crowded =
            leaves_more && sample.len() >= SMALLEST_SAMPLE && 8 * share >= 7 * sample.len();
        let hot = || repeated.iter().map(|same| same[0].to_owned()).collect();
        self.hot = rows.last().filter(|_| is_crowded).map(|(last, _)| (hot(), *last));
        if is_crowded {
            self.look_at.get_or_insert(now + SHORTEST_PAUSE);
        } else if !leaves_more {
            self.look_at = None;
        }
    }

    pub fn look_ahead(&mut self, now: Duration) -> Option<LookAhead> {
        let is_due = self.look_at.is_some_and(|at| at <= now);
        let (past, last) = self.hot.take_if(|_| is_due)?;
        Some(LookAhead { past, up_to: last.saturating_add(self.reach), began: now })
    }

    pub fn looked(&mut self, look: &LookAhead, now: Duration) {
        let took = now.saturating_sub(look.began);
        if took < QUICK && self.reach < MOST_REACH {
            // The next look, which goes further, need not wait.
            self.reach *= 4;
            return;
        }
        if took > SLOW {
            self.reach = LEAST_REACH.max(self.reach / 4);
        }
        self.look_at = Some(now + SHORTEST_PAUSE.max(PAUSE_FACTOR * took));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn fetched(crowd: &mut Crowd, aggregates: &str, now: Duration) {
        let rows = Vec::from_iter(aggregates.split(' ').map(|aggregate| (0, aggregate)));
        crowd.note(&rows, true, now);
    }

    #[test]
    fn only_a_backlog_of_a_few_aggregates_is_looked_past() {
        let past = |aggregates| {
            let mut crowd = Crowd::default();
            fetched(&mut crowd, aggregates, Duration::ZERO);
            assert_eq!(crowd.look_ahead(199 * MS), None);
            crowd.look_ahead(200 * MS).map(|look| look.past.join(" "))
        };
        assert_eq!(past("a b a b a b a c").as_deref(), Some("a b"));
        assert_eq!(past("a b a b a b c d"), None);
        assert_eq!(past("a a a a a a a"), None);
    }

    #[test]
    fn looks_reach_further_while_they_are_quick_and_take_a_small_part_of_the_time() {
        let (mut crowd, mut now) = (Crowd::default(), Duration::ZERO);
        let looks = [10, 10, 10, 600, 600, 200, 10].map(|millis| {
            let look = loop {
                fetched(&mut crowd, "a a a a a a a a", now);
                match crowd.look_ahead(now) {
                    Some(look) => break look,
                    None => now += MS,
                }
            };
            now += millis * MS;
            crowd.looked(&look, now);
            (look.began.as_millis(), look.up_to / 1000)
        });
        let expected =
            [(200, 32), (210, 128), (220, 512), (430, 512), (4630, 128), (8830, 32), (10_230, 32)];
        assert_eq!(looks, expected);
    }

    #[test]
    fn the_wait_for_a_look_starts_over_only_when_the_backlog_ends() {
        for (leaves_more, looks) in [(true, true), (false, false)] {
            let mut crowd = Crowd::default();
            fetched(&mut crowd, "a a a a a a a a", Duration::ZERO);
            crowd.note(&[(0, "b")], leaves_more, 100 * MS);
            fetched(&mut crowd, "a a a a a a a a", 200 * MS);
            assert_eq!(crowd.look_ahead(200 * MS).is_some(), looks);
        }
    }

    #[test]
    fn a_look_that_is_neither_quick_nor_slow_keeps_its_reach() {
        for took in [QUICK, SLOW] {
            let mut crowd = Crowd { reach: 4 * LEAST_REACH, ..Crowd::default() };
            crowd.looked(&LookAhead { past: Vec::new(), up_to: 0, began: Duration::ZERO }, took);
            assert_eq!(crowd.reach, 4 * LEAST_REACH);
        }
    }
}
