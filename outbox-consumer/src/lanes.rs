//! The unacknowledged messages, in one queue for each aggregate. Only a queue's first job runs.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use outbox_core::Incoming;
use outbox_core::inbox::AggregateKey;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::consumer::Delivery;

/// What a subscriber lets its caller hold.
pub(crate) const MOST_MESSAGES: usize = 1_000;

/// How long an aggregate may keep others out of memory.
pub(crate) const LONGEST_STALL: Duration = Duration::from_secs(5);

pub(crate) enum Job {
    Deliver(Box<Delivery>),
    /// Apply what is parked. It shares the lane, or it would keep the aggregate's lock from the
    /// messages that have to be parked behind.
    Resume,
}

/// A job whose turn has come, and the signal that its aggregate crowds others out.
pub(crate) struct Turn {
    pub aggregate: AggregateKey,
    pub job: Job,
    pub crowding: CancellationToken,
}

struct Slot<R> {
    /// `None` once it runs.
    job: Option<Job>,
    /// `None` for [`Job::Resume`].
    message: Option<Pending<R>>,
}

struct Pending<R> {
    receipt: R,
    bytes: usize,
    received: Instant,
}

struct Lane<R> {
    slots: VecDeque<Slot<R>>,
    is_resuming: bool,
    crowding: CancellationToken,
}

pub(crate) struct Lanes<R> {
    /// Unseeded, so that a simulated run repeats exactly. It is too small for collisions to hurt.
    lanes: HashMap<AggregateKey, Lane<R>, BuildHasherDefault<DefaultHasher>>,
    pub messages: usize,
    resumes: usize,
    bytes: usize,
    max_bytes: usize,
}

impl<R> Lanes<R> {
    pub fn new(max_bytes: usize) -> Self {
        Self { lanes: HashMap::default(), messages: 0, resumes: 0, bytes: 0, max_bytes }
    }

    pub fn is_full(&self) -> bool {
        self.messages >= MOST_MESSAGES || self.bytes >= self.max_bytes
    }

    pub fn deliver(&mut self, receipt: R, delivery: Delivery) -> Option<Turn> {
        let bytes = size(&delivery.message);
        self.messages += 1;
        self.bytes += bytes;
        let message = Some(Pending { receipt, bytes, received: Instant::now() });
        let aggregate = delivery.aggregate.clone();
        self.push(aggregate, Slot { job: Some(Job::Deliver(Box::new(delivery))), message })
    }

    pub fn resume(&mut self, aggregate: AggregateKey) -> Option<Turn> {
        let is_queued = self.lanes.get(&aggregate).is_some_and(|lane| lane.is_resuming);
        if is_queued || self.resumes >= MOST_MESSAGES {
            return None;
        }
        self.resumes += 1;
        self.push(aggregate, Slot { job: Some(Job::Resume), message: None })
    }

    fn push(&mut self, aggregate: AggregateKey, slot: Slot<R>) -> Option<Turn> {
        let lane = self.lanes.entry(aggregate.clone()).or_insert_with(|| Lane {
            slots: VecDeque::new(),
            is_resuming: false,
            crowding: CancellationToken::new(),
        });
        lane.is_resuming |= slot.message.is_none();
        lane.slots.push_back(slot);
        lane.start(aggregate)
    }

    /// Ends the aggregate's running job. Returns its receipt, if it had one, and the next job.
    pub fn finish(&mut self, aggregate: AggregateKey) -> (Option<R>, Option<Turn>) {
        let Some(lane) = self.lanes.get_mut(&aggregate) else { return (None, None) };
        let message = lane.slots.pop_front().and_then(|slot| slot.message);
        match &message {
            Some(message) => {
                self.messages -= 1;
                self.bytes -= message.bytes;
            }
            None => {
                self.resumes -= 1;
                lane.is_resuming = false;
            }
        }
        let next = match lane.slots.is_empty() {
            true => self.lanes.remove(&aggregate).and(None),
            false => lane.start(aggregate),
        };
        (message.map(|message| message.receipt), next)
    }

    /// Signals each aggregate that has at least one part in `parts` of the memory, and a message
    /// that has waited long. The signal lasts until its queue is empty.
    pub fn signal_crowders(&self, parts: usize) {
        for lane in self.lanes.values() {
            let messages = || lane.slots.iter().filter_map(|slot| slot.message.as_ref());
            let bytes: usize = messages().map(|message| message.bytes).sum();
            let is_large = lane.slots.len() >= MOST_MESSAGES / parts
                || (bytes >= self.max_bytes / parts && lane.slots.len() > 1);
            let is_slow = messages().next().is_some_and(|m| m.received.elapsed() > LONGEST_STALL);
            if is_large && is_slow {
                lane.crowding.cancel();
            }
        }
    }
}

impl<R> Lane<R> {
    fn start(&mut self, aggregate: AggregateKey) -> Option<Turn> {
        let job = self.slots.front_mut()?.job.take()?;
        Some(Turn { aggregate, job, crowding: self.crowding.clone() })
    }
}

fn size(message: &Incoming) -> usize {
    let pairs = message.attributes.iter().chain(&message.headers);
    let text: usize = pairs.map(|(name, value)| name.len() + value.len()).sum();
    text + message.key.as_ref().map_or(0, String::len) + message.body.as_bytes().len()
}
