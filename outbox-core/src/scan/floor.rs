//! The scan floor: an id below which a lease has no pending row to fetch, now or later.
//!
//! Scanning from the start is always right, but on Postgres it walks every dead row while an old
//! snapshot is open. Starting after the last id seen is wrong, because ids are taken at insert and
//! appear at commit. So about once a second a survey notes the highest id in sight, and then the
//! open transactions that have taken an id. Any id up to that one which is still to appear is
//! theirs. They are watched, and the first fetch whose own snapshot shows one ended starts from
//! further back.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::store::{RowId, StepError};

/// Listing the open transactions much more often than this slows writers.
const SURVEY_EVERY: Duration = Duration::from_secs(1);
/// A scan from the start finds rows that came with an id of their own, as from a restore.
const SWEEP_EVERY: Duration = Duration::from_secs(60);
/// Below any id, even one that a writer chose.
const START: RowId = RowId::MIN / 2;
/// A fetch looks this many ids below the floor, where it should find nothing. A row there shows
/// that the sequence was set back, even if it has caught up again since the last fetch.
const MARGIN: RowId = 256;

/// How far a crash can set the sequence back from where it was at the last survey. What the server
/// logged before that is on disk by now, but for its last page.
const MOST_LOST_IN_A_CRASH: RowId = 1024;

/// Names a writer's transaction.
pub type WriterId = i64;

/// Where a fetch starts, and what it must find out on the way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Start {
    /// The lowest id to read, while every watched writer is still open.
    pub from: RowId,
    /// The watched writers. If the fetch's own snapshot shows one as ended, it reads from that
    /// writer's id here, should that be lower.
    pub watched: Vec<(WriterId, RowId)>,
    /// Whether to make a [`Survey`].
    pub surveys: bool,
}

impl Start {
    /// The lowest id that the fetch could read.
    pub fn lowest(&self) -> RowId {
        self.watched.iter().map(|(_, from)| *from).fold(self.from, RowId::min)
    }
}

/// What a fetch found out beside its rows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sighting {
    /// The last id that the sequence has given out.
    pub sequence: RowId,
    /// The watched writers that had ended in its snapshot.
    pub ended: Vec<WriterId>,
    /// Its survey, if it made one and could name every writer.
    pub survey: Option<Survey>,
}

/// Which ids may still appear.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Survey {
    /// The highest id in the snapshot, of any lane. It must be a committed row's: after a crash the
    /// sequence can fall back that far.
    pub highest: Option<RowId>,
    /// The transactions that were open, and had taken an id, at some time after the snapshot.
    pub writers: Vec<WriterId>,
}

#[derive(Debug)]
pub(super) struct Floor {
    floor: RowId,
    /// Every id up to this one is visible, gone for good, or a watched writer's.
    accounted: RowId,
    highest_seen: RowId,
    sequence_seen: RowId,
    sequence_surveyed: RowId,
    /// Open transactions, and the lowest id that each can have.
    watched: BTreeMap<WriterId, RowId>,
    survey_at: Duration,
    sweep_at: Duration,
}

impl Floor {
    pub fn new(now: Duration) -> Self {
        Self {
            floor: START,
            accounted: 0,
            highest_seen: 0,
            sequence_seen: 0,
            sequence_surveyed: 0,
            watched: BTreeMap::new(),
            survey_at: now,
            sweep_at: now + SWEEP_EVERY,
        }
    }

    /// Makes the next fetch come across `id` again.
    pub fn lower_to(&mut self, id: RowId) {
        self.floor = self.floor.min(id.max(START));
    }

    pub fn start(&mut self, now: Duration) -> Start {
        if now >= self.sweep_at {
            self.floor = START;
            self.sweep_at = now + SWEEP_EVERY;
        }
        let surveys = now >= self.survey_at;
        if surveys {
            self.survey_at = now + SURVEY_EVERY;
        }
        let watched = self.watched.iter().map(|(writer, lowest)| (*writer, lowest - MARGIN));
        Start { from: self.floor - MARGIN, watched: watched.collect(), surveys }
    }

