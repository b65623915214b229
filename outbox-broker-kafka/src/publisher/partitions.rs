//! Picks a key's partition, in the same way for all of a publisher's producers.
//!
//! Each producer learns of added partitions at its own time. If each went by its own count, a key
//! would go back and forth between two partitions until all had learned.

use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock};

use murmur2::{KAFKA_SEED, murmur2};
use rdkafka::producer::Partitioner;

/// For each topic, the most partitions that any producer has seen.
#[derive(Default)]
pub(super) struct Partitions(RwLock<BTreeMap<String, i32>>);

impl Partitions {
    pub(super) fn count(&self, topic: &str) -> i32 {
        self.0.read().unwrap_or_else(PoisonError::into_inner).get(topic).copied().unwrap_or(0)
    }

    /// The key's partition, by what is known now.
    pub(super) fn of_key(&self, topic: &str, key: &str) -> i32 {
        pick(key.as_bytes(), self.count(topic))
    }

    /// For a topic that was made again with fewer partitions.
    pub(super) fn forget(&self, topic: &str) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).remove(topic);
    }

    fn raise(&self, topic: &str, seen: i32) -> i32 {
        let mut counts = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let count = counts.entry(topic.into()).or_default();
        *count = seen.max(*count);
        *count
    }
}

impl Partitioner for Partitions {
    /// The Java client's choice. If this producer has not heard of that partition yet, it fails the
    /// record with `UnknownPartition`.
    fn partition(
        &self,
        topic: &str,
        key: Option<&[u8]>,
        seen: i32,
        _: impl Fn(i32) -> bool,
    ) -> i32 {
        let known = self.count(topic);
        let count = if seen > known { self.raise(topic, seen) } else { known };
        pick(key.unwrap_or_default(), count)
    }
}

fn pick(key: &[u8], count: i32) -> i32 {
    let hash = murmur2(key, KAFKA_SEED) & 0x7fff_ffff;
    hash as i32 % count.max(1)
}
