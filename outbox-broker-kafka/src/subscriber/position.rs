//! A group's position in a partition, and the check that the log is still the one it was taken in.
//!
//! An offset alone means nothing once a topic is recreated, restored or truncated, and refills. So
//! the fingerprint of the record at the position is committed beside it. A member reads that record
//! first, and if it is another, reads the partition from its start.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use murmur2::murmur2;
use outbox_broker_common::lock;
use outbox_core::Incoming;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaResult;
use rdkafka::message::BorrowedMessage;
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::{Message, Offset, TopicPartitionList};

const TIMEOUT: Duration = Duration::from_secs(6);

/// It is short, because a partition with no leader keeps the others waiting for all of it.
const BOUNDS_TIMEOUT: Duration = Duration::from_secs(2);

/// Tells a record from another that has taken its offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Fingerprint {
    pub(super) offset: i64,
    timestamp: i64,
    hash: u32,
}

/// Where a group resumes: at `record`, or just after it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Position {
    pub(super) offset: i64,
    pub(super) record: Fingerprint,
}

impl Fingerprint {
    pub(super) fn of(record: &BorrowedMessage<'_>, decoded: &Incoming) -> Self {
        let identity = decoded.attribute("id").map_or(decoded.body.as_bytes(), str::as_bytes);
        Self {
            offset: record.offset(),
            timestamp: record.timestamp().to_millis().unwrap_or_default(),
            hash: murmur2(identity, murmur2(record.key().unwrap_or_default(), 0)),
        }
    }
}

impl Position {
    /// Groups keep this text for days, so later versions must go on reading it.
    pub(super) fn write(self, entry: &mut TopicPartitionListElem<'_>) -> KafkaResult<()> {
        let Fingerprint { offset, timestamp, hash } = self.record;
        entry.set_metadata(format!("outbox:{offset}:{timestamp}:{hash}"));
        entry.set_offset(Offset::Offset(self.offset))
    }

    /// `None` if another program chose the offset, as when an operator resets it.
    fn read(entry: &TopicPartitionListElem<'_>) -> Option<Self> {
        let Offset::Offset(offset) = entry.offset() else { return None };
        let mut fields = entry.metadata().strip_prefix("outbox:")?.split(':');
        let record = Fingerprint {
            offset: fields.next()?.parse().ok().filter(|offset| *offset >= 0)?,
            timestamp: fields.next()?.parse().ok()?,
            hash: fields.next()?.parse().ok()?,
        };
        matches!(offset - record.offset, 0 | 1).then_some(Self { offset, record })
    }
}

/// The positions whose record has yet to be read. Only the member's thread uses it.
#[derive(Default)]
pub(super) struct Verifier(Mutex<HashMap<(String, i32), Position>>);

impl Verifier {
    /// Sets where each partition of a new assignment starts, given what the group has `committed`.
    pub(super) fn start<C: ConsumerContext>(
        &self,
        consumer: &BaseConsumer<C>,
        assignment: &TopicPartitionList,
        committed: &TopicPartitionList,
    ) -> KafkaResult<()> {
        let entries = committed.elements();
        let positions = entries.iter().filter_map(|entry| {
            Some(((entry.topic().to_owned(), entry.partition()), Position::read(entry)?))
        });
        let positions: HashMap<_, _> = positions.collect();
        if positions.is_empty() {
            return Ok(());
        }
        let firsts = bounds(consumer, assignment, Offset::Beginning);
        let ends = bounds(consumer, assignment, Offset::End);
        for mut entry in assignment.elements() {
            let key = (entry.topic().to_owned(), entry.partition());
            let Some(&position) = positions.get(&key) else { continue };
            let checked = position.record.offset;
            match (firsts.get(&key), ends.get(&key)) {
                // The record and all before it have expired, so resuming at the offset skips
                // nothing.
                (Some(&Offset::Offset(first)), _) if first > checked => {}
                (_, Some(&Offset::Offset(end))) if end <= checked => {
                    warn_replaced(entry.topic(), entry.partition());
                    entry.set_offset(Offset::Beginning)?;
                }
                _ => {
                    entry.set_offset(Offset::Offset(checked))?;
                    lock(&self.0).insert(key, position);
                }
            }
        }
        Ok(())
    }

    pub(super) fn revoke(&self, topic: &str, partition: i32) {
        self.take(topic, partition);
    }

    /// Whether to deliver a record. If it shows that the log was replaced, its partition is
    /// rewound.
    pub(super) fn verify<C: ConsumerContext>(
        &self,
        consumer: &BaseConsumer<C>,
        topic: &str,
        partition: i32,
        found: Fingerprint,
    ) -> KafkaResult<bool> {
        let Some(position) = self.take(topic, partition) else { return Ok(true) };
        let expected = position.record;
        let is_replaced = match found.offset.cmp(&expected.offset) {
            // The offset was out of range, and the client has gone to the start by itself.
            Ordering::Less => return Ok(true),
            Ordering::Equal => found != expected,
            // The expected record is missing. Compaction may have removed it, but then every record
            // before its offset is older than it.
            Ordering::Greater => has_newer_before(consumer, topic, partition, expected)?,
        };
        if is_replaced {
            warn_replaced(topic, partition);
            consumer.seek(topic, partition, Offset::Beginning, TIMEOUT)?;
        }
        Ok(!is_replaced && found.offset >= position.offset)
    }

    fn take(&self, topic: &str, partition: i32) -> Option<Position> {
        let mut unverified = lock(&self.0);
        if unverified.is_empty() { None } else { unverified.remove(&(topic.into(), partition)) }
    }
}

/// What the group has committed for these partitions.
pub(super) fn committed<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    partitions: &TopicPartitionList,
) -> KafkaResult<TopicPartitionList> {
    let committed = consumer.committed_offsets(partitions.clone(), TIMEOUT)?;
    committed.elements().iter().try_for_each(TopicPartitionListElem::error)?;
    Ok(committed)
}

/// The partitions' first or end offsets, if the servers tell. Without them a replaced log is still
/// found out, though perhaps only at its next record.
fn bounds<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    partitions: &TopicPartitionList,
    bound: Offset,
) -> HashMap<(String, i32), Offset> {
    let mut query = partitions.clone();
    let found = query
        .set_all_offsets(bound)
        .and_then(|()| consumer.offsets_for_times(query, BOUNDS_TIMEOUT));
    found.map(|found| found.to_topic_map()).unwrap_or_default()
}

fn has_newer_before<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    topic: &str,
    partition: i32,
    record: Fingerprint,
) -> KafkaResult<bool> {
    let mut query = TopicPartitionList::new();
    let later = record.timestamp.saturating_add(1).max(0);
    query.add_partition_offset(topic, partition, Offset::Offset(later))?;
    let found = consumer.offsets_for_times(query, TIMEOUT)?;
    let found = found.elements();
    found.iter().try_for_each(TopicPartitionListElem::error)?;
    Ok(found.iter().any(|first| matches!(first.offset(), Offset::Offset(at) if at < record.offset)))
}

fn warn_replaced(topic: &str, partition: i32) {
    tracing::warn!(
        topic,
        partition,
        "the Kafka partition was recreated, restored or truncated, so it is read from its start"
    );
}
