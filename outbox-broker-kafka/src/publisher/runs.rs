//! When several records of one aggregate may be sent at once.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use outbox_broker_common::lock;

/// It is this short because a run names its partition. Only the record that renews the proof goes
/// through the partitioner, which is what finds added partitions.
const PROOF_LASTS: Duration = Duration::from_secs(1);

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_GROWTH: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// A topic whose runs have not failed for this long after a pause starts again at the first.
const FORGET_PAUSE_AFTER: Duration = Duration::from_secs(60);

/// The partitions of one topic that have just stored a record of one producer.
///
/// Only then does the server check that producer's sequence numbers. Before, it would store a
/// run's second batch after refusing its first.
#[derive(Default)]
pub(super) struct Proofs(Mutex<HashMap<i32, Instant>>);

impl Proofs {
    pub(super) fn add(&self, partition: i32) {
        lock(&self.0).insert(partition, Instant::now());
    }

    pub(super) fn has(&self, partition: i32) -> bool {
        lock(&self.0).get(&partition).is_some_and(|stored| stored.elapsed() < PROOF_LASTS)
    }
}

/// The topics that go without runs for a while, because one failed.
///
/// A failed run ends its producer, and with it the runs of every other topic.
#[derive(Default)]
pub(super) struct Pauses(Mutex<HashMap<String, Pause>>);

struct Pause {
    length: Duration,
    until: Instant,
}

impl Pauses {
    pub(super) fn is_paused(&self, topic: &str) -> bool {
        lock(&self.0).get(topic).is_some_and(|pause| Instant::now() < pause.until)
    }

    pub(super) fn pause(&self, topic: &str, cause: &dyn Debug) {
        if let Some(length) = self.pause_at(topic, Instant::now()) {
            let what = "a run failed, so this Kafka topic gets an aggregate's events one at a time";
            tracing::warn!(topic, seconds = length.as_secs(), ?cause, "{what}");
        }
    }

    /// The length of the pause, if a new one begins.
    fn pause_at(&self, topic: &str, now: Instant) -> Option<Duration> {
        let mut pauses = lock(&self.0);
        pauses.retain(|_, pause| now < pause.until + FORGET_PAUSE_AFTER);
        let length = match pauses.get(topic) {
            // Runs that were in flight together fail together.
            Some(pause) if now < pause.until => return None,
            Some(pause) => (pause.length * PAUSE_GROWTH).min(LONGEST_PAUSE),
            None => FIRST_PAUSE,
        };
        pauses.insert(topic.into(), Pause { length, until: now + length });
        Some(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_grows_while_runs_keep_failing_and_starts_over_once_they_have_worked() {
        let (pauses, start) = (Pauses::default(), Instant::now());
        let lengths = [0, 0, 1, 5, 21, 85, 341, 641, 1_001].map(|second| {
            let pause = pauses.pause_at("orders", start + Duration::from_secs(second));
            pause.unwrap_or_default().as_secs()
        });
        assert_eq!(lengths, [1, 0, 4, 16, 64, 256, 300, 300, 1]);
    }
}
