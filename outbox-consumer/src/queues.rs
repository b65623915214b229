//! The unacknowledged messages, in one queue for each aggregate. Only a queue's first task runs.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use outbox_core::Incoming;
use outbox_core::inbox::AggregateKey;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::delivery::Delivery;

/// The most unacknowledged messages that a subscriber allows its caller.
pub(crate) const MOST_MESSAGES: usize = 1_000;

/// How long an aggregate may keep others out of memory.
pub(crate) const LONGEST_STALL: Duration = Duration::from_secs(5);

pub(crate) enum Task {
    Deliver(Box<Delivery>),
    /// Apply what is parked. It takes its turn in the queue: if it ran beside the queue, it would
    /// keep the aggregate's lock from new messages that have to be parked.
    Resume,
}

/// A task whose turn has come, and the signal that its aggregate crowds others out.
pub(crate) struct ReadyTask {
    pub aggregate: AggregateKey,
    pub task: Task,
    pub crowding: CancellationToken,
}

struct Slot<R> {
    /// `None` once it runs.
    task: Option<Task>,
    /// `None` for [`Task::Resume`].
    message: Option<Pending<R>>,
}

struct Pending<R> {
    receipt: R,
    bytes: usize,
    received: Instant,
}

struct Queue<R> {
    slots: VecDeque<Slot<R>>,
    is_resuming: bool,
    crowding: CancellationToken,
}

pub(crate) struct Queues<R> {
    /// Unseeded, so that a simulated run repeats exactly. It is too small for collisions to hurt.
    queues: HashMap<AggregateKey, Queue<R>, BuildHasherDefault<DefaultHasher>>,
    pub messages: usize,
    resumes: usize,
    bytes: usize,
    max_bytes: usize,
}

impl<R> Queues<R> {
    pub fn new(max_bytes: usize) -> Self {
        Self { queues: HashMap::default(), messages: 0, resumes: 0, bytes: 0, max_bytes }
    }

    pub fn is_full(&self) -> bool {
        self.messages >= MOST_MESSAGES || self.bytes >= self.max_bytes
    }

    pub fn deliver(&mut self, receipt: R, delivery: Delivery) -> Option<ReadyTask> {
        let bytes = size(&delivery.message);
        self.messages += 1;
        self.bytes += bytes;
        let message = Some(Pending { receipt, bytes, received: Instant::now() });
        let aggregate = delivery.aggregate.clone();
        self.push(aggregate, Slot { task: Some(Task::Deliver(Box::new(delivery))), message })
    }

    pub fn resume(&mut self, aggregate: AggregateKey) -> Option<ReadyTask> {
        let is_queued = self.queues.get(&aggregate).is_some_and(|queue| queue.is_resuming);
        if is_queued || self.resumes >= MOST_MESSAGES {
            return None;
        }
        self.resumes += 1;
        self.push(aggregate, Slot { task: Some(Task::Resume), message: None })
    }

    fn push(&mut self, aggregate: AggregateKey, slot: Slot<R>) -> Option<ReadyTask> {
        let queue = self.queues.entry(aggregate.clone()).or_insert_with(|| Queue {
            slots: VecDeque::new(),
            is_resuming: false,
            crowding: CancellationToken::new(),
        });
        queue.is_resuming |= slot.message.is_none();
        queue.slots.push_back(slot);
        queue.start(aggregate)
    }

    /// Ends the aggregate's running task. Returns its receipt, if it had one, and the next task.
    pub fn finish(&mut self, aggregate: AggregateKey) -> (Option<R>, Option<ReadyTask>) {
        let Some(queue) = self.queues.get_mut(&aggregate) else { return (None, None) };
        let message = queue.slots.pop_front().and_then(|slot| slot.message);
        match &message {
            Some(message) => {
                self.messages -= 1;
                self.bytes -= message.bytes;
            }
            None => {
                self.resumes -= 1;
                queue.is_resuming = false;
            }
        }
        let next = if queue.slots.is_empty() {
            self.queues.remove(&aggregate);
            None
        } else {
            queue.start(aggregate)
        };
        (message.map(|message| message.receipt), next)
    }

    /// Signals each aggregate that has at least one part in `parts` of the memory, and a message
    /// that has waited long. The signal lasts until its queue is empty.
    pub fn signal_crowding(&self, parts: usize) {
        for queue in self.queues.values() {
            let messages = || queue.slots.iter().filter_map(|slot| slot.message.as_ref());
            let bytes: usize = messages().map(|message| message.bytes).sum();
            let is_large = queue.slots.len() >= MOST_MESSAGES / parts
                || (bytes >= self.max_bytes / parts && queue.slots.len() > 1);
            let is_slow = messages().next().is_some_and(|m| m.received.elapsed() > LONGEST_STALL);
            if is_large && is_slow {
                queue.crowding.cancel();
            }
        }
    }
}

impl<R> Queue<R> {
    fn start(&mut self, aggregate: AggregateKey) -> Option<ReadyTask> {
        let task = self.slots.front_mut()?.task.take()?;
        Some(ReadyTask { aggregate, task, crowding: self.crowding.clone() })
    }
}

fn size(message: &Incoming) -> usize {
    let pairs = message.attributes.iter().chain(&message.headers);
    let text: usize = pairs.map(|(name, value)| name.len() + value.len()).sum();
    text + message.key.as_ref().map_or(0, String::len) + message.body.as_bytes().len()
}