    /// Fails if someone has set the sequence back, after which nothing that we know about ids holds.
    pub fn check(&self, first: Option<RowId>, sighting: &Sighting) -> Result<(), StepError> {
        let ended = sighting.ended.iter().filter_map(|writer| self.watched.get(writer));
        let start = ended.copied().fold(self.floor, RowId::min);
        let is_set_back =
            sighting.sequence < self.sequence_seen || first.is_some_and(|id| id < start);
        if is_set_back { Err(StepError::Fenced) } else { Ok(()) }
    }

    /// Moves the floor after a fetch that took or skipped each row from its start to `last`.
    pub fn advance(&mut self, last: Option<RowId>, Sighting { sequence, ended, survey }: Sighting) {
        self.watched.retain(|writer, _| !ended.contains(writer));
        self.sequence_seen = sequence;
        self.floor = last.map_or(self.accounted, |last| self.accounted.min(last)).saturating_add(1);
        self.highest_seen = self.highest_seen.max(last.unwrap_or_default());

        // What a survey shows holds for the fetches that begin after it, so it is applied last.
        if let Some(Survey { highest, writers }) = survey {
            for writer in writers {
                // It had no id at the last survey, or it would be watched already.
                self.watched.entry(writer).or_insert(self.accounted.saturating_add(1));
            }
            self.highest_seen = self.highest_seen.max(highest.unwrap_or_default());
            // Or each fetch would walk all the rows of a large insert, for as long as it is open.
            let handed_out = self.sequence_surveyed.saturating_sub(MOST_LOST_IN_A_CRASH);
            self.accounted = self.highest_seen.max(handed_out).min(sequence);
            self.sequence_surveyed = sequence;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_open_insert_is_passed_until_it_ends() {
        let mut floor = Floor::new(Duration::ZERO);
        let survey = Some(Survey { highest: None, writers: vec![7] });
        let open = Sighting { sequence: 1_000_000, ended: Vec::new(), survey };
        let starts = [(); 3].map(|()| {
            floor.advance(None, open.clone());
            floor.start(Duration::ZERO).from
        });
        assert_eq!(starts, [-255, -255, 998_721]);
        assert_eq!(floor.start(Duration::ZERO).watched, [(7, -255)]);

        let ended = Sighting { ended: vec![7], survey: None, ..open };
        assert_eq!(floor.check(Some(1), &ended), Ok(()));
        floor.advance(Some(4096), ended);
        assert_eq!(floor.start(Duration::ZERO).from, 4097 - MARGIN);
    }

    #[test]
    fn once_a_minute_a_fetch_starts_below_any_id_and_once_a_second_it_surveys() {
        let mut floor = Floor::new(Duration::ZERO);
        let starts = [0, 999, 1000, 60_000, 60_999, 119_999, 120_000].map(|millis| {
            floor.advance(None, Sighting::default());
            let start = floor.start(Duration::from_millis(millis));
            (start.from < -1_000_000_000_000, start.surveys)
        });
        let (sweeps, surveys): (Vec<_>, Vec<_>) = starts.into_iter().unzip();
        assert_eq!(sweeps, [false, false, false, true, false, false, true]);
        assert_eq!(surveys, [true, false, true, true, false, true, false]);
    }

    #[test]
    fn a_fetch_may_read_from_as_low_as_any_watched_writer() {
        let start = Start { from: 9, watched: vec![(1, 7), (2, 12)], surveys: false };
        assert_eq!(start.lowest(), 7);
    }

    #[test]
    fn a_sequence_that_falls_ends_the_lease() {
        let at = |sequence| Sighting { sequence, ..Sighting::default() };
        let mut floor = Floor::new(Duration::ZERO);
        floor.advance(None, at(5));
        let checks = [4, 5, 6].map(|sequence| floor.check(None, &at(sequence)));
        assert_eq!(checks, [Err(StepError::Fenced), Ok(()), Ok(())]);
    }
}
