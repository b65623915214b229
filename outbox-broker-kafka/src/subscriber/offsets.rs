//! Which messages are waiting, which are unacknowledged, and how far each partition may commit.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use outbox_core::Incoming;

use super::position::{Fingerprint, Position};

const MAX_WAITING: usize = 256;
const MAX_WAITING_BYTES: usize = 4 << 20;

/// Names one delivery from a [`KafkaSubscriber`](crate::KafkaSubscriber).
#[derive(Debug)]
pub struct KafkaReceipt {
    assignment: AssignmentId,
    /// Counts the deliveries. The offset would not do: after a truncation a second record gets it.
    delivery: u64,
}

/// One assignment of one partition to this member. It is never reused, so a receipt from before
/// a rebalance or a reconnect matches nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct AssignmentId(u64);

static NEXT_ASSIGNMENT: AtomicU64 = AtomicU64::new(0);

#[derive(Default)]
struct Progress {
    deliveries: u64,
    /// Only records that were seen, so the holes left by compaction and transactions block nothing.
    unacknowledged: BTreeMap<u64, Fingerprint>,
    last: Option<Fingerprint>,
    /// The offset that was last given to the client to commit, or else the committed one.
    stored: i64,
}

impl Progress {
    fn position(&self) -> Option<Position> {
        match self.unacknowledged.first_key_value() {
            Some((_, &record)) => Some(Position { offset: record.offset, record }),
            None => self.last.map(|record| Position { offset: record.offset + 1, record }),
        }
    }
}

/// A partition's new position.
pub(super) struct PositionChange {
    pub(super) topic: String,
    pub(super) partition: i32,
    pub(super) position: Position,
    pub(super) is_backwards: bool,
}

#[derive(Default)]
pub(super) struct OffsetTracker {
    /// By topic and partition.
    assignments: HashMap<String, HashMap<i32, AssignmentId>>,
    progress: HashMap<AssignmentId, Progress>,
    waiting: VecDeque<(KafkaReceipt, Incoming)>,
    waiting_bytes: usize,
}

impl OffsetTracker {
    pub(super) fn assign(&mut self, topic: &str, partition: i32, committed: i64) {
        let assignment = AssignmentId(NEXT_ASSIGNMENT.fetch_add(1, Relaxed));
        self.assignments.entry(topic.into()).or_default().insert(partition, assignment);
        self.progress.insert(assignment, Progress { stored: committed, ..Progress::default() });
    }

    /// Forgets the partition, and its waiting messages: they are the next owner's.
    pub(super) fn revoke(&mut self, topic: &str, partition: i32) {
        let owned =
            self.assignments.get_mut(topic).and_then(|assignments| assignments.remove(&partition));
        let Some(assignment) = owned else { return };
        self.progress.remove(&assignment);
        self.waiting.retain(|(receipt, _)| receipt.assignment != assignment);
        self.waiting_bytes = self.waiting.iter().map(|(_, message)| size(message)).sum();
    }

    pub(super) fn push(&mut self, partition: i32, record: Fingerprint, message: Incoming) {
        let owned = self.assignments.get(&message.destination).and_then(|all| all.get(&partition));
        let Some(&assignment) = owned else { return };
        let progress = self.progress.entry(assignment).or_default();
        progress.deliveries += 1;
        let delivery = progress.deliveries;
        progress.unacknowledged.insert(delivery, record);
        progress.last = Some(record);
        self.waiting_bytes += size(&message);
        self.waiting.push_back((KafkaReceipt { assignment, delivery }, message));
    }

    pub(super) fn pop(&mut self) -> Option<(KafkaReceipt, Incoming)> {
        self.waiting.pop_front().inspect(|(_, message)| self.waiting_bytes -= size(message))
    }

    pub(super) fn acknowledge(&mut self, receipt: KafkaReceipt) {
        if let Some(progress) = self.progress.get_mut(&receipt.assignment) {
            progress.unacknowledged.remove(&receipt.delivery);
        }
    }

    /// The partitions whose position has moved since the last call, and where each would resume.
    pub(super) fn take_positions(&mut self) -> Vec<PositionChange> {
        let mut moved = Vec::new();
        for (topic, assignments) in &self.assignments {
            for (partition, assignment) in assignments {
                let Some(progress) = self.progress.get_mut(assignment) else { continue };
                let Some(position) = progress.position() else { continue };
                if position.offset != progress.stored {
                    let is_backwards = position.offset < progress.stored;
                    progress.stored = position.offset;
                    moved.push(PositionChange {
                        topic: topic.clone(),
                        partition: *partition,
                        position,
                        is_backwards,
                    });
                }
            }
        }
        moved
    }

    /// The partitions that have delivered a record since they were assigned.
    pub(super) fn started(&self) -> impl Iterator<Item = (&str, i32)> {
        self.assignments.iter().flat_map(|(topic, assignments)| {
            let started =
                |assignment| self.progress.get(assignment).is_some_and(|seen| seen.last.is_some());
            let assignments =
                assignments.iter().filter(move |(_, assignment)| started(*assignment));
            assignments.map(|(partition, _)| (topic.as_str(), *partition))
        })
    }

    pub(super) fn is_full(&self) -> bool {
        self.waiting.len() >= MAX_WAITING || self.waiting_bytes >= MAX_WAITING_BYTES
    }

    /// Whether to fill it again. Waiting until it is half empty saves waking the member's thread
    /// for each message.
    pub(super) fn is_low(&self) -> bool {
        self.waiting.len() <= MAX_WAITING / 2 && self.waiting_bytes <= MAX_WAITING_BYTES / 2
    }
}

fn size(message: &Incoming) -> usize {
    let pairs = message.attributes.iter().chain(&message.headers);
    pairs.map(|(name, value)| name.len() + value.len()).sum::<usize>()
        + message.key.as_ref().map_or(0, String::len)
        + message.body.as_bytes().len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deliver(tracker: &mut OffsetTracker, offset: i64) -> KafkaReceipt {
        let mut record = Fingerprint::default();
        record.offset = offset;
        tracker.push(0, record, Incoming { destination: "orders".into(), ..Incoming::default() });
        tracker.pop().unwrap().0
    }

    #[test]
    fn after_a_truncation_a_receipt_does_not_acknowledge_the_record_that_took_its_offset() {
        let mut tracker = OffsetTracker::default();
        tracker.assign("orders", 0, 8);
        let truncated = deliver(&mut tracker, 8);
        let (first, _second) = (deliver(&mut tracker, 7), deliver(&mut tracker, 8));
        let moves = |tracker: &mut OffsetTracker| {
            let moved = tracker.take_positions().into_iter();
            Vec::from_iter(moved.map(|moved| (moved.position.offset, moved.is_backwards)))
        };
        tracker.acknowledge(truncated);
        assert_eq!(moves(&mut tracker), [(7, true)]);
        tracker.acknowledge(first);
        assert_eq!(moves(&mut tracker), [(8, false)]);
    }
}
