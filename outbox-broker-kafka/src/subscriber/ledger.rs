//! Which messages are waiting, which are unacknowledged, and how far each partition may commit.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use outbox_core::Incoming;

const MAX_WAITING: usize = 256;
const MAX_WAITING_BYTES: usize = 4 << 20;

/// Names one delivery from a [`KafkaSubscriber`](crate::KafkaSubscriber).
#[derive(Debug)]
pub struct KafkaReceipt {
    tenure: Tenure,
    offset: i64,
}

/// One unbroken ownership of one partition. It is never reused, so a receipt from before a
/// rebalance or a reconnect matches nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Tenure(u64);

static NEXT_TENURE: AtomicU64 = AtomicU64::new(0);

#[derive(Default)]
struct Progress {
    /// Only offsets that were seen, so the holes left by compaction and transactions block nothing.
    unacknowledged: BTreeSet<i64>,
    /// The offset after the last one seen.
    end: i64,
    stored: i64,
}

#[derive(Default)]
pub(super) struct Ledger {
    tenures: HashMap<String, HashMap<i32, Tenure>>,
    progress: HashMap<Tenure, Progress>,
    waiting: VecDeque<(KafkaReceipt, Incoming)>,
    waiting_bytes: usize,
}

impl Ledger {
    pub(super) fn assign(&mut self, topic: &str, partition: i32) {
        let tenure = Tenure(NEXT_TENURE.fetch_add(1, Relaxed));
        self.tenures.entry(topic.into()).or_default().insert(partition, tenure);
        self.progress.insert(tenure, Progress::default());
    }

    /// Forgets the partition, and its waiting messages: they are the next owner's.
    pub(super) fn revoke(&mut self, topic: &str, partition: i32) {
        let owned = self.tenures.get_mut(topic).and_then(|tenures| tenures.remove(&partition));
        let Some(tenure) = owned else { return };
        self.progress.remove(&tenure);
        self.waiting.retain(|(receipt, _)| receipt.tenure != tenure);
        self.waiting_bytes = self.waiting.iter().map(|(_, message)| size(message)).sum();
    }

    pub(super) fn push(&mut self, partition: i32, offset: i64, message: Incoming) {
        let owned = self.tenures.get(&message.destination).and_then(|all| all.get(&partition));
        let Some(&tenure) = owned else { return };
        let progress = self.progress.entry(tenure).or_default();
        progress.unacknowledged.insert(offset);
        progress.end = offset + 1;
        self.waiting_bytes += size(&message);
        self.waiting.push_back((KafkaReceipt { tenure, offset }, message));
    }

    pub(super) fn pop(&mut self) -> Option<(KafkaReceipt, Incoming)> {
        self.waiting.pop_front().inspect(|(_, message)| self.waiting_bytes -= size(message))
    }

    pub(super) fn acknowledge(&mut self, receipt: KafkaReceipt) {
        if let Some(progress) = self.progress.get_mut(&receipt.tenure) {
            progress.unacknowledged.remove(&receipt.offset);
        }
    }

    /// The partitions whose position has moved since the last call, and where each would resume.
    pub(super) fn take_positions(&mut self) -> Vec<(String, i32, i64)> {
        let mut moved = Vec::new();
        for (topic, tenures) in &self.tenures {
            for (partition, tenure) in tenures {
                let Some(progress) = self.progress.get_mut(tenure) else { continue };
                let position = progress.unacknowledged.first().copied().unwrap_or(progress.end);
                if position != progress.stored {
                    progress.stored = position;
                    moved.push((topic.clone(), *partition, position));
                }
            }
        }
        moved
    }

    /// The partitions that have delivered a record since they were assigned.
    pub(super) fn started(&self) -> impl Iterator<Item = (&str, i32)> {
        self.tenures.iter().flat_map(|(topic, tenures)| {
            let started = |tenure| self.progress.get(tenure).is_some_and(|seen| seen.end > 0);
            let tenures = tenures.iter().filter(move |(_, tenure)| started(*tenure));
            tenures.map(|(partition, _)| (topic.as_str(), *partition))
        })
    }

    pub(super) fn is_full(&self) -> bool {
        self.waiting.len() >= MAX_WAITING || self.waiting_bytes >= MAX_WAITING_BYTES
    }

    /// Filling resumes only from here, so that the two threads do not trade single messages.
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
